"""The order of one source: lap after lap, each a pass over all its samples."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import cast

import numpy as np

from gpuaug.core import philox
from gpuaug.core.philox import Purpose
from gpuaug.order.base import Numbers, Order, Shuffling
from gpuaug.order.permutation import permute
from gpuaug.order.windows import WindowShuffle


class Laps(Order):
    """The laps from number `epoch` on, end to end. Any position can be looked up on its own.

    `counts` has the samples in each shard. `first_batch_size` is the global batch size with which
    the run began, which the "window" shuffle depends on.
    """

    def __init__(
        self, counts: Sequence[int], shuffling: Shuffling, epoch: int, first_batch_size: int
    ) -> None:
        self.size = sum(counts)
        self._first_lap = epoch
        # Two are kept, because a batch may hold the end of one lap and the start of the next.
        self._lap_order = lru_cache(maxsize=2)(
            partial(_lap_order, counts, shuffling, first_batch_size)
        )

    def samples(self, positions: Sequence[int]) -> list[int]:
        laps, within_lap = np.divmod(np.asarray(positions, np.int64), self.size)
        numbers = np.empty_like(within_lap)
        starts = np.flatnonzero(np.diff(laps, prepend=-1)).tolist()  # Of the runs within one lap.
        for start, end in pairwise([*starts, len(laps)]):
            order = self._lap_order(self._first_lap + int(laps[start]))
            numbers[start:end] = order(within_lap[start:end])
        return cast("list[int]", numbers.tolist())


def _lap_order(
    counts: Sequence[int], shuffling: Shuffling, batch_size: int, lap: int
) -> Callable[[Numbers], Numbers]:
    """The function from positions within one lap to sample numbers."""
    if not shuffling.kind:
        return lambda positions: positions
    if callable(shuffling.kind):
        return shuffling.permutation(lap, sum(counts)).take
    # A stream has room for only so many epochs, and an endless run may have more laps.
    epoch = lap % (philox.MAX_EPOCH + 1) if shuffling.reshuffle else 0
    if shuffling.kind == "global":
        stream = philox.stream(epoch, Purpose.SAMPLE_ORDER)
        return partial(permute, shuffling.seed, stream, sizes=sum(counts), names=0)
    return WindowShuffle(counts, shuffling, epoch, batch_size).samples
