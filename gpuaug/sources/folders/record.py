"""A sample whose image is a file of its own."""

from pathlib import Path
from typing import Any

import numpy as np

from gpuaug.core.errors import Fault
from gpuaug.core.record import (
    IMAGE_EXTENSIONS,
    SEEK_INDEX_RATIO,
    VIDEO_EXTENSIONS,
    Extent,
    Record,
    kind,
)
from gpuaug.sources.folders.seeks import NO_PART, FolderSeeks
from gpuaug.sources.limit import read_file

JPEGS = frozenset(("jpg", "jpe", "jfi", "jfif", "jif"))
_KNOWN = IMAGE_EXTENSIONS | VIDEO_EXTENSIONS


class FileRecord(Record):
    image_is_first = True
    _seeks: FolderSeeks | None = None
    _number = 0  # Among the samples of `_seeks`.

    def __init__(self, source: str, root: Path, key: str, label: int | None, limit: int) -> None:
        super().__init__(source, key, (member_name(key),), {})
        self._root = root
        self._limit = limit
        self._further_paths: dict[int, str] = {}  # By place in `names`.
        if label is not None:
            self.add_value("cls", b"%d" % label)

    def add_value(self, name: str, value: Any) -> None:
        self.held[len(self.names)] = value
        self.names += (name,)

    def add_file(self, name: str, path: str) -> None:
        self._further_paths[len(self.names)] = path
        self.names += (name,)

    def use_seeks(self, seeks: FolderSeeks | None, number: int) -> None:
        self._seeks = seeks
        self._number = number

    def read(self, member: int) -> Any:
        if member not in self.held:
            self.held[member] = self._read_file(member)
        return self.held[member]

    def _read_file(self, member: int) -> bytes:
        if member == 0:
            return read_file(self._root / self.key, self._limit)
        path = self._further_paths[member]
        try:
            return read_file(self._root / path, self._limit)
        except Fault as fault:
            problem = f"has its .{self.names[member]} at {path!r}, which {fault.problem}"
            raise Fault(problem, fault.advice) from fault.__cause__

    def seek_index(self, member: int) -> tuple[Extent, bool] | None:
        if self._seeks is None or self.names[member] not in JPEGS:
            return None
        size = len(self.read(member)) // SEEK_INDEX_RATIO
        offset = self._seeks.parts(np.array([self._number]), np.array([size])).item()
        if offset == NO_PART:
            return None
        return (self._seeks.descriptor, offset, size), self._seeks.writable

    def lose_seek_index(self) -> None:
        if self._seeks:
            self._seeks.writable = False


def member_name(key: str) -> str:
    """The file's extension, or "image" if that is not an image's or a video's."""
    extension = kind(key).lower()
    if extension == "jpeg":
        return "jpg"
    return extension if extension in _KNOWN else "image"
