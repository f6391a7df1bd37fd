"""Shards that are drawn with replacement, and looked at only once they are drawn."""

import hashlib
import logging
import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, islice
from typing import NamedTuple, TypeVar

import numpy as np

from gpuaug.core import checks
from gpuaug.core.entries import Entries
from gpuaug.core.errors import DataError, Error, SettingsError
from gpuaug.core.lru import Lru
from gpuaug.core.members import Members
from gpuaug.core.record import Record
from gpuaug.core.skipping import OnError, Skipper
from gpuaug.feeds.blends.blended import Blended
from gpuaug.order.laps import Draws, Order, Shuffling
from gpuaug.sources.base import Contents, Source
from gpuaug.sources.shards.source import Shards

T = TypeVar("T")

_SIZE = 1000
_KEPT_DRAWS = 1024  # Several for each lane.

log = logging.getLogger("gpuaug")


class _Draw(NamedTuple):
    shards: list[int]  # The last gives the samples. Any before it have none.
    start: int  # The sample that comes first.
    samples: int  # In the last shard.


class Resampled(Source):
    """Sample `draw * size + i` is the i-th of that draw, which runs on from a random start in its
    shard and wraps at the end. The numbers have no end.
    """

    sharded = True

    def __init__(self, shards: Source, seed: int, size: int | None, on_error: OnError) -> None:
        if isinstance(shards, Blended):
            raise SettingsError(
                "resample=True is not for a blend. Give steps_per_epoch, and to draw with "
                "replacement, give its parts shuffle_over_epochs_multiplier=-1."
            )
        if not isinstance(shards, Shards):
            raise SettingsError(
                f"resample=True draws shards, and {shards} has none. For a stream of its samples, "
                "give steps_per_epoch."
            )
        self._shards, self._seed = shards, seed
        self._size = checks.integer("samples_per_shard", _SIZE if size is None else size, 1, 2**31)
        self._draws = Lru[_Draw](_KEPT_DRAWS)
        self._counts: dict[int, int] = {}
        self._faults: dict[int, DataError] = {}
        self._skipped: set[int] = set()
        self._skipper = Skipper(on_error, "shards")
        self._skipper.judge([], len(shards.paths))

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

    def order(self, counts: Sequence[int], shuffling: Shuffling, epoch: int, layout: int) -> Order:
        return Draws(counts, shuffling, epoch, layout)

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

    def follow(
        self, batches: Iterator[tuple[T, list[int]]], window: int
    ) -> Iterator[tuple[T, list[int]]]:
        first = list(islice(batches, 1))
        for _, numbers in first:  # One shard's measures tell how far ahead the cache can reach.
            self._draw(numbers[0] // self._size)
        return self._shards.follow_as(chain(first, batches), window, self._fetch, self._draw_of)

    def interrupt(self) -> bool:
        return self._shards.interrupt()

    def close(self) -> None:
        self._shards.close()

    def judge(self, numbers: Iterable[int]) -> int:
        """Put the damaged shards of a due batch to `on_error`. Returns how many it has let pass.

        Threads find them ahead of time and in any order, which must not decide when one raises.
        """
        if len(self._faults) > len(self._skipped):
            draws = dict.fromkeys(number // self._size for number in numbers)
            for shard in (shard for which in draws for shard in self._draw(which).shards):
                if shard in self._faults and shard not in self._skipped:
                    self._skipper.judge([self._faults[shard]], 0)
                    self._skipped.add(shard)
        return len(self._skipped)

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

    def _draw(self, which: int) -> _Draw:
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
                cause = next((f" {fault.problem}" for fault in list(self._faults.values())), "")
                raise Error(f"{self}: there are no samples to read.{cause}")
        draw = _Draw(list(tried), start % samples, samples)
        self._draws.put(which, draw, 1)
        return draw

    def _count(self, shard: int) -> int:
        if shard not in self._counts:
            samples, fault = self._shards.survey(shard)
            if fault:
                self._faults[shard] = fault
            elif not samples and shard not in self._counts:  # Another thread may have said so.
                log.warning("%s has no samples, so others are drawn.", self._shards.paths[shard])
            self._counts[shard] = samples
        return self._counts[shard]
