"""Makes a source of an object that the user gave: gpuaug's own, a Subset of one, or a dataset."""

import hashlib
import threading
from collections.abc import Iterable, Mapping, Sequence, Sized
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset, IterableDataset, Subset

from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.native.decorators import Integers
from gpuaug.core.values.record import Record
from gpuaug.core.values.runs import Entries
from gpuaug.pixels import pillow_images
from gpuaug.samples.members import Members
from gpuaug.sources import coco, hugging_face
from gpuaug.sources.base import Contents, Source, Stamp
from gpuaug.sources.classes import named_labels, of_dataset
from gpuaug.sources.folders.base import FileList
from gpuaug.sources.folders.indexed import IndexedFolder
from gpuaug.sources.folders.source import ImageFolder
from gpuaug.sources.items import ItemRecord
from gpuaug.sources.limit import Limited
from gpuaug.sources.lmdb.source import Lmdb
from gpuaug.sources.memory import InMemory
from gpuaug.sources.settings import Reading

_OWN_INDEXING = FileList.__getitem__, InMemory.__getitem__, Lmdb.__getitem__
_ITEMS = Mapping, tuple, bytes, bytearray, memoryview, Image.Image, np.ndarray, torch.Tensor


def adopt(given: Any, reading: Reading) -> Source | None:
    """The source for an object that holds samples. None for any other, such as names of shards.

    What was given is not changed, since other Datasets may have it too.
    """
    if isinstance(given, ImageFolder) and reading.videos:
        given = given._preferring_videos()
    # A subclass with its own `read` may give other samples than the files.
    if isinstance(given, FileList) and type(given).read is FileList.read:
        return IndexedFolder(given, reading)
    if isinstance(given, Limited):
        return given.limited_to(reading.max_member_bytes)
    if isinstance(given, Source):
        return given
    if subset := _torch_subset(given, reading):
        return subset
    if hugging_face.is_as_stored(given):
        return _HuggingFace(given, reading)
    return _MapStyle(given, reading.max_member_bytes) if _is_map_style(given) else None


def _torch_subset(given: Any, reading: Reading) -> Source | None:
    """None unless it is torch's Subset of one of gpuaug's sources, with its items unchanged."""
    if type(given) is not Subset:
        return None
    if reading.videos and isinstance(given.dataset, ImageFolder):
        given.dataset._check_only_videos()
    # The indices count what `len` counted.
    reading = replace(reading, videos=False, members=())
    own = getattr(type(given.dataset), "__getitem__", None) in _OWN_INDEXING
    whole = adopt(given.dataset, reading) if own else _torch_subset(given.dataset, reading)
    if whole is None:
        return None
    numbers = np.asarray(given.indices)
    if numbers.dtype.kind in "SUO" and isinstance(given.dataset, Lmdb):  # They are its keys.
        return None
    if numbers.ndim != 1 or (len(numbers) and numbers.dtype.kind not in "iu"):
        raise SettingsError(
            f"A Subset's indices must be a list of whole numbers, not {numbers.dtype} of shape "
            f"{list(numbers.shape)}. For a mask, give np.flatnonzero(mask)."
        )
    return _TorchSubset(whole, numbers.astype(np.int64))


class _TorchSubset(Source):
    """torch's Subset of one of gpuaug's sources, with the keys and the speed of the whole.

    It is no `gpuaug.Subset`, which refuses repeated and negative numbers, and has other states.
    """

    def __init__(self, whole: Source, numbers: Integers) -> None:
        """Negative numbers count from the end."""
        self._whole = whole
        self.classes = whole.classes
        self._numbers = numbers
        self.opens_each_image = whole.opens_each_image

    def __str__(self) -> str:
        return f"a subset of {self._whole}"

    def scan(self) -> Contents:
        whole = self._whole.scan()
        total = sum(whole.counts)
        outside = self._numbers[(self._numbers < -total) | (self._numbers >= total)]
        if len(outside):
            raise SettingsError(
                f"A Subset has the index {outside[0]:,}, but {self._whole} has {total:,} samples."
            )
        self._numbers = np.where(self._numbers < 0, self._numbers + total, self._numbers)
        digest = hashlib.sha256(whole.digest.encode() + self._numbers.astype("<i8").tobytes())
        return Contents([len(self._numbers)], digest.hexdigest()[:16], whole.faults)

    def read(self, number: int) -> Record:
        return self._whole.read(self._numbers.item(number))

    def locate(self, number: int) -> tuple[str, str]:
        return self._whole.locate(self._numbers.item(number))

    def has_member(self, wanted: str) -> bool:
        return self._whole.has_member(wanted)

    def bulk_entries(self, numbers: list[int], members: Members) -> Entries | None:
        return self._whole.bulk_entries(self._numbers[numbers].tolist(), members)

    def data_stamp(self, numbers: Sequence[int]) -> Stamp | None:
        return self._whole.data_stamp(self._numbers[numbers].tolist())

    def close_files(self) -> None:
        self._whole.close_files()


class _MapStyle(Source):
    """Anything with `len` and items by number, such as a torch Dataset.

    Such datasets are written for processes, and may share a file's position between calls. So one
    thread at a time takes an item, unless the dataset has `thread_safe = True`.
    """

    def __init__(self, dataset: Any, limit: int) -> None:
        if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized):
            raise SettingsError(
                f"A {type(dataset).__name__} cannot be a source, which needs len() and items by "
                "number. Store its items with gpuaug.Lmdb.write(path, items) first."
            )
        self._dataset: Any = dataset
        self._limit = limit
        self._turn = nullcontext() if getattr(dataset, "thread_safe", False) else threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _MapStyle, (self._dataset, self._limit)

    def __str__(self) -> str:
        return type(self._dataset).__name__

    @cached_property
    def classes(self) -> list[str] | None:  # type: ignore[override]
        return of_dataset(self._dataset)

    @cached_property
    def _named_labels(self) -> set[str]:
        return named_labels(self._dataset)

    def scan(self) -> Contents:
        return Contents([len(self._dataset)], "map-style", [])

    def locate(self, number: int) -> tuple[str, str]:
        return str(self), str(number)

    def read(self, number: int) -> Record:
        try:
            encoded = coco.read(self._dataset, number, self._turn, str(self), self._limit)
            record = self._item(number) if encoded is None else encoded
        except Fault:
            raise
        except Exception as error:
            raise Fault(f"made the dataset raise {error!r}", "Fix either") from error
        if record.lacks_objects and coco.hides_objects(self._dataset, number):
            record.lacks_objects = False
        if self._named_labels:
            record.mark_unlabelled(self._named_labels)
        return record

    def _item(self, number: int) -> ItemRecord:
        with self._turn:
            record = ItemRecord(str(self), str(number), self._dataset[number], self._limit)
            for value in record.held.values():
                if isinstance(value, Image.Image):  # Image.open reads no pixels yet.
                    pillow_images.load(value)
        return record


class _HuggingFace(_MapStyle):
    """A dataset of Hugging Face's whose items are its stored rows."""

    def __init__(self, dataset: Any, reading: Reading) -> None:
        super().__init__(dataset, reading.max_member_bytes)
        self._reading = reading
        self._rows = hugging_face.Rows(dataset, reading)

    def __reduce__(self) -> tuple[Any, ...]:
        return _HuggingFace, (self._dataset, self._reading)

    def close_files(self) -> None:
        self._rows.close_files()

    def _item(self, number: int) -> ItemRecord:
        with self._turn:
            row = self._rows.undecoded[number]
        return self._rows.record(str(self), number, row)


def _is_map_style(given: Any) -> bool:
    """Whether it holds samples, and not the names of shards, which come in lists too."""
    if isinstance(given, Dataset):
        return True
    indexed = isinstance(given, Sized) and hasattr(given, "__getitem__")
    if not indexed or isinstance(given, str | bytes | np.ndarray | torch.Tensor):
        return False
    if not isinstance(given, Iterable):
        return True
    try:
        first = next(iter(given), None)
    except Exception:  # A bad sample, which is reported when it is due.
        return True
    return isinstance(first[0] if isinstance(first, list) and first else first, _ITEMS)
