"""Reads the members of a plain tar by the offsets in its index."""

import os
import weakref
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np

from gpuaug.core.errors import Error, Fault
from gpuaug.core.members import Members
from gpuaug.core.native import Bytes, Integers
from gpuaug.core.record import Extent, Record
from gpuaug.sources.limit import check_size
from gpuaug.sources.seek_file import SeekFile
from gpuaug.sources.shards.index import Index
from gpuaug.sources.shards.tar import NOWHERE


class Reader:
    """The file closes when the last reference goes, so no thread loses it in mid-read."""

    def __init__(
        self, shard: str, plain: Path, index: Index, max_member_bytes: int, seek_path: Path | None
    ) -> None:
        self.shard, self.index, self.limit = shard, index, max_member_bytes
        self.file = os.open(plain, os.O_RDONLY)
        weakref.finalize(self, os.close, self.file).atexit = False
        try:
            self.seeks = SeekFile(seek_path) if seek_path else None
        except OSError:
            self.seeks = None
        self._roles: dict[Members, Integers] = {}

    @cached_property
    def arrays(self) -> tuple[Integers, Integers, Bytes]:
        """The index's starts, members and keys. numba compiles anew for any that is writable."""
        starts, members = self.index.starts.view(), self.index.members.view()
        starts.flags.writeable = members.flags.writeable = False
        return starts, members, np.frombuffer(self.index.keys, np.uint8)

    def roles(self, members: Members) -> Integers:
        """For each of the index's extensions."""
        if members not in self._roles:
            self._roles[members] = np.array(list(map(members.role, self.index.extensions)))
        return self._roles[members]

    def record(self, number: int) -> Record:
        return _TarRecord(self, *self.index.sample(number))

    def extents(self, members: list[list[int]]) -> list[Extent | None]:
        file, limit, sparse = self.file, self.limit, self.index.sparse
        return [
            None
            if at == NOWHERE or size > limit or (sparse and str(at) in sparse)
            else (file, at, size)
            for _, at, size in members
        ]

    def read(self, member: list[int]) -> bytes:
        extension, offset, size = member
        name, runs = self.index.extensions[extension], self.index.sparse.get(str(offset))
        return read_member(name, offset, size, runs, self.limit, self._read)

    def _read(self, offset: int, size: int) -> bytes:
        data = b""
        while len(data) < size:
            try:
                more = os.pread(self.file, size - len(data), offset + len(data))
            except OSError as error:
                raise Fault(f"cannot be read ({error.strerror})", "Check the disk") from error
            if not more:
                raise changed(self.shard)
            data += more
        return data


class _TarRecord(Record):
    def __init__(
        self, reader: Reader, key: str, names: tuple[str, ...], members: list[list[int]]
    ) -> None:
        super().__init__(reader.shard, key, names, {})
        self._reader, self._members = reader, members

    def read(self, member: int) -> bytes:
        return self._reader.read(self._members[member])

    def extents(self) -> list[Extent | None]:
        return self._reader.extents(self._members)

    def seek_index(self, member: int) -> tuple[Extent, bool] | None:
        seeks, (_, offset, size) = self._reader.seeks, self._members[member]
        return (seeks.part(offset, size), seeks.writable) if seeks else None

    def lose_seek_index(self) -> None:
        if self._reader.seeks:  # A full disk costs speed only.
            self._reader.seeks.writable = False


def read_member(
    name: str,
    offset: int,
    size: int,
    runs: list[tuple[int, int]] | None,
    limit: int,
    read: Callable[[int, int], bytes],
) -> bytes:
    """`runs` are a sparse member's, and `read` takes an offset and a size."""
    if offset == NOWHERE:
        raise Fault(f"has a link to outside the shard as its .{name}", "Pack with tar -h")
    check_size(f"a .{name}", size, limit)
    if runs is None:
        return read(offset, size)
    data = bytearray(size)
    for start, length in runs:
        if min(start, length) < 0 or start + length > size:
            raise Fault(f"has a sparse .{name} with a damaged map")
        data[start : start + length] = read(offset, length)
        offset += length
    return bytes(data)


def changed(shard: str) -> Error:
    """Not a DataError, which could be skipped: the samples' numbers no longer hold."""
    return Error(f"{shard}: the shard changed while it was in use. Make a new Dataset.")
