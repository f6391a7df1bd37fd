"""Shards that are drawn with replacement, and looked at only once they are drawn."""

import hashlib
import logging
import math
import struct
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count, islice
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from gpuaug.core.entries import Entries
from gpuaug.core.errors import DataError, Error, SettingsError
from gpuaug.core.lifetime import Lifetime
from gpuaug.core.lru import Lru
from gpuaug.core.members import Members
from gpuaug.core.record import Record
from gpuaug.core.skipping import OnError, Skipper
from gpuaug.feeds.base import Assignment
from gpuaug.feeds.origins import Renumbered
from gpuaug.feeds.plain import PlainFeed
from gpuaug.order.base import Order
from gpuaug.order.resampling import DrawnShards
from gpuaug.order.schedule import Batching, GlobalBatch
from gpuaug.order.shuffling import Shuffling
from gpuaug.sources.base import Contents
from gpuaug.sources.shards.source import Shards

_SAMPLES_PER_SHARD = 1000
_KEPT_DRAWS = 1024  # Several for each lane.

log = logging.getLogger("gpuaug")


class ResampledFeed(PlainFeed):
    """A stream, which is endless unless `steps_per_epoch` cuts it into epochs."""

    source: "Resampled"

    def __init__(
        self, shards: Shards, shuffling: Shuffling, batching: Batching, on_error: OnError
    ) -> None:
        self._each = shuffling.samples_per_shard or _SAMPLES_PER_SHARD
        streaming = replace(batching, steps_per_epoch=batching.steps_per_epoch or math.inf)
        source = Resampled(shards, shuffling.seed, self._each)
        super().__init__(source, shuffling, streaming, on_error)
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

    @property
    def _has_shards(self) -> bool:
        return True

    def _order(self, first: GlobalBatch) -> Order:
        return DrawnShards(self._each, self.shuffling, first.layout)

    def _read_ahead(
        self, lifetime: Lifetime, assignments: Iterator[Assignment], window: int
    ) -> Iterator[Assignment]:
        return self.source.read_ahead(lifetime, assignments, window)


class _DrawnShard(NamedTuple):
    shards: list[int]  # The last gives the samples. Any before it have none.
    start: int  # The sample that comes first.
    samples: int  # In the last shard.


class Resampled(Renumbered):
    """Sample `draw * size + i` is the i-th of that draw, which runs on from a random start in its
    shard and wraps at the end. The numbers have no end.
    """

    def __init__(self, shards: Shards, seed: int, size: int) -> None:
        self._shards = shards
        self._seed = seed
        self._size = size
        self._draws = Lru[_DrawnShard](_KEPT_DRAWS)
        self._counts: dict[int, int] = {}
        self.faults: dict[int, DataError] = {}  # Of the shards that have been drawn so far.

    def __str__(self) -> str:
        return str(self._shards)

    @property
    def crowded(self) -> bool:
        return self._shards.crowded

    def scan(self) -> Contents:
        """Only the files' names are known. A URL's query may hold a signature, which changes."""
        names = [path.partition("?")[0].rpartition("/")[2] for path in self._shards.paths]
        digest = hashlib.sha256(ascii((names, self._size)).encode()).hexdigest()[:16]
        return Contents([self._size] * len(names), digest, [])

    def read(self, number: int) -> Record:
        self._shards.wait(number)
        return self._shards.read_in(*self._find(number))

    def entries(self, numbers: list[int], members: Members) -> Entries | None:
        if self._shards.remote:
            return None
        shards, within = np.array(list(zip(*map(self._find, numbers), strict=True)))
        return self._shards.entries_in(shards, within, members)

    def sample_keys(self) -> Iterator[str]:
        raise SettingsError("resample=True lists no keys, so there is no primary store.")

    def own_number(self, number: int) -> None:
        """The other shards' counts are not known."""

    def read_ahead(
        self, lifetime: Lifetime, assignments: Iterator[Assignment], window: int
    ) -> Iterator[Assignment]:
        first = list(islice(assignments, 1))
        for assignment in first:  # One shard's measures tell how far ahead the cache can reach.
            self._draw(assignment.numbers[0] // self._size)
        return self._shards.read_ahead_as(
            lifetime,
            chain(first, assignments),
            attrgetter("numbers"),
            window,
            self._fetch,
            self._draw_of,
        )

    def close(self) -> None:
        self._shards.close()

    def shards_drawn_for(self, numbers: list[int]) -> Iterator[int]:
        for which in dict.fromkeys(number // self._size for number in numbers):
            yield from self._draw(which).shards

    def _find(self, number: int) -> tuple[int, int]:
        """A sample's shard, and its number within that."""
        which, place = divmod(number, self._size)
        shards, start, samples = self._draw(which)
        return shards[-1], (start + place) % samples

    def _draw_of(self, number: int) -> range:
        first = number - number % self._size
        return range(first, first + self._size)

    def _fetch(self, numbers: range) -> None:
        which, place = divmod(numbers.start, self._size)
        shards, start, samples = self._draw(which)
        first = (start + place) % samples
        end = first + min(len(numbers), samples)
        for within in range(first, min(end, samples)), range(end - samples):  # It may wrap.
            self._shards.fetch_in(shards[-1], within)

    def _draw(self, which: int) -> _DrawnShard:
        if known := self._draws.get(which):
            return known
        total, tried = len(self._shards.paths), {}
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
        draw = _DrawnShard(list(tried), start % samples, samples)
        self._draws.put(which, draw, 1)
        return draw

    def _count(self, shard: int) -> int:
        if shard not in self._counts:
            samples, fault = self._shards.survey(shard)
            if fault:
                self.faults[shard] = fault
            elif not samples and shard not in self._counts:  # Another thread may have said so.
                log.warning("%s has no samples, so others are drawn.", self._shards.paths[shard])
            self._counts[shard] = samples
        return self._counts[shard]
