"""The order of `resample=True`, in which shards are drawn with replacement."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from gpuaug.core import philox
from gpuaug.core.checks import MAX_POSITION
from gpuaug.core.philox import Purpose
from gpuaug.order.base import LANES, Order, Shuffling
from gpuaug.order.permutation import permute
from gpuaug.order.windows import first_slots, lane_of, window_size

_SUBSTITUTE_DRAWS = 64  # A bad sample's substitute is sought among so many draws for each slot.


class DrawnShards(Order):
    """Each lane fills its slots of every global batch from one drawn shard after another.

    `windows` explains lanes and slots. The feed draws the shards: here, draw d stands for the
    sample numbers from d * samples_per_shard on, and lane n takes draws n, n + LANES and so on.
    This order has no laps, so `size` only says how far away a substitute may be sought.
    """

    def __init__(self, samples_per_shard: int, shuffling: Shuffling, first_batch_size: int) -> None:
        self.size = min(_SUBSTITUTE_DRAWS * first_batch_size * samples_per_shard, MAX_POSITION)
        self._per_draw = samples_per_shard
        self._batch_size = first_batch_size
        self._seed = shuffling.seed
        lanes = min(LANES, first_batch_size)
        self._first_slots = first_slots(first_batch_size, lanes)
        self._lane_slots = np.diff(self._first_slots)
        if shuffling.kind == "window":
            self._window = window_size(shuffling.buffer, lanes)
        elif shuffling.kind:
            self._window = samples_per_shard
        else:
            self._window = 1

    def samples(self, positions: Sequence[int]) -> list[int]:
        step, slot = np.divmod(np.asarray(positions, np.int64), self._batch_size)
        lane = lane_of(slot, self._first_slots)
        offset = step * self._lane_slots[lane] + slot - self._first_slots[lane]
        earlier_draws, in_draw = np.divmod(offset, self._per_draw)
        draw = earlier_draws * LANES + lane

        # Windows do not reach across draws, so a draw's last window may be short.
        within = in_draw % self._window
        window = in_draw - within
        length = np.minimum(self._per_draw - window, self._window)
        start = draw * self._per_draw + window
        stream = philox.stream(0, Purpose.SAMPLE_ORDER)
        numbers = start + permute(self._seed, stream, within, sizes=length, names=start)
        return cast("list[int]", numbers.tolist())
