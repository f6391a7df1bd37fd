"""Anything with `len` and items by number, such as a torch Dataset, as a source."""

import threading
from collections.abc import Iterable, Mapping, Sized
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset, IterableDataset

from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.values.record import Record
from gpuaug.pixels import pillow_files
from gpuaug.sources.base import Contents, Source
from gpuaug.sources.classes import named_labels, of_dataset
from gpuaug.sources.items import ItemRecord

_ITEMS = Mapping, tuple, bytes, bytearray, memoryview, Image.Image, np.ndarray, torch.Tensor


class MapStyle(Source):
    """Such datasets are written for processes, and may share a file's position between calls.

    So one thread at a time takes an item, unless the dataset has `thread_safe = True`.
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
        return MapStyle, (self._dataset, self._limit)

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
            with self._turn:
                record = ItemRecord(str(self), str(number), self._dataset[number], self._limit)
                for value in record.held.values():
                    if isinstance(value, Image.Image):  # Image.open reads no pixels yet.
                        pillow_files.load(value)
        except Exception as error:
            raise Fault(f"made the dataset raise {error!r}", "Fix either") from error
        if self._named_labels:
            record.mark_unlabelled(self._named_labels)
        return record


def is_map_style(given: Any) -> bool:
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
