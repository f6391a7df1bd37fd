"""Decodes an image of any format that Pillow opens, into 8-bit RGB."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray
from PIL import Image, ImageFile, UnidentifiedImageError

from gpuaug.core.errors import Fault
from gpuaug.core.values.geometry import Pixels
from gpuaug.decode import deep_colour, label_maps, orientation, png, unidentified
from gpuaug.pixels import pillow_files
from gpuaug.pixels.pillow_images import tiff_layout, values_of
from gpuaug.pixels.rgb import Converter

# Pillow reads past the end of these formats even when the file is whole.
_READ_TO_THE_END = ("JPEG2000", "PPM")


class _Watched(io.BytesIO):
    """Notices a read at the very end, which is how a decoder finds that a file is truncated."""

    exhausted = False

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self.exhausted |= not data and size != 0
        return data


class PillowPicture:
    def __init__(self, data: bytes, exif: bool, reduction: int = 1) -> None:
        if data.startswith(png.SIGNATURE):
            data = png.without_bulk(data)
        self._data = data
        self._exif = exif
        # Many training scripts set this flag, with which Pillow fills in what is missing.
        self._file = _Watched(data) if ImageFile.LOAD_TRUNCATED_IMAGES else io.BytesIO(data)
        with self._faults():
            self._image = Image.open(self._file)
        self.format = self._image.format or "unknown"
        if self.format == "EPS":
            raise Fault("is PostScript, which Pillow would run with Ghostscript", "Convert it")
        self.width, self.height = self._image.size  # As stored.
        self.orientation = orientation.UPRIGHT
        if reduction > 1:
            self._image.draft(None, (self.width // reduction, self.height // reduction))

    def pixels(self, converter: Converter) -> Pixels:
        with self._faults(), self._image as image:
            layout = tiff_layout(image)  # Pillow would call some layouts damaged as it loads them.
            if layout and _has_further_pages(self._data, image):
                converter.check_left_out("several pages")
            deep = deep_colour.is_deep(image)
            self._load(image)
            values = deep_colour.values(self._data, image, converter) if deep else values_of(image)
            return self._oriented(converter.pixels(values), image)

    def class_numbers(self) -> NDArray[Any]:
        """Of a label map. They are turned as pixels are."""
        with self._faults(), self._image as image:
            if tiff_layout(image) and _has_further_pages(self._data, image):
                raise Fault("has several pages", "Store each map as a file of its own")
            self._load(image)
            return self._oriented(label_maps.numbers_of(image), image)

    def _oriented(self, values: Any, image: Image.Image) -> Pixels:
        """It comes after loading, since a PNG may keep its orientation behind its pixels."""
        self.orientation = pillow_files.orientation_of(image)
        is_turned = pillow_files.is_turned(image)
        return orientation.oriented(values, self.orientation, is_turned=is_turned, exif=self._exif)

    def _load(self, image: Image.Image) -> None:
        pillow_files.note(image)
        if not isinstance(self._file, _Watched) or self.format in _READ_TO_THE_END:
            image.load()
            return
        self._file.exhausted = False
        image.load()
        if self._file.exhausted:
            raise Fault(f"is a truncated {self.format}", "Fetch it again")

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except Fault:
            raise
        except UnidentifiedImageError:
            raise unidentified.explain(self._data) from None
        except Image.DecompressionBombError as error:
            advice = "Raise both max_pixels and PIL.Image.MAX_IMAGE_PIXELS"
            raise Fault(f"has too many pixels ({error})", advice) from error
        except Exception as error:  # Pillow's plugins raise many kinds on damaged files.
            raise Fault(f"cannot be decoded ({error or type(error).__name__})") from error


def _has_further_pages(data: bytes, first: Image.Image) -> bool:
    """Of a TIFF. Smaller ones are thumbnails, or the levels of a pyramid."""
    if not getattr(first, "is_animated", False):
        return False
    with Image.open(io.BytesIO(data)) as second:
        second.seek(1)
        return second.width * second.height >= first.width * first.height
