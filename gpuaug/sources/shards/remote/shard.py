"""An open remote shard, which checks what it was told against the tar headers that it reads."""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from gpuaug.core.values.record import Extent, Record
from gpuaug.sources.shards.base import CPaths, Shard
from gpuaug.sources.shards.claim import Claim
from gpuaug.sources.shards.index import Index
from gpuaug.sources.shards.record import TarRecord
from gpuaug.sources.shards.remote.hints import Hints, Offsets, listed
from gpuaug.sources.shards.remote.mirror import Mirror
from gpuaug.sources.shards.remote.seek_files import SeekFiles
from gpuaug.sources.shards.sample import TarSample, parse_sample
from gpuaug.sources.storage.pieces import ByteRange


class SampleMap(NamedTuple):
    where: Offsets
    scanned: bool  # Or else a manifest or a sidecar says so.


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
        self._signatures_match = True  # Once one does not, whole names are compared instead.

    def index(self) -> Index:
        """A sidecar that has only offsets knows no keys, so then the shard is scanned."""
        where, _ = self._map or self._open()
        return where if isinstance(where, Index) else self._scan()

    def record(self, number: int) -> Record:
        where, scanned = self._map or self._open()
        seek_file = self._seek_files.of(self._mirror)
        sample = None
        if isinstance(where, Index):
            sample = where.sample(number)
            if scanned or (self._signatures_match and self._has_arrived(sample)):
                return TarRecord(self, sample, seek_file, (), where.signatures.data, number)
        fetched = [(start, self.read(start, end)) for start, end in self._ranges(where, number)]
        if fetched and not sample:
            start, data = fetched[0]
            sample = parse_sample(start, data)
        if sample and sample.matches_headers(fetched, self.limit):
            return TarRecord(self, sample, seek_file, fetched)
        with self._lock:
            self._map = SampleMap(self._scan(), scanned=True)
        return self.record(number)

    def peek(self, number: int) -> Record:
        where, _ = self._map or self._open()
        if not isinstance(where, Index):  # Only whole samples can be found.
            return self.record(number)
        return TarRecord(self, where.sample(number), None, (), where.signatures.data, number)

    def renewed(self) -> Shard:
        """A long name has another signature than a manifest gives, which is no reason to scan."""
        with self._lock:
            self._signatures_match = False
            if self._map and self._map.scanned:
                self._mirror.distrust_scan()
                self._map = SampleMap(self._scan(), scanned=True)
        return self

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
        where, _ = self._map or self._open()
        if numbers and not (isinstance(where, Index) and self._mirror.has(where.hull(numbers))):
            self._mirror.fetch([each for n in numbers for each in self._ranges(where, n)])

    def _has_arrived(self, sample: TarSample) -> bool:
        """If not, one request for the whole sample is quicker than one for each member."""
        _, offset, _ = sample.members[0]
        return self._mirror.pieces.holding(offset, offset) is not None

    def _ranges(self, where: Offsets, number: int) -> list[ByteRange]:
        if isinstance(where, Index):
            return where.sample(number).ranges(self.limit)
        assert where.offsets is not None
        start, end = where.offsets[number : number + 2].tolist()
        return [(start, end)] if end - start <= self.limit else []

    def _open(self) -> SampleMap:
        with self._lock:
            if self._map is None:
                self._mirror = self._connect()
                told = None
                if self._mirror.seekable and not self._mirror.scanned():
                    told = self._hints.offsets_of(self._mirror, self._claim)
                self._map = SampleMap(told or self._scan(), scanned=told is None)
            return self._map

    def _scan(self) -> Index:
        found = self._mirror.scan()
        self._claim.check(self.name, found, partial(listed, self._mirror))
        return found
