"""The order of `resample=True`, in which shards are drawn with replacement."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from gpuaug.core import philox
from gpuaug.core.philox import Purpose
from gpuaug.order.base import Order
from gpuaug.order.permutation import permute
from gpuaug.order.shuffling import LANES, Shuffle, Shuffling

_SPAN = 64  # Draws of each lane.


class DrawnShards(Order):
    """Its samples are numbered as `Resampled` reads them.

    Each lane owns slots full[l]:full[l + 1] of every global batch, and fills them from one drawn
    shard after another. `size` is no lap here, but how far afield a substitute is sought.
    """

    def __init__(self, samples_per_shard: int, shuffling: Shuffling, layout: int) -> None:
        self._each = samples_per_shard
        self._layout = layout
        self._seed = shuffling.seed
        self.size = _SPAN * layout * self._each
        lanes = min(LANES, layout)
        self._full = np.arange(lanes + 1) * layout // lanes
        windows: dict[Shuffle, int] = {"window": -(-shuffling.buffer // lanes), False: 1}
        self._window = windows.get(shuffling.kind, self._each)

    def samples(self, positions: Sequence[int]) -> list[int]:
        full, each = self._full, self._each
        step, slot = np.divmod(np.asarray(positions, np.int64), self._layout)
        lane = full.searchsorted(slot, "right") - 1
        turn, place = np.divmod(step * np.diff(full)[lane] + slot - full[lane], each)
        within = place % self._window
        window = (turn * LANES + lane) * each + place - within
        length = np.minimum(each - place + within, self._window)
        stream = philox.stream(0, Purpose.SAMPLE_ORDER)
        numbers = window + permute(self._seed, stream, within, length, window)
        return cast("list[int]", numbers.tolist())
