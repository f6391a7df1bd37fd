"""The shards of one leaf of a blend, which are read through a source that has those of all."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate

from gpuaug.core.errors import Error, SettingsError
from gpuaug.core.values.record import Record
from gpuaug.feeds.blends.shard_set import ShardSet
from gpuaug.sources.base import Contents, Source
from gpuaug.sources.classes import of_shards
from gpuaug.sources.shards.catalog import Finder
from gpuaug.sources.shards.source import Shards

_MAX_STRAYS = 4  # In a shard. More are likely to be samples of another kind.


class Section(Source):
    """It can be read once it is attached to that source."""

    _whole: Shards
    _contents: Contents
    _own: range  # Its shards among all.
    first: int  # The number of its first sample among all.

    def __init__(self, shards: ShardSet, finder: Finder) -> None:
        self.shards = shards
        self.catalog = shards.catalog(finder)
        self.paths: list[str] = []  # As they may be shown.
        self.excluded: list[int] = []  # Samples' numbers.

    def __str__(self) -> str:
        return self.shards.name

    @cached_property
    def classes(self) -> list[str] | None:  # type: ignore[override]
        return of_shards(self.catalog.paths)

    @staticmethod
    def attach_all(sections: Sequence["Section"], whole: Shards, contents: Contents) -> None:
        """`whole` has these sections' shards in this order, and its scan gave `contents`."""
        damaged = {fault.shard for fault in contents.faults}
        start = 0
        first = 0
        for section in sections:
            stop = start + len(section.catalog.paths)
            section._whole = whole
            section._own = range(start, stop)
            section.first = first
            section._contents = Contents(contents.counts[start:stop], contents.digest, [])
            section.paths = whole.paths[start:stop]
            section._check_counts(damaged)
            section._exclude(damaged)
            first += sum(section._contents.counts)
            start = stop

    def scan(self) -> Contents:
        return self._contents

    def sample_keys(self) -> Iterator[str]:
        return (key for shard in self._own for key in self._whole.index(shard).sample_keys())

    def read(self, number: int) -> Record:
        return self._whole.read(self.first + number)

    def close(self) -> None:
        self._whole.close()

    def _check_counts(self, damaged: set[str | None]) -> None:
        """Against Energon's, which are higher where it took a file like README.txt for a sample."""
        for shard, count, expected in zip(
            self._own, self._contents.counts, self.shards.counts or (), strict=False
        ):
            if count == expected or (path := self._whole.paths[shard]) in damaged:
                continue
            found = self._whole.index(shard).summary
            if not 0 < expected - count <= min(found.ignored_count, _MAX_STRAYS):
                strays = f" Files such as {found.ignored[0]!r} are none." if found.ignored else ""
                raise Error(
                    f"{path}: the shard has {count:,} samples, but had {expected:,} when {self} "
                    f"was prepared.{strays} Prepare the folder again, or if the shard is right, "
                    "correct the count in .nv-meta."
                )

    def _exclude(self, damaged: set[str | None]) -> None:
        firsts = [0, *accumulate(self._contents.counts)]
        self.excluded = []
        for shard, keys in self.shards.excluded.items():
            index = self._whole.index(self._own[shard])
            stored = index.sample_keys()
            found = {n: key for n, key in enumerate(stored, firsts[shard]) if key in keys}
            self.excluded += found
            missing = set(keys) - set(found.values()) - index.summary.ignored_keys
            if missing and self.paths[shard] not in damaged:
                raise SettingsError(
                    f"{self.paths[shard]} has no sample {min(missing)!r} to exclude. Correct or "
                    f"remove that entry of exclude in {self}/.nv-meta."
                )
