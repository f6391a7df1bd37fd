"""An open shard on a local disk."""

import ctypes
import os
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from gpuaug.core.errors import Error, Fault
from gpuaug.core.values.entries import NO_SEEK_INDEX
from gpuaug.core.values.record import Extent, Record
from gpuaug.samples.members import Members
from gpuaug.sources.seek_file import SeekFile
from gpuaug.sources.shards.base import CPaths, NativeShard, Shard, TarRecord
from gpuaug.sources.shards.index import Index
from gpuaug.sources.shards.lookup import describe
from gpuaug.sources.shards.verify import changed


class LocalShard(Shard):
    """Reads a local tar. Its file closes with the last reference, so never in mid-read."""

    def __init__(
        self,
        name: str,
        plain: BinaryIO | None,
        index: Index,
        limit: int,
        seek_path: Path | None,
        renew: Callable[[Index], Shard],
    ) -> None:
        """`plain` is the tar that the index is of: the shard itself, or its unpacked copy.
        Without it, the shard holds no file, and each read opens the one at `name`.

        `renew` opens the shard again, with another index than the one that it is given.
        """
        self.name = name
        self.limit = limit
        self._index = index
        self._signatures = index.signatures.data  # It gives Python's own integers.
        self._renew = renew
        try:
            self._seek_file = SeekFile(seek_path) if seek_path else None
        except OSError:
            self._seek_file = None
        self.holds_files = plain is not None
        if plain:
            self._file = os.dup(plain.fileno())
            weakref.finalize(self, os.close, self._file).atexit = False
        else:
            self._path = ctypes.create_string_buffer(os.fsencode(name))
            self._file = -ctypes.addressof(self._path)
            if self._seek_file:
                self._seek_file.let_go()
        self._native: dict[tuple[Members, bool], NativeShard] = {}

    def index(self) -> Index:
        return self._index

    def record(self, number: int) -> Record:
        sample = self._index.sample(number)
        return TarRecord(self, sample, self._seek_file, (), self._signatures, number)

    def renewed(self) -> Shard:
        return self._renew(self._index)

    def read(self, start: int, end: int) -> bytes:
        if self.holds_files:
            return self._read(self._file, start, end)
        try:
            file = os.open(self.name, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:  # Never skipped: it may be so on this rank alone.
            raise Error(f"{self.name}: the shard cannot be read ({error.strerror}).") from error
        try:
            return self._read(file, start, end)
        finally:
            os.close(file)

    def _read(self, file: int, start: int, end: int) -> bytes:
        data = b""
        while (at := start + len(data)) < end:
            try:
                more = os.pread(file, end - at, at)
            except OSError as error:
                raise Fault(f"cannot be read ({error.strerror})", "Check the disk") from error
            if not more:
                raise changed(self.name)
            data += more
        return data

    def extent(self, offset: int, size: int, paths: CPaths) -> Extent:
        return self._file, offset, size

    def fetch(self, numbers: range) -> None:
        """They are on this machine already."""

    def native(self, members: Members) -> NativeShard | None:
        index = self._index
        if index.sparse:
            return None
        writable = self._seek_file is not None and self._seek_file.writable
        native = self._native.get((members, writable))
        if native is None:
            native = self._native[members, writable] = describe(
                index,
                members,
                file=self._file,
                seek_file=self._seek_file.descriptor if self._seek_file else NO_SEEK_INDEX,
                seek_writable=writable,
                limit=min(self.limit, sys.maxsize),
            )
        return native
