"""An open shard on a local disk, and how many of them the limit on open files lets stay open."""

import ctypes
import os
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from gpuaug.core.errors import Error, Fault
from gpuaug.core.system.lru import Lru
from gpuaug.core.values.record import Extent, Record
from gpuaug.core.values.runs import NO_SEEK_INDEX
from gpuaug.samples.members import Members
from gpuaug.sources.seek_file import SeekFile
from gpuaug.sources.shards.base import CPaths, NativeShard, Shard, TarRecord
from gpuaug.sources.shards.index import Index
from gpuaug.sources.shards.lookup import describe
from gpuaug.sources.shards.verify import changed

_MAX_OPEN = 128  # For one source. It is more than the window shuffle's lanes.
_MAX_OPEN_IN_BLEND = 512  # Reopening takes 75 µs.
_FILES_PER_SHARD = 2  # The tar and its seek file.
_SHARE = 1 / 2  # Of the files that the process may open.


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
        """A local shard has nothing to download."""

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


class _Budget:
    """The shards that all sources of the process have open."""

    def __init__(self) -> None:
        self._allowed = 0
        self._alive: set[weakref.ref[Shard]] = set()
        self.sources: set[weakref.ref[OpenFiles]] = set()

    @property
    def exceeded(self) -> bool:
        return len(self._alive) > self._allowed

    @property
    def half_spent(self) -> bool:
        return len(self._alive) > self._allowed // 2

    def add(self, shard: Shard, source: "OpenFiles") -> None:
        """Count a new shard. The limit is read each time, since a program may change it."""
        self._allowed = int(os.sysconf("SC_OPEN_MAX") * _SHARE) // _FILES_PER_SHARD
        self._alive.add(weakref.ref(shard, self._alive.discard))
        self.sources.add(weakref.ref(source, self.sources.discard))

    def enforce(self) -> None:
        """Close shards of the source that has the most, so that an idle one starves no other."""
        while self.exceeded:
            sources = filter(None, (source() for source in self.sources.copy()))
            largest = max(sources, key=lambda source: source.closable, default=None)
            if not (largest and largest.closable):
                return
            largest.drop_oldest()


_BUDGET = _Budget()
# A thread of the parent may have held a source's lock.
os.register_at_fork(after_in_child=_BUDGET.sources.clear)


class OpenFiles(Lru[Shard]):
    """The open shards of one source, by their numbers.

    A shard's files close with its last reference, which may be a record's. So a shard counts
    towards the limits for as long as it lives, even once it has been dropped.
    """

    def __init__(self, at_once: int = 0) -> None:
        """`at_once` is how many shards are read side by side, if that may be many."""
        self._at_once = at_once
        self._usual = max(min(at_once, _MAX_OPEN_IN_BLEND), _MAX_OPEN)
        super().__init__(self._usual)
        self._alive: set[weakref.ref[Shard]] = set()  # Also those of earlier passes.
        self._of_this_pass: weakref.WeakValueDictionary[int, Shard] = weakref.WeakValueDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty."""
        return OpenFiles, (self._at_once,)

    @property
    def crowded(self) -> bool:
        return len(self._alive) > self.budget or _BUDGET.exceeded

    @property
    def closable(self) -> int:
        """An upper bound on how many of the kept shards hold files."""
        return min(len(self), len(self._alive))

    @property
    def wants_files(self) -> bool:
        """Whether one more shard should hold its files. After `keep_more`, only a few do."""
        if self.budget == self._usual:
            return True
        return len(self._alive) < self._usual and not _BUDGET.half_spent

    def keep_more(self, shards: int) -> None:
        self.budget = self._usual + shards

    def still_open(self, number: int) -> Shard | None:
        """A shard that has been dropped, but that a record holds."""
        return self._of_this_pass.get(number)

    def keep(self, number: int, shard: Shard) -> None:
        """Make a shard the most recent, and let go of older ones until the limits hold."""
        if self._of_this_pass.get(number) is not shard:
            self._of_this_pass[number] = shard
            if shard.holds_files:
                self._alive.add(weakref.ref(shard, self._alive.discard))
                _BUDGET.add(shard, self)
        self.put(number, shard, 1)
        while len(self._alive) > self.budget and len(self):
            self.drop_oldest()
        _BUDGET.enforce()

    def clear(self) -> None:
        super().clear()
        self._of_this_pass = weakref.WeakValueDictionary()
