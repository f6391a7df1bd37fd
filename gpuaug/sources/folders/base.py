"""What the sources with a file for each sample have in common."""

from abc import abstractmethod
from pathlib import Path
from typing import Any

from gpuaug.core.errors import Fault
from gpuaug.core.native.decorators import Integers
from gpuaug.core.values.record import Record
from gpuaug.sources.folders.record import FileRecord
from gpuaug.sources.limit import Limited


class FileList(Limited):
    """A source with a file for each sample. A key is its file's path, absolute or from `_root`."""

    classes: list[str]  # Empty if they are not known.
    _root: Path

    @abstractmethod
    def __len__(self) -> int: ...

    def __getitem__(self, number: int) -> Any:
        """(the file's bytes, label), or without labels the bytes."""
        record = self.read(range(len(self))[number])
        try:
            data = record.read(0)
        except Fault as fault:
            raise fault.at(record.shard, record.key) from fault.__cause__
        return (data, int(record["cls"])) if "cls" in record else data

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
