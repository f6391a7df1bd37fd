"""The order of selected samples: another order shuffles *tickets*, which then become samples.

A selection has as many tickets as samples. Without weights, each ticket is one sample. With them,
the tickets share out the line of all weights evenly, and are grouped in *stretches*. A ticket draws
a random point in its stretch. So every sample's chance is its weight, whatever the stretch:

- One stretch for all tickets makes the draws independent.
- Stretches of one ticket keep the order of the tickets.
- Stretches of about a shard keep a lane of the window shuffle within a shard or two. If the weights
  are uneven, the lane would then draw the same few samples many times over. So the tickets are cut
  into *visits*, which are short enough to draw a sample about once, and those are permuted.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import cast

import numpy as np

from gpuaug.core import philox
from gpuaug.order.base import Numbers, Order
from gpuaug.order.permutation import RANDOM_LIMIT, permute, random_numbers
from gpuaug.order.selection import Selection
from gpuaug.order.shuffling import Shuffle, Shuffling

_DRAWS = philox.stream(0, philox.Purpose.WEIGHTED)
_VISITS = philox.stream(1, philox.Purpose.WEIGHTED)


class Tickets:
    """Of one source, whose samples have the numbers from `first` on, and shards of `counts`."""

    def __init__(
        self, selection: Selection, counts: Sequence[int], shuffle: Shuffle, first: int = 0
    ) -> None:
        self.size = selection.size
        self.selection = selection.in_stored_order if shuffle == "window" else selection
        self._first = first
        self.density = self.selection.density(counts)
        self.counts = self.selection.counts(counts)  # Runs of tickets that are read together.
        self._stretch = self.size if shuffle == "global" else 1
        self._visit = 0
        if shuffle == "window" and self.size and (lottery := self.selection.lottery):
            self._stretch = self.size // sum(map(bool, self.counts))
            self._visit = max(round(self._stretch * lottery.evenness), 1)
            full, rest = divmod(self.size, self._stretch)
            self.counts = [self._stretch] * full + [rest]

    @property
    def has_samples(self) -> bool:
        lottery = self.selection.lottery
        return bool(lottery.total if lottery else self.size)

    def samples(self, tickets: Numbers, seed: int, names: Numbers) -> Numbers:
        """Each of `names` keys the draw of one ticket."""
        places = tickets
        if lottery := self.selection.lottery:
            tickets = self._visiting(tickets, seed) if self._visit else tickets
            start = tickets - tickets % self._stretch
            length = np.minimum(self.size - start, self._stretch)
            uniform = random_numbers(seed, _DRAWS, names) / RANDOM_LIMIT
            places = lottery.draw((start + uniform * length) / self.size)
        return self._first + self.selection.numbers_at(places)

    def _visiting(self, tickets: Numbers, seed: int) -> Numbers:
        visit, within = np.divmod(tickets, self._visit)
        full_visits = self.size // self._visit
        # A short last visit must stay last, and a size of 0 makes `permute` leave it there.
        sizes = np.where(visit < full_visits, full_visits, 0)
        moved: Numbers = permute(seed, _VISITS, visit, sizes, names=0) * self._visit + within
        return moved


class Selected(Order):
    """`inner` begins with lap `epoch`, and numbers the tickets of one source after the other."""

    def __init__(
        self, inner: Order, sources: Sequence[Tickets], shuffling: Shuffling, epoch: int
    ) -> None:
        self.size = inner.size
        self._inner = inner
        self._sources = sources
        self._firsts = np.array([0, *accumulate(source.size for source in sources)])
        self._shuffling = shuffling
        self._first_lap = epoch

    def samples(self, positions: Sequence[int]) -> list[int]:
        tickets = np.array(self._inner.samples(positions), np.int64)
        lap, names = np.divmod(np.asarray(positions, np.int64), self.size)
        if self._shuffling.reshuffle:
            names += (self._first_lap + lap) * self.size
        owners = self._firsts.searchsorted(tickets, "right") - 1
        numbers = np.empty_like(tickets)
        for owner in np.unique(owners).tolist():
            rows = owners == owner
            own = tickets[rows] - self._firsts[owner]
            numbers[rows] = self._sources[owner].samples(own, self._shuffling.seed, names[rows])
        return cast("list[int]", numbers.tolist())
