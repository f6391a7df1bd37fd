"""The "window" shuffle: an order that is well mixed, and yet reads each shard in one long run.

1. The shards are permuted and laid end to end. That is the *line*, and a *place* is an index in it.
2. The line is cut into *lanes*, which are read side by side.
3. Each lane fills its own adjacent *slots*, which are the rows of a global batch. A rank's rows are
   adjacent too, so it reads only a few lanes, and only their shards.
4. A lane is shuffled in *windows* of consecutive places, as a shuffle buffer would do it.

With 10 samples, global batches of 4 and two lanes, and before windows are shuffled:

    lane 0 has places 0 to 4, and lane 1 has 5 to 9
    the batches are [0 1 | 5 6], [2 3 | 7 8] and [4 | 9]

Every step is one-to-one, so a lap has each sample once. No step depends on the number of ranks.
"""

from collections.abc import Sequence

import numpy as np

from gpuaug.core import philox
from gpuaug.core.philox import Purpose
from gpuaug.order.base import LANES, Numbers, Shuffling
from gpuaug.order.permutation import permute


def first_slots(slots: int, lanes: int) -> Numbers:
    """Share out a batch's slots evenly. Lane n has those from result[n] up to result[n + 1]."""
    return np.arange(lanes + 1) * slots // lanes


def lane_of(slots: Numbers, firsts: Numbers) -> Numbers:
    """The lane that has each slot, given the result of `first_slots`."""
    return firsts.searchsorted(slots, "right") - 1


def window_size(buffer: int, lanes: int) -> int:
    """A lane's share of the shuffle buffer, rounded up."""
    return (buffer + lanes - 1) // lanes


class WindowShuffle:
    """One lap over shards that have `counts` samples, in global batches of `batch_size`."""

    def __init__(
        self, counts: Sequence[int], shuffling: Shuffling, epoch: int, batch_size: int
    ) -> None:
        self._seed = shuffling.seed
        self._stream = philox.stream(epoch, Purpose.SAMPLE_ORDER)
        self._size = sum(counts)
        self._batch_size = batch_size

        stream = philox.stream(epoch, Purpose.SHARD_ORDER)
        shards = permute(self._seed, stream, np.arange(len(counts)), sizes=len(counts), names=0)
        # For each shard in the line: where it ends, and what turns its places into sample numbers.
        self._shard_ends = np.cumsum(np.asarray(counts, np.int64)[shards])
        self._shard_shifts = np.cumsum(counts)[shards] - self._shard_ends
        # The lanes begin at a random place and wrap around. Otherwise a rank would read the same
        # part of a lone shard in every epoch. Each window's permutation is keyed by its first
        # place, which is below the size, so the size as a key keeps this draw apart from those.
        self._rotation = permute(
            self._seed, self._stream, np.zeros(1, np.int64), sizes=self._size, names=self._size
        )

        lanes = min(LANES, batch_size)
        self._window = window_size(shuffling.buffer, lanes)
        # The lap's last batch may be short, and its slots are shared out anew.
        self._full_batches, short_batch = divmod(self._size, batch_size)
        self._full_firsts = first_slots(batch_size, lanes)
        self._short_firsts = first_slots(short_batch, lanes)
        self._lane_slots = np.diff(self._full_firsts)
        # A lane has exactly as many places as it has slots in all of the lap's batches.
        self._lane_starts = self._full_firsts * self._full_batches + self._short_firsts

    def samples(self, positions: Numbers) -> Numbers:
        lane, offset = self._in_lanes(positions)
        places = (self._shuffled_places(lane, offset) + self._rotation) % self._size
        shard = self._shard_ends.searchsorted(places, "right")
        numbers: Numbers = places + self._shard_shifts[shard]
        return numbers

    def _in_lanes(self, positions: Numbers) -> tuple[Numbers, Numbers]:
        """Each position's lane, and how many earlier positions that lane has filled."""
        step, slot = np.divmod(positions, self._batch_size)
        is_full = step < self._full_batches
        lane = np.where(
            is_full, lane_of(slot, self._full_firsts), lane_of(slot, self._short_firsts)
        )
        first_slot = np.where(is_full, self._full_firsts[lane], self._short_firsts[lane])
        return lane, step * self._lane_slots[lane] + slot - first_slot

    def _shuffled_places(self, lane: Numbers, offset: Numbers) -> Numbers:
        """Move each offset within its window. A lane's last window may be short."""
        within = offset % self._window
        start = self._lane_starts[lane] + offset - within
        length = np.minimum(self._lane_starts[lane + 1] - start, self._window)
        places: Numbers = start + permute(
            self._seed, self._stream, within, sizes=length, names=start
        )
        return places
