"""Reads the rows of Hugging Face's `datasets` without decoding their JPEGs."""

import io
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image

from gpuaug.core.values.record import JPEG_START, Extent
from gpuaug.sources.folders.seeks import FolderSeeks, path_for
from gpuaug.sources.items import ItemRecord, image_file
from gpuaug.sources.settings import Reading

_JPEG_END = b"\xff\xd9"


def is_as_stored(given: Any) -> bool:
    """Whether it is a `datasets.Dataset` with no transform or format, and no subclass."""
    kind = type(given)
    is_dataset = (kind.__module__, kind.__name__) == ("datasets.arrow_dataset", "Dataset")
    return is_dataset and given.format["type"] is None


class Rows:
    """Makes records of a dataset's items, whose JPEGs the decoder gets still encoded."""

    def __init__(self, dataset: Any, reading: Reading) -> None:
        image_type = sys.modules["datasets"].Image
        self._images = {
            name: feature
            for name, feature in dataset.features.items()
            if type(feature) is image_type
        }
        self.undecoded = dataset
        for name, feature in self._images.items():
            if feature.decode:
                self.undecoded = self.undecoded.cast_column(name, image_type(decode=False))
        self._reading = reading

    def record(self, source: str, number: int, row: dict[str, Any]) -> ItemRecord:
        """The record of `row`, which is `undecoded[number]`."""
        limit = self._reading.max_member_bytes
        jpegs = {}
        for name, feature in self._images.items():
            if feature.decode and row.get(name) is not None:
                row[name], jpegs[name] = _opened(row[name], feature, limit)
        record = _Row(source, str(number), row, limit)
        first = self._row_in_files(number) * len(self._images)
        slots = {name: first + column for column, name in enumerate(self._images)}
        record.take(jpegs, self._seeks, slots)
        return record

    def close_files(self) -> None:
        vars(self).pop("_seeks", None)

    def _row_in_files(self, number: int) -> int:
        """Splits and shuffles only list rows of the same files, and so share their seek indexes."""
        listed = getattr(self.undecoded, "_indices", None)
        return number if listed is None else int(listed.fast_slice(number, 1)[0][0].as_py())

    @cached_property
    def _seeks(self) -> FolderSeeks | None:
        files = self.undecoded.cache_files
        if not (self._reading.seek_index and self._images and files):
            return None
        slots = self.undecoded.data.num_rows * len(self._images)
        path = path_for(self._reading.cache_dir, f"{files[0]['filename']} {slots}", str(slots))
        try:
            return FolderSeeks(path, slots)
        except OSError:
            return None


def _opened(stored: dict[str, Any], feature: Any, limit: int) -> tuple[Image.Image, bytes | None]:
    """The image that the dataset gives, and its file if that is a JPEG with the same pixels.

    Such an image is only opened. The dataset decodes all others, since it turns and converts them,
    fetches remote ones, and may have been told to accept truncated ones.
    """
    data = stored["bytes"]
    if data is None and Path(stored["path"] or "").is_file():
        data = image_file(stored["path"], limit)
    if data and data.startswith(JPEG_START) and data.endswith(_JPEG_END):
        image = Image.open(io.BytesIO(data))
        is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        if is_upright and image.mode in ("RGB", "L") and feature.mode in (None, image.mode):
            if stored["bytes"] is None:
                image.filename = stored["path"]
            return image, data
    return feature.decode_example(stored), None


class _Row(ItemRecord):
    """The decoder gets a JPEG through `read`. Fields, targets and cookers get Pillow's image."""

    def take(
        self, jpegs: dict[str, bytes | None], seeks: FolderSeeks | None, slots: dict[str, int]
    ) -> None:
        """`jpegs` and `slots` are by column. A slot is an image's number in `seeks`."""
        self._jpegs = jpegs
        self._seeks = seeks
        self._slots = slots

    def read(self, member: int) -> Any:
        return self._jpegs.get(self._column(member)) or super().read(member)

    def seek_index(self, member: int) -> tuple[Extent, bool] | None:
        data, slot = self.read(member), self._slots.get(self._column(member))
        is_jpeg = isinstance(data, bytes) and data.startswith(JPEG_START)
        if self._seeks is None or slot is None or not is_jpeg:
            return None
        return self._seeks.index_of(slot, len(data))

    def lose_seek_index(self) -> None:
        if self._seeks:
            self._seeks.writable = False

    def _column(self, member: int) -> str:
        return self.aliases.get(self.names[member], self.names[member])
