"""Holds millions of paths as one string of bytes."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.sources.folders.columns import Column, is_missing
from gpuaug.sources.storage import urls

_SCANNED_BYTES = 16 << 20  # At a time, since finding the ends takes as much memory again.
_TRIED = 32  # If half of the files are there, so many all fail once in 4 billion lists.


class Paths:
    """No Python object for each path, whose reference count would unshare a forked page."""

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
            joined.write(_joined(column, start, chunk))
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


def _joined(column: Column, start: int, chunk: list[Any]) -> bytes:
    """The checks look at all at once. Only if one fails is each path examined."""
    try:
        text = "\0".join(chunk) + "\0"
    except TypeError:
        text = ""
    if text.count("\0") != len(chunk) or "://" in text or "" in chunk:
        text = "".join([f"{_checked(column, start + i, path)}\0" for i, path in enumerate(chunk)])
    return os.fsencode(text)


def _checked(column: Column, position: int, value: Any) -> str:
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
