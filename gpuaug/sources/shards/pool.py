"""Counts a source's shards and gives them by number. Only this module asks where one lies."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, TypeVar

from gpuaug.core.errors import DataError, Fault
from gpuaug.core.native.decorators import Integers
from gpuaug.core.system import launcher
from gpuaug.core.system.lifetime import Lifetime
from gpuaug.core.values.record import Record
from gpuaug.core.values.runs import Entries
from gpuaug.samples.members import Members
from gpuaug.sources.base import Stamp
from gpuaug.sources.classes import of_shards
from gpuaug.sources.settings import Reading
from gpuaug.sources.shards import verify
from gpuaug.sources.shards.ahead import Fetcher, ReadAhead
from gpuaug.sources.shards.base import Place, Shard
from gpuaug.sources.shards.catalog import Catalog
from gpuaug.sources.shards.index import OTHER_FORMAT, Summary
from gpuaug.sources.shards.local_place import Disk
from gpuaug.sources.shards.local_shard import OpenFiles
from gpuaug.sources.shards.lookup import look_up
from gpuaug.sources.shards.manifest import Manifest
from gpuaug.sources.shards.remote_place import Remote
from gpuaug.sources.shards.verify import Expected
from gpuaug.sources.storage import urls

T = TypeVar("T")

# What is looked at for members' names, where counting has not shown them.
_MANIFEST_ROWS = 8
_FIRST_SAMPLES = 16

_INDEX_BYTES = 100  # For each sample, if it has two members.
_INDEX_SHARE = 1 / 4  # Of the machine's memory: what its ranks may fill with indexes.

log = logging.getLogger("gpuaug")


class Counts(NamedTuple):
    samples: list[int]  # In each shard.
    digests: list[str | None]  # None where only a count is known.
    faults: list[DataError]  # Of the shards that are damaged.


def log_ignored(summaries: dict[str, Summary]) -> None:
    """Tell of the files that belong to no sample. `summaries` are by their shards' names."""
    if total := sum(summary.ignored_count for summary in summaries.values()):
        names = [
            f"{name!r} in {shard}" for shard, found in summaries.items() for name in found.ignored
        ]
        log.info("Files that belong to no sample: %d (%s).", total, ", ".join(names[:3]))


def places_of(paths: Sequence[str], reading: Reading, open_files: OpenFiles) -> list[Place]:
    """The place of each shard. All local shards share one, and all remote shards another."""
    remote_shards = sum(map(urls.is_remote, paths))
    if remote_shards == len(paths):
        return [Remote(reading, remote_shards)] * len(paths)
    disk = Disk(reading, open_files)
    if not remote_shards:
        return [disk] * len(paths)
    remote = Remote(reading, remote_shards)
    return [remote if urls.is_remote(path) else disk for path in paths]


class ShardPool:
    """A source's shards, opened on demand. The source numbers their samples, in any way.

    A shard that a manifest covers is counted without a look at it, and without an object for it.
    """

    def __init__(self, catalog: Catalog, reading: Reading, at_once: int = 0) -> None:
        """`at_once` is how many shards a blend's order reads side by side."""
        self._catalog = catalog
        self._paths = catalog.paths
        self.open_files = OpenFiles(at_once)
        self._places = places_of(self._paths, reading, self.open_files)
        self._distinct_places = list(dict.fromkeys(self._places))
        self.in_bulk = all(place.has_files for place in self._distinct_places)
        # As they may be shown. The paths of files hold no secrets.
        self.names = self._paths if self.in_bulk else list(map(urls.shown, self._paths))
        self._counted: dict[int, Expected] = {}  # The shards that no manifest covers.
        self._extensions: dict[tuple[str, ...], tuple[str, ...]] = {}  # One tuple for all alike.
        self.ahead: ReadAhead | None = None  # During a pass. Wait for it before reading a sample.
        self._storage = reading.storage
        self._is_peeking = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"ahead": None}

    def __str__(self) -> str:
        others = len(self.names) - 1
        return f"{self.names[0]} and {others:,} more" if others else self.names[0]

    @property
    def classes(self) -> list[str] | None:
        return of_shards(self._paths)

    @property
    def trusts_counts(self) -> bool:
        """Whether any shard is known by a sidecar's count alone."""
        return not all(expected.digest for expected in self._counted.values())

    def count_all(self, trust_counts: bool) -> Counts:
        return self._accept(range(len(self._paths)), self._count_uncovered(trust_counts))

    def count(self, shard: int) -> tuple[int, DataError | None]:
        """One shard's samples, and its damage if it has any. No other shard is looked at."""
        self._find_manifests()
        counted = {}
        if not self._manifest(shard):
            counted[shard] = self._places[shard].count(self._paths[shard], trust_count=True)
        counts = self._accept([shard], counted)
        return counts.samples[0], counts.faults[0] if counts.faults else None

    def scanned_digests(self) -> list[str | None]:
        """The digests of all shards, for which those that are known by a count are scanned."""
        counted = self._count_uncovered(trust_counts=False)
        return [(counted.get(n) or self._expected(n)).digest for n in range(len(self._paths))]

    def shard(self, number: int) -> Shard:
        """An open shard. It must have been counted."""
        place = self._places[number]
        if shard := place.opened.get(number):
            return shard
        return place.open(number, self._paths[number], self._expected(number))

    def stamp(self, shard: int) -> Stamp:
        return self._places[shard].stamp(self._paths[shard], self._expected(shard))

    def listed_sizes(self, shard: int) -> bytes | None:
        manifest = self._manifest(shard)
        return manifest.photo_sizes(self._catalog.rows[shard]) if manifest else None

    def record(self, shard: int, within: int) -> Record:
        opened = self.shard(shard)
        return opened.peek(within) if self._is_peeking else opened.record(within)

    @contextmanager
    def peeking(self) -> Iterator[None]:
        """Surrounds a look at a few samples outside of any pass. Records then fetch little."""
        self._is_peeking = True
        try:
            with nullcontext() if self.in_bulk else self._storage.network.held():
                yield
        finally:
            self._is_peeking = False
            self.close()

    def member_names(self, shards: Sequence[int]) -> Iterator[str]:
        """As for a `Source`, of shards that have been counted.

        They are those of all scanned shards, of a few that a manifest covers, and of the first
        samples of one that is known by its count alone.
        """
        listed: list[tuple[Manifest, int]] = []
        counted = []
        for shard in shards:
            expected = self._expected(shard)
            yield from expected.extensions
            if expected.samples and expected.manifest:
                listed.append((expected.manifest, expected.row))
            elif expected.samples and not expected.extensions:
                counted.append(shard)
        for manifest, row in listed[:: len(listed) // _MANIFEST_ROWS + 1] + listed[-1:]:
            yield from manifest.extensions(row)
        for shard in counted[:1]:
            for number in range(min(self._expected(shard).samples, _FIRST_SAMPLES)):
                yield from self.shard(shard).record(number).names

    def bulk_entries(self, shards: Integers, within: Integers, members: Members) -> Entries | None:
        """As for a `Source`, if `in_bulk`. A sample is a shard, and a number within it."""
        opened = []
        for number in shards.tolist():
            shard = self.open_files.get(number)
            opened.append(shard or self.shard(number))
            if not shard and self.open_files.crowded:
                break
        return look_up(opened, within, members)

    def read_at_random(self, shards: int, samples: int) -> None:
        """Keep the indexes of so many shards and samples, or of as many as fit in memory."""
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        room = memory * _INDEX_SHARE / launcher.local_ranks() / _INDEX_BYTES
        share = min(room / max(samples, 1), 1)
        for place in self._distinct_places:
            place.keep_more(int(shards * share), int(samples * share))

    def read_ahead(
        self,
        lifetime: Lifetime,
        batches: Iterator[T],
        numbers_of: Callable[[T], list[int]],
        window: int,
        fetcher: Fetcher,
    ) -> Iterator[T]:
        """Pass the batches on, and fetch their remote samples well before each is given.

        Neighbouring samples are due within `window` samples of each other, if they are due at all.
        """
        for place in self._distinct_places:
            if ahead := place.read_ahead(lifetime, fetcher, window):
                self.ahead = ahead
                return ahead.follow(batches, numbers_of)
        return batches

    def close(self) -> None:
        self.ahead = None
        for place in self._distinct_places:
            place.close()

    def _manifest(self, shard: int) -> Manifest | None:
        """The manifest that covers a shard, if any does."""
        manifest = self._catalog.manifests[shard]
        return manifest if manifest and verify.covers(manifest, self._catalog.rows[shard]) else None

    def _expected(self, shard: int) -> Expected:
        if not (manifest := self._manifest(shard)):
            return self._counted[shard]
        row = self._catalog.rows[shard]
        return Expected(manifest.samples[row], manifest.digests[row], manifest=manifest, row=row)

    def _find_manifests(self) -> None:
        for place in self._distinct_places:
            place.find_manifests(self._catalog)

    def _count_uncovered(self, trust_counts: bool) -> dict[int, Expected]:
        self._find_manifests()
        uncovered = [shard for shard in range(len(self._paths)) if not self._manifest(shard)]
        counted: dict[int, Expected] = {}
        # Files come first, since their errors show without a download.
        for place in sorted(self._distinct_places, key=lambda place: not place.has_files):
            if shards := [shard for shard in uncovered if self._places[shard] is place]:
                paths = [self._paths[shard] for shard in shards]
                counted.update(zip(shards, place.count_all(paths, trust_counts), strict=True))
        return counted

    def _accept(self, shards: Sequence[int], counted: dict[int, Expected]) -> Counts:
        """Record the counts of these shards: from `counted`, or else from their manifests."""
        log_ignored({self.names[n]: each.summary for n, each in counted.items() if each.summary})
        counts = Counts([], [], [])
        digest: str | None
        for shard in shards:
            if shard not in counted and (manifest := self._catalog.manifests[shard]):
                row = self._catalog.rows[shard]
                samples, digest = manifest.samples[row], manifest.digests[row]
                size = manifest.sizes[row]
                fault, code = manifest.faults[row], manifest.fault_codes[row]
            else:
                found = counted[shard]
                samples, digest, size = found.samples, found.digest, found.size
                summary = found.summary
                fault, code = (summary.fault, summary.fault_code) if summary else (None, None)
                extensions = self._extensions.setdefault(own := tuple(found.extensions), own)
                self._counted[shard] = found._replace(summary=None, extensions=extensions)
            self._places[shard].note_size(samples, size)
            counts.samples.append(samples)
            counts.digests.append(digest)
            if fault:
                damage = Fault(*fault, skippable=code != OTHER_FORMAT)
                counts.faults.append(damage.at(self.names[shard]))
        return counts
