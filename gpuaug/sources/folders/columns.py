"""Checks and holds the arguments of Files: its paths, its labels and its other columns."""

import io
import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from operator import eq
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import Integers
from gpuaug.samples.labels import NO_LABEL, UNLABELLED, single
from gpuaug.sources.classes import NotAClass, number_classes
from gpuaug.sources.storage import urls

_CHUNK_ROWS = 1 << 16  # So many values are Python objects at a time.
_SCANNED_BYTES = 16 << 20  # At a time, since finding the ends takes as much memory again.
_TRIED = 32  # Paths that are looked for. If half exist, all are missed once in 4 billion lists.
_MARK_MISSING = f", or in a column of numbers give them {NO_LABEL}, which means no label"

Values = NDArray[Any] | list[Any]


class Column:
    """A value for each sample, by position, in a list, an array or a pandas column."""

    def __init__(self, name: str, given: Any) -> None:
        is_single = isinstance(given, str | bytes) or getattr(given, "ndim", 1) == 0
        unordered = isinstance(given, Mapping | set | frozenset)
        if is_single or unordered or not isinstance(given, Iterable):
            raise SettingsError(
                f"{name} must be a list, an array or a pandas column, with a value for each "
                f"sample, not {checks.shown(given)}."
            )
        self.name = name
        self._rows: Any = given
        if isinstance(given, torch.Tensor):
            self._rows = (
                given.tolist() if given.dtype is torch.bfloat16 else given.numpy(force=True)
            )
        elif not hasattr(given, "__array__") and not isinstance(given, list | tuple | range):
            self._rows = list(given)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def categories(self) -> list[Any] | None:
        """The categories of a categorical pandas column, or else None."""
        found = getattr(getattr(self._rows, "dtype", None), "categories", None)
        return None if found is None else list(found)

    def chunks(self) -> Iterator[tuple[int, list[Any]]]:
        """Plain Python values, and the position of the first."""
        rows = getattr(self._rows, "iloc", self._rows)
        for start in range(0, len(self), _CHUNK_ROWS):
            chunk = rows[start : start + _CHUNK_ROWS]
            is_plain = isinstance(chunk, Sequence)
            yield start, list(chunk) if is_plain else np.asarray(chunk, object).tolist()

    def first_present(self) -> Any:
        """The first value that is not missing, or else None."""
        values = (value for _, chunk in self.chunks() for value in chunk)
        return next((value for value in values if not is_missing(value)), None)

    def values(self) -> Values:
        """A copy, which is an array if it came as an array of numbers."""
        if hasattr(self._rows, "__array__"):
            array = np.asarray(self._rows)
            if array.dtype.kind in "biuf":
                return array.copy()
        return [value for _, chunk in self.chunks() for value in chunk]

    def check_matches(self, paths: "Column") -> None:
        if len(self) != len(paths):
            raise SettingsError(
                f"There are {len(paths):,} paths, but {self.name} has {len(self):,} values."
            )
        if hasattr(self._rows, "iloc") and hasattr(paths._rows, "iloc"):
            index = self._rows.index
            other = paths._rows.index
            if not index.equals(other) and index.isin(other).all():
                raise SettingsError(
                    f"paths and {self.name} have the same pandas index in different orders. Take "
                    "both from one table, or pass .to_numpy() of each to pair them by position."
                )

    def missing(self, position: int, other_remedy: str = "") -> SettingsError:
        return SettingsError(
            f"{self.name} has no value at position {position:,}. Leave out such rows, as "
            f"table.dropna(subset=[...]) does{other_remedy}."
        )


def is_missing(value: Any) -> bool:
    """Whether it is an empty cell, as pandas, numpy or the csv module give one."""
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ == "NAType"


def value_at(values: Values, number: int) -> Any:
    """One sample's value. An array's row is copied, so that a batch cannot change the source."""
    if isinstance(values, list):
        return values[number]
    return values.item(number) if values.ndim == 1 else values[number].copy()


class Paths:
    """Holds millions of paths as one string of bytes.

    An object for each would have a reference count, which unshares the pages of a forked process.
    """

    def __init__(self, joined: bytes) -> None:
        """Each path in `joined` ends with a zero byte."""
        self.joined = joined
        data = np.frombuffer(joined, np.uint8)
        ends = [
            np.flatnonzero(data[at : at + _SCANNED_BYTES] == 0) + (at + 1)
            for at in range(0, len(data), _SCANNED_BYTES)
        ]
        self._starts = np.concatenate([[0], *ends])

    @classmethod
    def of(cls, column: Column) -> "Paths":
        joined = io.BytesIO()
        for start, chunk in column.chunks():
            joined.write(_join_paths(column, start, chunk))
        return cls(joined.getvalue())

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, number: int) -> str:
        start, end = self._starts[number : number + 2].tolist()
        return os.fsdecode(self.joined[start : end - 1])

    def take(self, numbers: list[int]) -> list[str]:
        starts = self._starts[numbers].tolist()
        ends = self._starts[1:][numbers].tolist()
        taken = b"".join([self.joined[start:end] for start, end in zip(starts, ends, strict=True)])
        return os.fsdecode(taken).split("\0")[:-1]

    def seem_absent(self, root: Path) -> bool:
        """Whether none of a few is a file, as with the wrong root or the wrong column."""
        spread = np.linspace(0, len(self) - 1, min(len(self), _TRIED)).astype(np.int64)
        # Path.is_file raises for a name that is too long, such as a caption.
        return not any(os.path.isfile(root / path) for path in self.take(spread.tolist()))  # noqa: PTH113


def _join_paths(column: Column, start: int, chunk: list[Any]) -> bytes:
    """End each path with a zero byte. They are checked together, and singly only if that fails."""
    try:
        text = "\0".join(chunk) + "\0"
    except TypeError:
        text = ""
    if text.count("\0") != len(chunk) or "://" in text or "" in chunk:
        text = "".join(
            [f"{_check_path(column, start + i, path)}\0" for i, path in enumerate(chunk)]
        )
    return os.fsencode(text)


def _check_path(column: Column, position: int, value: Any) -> str:
    path = os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else value
    if is_missing(path):
        raise column.missing(position)
    if not isinstance(path, str) or "\0" in path:
        raise SettingsError(
            f"{column.name} must hold a path for each sample, but has {checks.shown(value)} at "
            f"position {position:,}."
        )
    if urls.scheme(path):
        raise SettingsError(
            f"{column.name} must hold local paths, but has the URL {urls.shown(path)} at position "
            f"{position:,}. Download the files first."
        )
    return path


def number_labels(labels: Column, classes: list[str] | None) -> tuple[Integers, list[str]]:
    """The class numbers, and the classes' names. Numbers have none unless `classes` gives them."""
    found = _count_labels(labels)
    if classes is None and all(isinstance(label, str) for label in found):
        names = labels.categories or sorted(found)
        if names == [str(number) for number in range(len(names))]:  # As numbers or names alike.
            classes = names
    try:
        numbers, classes = number_classes(found, classes, where="labels", order=labels.categories)
    except NotAClass as error:
        raise _not_a_class(error.label, _position(labels, partial(eq, error.label))) from None

    if set(numbers.values()) == {None}:
        return np.full(len(labels), NO_LABEL), classes
    if None in numbers.values():
        position = _position(labels, lambda label: numbers[label] is None)
        raise SettingsError(
            f"labels has {UNLABELLED} at position {position:,}, which is no class. Leave out such "
            f"rows{_MARK_MISSING}."
        )
    result = np.empty(len(labels), np.int64)
    for start, chunk in _label_chunks(labels):
        result[start : start + len(chunk)] = np.fromiter(map(numbers.get, chunk), np.int64)
    return result, classes


def _label_chunks(labels: Column) -> Iterator[tuple[int, list[Any]]]:
    for start, chunk in labels.chunks():
        if not set(map(type, chunk)) <= {int, float, str}:
            chunk = [single(value) for value in chunk]
            for position, value in enumerate(chunk, start):
                if is_missing(value):
                    raise labels.missing(position, _MARK_MISSING)
                if isinstance(value, tuple) or not isinstance(value, Hashable):
                    raise _not_a_class(value, position)
        yield start, chunk


def _count_labels(labels: Column) -> Counter[Any]:
    found = Counter[Any]()
    for _, chunk in _label_chunks(labels):
        found.update(chunk)
    if any(map(is_missing, found)):
        raise labels.missing(_position(labels, is_missing), _MARK_MISSING)
    return found


def _position(labels: Column, wanted: Callable[[Any], bool]) -> int:
    rows = (row for start, chunk in _label_chunks(labels) for row in enumerate(chunk, start))
    return next(position for position, value in rows if wanted(value))


def _not_a_class(value: Any, position: int) -> SettingsError:
    advice = 'Pass other targets as columns={"target": values}, and ask for fields="target"'
    if isinstance(value, str) and value[:1].isalpha():
        advice = "Give names for all samples, or for none"
    return SettingsError(
        f"labels must hold one whole number or class name for each sample, but has "
        f"{checks.shown(value)} at position {position:,}. {advice}."
    )
