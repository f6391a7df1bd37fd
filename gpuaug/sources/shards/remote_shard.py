"""An open remote shard, which checks what it was told against the tar headers that it reads."""

import ctypes
import os
import threading
from collections.abc import Callable

from gpuaug.core.values.record import Extent, Record
from gpuaug.sources.seek_file import SeekFile
from gpuaug.sources.shards import tar, verify
from gpuaug.sources.shards.base import CPaths, Excerpts, Shard, TarRecord, cut
from gpuaug.sources.shards.grouping import group
from gpuaug.sources.shards.index import Index, TarSample
from gpuaug.sources.shards.mirror import GAP, Mirror
from gpuaug.sources.shards.sidecars import SidecarCount
from gpuaug.sources.shards.tar import BLOCK, NOWHERE
from gpuaug.sources.shards.verify import Expected
from gpuaug.sources.storage.pieces import ByteRange, merged

Offsets = Index | SidecarCount  # A count has each sample's range, but not its members.


class RemoteShard(Shard):
    """Reads by a manifest's or a sidecar's offsets until a tar header disagrees, and then scans.

    It holds no file open, so the cache may evict its bytes, which are then fetched again.
    """

    _mirror: Mirror  # From the first use on.

    def __init__(
        self,
        name: str,
        expected: Expected,
        limit: int,
        connect: Callable[[], Mirror],
        believed_offsets: Callable[[Mirror, Expected], Offsets | None],
        seek_file: Callable[[Mirror], SeekFile | None],
    ) -> None:
        """`connect` makes a request, so it waits for the first use, when no shared lock is held."""
        self.name = name
        self.limit = limit
        self._expected = expected
        self._connect = connect
        self._believed_offsets = believed_offsets
        self._seek_file = seek_file
        self._lock = threading.Lock()
        self._map: tuple[Offsets, bool] | None = None  # And whether they are from a scan.
        self._signatures_match = True  # Once one does not, whole names are compared instead.

    def index(self) -> Index:
        """The index. It takes a scan if the sidecar has only offsets, and so no keys."""
        where, _ = self._map or self._open()
        return where if isinstance(where, Index) else self._scan()

    def record(self, number: int) -> Record:
        where, scanned = self._map or self._open()
        seek_file = self._seek_file(self._mirror)
        sample = None
        if isinstance(where, Index):
            sample = where.sample(number)
            if scanned or (self._signatures_match and self._has_arrived(sample)):
                return TarRecord(self, sample, seek_file, (), where.signatures.data, number)
        fetched = [(start, self.read(start, end)) for start, end in self._ranges(where, number)]
        if fetched and not sample:
            start, data = fetched[0]
            sample = _parse_sample(start, data)
        if sample and _matches_headers(sample, fetched, self.limit):
            return TarRecord(self, sample, seek_file, fetched)
        with self._lock:
            self._map = self._scan(), True
        return self.record(number)

    def peek(self, number: int) -> Record:
        where, _ = self._map or self._open()
        if not isinstance(where, Index):  # Only whole samples can be found.
            return self.record(number)
        return TarRecord(self, where.sample(number), None, (), where.signatures.data, number)

    def renewed(self) -> Shard:
        """Stop relying on the index's signatures, and replace the index if it is from a scan.

        A manifest's or DALI's index is kept. Its signatures are computed from the members' names,
        and so are wrong for long names even if the shard is unchanged. `record` then compares whole
        names, and scans only if those differ.
        """
        with self._lock:
            self._signatures_match = False
            where, scanned = self._map or (None, False)
            if scanned and isinstance(where, Index):
                self._map = self._scan(stale=where), True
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
        """Whether the sample is in the cache. If not, one request for all of it is quickest."""
        _, offset, _ = sample.members[0]
        return self._mirror.pieces.holding(offset, offset) is not None

    def _ranges(self, where: Offsets, number: int) -> list[ByteRange]:
        if isinstance(where, Index):
            return _member_ranges(where.sample(number), self.limit)
        assert where.offsets is not None
        start, end = where.offsets[number : number + 2].tolist()
        return [(start, end)] if end - start <= self.limit else []

    def _open(self) -> tuple[Offsets, bool]:
        with self._lock:
            if self._map is None:
                mirror = self._mirror = self._connect()
                told = None if mirror.cached() else self._believed_offsets(mirror, self._expected)
                self._map = told or self._scan(), told is None
            return self._map

    def _scan(self, stale: Index | None = None) -> Index:
        return verify.scanned_index(self._mirror, self._expected, stale)


def _member_ranges(sample: TarSample, limit: int) -> list[ByteRange]:
    """The ranges of the members that may be read, with their headers."""
    ranges = []
    for name, (_, offset, size) in zip(sample.names, sample.members, strict=True):
        if offset != NOWHERE and size <= limit:
            runs = sample.sparse.get(str(offset)) if sample.sparse else None
            stored = size if runs is None else sum(length for _, length in runs)
            ranges.append((tar.headers_start(f"{sample.key}.{name}", offset), offset + stored))
    return merged(ranges, GAP)


def _matches_headers(sample: TarSample, excerpts: Excerpts, limit: int) -> bool:
    """Whether the tar headers in the fetched `_member_ranges` name the sample's members."""
    for extension, (_, offset, size) in zip(sample.names, sample.members, strict=True):
        if offset != NOWHERE and size <= limit:
            name = f"{sample.key}.{extension}"
            start = tar.headers_start(name, offset)
            if not tar.announces(cut(excerpts, start, offset - start), name, size):
                return False
    return True


def _parse_sample(start: int, data: bytes) -> TarSample | None:
    """The one plain sample that these bytes should hold. They begin at `start` in their tar."""
    contents = tar.list_bytes(data + bytes(2 * BLOCK))
    groups, _ = group(contents)
    if contents.fault or len(groups) != 1:
        return None
    key, members = groups[0]
    if any(member.offset == NOWHERE or member.sparse is not None for _, member in members):
        return None
    names = tuple(name for name, _ in members)
    rows = [(0, start + member.offset, member.size) for _, member in members]
    return TarSample(key, names, rows, sparse={})
