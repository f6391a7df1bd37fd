"""The order of selected samples: another order shuffles *indices*, which then become samples.

A selection has as many indices as samples. Without weights, each index is one sample. With them,
the indices share out the line of all weights evenly, and are grouped in *strata*. An index draws
a random point in its stratum. So every sample's chance is its weight, whatever the strata:

- One stratum for all indices makes the draws independent.
- Strata of one index keep the order of the indices.
- Strata of about a shard keep a lane of the window shuffle within a shard or two. If the weights
  are uneven, the lane would then draw the same few samples many times over. So the indices are cut
  into *blocks*, which are short enough to draw a sample about once, and those are permuted.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import cast

import numpy as np

from gpuaug.core import philox
from gpuaug.order.base import Numbers, Order, Shuffle, Shuffling
from gpuaug.order.permutation import RANDOM_LIMIT, permute, random_numbers
from gpuaug.order.selection import Selection

_DRAWS = philox.stream(0, philox.Purpose.WEIGHTED)
_BLOCKS = philox.stream(1, philox.Purpose.WEIGHTED)


class SelectionSampler:
    """Turns one source's indices into sample numbers.

    The source's samples have the numbers from `first` on, and lie in shards of `counts`.
    """

    def __init__(
        self, selection: Selection, counts: Sequence[int], shuffle: Shuffle, first: int = 0
    ) -> None:
        self.size = selection.size
        self.selection = selection.in_stored_order if shuffle == "window" else selection
        self._first = first
        self.density = self.selection.density(counts)
        self.counts = self.selection.counts(counts)  # Runs of indices that are read together.
        self._stratum = self.size if shuffle == "global" else 1
        self._block = 0
        if shuffle == "window" and self.size and (cumulative := self.selection.cumulative):
            self._stratum = self.size // sum(map(bool, self.counts))
            self._block = max(round(self._stratum * cumulative.evenness), 1)
            full, rest = divmod(self.size, self._stratum)
            self.counts = [self._stratum] * full + [rest]

    @property
    def has_samples(self) -> bool:
        cumulative = self.selection.cumulative
        return bool(cumulative.total if cumulative else self.size)

    def samples(self, indices: Numbers, seed: int, names: Numbers) -> Numbers:
        """Each of `names` keys the draw of one index."""
        places = indices
        if cumulative := self.selection.cumulative:
            indices = self._move_blocks(indices, seed) if self._block else indices
            start = indices - indices % self._stratum
            length = np.minimum(self.size - start, self._stratum)
            uniform = random_numbers(seed, _DRAWS, names) / RANDOM_LIMIT
            places = cumulative.draw((start + uniform * length) / self.size)
        return self._first + self.selection.numbers_at(places)

    def _move_blocks(self, indices: Numbers, seed: int) -> Numbers:
        block, within = np.divmod(indices, self._block)
        full_blocks = self.size // self._block
        # A short last block must stay last, and a size of 0 makes `permute` leave it there.
        sizes = np.where(block < full_blocks, full_blocks, 0)
        moved: Numbers = permute(seed, _BLOCKS, block, sizes, names=0) * self._block + within
        return moved


class Selected(Order):
    """`inner` begins with lap `epoch`, and numbers the indices of one source after the other."""

    def __init__(
        self, inner: Order, samplers: Sequence[SelectionSampler], shuffling: Shuffling, epoch: int
    ) -> None:
        self.size = inner.size
        self._inner = inner
        self._samplers = samplers
        self._firsts = np.array([0, *accumulate(sampler.size for sampler in samplers)])
        self._shuffling = shuffling
        self._first_lap = epoch

    def samples(self, positions: Sequence[int]) -> list[int]:
        indices = np.array(self._inner.samples(positions), np.int64)
        lap, names = np.divmod(np.asarray(positions, np.int64), self.size)
        if self._shuffling.reshuffle:
            names += (self._first_lap + lap) * self.size
        owners = self._firsts.searchsorted(indices, "right") - 1
        numbers = np.empty_like(indices)
        for owner in np.unique(owners).tolist():
            rows = owners == owner
            own = indices[rows] - self._firsts[owner]
            numbers[rows] = self._samplers[owner].samples(own, self._shuffling.seed, names[rows])
        return cast("list[int]", numbers.tolist())
