"""Shards that are drawn with replacement, and looked at only once they are drawn."""

import hashlib
import math
import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, count, islice
from typing import NamedTuple, TypeVar

import numpy as np

from gpuaug.core.errors import DataError, Error, OnError, SettingsError, Skipper
from gpuaug.core.system.lifetime import Lifetime
from gpuaug.core.system.lru import Lru
from gpuaug.core.values.record import Record
from gpuaug.core.values.runs import Entries
from gpuaug.feeds.plain import Ordering, PlainFeed
from gpuaug.feeds.sorting import NEIGHBOURS, PLACES
from gpuaug.order.base import Order, Shuffling
from gpuaug.order.resampling import DrawnShards
from gpuaug.order.schedule import Batching, GlobalBatch
from gpuaug.samples.members import Members
from gpuaug.sources.base import Contents, Source
from gpuaug.sources.shards.pool import ShardPool
from gpuaug.sources.shards.source import Shards

T = TypeVar("T")

_SAMPLES_PER_SHARD = 1000
_KEPT_DRAWS = 1024  # Several for each lane.
_FIRST_DRAWS = 4


class ResampledFeed(PlainFeed):
    """A stream, which is endless unless `steps_per_epoch` cuts it into epochs."""

    source: "Resampled"

    def __init__(
        self, shards: Shards, ordering: Ordering, batching: Batching, on_error: OnError
    ) -> None:
        self._each = ordering.shuffling.samples_per_shard or _SAMPLES_PER_SHARD
        streaming = replace(batching, steps_per_epoch=batching.steps_per_epoch or math.inf)
        source = Resampled(shards.pool, self._each)
        super().__init__(source, ordering, streaming, on_error)
        self._skipped: set[int] = set()
        self._skipper = Skipper(on_error, "shards")
        self._skipper.judge([], len(shards.paths))

    @property
    def damaged_shards(self) -> int:
        return len(self._skipped)

    def judge_shards(self, numbers: list[int]) -> None:
        """Put the damaged shards among those drawn for these samples to `on_error`.

        Threads find them ahead of time and in any order, which must not decide when one raises.
        """
        faults = self.source.faults
        if len(faults) > len(self._skipped):
            for shard in self.source.shards_drawn_for(numbers):
                if shard in faults and shard not in self._skipped:
                    self._skipper.judge([faults[shard]], 0)
                    self._skipped.add(shard)

    def prepare(self) -> None:
        shuffling = self.shuffling
        self.source.draw(shuffling.seed, self._per_draw)
        shards = len(self._contents.counts) if shuffling.global_parts else 0
        self.source.pool.read_at_random(shards, shards * self._each)

    @property
    def _per_draw(self) -> int:
        return 1 if self.shuffling.global_parts else self._each

    def _choose_shuffle(self, shuffling: Shuffling) -> Shuffling:
        """Decide shuffle=True: "window", but with one sample from each draw if shards are sorted.

        It looks at the first draws, which are needed anyway.
        """
        source = self.source
        source.draw(shuffling.seed, self._each)
        runs = (source.neighbours(n * self._each)[:NEIGHBOURS] for n in range(PLACES))
        with source.pool.peeking():
            is_sorted = self._sorting.is_sorted(runs, source.read)
        return replace(shuffling, kind="window", global_parts=(0,) if is_sorted else ())

    def _order(self, first: GlobalBatch) -> Order:
        return DrawnShards(self._per_draw, self.shuffling, first.first_batch_size)


class _DrawnShard(NamedTuple):
    shard: int
    start: int  # The sample that comes first.
    samples: int
    tried: list[int]  # The shards without samples that were drawn before it, and then itself.


class Resampled(Source):
    """An endless source of drawn shards.

    Sample `draw * size + i` is the i-th of that draw, which runs on from a random start in its
    shard and wraps at the end.
    """

    def __init__(self, pool: ShardPool, size: int) -> None:
        self.pool = pool
        self._seed = 0
        self._asked_size = self._size = size
        self._draws = Lru[_DrawnShard](_KEPT_DRAWS)
        self._counts: dict[int, int] = {}
        self.faults: dict[int, DataError] = {}  # Of the shards that have been drawn so far.

    def __str__(self) -> str:
        return str(self.pool)

    @cached_property
    def classes(self) -> list[str] | None:  # type: ignore[override]
        return self.pool.classes

    @property
    def crowded(self) -> bool:
        return self.pool.open_files.crowded

    def draw(self, seed: int, size: int) -> None:
        """Use this seed from now on, and take so many samples in each draw."""
        if seed != self._seed:
            self._draws.clear()
        self._seed = seed
        self._size = size

    def scan(self) -> Contents:
        """Count and digest by the files' names alone, less a URL's query, which may change."""
        names = [path.partition("?")[0].rpartition("/")[2] for path in self.pool.names]
        digest = hashlib.sha256(ascii((names, self._asked_size)).encode()).hexdigest()[:16]
        return Contents([self._asked_size] * len(names), digest, [])

    def read(self, number: int) -> Record:
        if ahead := self.pool.ahead:
            ahead.wait(number)
        shard, within = self._find(number)
        return self.pool.record(shard, within)

    def bulk_entries(self, numbers: list[int], members: Members) -> Entries | None:
        if not self.pool.in_bulk:
            return None
        shards, within = np.array(list(zip(*map(self._find, numbers), strict=True)))
        return self.pool.bulk_entries(shards, within, members)

    def sample_keys(self) -> Iterator[str]:
        raise SettingsError("resample=True lists no keys, so there is no primary store.")

    def member_names(self) -> Iterator[str]:
        """The names in the first few draws, since the other shards have not been looked at."""
        return self.pool.member_names([self._draw(which).shard for which in range(_FIRST_DRAWS)])

    def own_number(self, number: int) -> None:
        """Not known, since it depends on the counts of shards that have not been drawn."""

    def close_files(self) -> None:
        self.pool.close()

    def shards_drawn_for(self, numbers: list[int]) -> Iterator[int]:
        for which in dict.fromkeys(number // self._size for number in numbers):
            yield from self._draw(which).tried

    def read_ahead(
        self,
        lifetime: Lifetime,
        batches: Iterator[T],
        numbers_of: Callable[[T], list[int]],
        window: int,
    ) -> Iterator[T]:
        first = list(islice(batches, 1))
        for batch in first:  # One shard's size tells how far ahead the cache can reach.
            self._draw(numbers_of(batch)[0] // self._size)
        batches = chain(first, batches)
        return self.pool.read_ahead(lifetime, batches, numbers_of, window, self)

    def neighbours(self, number: int) -> range:
        first = number - number % self._size
        return range(first, first + self._size)

    def fetch_ahead(self, numbers: range) -> None:
        which, place = divmod(numbers.start, self._size)
        drawn = self._draw(which)
        first = (drawn.start + place) % drawn.samples
        end = first + min(len(numbers), drawn.samples)
        shard = self.pool.shard(drawn.shard)
        shard.fetch(range(first, min(end, drawn.samples)))
        shard.fetch(range(end - drawn.samples))  # Those after the wrap, if there are any.

    def _find(self, number: int) -> tuple[int, int]:
        """A sample's shard, and its number within that."""
        which, place = divmod(number, self._size)
        drawn = self._draw(which)
        return drawn.shard, (drawn.start + place) % drawn.samples

    def _draw(self, which: int) -> _DrawnShard:
        if known := self._draws.get(which):
            return known
        total = len(self.pool.names)
        tried = {}
        for attempt in count():
            key = struct.pack("<3Q", self._seed, which, attempt)
            shard, start = divmod(int.from_bytes(hashlib.sha256(key).digest(), "little"), 2**64)
            shard %= total
            tried[shard] = samples = self._count(shard)
            if samples:
                break
            if len(tried) == total:
                cause = next((f" {fault.problem}" for fault in list(self.faults.values())), "")
                raise Error(f"{self}: there are no samples to read.{cause}")
        drawn = _DrawnShard(shard, start % samples, samples, list(tried))
        self._draws.put(which, drawn, 1)
        return drawn

    def _count(self, shard: int) -> int:
        if shard not in self._counts:
            samples, fault = self.pool.count(shard)
            if fault:
                self.faults[shard] = fault
            self._counts[shard] = samples
        return self._counts[shard]
