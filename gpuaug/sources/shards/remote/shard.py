"""Finds the samples in a remote shard, by whatever says where they lie, and checks them."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from gpuaug.core.lru import Lru
from gpuaug.core.record import Record
from gpuaug.sources.seek_file import SeekFile
from gpuaug.sources.shards import sidecars, tar
from gpuaug.sources.shards.claim import Claim
from gpuaug.sources.shards.grouping import group
from gpuaug.sources.shards.index import Index
from gpuaug.sources.shards.remote.copy import Copy
from gpuaug.sources.shards.remote.record import Layout, RemoteRecord
from gpuaug.sources.shards.sidecars import Count, Members
from gpuaug.sources.shards.tar import BLOCK, NOWHERE
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.network import Network
from gpuaug.sources.storage.pieces import Span

_LISTED = "listed.index"  # Made from DALI's, and not by a scan.


def survey(copy: Copy, network: Network, counts: bool, wait: bool) -> Index | Count:
    """For a shard with no manifest. With `counts`, a mere count will do."""
    sidecar = _sidecar(copy, network)
    if isinstance(sidecar, Count) and counts and _believable(copy, sidecar):
        return sidecar
    return copy.scanned() or _listed(copy, sidecar) or copy.scan(wait)


def _sidecar(copy: Copy, network: Network) -> Count | Members | None:
    url = copy.found.url
    if urls.is_stream(url):
        return None
    return sidecars.find(
        urls.split(url)[1], lambda name: network.read_if_there(urls.beside(url, name))
    )


def _believable(copy: Copy, count: Count) -> bool:
    return sidecars.believable(count, copy.found.size if copy.seekable else None, copy.read)


def _listed(copy: Copy, sidecar: Count | Members | None) -> Index | None:
    if not (isinstance(sidecar, Members) and copy.seekable):
        return None
    if found := copy.recall(_LISTED):
        return found
    # Few spots do here, since each sample's headers are compared when it is read.
    size = copy.found.size or 0
    if not (listing := sidecars.listing(sidecar, size, copy.read, spots=1)):
        return None
    found = Index.build(*group(listing), None, [size, 0, 0], None)
    copy.keep(_LISTED, found)
    return found


class Said(NamedTuple):
    """Where a shard's samples are said to lie."""

    where: Index | Count
    checked: bytearray  # For each sample: whether its tar headers have been found to agree.


class RemoteShard:
    """What a manifest or a sidecar says is believed until a tar header disagrees with it.

    Then the shard is scanned, and the result must bear the claim out.
    """

    def __init__(
        self,
        open_copy: Callable[[], Copy],
        network: Network,
        claim: Claim,
        limit: int,
        kept: Lru[Said],
    ) -> None:
        """`kept` has what was said of shards in earlier passes."""
        self._open_copy, self._network, self._kept = open_copy, network, kept
        self._claim, self._limit = claim, limit
        self._lock = threading.Lock()
        self._map: tuple[Index | Count, bool] | None = None  # And whether a scan made it.
        self._checked = bytearray()
        self.copy: Copy

    def fetch(self, numbers: range) -> None:
        found, scanned = self._map or self._open()
        if not numbers:
            return
        if not (isinstance(found, Index) and self.copy.has(*_hull(found, numbers))):
            self.copy.fetch([span for number in numbers for span in self._spans(found, number)])
        if not scanned and not all(self._checked[numbers.start : numbers.stop]):
            self._check(found, numbers)

    def record(self, number: int, seeks: Callable[[Copy], SeekFile | None]) -> Record:
        found, scanned = self._map or self._open()
        layout = Layout(*found.sample(number), found.sparse) if isinstance(found, Index) else None
        if layout and (scanned or self._checked[number]):
            return RemoteRecord(self.copy, layout, [], self._limit, seeks(self.copy))
        parts = [(span[0], self.copy.read(*span)) for span in self._spans(found, number)]
        if parts and not layout:
            layout = _parse(*parts[0])
        if layout and layout.matches_headers(parts, self._limit):
            return RemoteRecord(self.copy, layout, parts, self._limit, seeks(self.copy))
        with self._lock:
            self._map = self._scan()
        return self.record(number, seeks)

    def index(self) -> Index:
        """A sidecar that has only offsets knows no keys, so then the shard is scanned."""
        found, _ = self._map or self._open()
        return found if isinstance(found, Index) else self._scan()[0]

    def _check(self, found: Index | Count, numbers: range) -> None:
        """Many at once take a fraction of the time. `record` sees to those that are left."""
        if isinstance(found, Index):
            start, end = _hull(found, numbers)
            if data := self.copy.pieces.read(start, end):
                for number in numbers:
                    layout = Layout(*found.sample(number), found.sparse)
                    self._checked[number] = layout.matches_headers([(start, data)], self._limit)

    def _spans(self, found: Index | Count, number: int) -> list[Span]:
        if isinstance(found, Index):
            return Layout(*found.sample(number), found.sparse).spans(self._limit)
        assert found.offsets is not None
        start, end = found.offsets[number : number + 2].tolist()
        return [(start, end)] if end - start <= self._limit else []

    def _open(self) -> tuple[Index | Count, bool]:
        with self._lock:
            if not self._map:
                self.copy = self._open_copy()
                said = self._said() if self.copy.seekable and not self.copy.scanned() else None
                self._map = (said, False) if said else self._scan()
            return self._map

    def _said(self) -> Index | Count | None:
        key = hash((self.copy.folder, self._claim.samples, self._claim.digest))
        if not (said := self._kept.get(key)):
            if not (found := self._ask()):
                return None
            said = Said(found, bytearray(self._claim.samples))
            self._kept.put(key, said, self._claim.samples)
        self._checked = said.checked
        return said.where

    def _ask(self) -> Index | Count | None:
        claim, copy = self._claim, self.copy
        found: Index | None
        if claim.manifest:
            same = claim.manifest[claim.number].size == copy.found.size
            found = claim.manifest.stored(claim.number) if same else None
        elif not (found := copy.recall(_LISTED)):
            sidecar = _sidecar(copy, self._network)
            if isinstance(sidecar, Count):
                usable = sidecar.offsets is not None and sidecar.samples == claim.samples
                return sidecar if usable and _believable(copy, sidecar) else None
            found = _listed(copy, sidecar)
        return found if found and found.summary.digest == claim.digest else None

    def _scan(self) -> tuple[Index, bool]:
        found = self.copy.scan()
        self._claim.check(self.copy.name, found.summary)
        return found, True


def _hull(found: Index, numbers: range) -> Span:
    """All that these samples' spans lie in, in a fraction of the time that listing them takes."""
    _, offsets, sizes = found.members[slice(*found.starts[[numbers.start, numbers.stop], 0])].T
    return max(int(offsets.min()) - BLOCK, 0), int((offsets + sizes).max())


def _parse(start: int, data: bytes) -> Layout | None:
    """The one sample that these bytes should hold."""
    listing = tar.list_bytes(data + bytes(2 * BLOCK))
    samples, _ = group(listing)
    if listing.fault or len(samples) != 1:
        return None
    ((key, members),) = samples
    if any(entry.offset == NOWHERE or entry.sparse is not None for _, entry in members):
        return None
    rows = [[0, start + entry.offset, entry.size] for _, entry in members]
    return Layout(key, tuple(name for name, _ in members), rows, {})
