"""WebDataset shards as a source, whose samples are numbered one shard after the other."""

import hashlib
import logging
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from gpuaug.core.system.lifetime import Lifetime
from gpuaug.core.values.record import Record
from gpuaug.core.values.runs import Entries
from gpuaug.samples.members import Members
from gpuaug.sources.base import Contents, Source, Stamp
from gpuaug.sources.settings import Reading
from gpuaug.sources.shards.base import TarRecord
from gpuaug.sources.shards.catalog import Catalog
from gpuaug.sources.shards.index import Index
from gpuaug.sources.shards.pool import ShardPool

T = TypeVar("T")

_COUNTED = "counts-"  # Begins a digest of the counts alone.

log = logging.getLogger("gpuaug")


class Shards(Source):
    def __init__(
        self,
        names: Sequence[Any] | Catalog,
        reading: Reading,
        at_once: int = 0,
        *,
        lazy: bool = False,
    ) -> None:
        """`at_once` is how many shards a blend's order reads side by side.

        If `lazy`, a remote record fetches each member when asked for it, and not all at once.
        """
        self._lazy = lazy
        catalog = names if isinstance(names, Catalog) else Catalog.find(names, reading.storage)
        self.pool = ShardPool(catalog, reading, at_once)
        self.paths = self.pool.names  # As they may be shown.
        self._firsts: list[int] = []  # The number of each shard's first sample, then the total.
        self._first_array = np.zeros(0, np.int64)  # The same, to search for many numbers at once.

    def __str__(self) -> str:
        return str(self.pool)

    @cached_property
    def classes(self) -> list[str] | None:  # type: ignore[override]
        return self.pool.classes

    @property
    def crowded(self) -> bool:
        return self.pool.open_files.crowded

    @property
    def shown_shard_paths(self) -> Sequence[str]:
        return self.paths

    def read_at_random(self, shards: int, samples: int) -> None:
        self.pool.read_at_random(shards, samples)

    def peeking(self) -> AbstractContextManager[None]:
        return self.pool.peeking()

    def scan(self, exact: bool = False) -> Contents:
        """Count the samples. Unless `exact`, a sidecar's count is trusted until its shard opens."""
        counts = self.pool.count_all(trust_counts=not exact)
        self._firsts = [0, *accumulate(counts.samples)]
        self._first_array = np.array(self._firsts)
        digest = self._digest_of_counts() if None in counts.digests else _digest(counts.digests)
        return Contents(counts.samples, digest, counts.faults)

    def recognises(self, digest: str) -> bool:
        """Accept a state of a run that knew only the counts, or that knew more than this one."""
        if digest.startswith(_COUNTED):
            return digest == self._digest_of_counts()
        if not self.pool.trusts_counts:
            return False
        log.warning("The state has a digest of the shards' contents, so %s are scanned.", self)
        return digest == _digest(self.pool.scanned_digests())

    def read(self, number: int) -> Record:
        if ahead := self.pool.ahead:
            ahead.wait(number)
        shard = bisect_right(self._firsts, number) - 1
        within = number - self._firsts[shard]
        if self._lazy and not self.pool.in_bulk:
            opened = self.pool.shard(shard)
            index = opened.index()
            return TarRecord(opened, index.sample(within), None, (), index.signatures.data, within)
        return self.pool.record(shard, within)

    def bulk_entries(self, numbers: list[int], members: Members) -> Entries | None:
        if not self.pool.in_bulk:
            return None
        wanted = np.array(numbers, np.int64)
        shards = self._first_array.searchsorted(wanted, "right") - 1
        return self.pool.bulk_entries(shards, wanted - self._first_array[shards], members)

    def sample_keys(self) -> Iterator[str]:
        for shard in range(len(self.paths)):
            yield from self.index(shard).sample_keys()

    def member_names(self) -> Iterator[str]:
        return self.pool.member_names(range(len(self.paths)))

    def index(self, shard: int) -> Index:
        return self.pool.shard(shard).index()

    def data_stamp(self, numbers: Sequence[int]) -> Stamp:
        return self.pool.stamp(bisect_right(self._firsts, numbers[0]) - 1)

    def listed_sizes(self, numbers: range) -> bytes | None:
        return self.pool.listed_sizes(bisect_right(self._firsts, numbers.start) - 1)

    def close_files(self) -> None:
        self.pool.close()

    def read_ahead(
        self,
        lifetime: Lifetime,
        batches: Iterator[T],
        numbers_of: Callable[[T], list[int]],
        window: int,
    ) -> Iterator[T]:
        """As `ShardPool.read_ahead`, with this source as the `Fetcher`."""
        window = min(window, self._firsts[-1])
        return self.pool.read_ahead(lifetime, batches, numbers_of, window, self)

    def neighbours(self, number: int) -> range:
        shard = bisect_right(self._firsts, number) - 1
        return range(self._firsts[shard], self._firsts[shard + 1])

    def fetch_ahead(self, numbers: range) -> None:
        shard = bisect_right(self._firsts, numbers.start) - 1
        first = self._firsts[shard]
        self.pool.shard(shard).fetch(range(numbers.start - first, numbers.stop - first))

    def _digest_of_counts(self) -> str:
        return _COUNTED + _digest(self._firsts)


def _digest(parts: Iterable[object]) -> str:
    return hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()[:16]
