"""Gives a source's shards by number, opened on demand. Only this module asks where one lies."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

from gpuaug.core.native.decorators import Integers
from gpuaug.core.system import launcher
from gpuaug.core.system.lifetime import Lifetime
from gpuaug.core.values.entries import Entries
from gpuaug.core.values.record import Record
from gpuaug.samples.members import Members
from gpuaug.sources.classes import of_shards
from gpuaug.sources.settings import Reading
from gpuaug.sources.shards.ahead import Numbering, ReadAhead
from gpuaug.sources.shards.base import Place, Shard
from gpuaug.sources.shards.catalog import Catalog
from gpuaug.sources.shards.census import Census
from gpuaug.sources.shards.local.open_files import OpenFiles
from gpuaug.sources.shards.local.place import Disk
from gpuaug.sources.shards.lookup import look_up
from gpuaug.sources.shards.manifest import Manifest
from gpuaug.sources.shards.remote.place import Remote
from gpuaug.sources.storage import urls

T = TypeVar("T")

# What is looked at for members' names, where counting has not shown them.
_MANIFEST_ROWS = 8
_FIRST_SAMPLES = 16

_INDEX_BYTES = 100  # For each sample, if it has two members.
_INDEX_SHARE = 1 / 4  # Of the machine's memory: what its ranks may fill with indexes.


def places_of(paths: Sequence[str], reading: Reading, open_files: OpenFiles) -> list[Place]:
    """The place of each shard. All local shards share one, and all remote shards another."""
    disk = Disk(reading, open_files)
    remote_shards = sum(map(urls.is_remote, paths))
    if not remote_shards:
        return [disk] * len(paths)
    remote = Remote(reading, remote_shards)
    return [remote if urls.is_remote(path) else disk for path in paths]


class ShardPool:
    """It numbers no samples, so that a source may number them in any way."""

    def __init__(self, catalog: Catalog, reading: Reading, at_once: int = 0) -> None:
        """`at_once` is how many shards a blend's order reads side by side."""
        self._paths = catalog.paths
        self.open_files = OpenFiles(at_once)
        self._places = places_of(self._paths, reading, self.open_files)
        self._distinct_places = list(dict.fromkeys(self._places))
        self.in_bulk = all(place.has_files for place in self._distinct_places)
        # As they may be shown. The paths of files hold no secrets.
        self.names = self._paths if self.in_bulk else list(map(urls.shown, self._paths))
        self.census = Census(catalog, self._places, self.names)
        self.ahead: ReadAhead | None = None  # During a pass. Wait for it before reading a sample.
        self._network = reading.storage.network
        self._is_peeking = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"ahead": None}

    def __str__(self) -> str:
        others = len(self.names) - 1
        return f"{self.names[0]} and {others:,} more" if others else self.names[0]

    @property
    def classes(self) -> list[str] | None:
        return of_shards(self._paths)

    def shard(self, number: int) -> Shard:
        """One that the census has counted."""
        place = self._places[number]
        if shard := place.opened.get(number):
            return shard
        return place.open(number, self._paths[number], self.census.claim(number))

    def record(self, shard: int, within: int) -> Record:
        opened = self.shard(shard)
        return opened.peek(within) if self._is_peeking else opened.record(within)

    @contextmanager
    def peeking(self) -> Iterator[None]:
        """Around a look at a few samples outside of any pass. Records then fetch little."""
        self._is_peeking = True
        try:
            with nullcontext() if self.in_bulk else self._network.held():
                yield
        finally:
            self._is_peeking = False
            self.close()

    def member_names(self, shards: Sequence[int]) -> Iterator[str]:
        """As for a `Source`, of shards that the census has counted.

        They are those of all scanned shards, of a few that a manifest covers, and of the first
        samples of one that is known by its count alone.
        """
        listed: list[tuple[Manifest, int]] = []
        counted = []
        for shard in shards:
            if extensions := self.census.extensions(shard):
                yield from extensions
            elif (claim := self.census.claim(shard)).samples:
                if claim.manifest:
                    listed.append((claim.manifest, claim.row))
                else:
                    counted.append(shard)
        for manifest, row in listed[:: len(listed) // _MANIFEST_ROWS + 1] + listed[-1:]:
            yield from manifest.extensions(row)
        for shard in counted[:1]:
            for number in range(min(self.census.claim(shard).samples, _FIRST_SAMPLES)):
                yield from self.shard(shard).record(number).names

    def entries(self, shards: Integers, within: Integers, members: Members) -> Entries | None:
        """As for a `FileSource`, if `in_bulk`. A sample is a shard, and a number within it."""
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
        numbering: Numbering,
    ) -> Iterator[T]:
        """Pass the batches on, and fetch their remote samples well before each is given.

        Neighbouring samples are due within `window` samples of each other, if they are due at all.
        """
        for place in self._distinct_places:
            if ahead := place.read_ahead(lifetime, numbering, window):
                self.ahead = ahead
                return ahead.follow(batches, numbers_of)
        return batches

    def close(self) -> None:
        self.ahead = None
        for place in self._distinct_places:
            place.close()
