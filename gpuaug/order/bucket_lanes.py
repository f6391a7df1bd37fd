"""Reads one bucket's samples in the same lanes as those of all other buckets.

As in `windows`, the permuted shards form a line, which is cut into lanes. Here a lane has no fixed
slots. All lanes advance by the same number of places, and a bucket takes whichever of its samples
they pass. So buckets that have given the same share of their samples are at nearly the same places,
and a stretch of a shard is read once for all of them.

A bucket's samples are counted by *index* in their stored order, and by *rank* along the line.
"""

from bisect import bisect_right
from collections.abc import Callable

import numpy as np

from gpuaug.order.base import Numbers


class BucketLanes:
    """One lap over one bucket of one source."""

    def __init__(
        self,
        firsts: Numbers,
        shards: Numbers,
        rotation: int,
        lanes: int,
        below: Callable[[Numbers], Numbers],
    ) -> None:
        """`firsts` has each shard's first sample and then the total, and `shards` is their order.

        The first lane begins at the place `rotation`. `below` counts the bucket's samples that are
        stored before each of some samples.
        """
        first_indices = below(firsts)
        self._below = below
        self._places = int(firsts[-1])
        self._size = int(first_indices[-1])
        # For each shard in the line: its first sample, index, place and rank.
        self._samples = firsts[shards]
        self._indices = first_indices[shards]
        self._starts = _starts(np.diff(firsts)[shards])
        self._ranks = _starts(np.diff(first_indices)[shards])
        self._lane_starts = rotation + np.arange(lanes + 1) * self._places // lanes
        self._lane_ranks = self._rank(self._lane_starts[:-1])

    def take(self, first: int, end: int) -> tuple[Numbers, Numbers]:
        """The indices and the lanes of the samples that are passed after `first` others."""
        starts = self._heads(first)
        counts = self._heads(end) - starts
        lanes = np.repeat(np.arange(len(counts)), counts)
        ranks = (np.arange(end - first) + (starts - _starts(counts))[lanes]) % self._size
        shard = self._ranks.searchsorted(ranks, "right") - 1
        return self._indices[shard] + ranks - self._ranks[shard], lanes

    def _heads(self, taken: int) -> Numbers:
        """Each lane's next rank, once all together have given so many samples."""

        def passed(places: int) -> Numbers:
            reached = np.minimum(self._lane_starts[:-1] + places, self._lane_starts[1:])
            return self._rank(reached) - self._lane_ranks

        longest = self._places // len(self._lane_ranks) + 1
        places = bisect_right(range(longest + 1), taken, key=lambda n: passed(n).sum()) - 1
        counts = passed(places)
        # One more place would give too many, so only the first lanes take it.
        more = passed(places + 1) - counts
        heads: Numbers = counts + np.clip(taken - counts.sum() - _starts(more), 0, more)
        return self._lane_ranks + heads

    def _rank(self, places: Numbers) -> Numbers:
        """How many of the bucket's samples lie before each place. The line wraps around."""
        wraps, places = np.divmod(places, self._places)
        shard = self._starts.searchsorted(places, "right") - 1
        below = self._below(self._samples[shard] + places - self._starts[shard])
        ranks: Numbers = wraps * self._size + self._ranks[shard] + below - self._indices[shard]
        return ranks


def _starts(counts: Numbers) -> Numbers:
    starts: Numbers = counts.cumsum() - counts
    return starts
