"""Learns from a manifest or a sidecar what a remote shard holds, which spares its download."""

from gpuaug.core.system.lru import Lru
from gpuaug.sources.shards import index, sidecars
from gpuaug.sources.shards.claim import Claim, Tally
from gpuaug.sources.shards.index import Index
from gpuaug.sources.shards.remote.mirror import Mirror
from gpuaug.sources.shards.sidecars import DaliIndex, SidecarCount
from gpuaug.sources.storage import urls

_FROM_DALI = "listed.index"  # In the cache: an index that was made from DALI's, and not by a scan.

Offsets = Index | SidecarCount  # A count has each sample's range, but not its members.


class Hints:
    """Keeps the offsets from pass to pass, so that a sidecar is downloaded once."""

    def __init__(self, max_samples: int) -> None:
        self._known = Lru[Offsets](max_samples)

    def offsets_of(self, mirror: Mirror, claim: Claim) -> Offsets | None:
        """None if nothing beside the shard gives offsets that match the claim."""
        key = hash((mirror.folder, claim.samples, claim.digest))
        known = self._known.get(key)
        if known is None and (known := _offsets(mirror, claim)):
            self._known.put(key, known, claim.samples)
        return known


def tally(mirror: Mirror, trust_count: bool, wait: bool) -> Tally:
    """As `Place.tally`."""
    sidecar = _sidecar(mirror)
    if isinstance(sidecar, SidecarCount) and trust_count and _believable(mirror, sidecar):
        return Tally.counted(sidecar, mirror.plain_size)
    found = mirror.scanned() or _from_dali(mirror, sidecar) or mirror.scan(wait)
    return Tally.indexed(found)


def listed(mirror: Mirror) -> Index | None:
    """The index that was made from DALI's."""
    return _from_dali(mirror, _sidecar(mirror))


def _offsets(mirror: Mirror, claim: Claim) -> Offsets | None:
    found: Index | None
    if claim.manifest:
        same_size = claim.manifest.sizes[claim.row] == mirror.file.size
        found = claim.manifest.stored(claim.row) if same_size else None
    elif not (found := mirror.load_index(_FROM_DALI)):
        sidecar = _sidecar(mirror)
        if isinstance(sidecar, SidecarCount):
            usable = sidecar.offsets is not None and sidecar.samples == claim.samples
            return sidecar if usable and _believable(mirror, sidecar) else None
        found = _from_dali(mirror, sidecar)
    return found if found and found.summary.digest == claim.digest else None


def _sidecar(mirror: Mirror) -> SidecarCount | DaliIndex | None:
    if urls.is_stream(mirror.file.url):
        return None
    return sidecars.find(urls.split(mirror.file.url).name, mirror.read_beside)


def _believable(mirror: Mirror, count: SidecarCount) -> bool:
    return sidecars.believable(count, mirror.file.size if mirror.seekable else None, mirror.read)


def _from_dali(mirror: Mirror, sidecar: SidecarCount | DaliIndex | None) -> Index | None:
    if not (isinstance(sidecar, DaliIndex) and mirror.seekable):
        return None
    if found := mirror.load_index(_FROM_DALI):
        return found
    # Few spot checks do here, since each sample's headers are compared when it is read.
    size = mirror.file.size or 0
    listing = sidecars.listing(sidecar, size, mirror.read, spots=1)
    if listing is None:
        return None
    found = index.build(listing, stamp=[size, 0, 0])
    mirror.save_index(_FROM_DALI, found)
    return found
