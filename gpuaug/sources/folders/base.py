"""What the sources with a file for each sample have in common, and the record of such a sample."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuaug.core.errors import Fault
from gpuaug.core.native.decorators import Integers
from gpuaug.core.values.record import (
    IMAGE_EXTENSIONS,
    VIDEO_EXTENSIONS,
    Extent,
    Record,
    kind,
)
from gpuaug.samples.member_decoder import MemberDecoder
from gpuaug.sources.folders.seeks import FolderSeeks
from gpuaug.sources.limit import Limited, read_file

JPEGS = frozenset(("jpg", "jpe", "jfi", "jfif", "jif"))
_KNOWN = IMAGE_EXTENSIONS | VIDEO_EXTENSIONS
_NONE: Mapping[str, Any] = {}


class FileRecord(Record):
    """A sample whose image is a file of its own."""

    image_is_first = True
    _seeks: FolderSeeks | None = None
    _number = 0  # Among the samples of `_seeks`.

    def __init__(
        self,
        source: str,
        root: Path,
        key: str,
        label: int | None,
        limit: int,
        values: Mapping[str, Any] = _NONE,
        paths: Mapping[str, str] = _NONE,
    ) -> None:
        """`values` and `paths` are further members: those at hand, and those in other files."""
        held = values if label is None else {"cls": b"%d" % label, **values}
        names = (member_name(key), *held, *paths)
        super().__init__(source, key, names, dict(enumerate(held.values(), 1)))
        self._root = root
        self._limit = limit
        self._paths = paths

    def use_seeks(self, seeks: FolderSeeks | None, number: int) -> None:
        self._seeks = seeks
        self._number = number

    def read(self, member: int) -> Any:
        if member not in self.held:
            self.held[member] = self._read_file(member)
        return self.held[member]

    def head(self, member: int, size: int) -> bytes | None:
        path = self._root / self.key
        with suppress(OSError, ValueError):
            if member == 0 and path.is_file():
                with path.open("rb", buffering=0) as file:
                    return file.read(size)
        return None

    def _read_file(self, member: int) -> bytes:
        if member == 0:
            return read_file(self._root / self.key, self._limit)
        try:
            return read_file(self._root / self._paths[self.names[member]], self._limit)
        except Fault as fault:
            raise self.about(member, fault) from fault.__cause__

    def about(self, member: int, fault: Fault) -> Fault:
        name = self.names[member]
        if name not in self._paths:
            return fault
        problem = f"has its .{name} at {self._paths[name]!r}, which {fault.problem}"
        named = Fault(problem, fault.advice, skippable=fault.skippable)
        named.__cause__ = fault.__cause__
        return named

    def seek_index(self, member: int) -> tuple[Extent, bool] | None:
        if self._seeks is None or self.names[member] not in JPEGS:
            return None
        return self._seeks.index_of(self._number, len(self.read(member)))

    def lose_seek_index(self) -> None:
        if self._seeks:
            self._seeks.writable = False


def member_name(key: str) -> str:
    """The file's extension, or "image" if that is not an image's or a video's."""
    extension = kind(key).lower()
    if extension == "jpeg":
        return "jpg"
    return extension if extension in _KNOWN else "image"


class FileList(Limited):
    """A source with a file for each sample. A key is its file's path, absolute or from `_root`."""

    classes: list[str]  # Empty if they are not known.
    _root: Path

    @property
    def _has_plain_labels(self) -> bool:
        """Whether `_labels_of` says all about the labels, so that they need no records."""
        return True

    def _taking(self, members: Sequence[str]) -> "FileList":
        """The source for a Dataset that asks for these members. It may be a copy."""
        return self

    def _find_members(self, *, plain: bool) -> None:
        """Do now what the first records need, or each of several threads would."""

    def _plain_record(self, number: int, limit: int) -> FileRecord:
        """As `_record`, but it may lack any member that has no bearing on the image or label."""
        return self._record(number, limit)

    @abstractmethod
    def __len__(self) -> int: ...

    def __getitem__(self, number: int) -> Any:
        """(the file's bytes, label), or without labels the bytes."""
        number = range(len(self))[number]
        is_own = type(self).read is FileList.read
        record = self._plain_record(number, self._limit) if is_own else self.read(number)
        try:
            data = record.read(0)
            return (data, MemberDecoder().label("cls", record["cls"])) if "cls" in record else data
        except Fault as fault:
            raise fault.at(record.shard, record.key) from fault.__cause__

    def read(self, number: int) -> Record:
        return self._record(number, self._limit)

    @abstractmethod
    def _record(self, number: int, limit: int) -> FileRecord:
        """`limit` is on the size of each of its files."""

    @abstractmethod
    def _keys_of(self, numbers: list[int]) -> list[str]: ...

    @abstractmethod
    def _labels_of(self, numbers: Integers) -> Integers | None:
        """None if the source has no labels."""

    @abstractmethod
    def _seek_path(self, cache_dir: Path, digest: str) -> Path:
        """The file of its seek indexes. `digest` is that of `scan`."""
