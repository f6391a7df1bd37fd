"""Reads the members of a plain tar by the offsets in its index."""

import os
import weakref
from functools import partial
from pathlib import Path

from gpuaug.errors import Error, Fault
from gpuaug.record import Record
from gpuaug.sources.index import Index
from gpuaug.sources.seek_file import SeekFile
from gpuaug.sources.tar import NOWHERE


class Reader:
    """The file closes when the last reference goes, so no thread loses it in mid-read."""

    def __init__(
        self, shard: str, plain: Path, index: Index, max_member_bytes: int, seek_path: Path | None
    ) -> None:
        self._shard, self._index, self._limit = shard, index, max_member_bytes
        self._file = os.open(plain, os.O_RDONLY)
        weakref.finalize(self, os.close, self._file).atexit = False
        try:
            self._seeks = SeekFile(seek_path) if seek_path else None
        except OSError:
            self._seeks = None

    def record(self, number: int) -> Record:
        key, members = self._index.sample(number)
        names = [self._index.extensions[member[0]] for member in members]
        seeks = self._seeks
        scratch = (lambda which: seeks.part(*members[which][1:])) if seeks else None
        return Record(self._shard, key, names, partial(self._member, members), scratch)

    def _member(self, members: list[list[int]], which: int) -> bytes:
        extension, offset, size = members[which]
        name = self._index.extensions[extension]
        if offset == NOWHERE:
            raise Fault(f"has a link to outside the shard as its .{name}", "Pack with tar -h")
        if size > self._limit:
            problem = f"has a .{name} of {size:,} bytes, over the limit of {self._limit:,}"
            raise Fault(problem, "Raise max_member_bytes")
        runs = self._index.sparse.get(str(offset))
        if runs is None:
            return self._read(offset, size)
        data = bytearray(size)
        for start, length in runs:
            if min(start, length) < 0 or start + length > size:
                raise Fault(f"has a sparse .{name} with a damaged map")
            data[start : start + length] = self._read(offset, length)
            offset += length
        return bytes(data)

    def _read(self, offset: int, size: int) -> bytes:
        data = b""
        while len(data) < size:
            try:
                more = os.pread(self._file, size - len(data), offset + len(data))
            except OSError as error:
                raise Fault(f"cannot be read ({error.strerror})", "Check the disk") from error
            if not more:
                raise changed(self._shard)
            data += more
        return data


def changed(shard: str) -> Error:
    """Not a DataError, which could be skipped: the samples' numbers no longer hold."""
    return Error(f"{shard}: the shard changed while it was in use. Make a new Dataset.")
