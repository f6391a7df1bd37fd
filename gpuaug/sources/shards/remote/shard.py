"""An open remote shard, which checks what it was told against the tar headers that it reads."""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import partial

from gpuaug.core.record import Extent, Record
from gpuaug.sources.shards.base import CPaths, Shard
from gpuaug.sources.shards.claim import Claim
from gpuaug.sources.shards.index import Index
from gpuaug.sources.shards.record import TarRecord
from gpuaug.sources.shards.remote.hints import Hints, SampleMap, listed
from gpuaug.sources.shards.remote.mirror import Mirror
from gpuaug.sources.shards.remote.seek_files import SeekFiles
from gpuaug.sources.shards.sample import parse_sample
from gpuaug.sources.shards.sidecars import SidecarCount
from gpuaug.sources.storage.pieces import ByteRange


class RemoteShard(Shard):
    """What a manifest or a sidecar says is believed until a tar header disagrees with it.

    Then the shard is scanned, and the result must match the claim. It holds no file open, so the
    cache may evict its bytes, which are then fetched again.
    """

    _mirror: Mirror  # From the first use on.

    def __init__(
        self,
        name: str,
        claim: Claim,
        limit: int,
        connect: Callable[[], Mirror],
        hints: Hints,
        seek_files: SeekFiles,
    ) -> None:
        """`connect` makes a request, so it waits for the first use, when no shared lock is held."""
        self.name = name
        self.limit = limit
        self._claim = claim
        self._connect = connect
        self._hints = hints
        self._seek_files = seek_files
        self._lock = threading.Lock()
        self._map: SampleMap | None = None

    def index(self) -> Index:
        """A sidecar that has only offsets knows no keys, so then the shard is scanned."""
        where, _ = self._map or self._open()
        return where if isinstance(where, Index) else self._scan()

    def record(self, number: int) -> Record:
        where, checked = self._map or self._open()
        sample = where.sample(number) if isinstance(where, Index) else None
        if sample and (checked is None or checked[number]):
            return TarRecord(self, sample, self._seek_files.of(self._mirror))
        fetched = [(start, self.read(start, end)) for start, end in self._ranges(where, number)]
        if fetched and not sample:
            start, data = fetched[0]
            sample = parse_sample(start, data)
        if sample and sample.matches_headers(fetched, self.limit):
            return TarRecord(self, sample, self._seek_files.of(self._mirror), fetched)
        with self._lock:
            self._map = SampleMap(self._scan(), checked=None)
        return self.record(number)

    def read(self, start: int, end: int) -> bytes:
        return self._mirror.read(start, end)

    def extent(self, offset: int, size: int, paths: CPaths) -> Extent | None:
        pieces = self._mirror.pieces
        piece = pieces.holding(offset, offset + size)
        if piece is None:
            return None
        if piece not in paths:
            paths[piece] = ctypes.create_string_buffer(os.fsencode(pieces.path(piece)))
        piece_start, _ = piece
        return -ctypes.addressof(paths[piece]), offset - piece_start, size

    def fetch(self, numbers: range) -> None:
        where, checked = self._map or self._open()
        if not numbers:
            return
        if not (isinstance(where, Index) and self._mirror.has(where.hull(numbers))):
            self._mirror.fetch([each for n in numbers for each in self._ranges(where, n)])
        if checked is not None and isinstance(where, Index):
            self._check_headers(where, numbers, checked)

    def _check_headers(self, index: Index, numbers: range, checked: bytearray) -> None:
        """Many at once take a fraction of the time. `record` checks those that are left."""
        if all(checked[numbers.start : numbers.stop]):
            return
        start, end = index.hull(numbers)
        if data := self._mirror.pieces.read(start, end):
            for number in numbers:
                checked[number] = index.sample(number).matches_headers([(start, data)], self.limit)

    def _ranges(self, where: Index | SidecarCount, number: int) -> list[ByteRange]:
        if isinstance(where, Index):
            return where.sample(number).ranges(self.limit)
        assert where.offsets is not None
        start, end = where.offsets[number : number + 2].tolist()
        return [(start, end)] if end - start <= self.limit else []

    def _open(self) -> SampleMap:
        with self._lock:
            if self._map is None:
                self._mirror = self._connect()
                if self._mirror.seekable and not self._mirror.scanned():
                    self._map = self._hints.map_of(self._mirror, self._claim)
            if self._map is None:
                self._map = SampleMap(self._scan(), checked=None)
            return self._map

    def _scan(self) -> Index:
        found = self._mirror.scan()
        self._claim.check(self.name, found, partial(listed, self._mirror))
        return found
