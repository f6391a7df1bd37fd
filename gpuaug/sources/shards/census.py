"""Counts the samples of a source's shards, and remembers what each shard must match."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from gpuaug.core.errors import DataError, Fault
from gpuaug.sources.shards.base import Place
from gpuaug.sources.shards.catalog import Catalog
from gpuaug.sources.shards.claim import Claim, Tally
from gpuaug.sources.shards.index import Summary, is_outdated
from gpuaug.sources.shards.other_formats import is_named

log = logging.getLogger("gpuaug")


class Counts(NamedTuple):
    samples: list[int]  # In each shard.
    digests: list[str | None]  # None where only a count is known.
    faults: list[DataError]  # Of the shards that are damaged.


class Census:
    """A shard that a manifest covers is not looked at, and gets no object of its own."""

    def __init__(self, catalog: Catalog, places: list[Place], names: list[str]) -> None:
        """`places` and `names` have an item for each shard of the catalog."""
        self._catalog = catalog
        self._places = places
        self._distinct_places = list(dict.fromkeys(places))
        self._names = names
        self._claims: dict[int, Claim] = {}  # Of the shards that no manifest covers.
        self._extensions: dict[int, tuple[str, ...]] = {}  # Of the same. Empty if only counted.
        self._alike: dict[tuple[str, ...], tuple[str, ...]] = {}  # So that they share one tuple.

    def count_all(self, trust_counts: bool) -> Counts:
        tallies = self._tally_uncovered(trust_counts)
        return self._accept(range(len(self._names)), tallies)

    def count(self, shard: int) -> tuple[int, DataError | None]:
        """One shard's samples, and its damage if it has any. No other shard is looked at."""
        self._find_manifests()
        tallies = {}
        if not self._is_covered(shard):
            path = self._catalog.paths[shard]
            tallies[shard] = self._places[shard].tally(path, trust_count=True)
        counts = self._accept([shard], tallies)
        return counts.samples[0], counts.faults[0] if counts.faults else None

    def claim(self, shard: int) -> Claim:
        """Of a shard that has been counted."""
        manifest = self._catalog.manifests[shard]
        if manifest is None or not self._is_covered(shard):
            return self._claims[shard]
        row = self._catalog.rows[shard]
        return Claim(manifest.samples[row], manifest.digests[row], manifest=manifest, row=row)

    def extensions(self, shard: int) -> Sequence[str]:
        """Of the members of a shard that has been counted, if that took its index. Else none."""
        return self._extensions.get(shard, ())

    @property
    def trusts_counts(self) -> bool:
        """Whether any shard is known by a sidecar's count alone."""
        return not all(claim.digest for claim in self._claims.values())

    def scanned_digests(self) -> list[str | None]:
        """Of all shards, which scans those that are known by a count. The claims stay."""
        tallies = self._tally_uncovered(trust_counts=False)
        return [
            tallies[shard].claim.digest if shard in tallies else self.claim(shard).digest
            for shard in range(len(self._names))
        ]

    def _is_covered(self, shard: int) -> bool:
        manifest = self._catalog.manifests[shard]
        return manifest is not None and not is_outdated(manifest.faults[self._catalog.rows[shard]])

    def _find_manifests(self) -> None:
        for place in self._distinct_places:
            place.find_manifests(self._catalog)

    def _tally_uncovered(self, trust_counts: bool) -> dict[int, Tally]:
        self._find_manifests()
        by_place: dict[Place, list[int]] = {}
        for shard in range(len(self._names)):
            if not self._is_covered(shard):
                by_place.setdefault(self._places[shard], []).append(shard)
        tallies: dict[int, Tally] = {}
        # Files come first, since their errors show without a download.
        for place in sorted(by_place, key=lambda place: not place.has_files):
            paths = [self._catalog.paths[shard] for shard in by_place[place]]
            tallies.update(zip(by_place[place], place.tally_all(paths, trust_counts), strict=True))
        return tallies

    def _accept(self, shards: Sequence[int], tallies: dict[int, Tally]) -> Counts:
        """Record what manifests say of these shards, and `tallies` of those that have none."""
        warn_of_ignored({self._names[n]: t.summary for n, t in tallies.items() if t.summary})
        counts = Counts([], [], [])
        digest: str | None
        for shard in shards:
            if shard not in tallies and (manifest := self._catalog.manifests[shard]):
                row = self._catalog.rows[shard]
                samples = manifest.samples[row]
                digest = manifest.digests[row]
                fault = manifest.faults[row]
                size = manifest.sizes[row]
            else:
                claim, size, summary, extensions = tallies[shard]
                self._extensions[shard] = self._alike.setdefault(own := tuple(extensions), own)
                self._claims[shard] = claim
                samples = claim.samples
                digest = claim.digest
                fault = summary.fault if summary else None
            self._places[shard].note_size(samples, size)
            counts.samples.append(samples)
            counts.digests.append(digest)
            if fault:
                problem, advice = fault
                found = Fault(problem, advice, skippable=not is_named(advice))
                counts.faults.append(found.at(self._names[shard]))
        return counts


def warn_of_ignored(summaries: dict[str, Summary]) -> None:
    """`summaries` are by their shards' names."""
    if total := sum(summary.ignored_count for summary in summaries.values()):
        names = [
            f"{name!r} in {shard}" for shard, found in summaries.items() for name in found.ignored
        ]
        log.info("Files that belong to no sample: %d (%s).", total, ", ".join(names[:3]))
