"""The order of one source: lap after lap, each a pass over all its samples."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import cast

import numpy as np

from gpuaug.core import philox
from gpuaug.core.philox import Purpose
from gpuaug.order.base import Numbers, Order
from gpuaug.order.permutation import permute
from gpuaug.order.shuffling import LANES, Shuffling


class Laps(Order):
    """The laps from `epoch` on, end to end, read by random access.

    `layout` is the global batch size that the lanes of the "window" shuffle are laid out for.
    """

    def __init__(
        self, counts: Sequence[int], shuffling: Shuffling, epoch: int, layout: int
    ) -> None:
        self.epoch = epoch
        self.size = sum(counts)
        self._lap = lru_cache(maxsize=2)(partial(_lap, counts, shuffling, layout))

    def samples(self, positions: Sequence[int]) -> list[int]:
        laps, numbers = np.divmod(np.asarray(positions, np.int64), self.size)
        for lap in dict.fromkeys(laps.tolist()):
            numbers[laps == lap] = self._lap(self.epoch + lap)(numbers[laps == lap])
        return cast("list[int]", numbers.tolist())


def _lap(
    counts: Sequence[int], shuffling: Shuffling, layout: int, lap: int
) -> Callable[[Numbers], Numbers]:
    """One lap's map from positions to samples."""
    if not shuffling.kind:
        return np.asarray
    if callable(shuffling.kind):
        return shuffling.permutation(lap, sum(counts)).take
    seed, key = shuffling.seed, lap % (philox.MAX_EPOCH + 1) * shuffling.reshuffle
    within = partial(permute, seed, philox.stream(key, Purpose.SAMPLE_ORDER))
    if shuffling.kind == "global":
        return partial(within, sizes=sum(counts), names=0)
    stream = philox.stream(key, Purpose.SHARD_ORDER)
    shards = permute(seed, stream, np.arange(len(counts)), len(counts), 0)
    return _Lanes(np.asarray(counts, np.int64), shards, within, layout, shuffling.buffer).samples


class _Lanes:
    """The "window" shuffle.

    Lane l owns slots full[l]:full[l + 1] of each whole global batch and last[l]:last[l + 1] of the
    short one. It reads runs[l]:runs[l + 1] of the permuted shards, shuffled window by window.
    """

    def __init__(
        self,
        counts: Numbers,
        shards: Numbers,
        permute: Callable[..., Numbers],
        layout: int,
        buffer: int,
    ) -> None:
        self._permute, self._layout = permute, layout
        self._ends = np.cumsum(counts[shards])
        self._shifts = np.cumsum(counts)[shards] - self._ends
        # Without this turn, a rank would read the same part of a lone shard in every epoch.
        self._size = int(self._ends[-1])
        self._turn = permute(np.zeros(1, np.int64), self._size, self._size)
        lanes = min(LANES, layout)
        self._window = -(-buffer // lanes)
        self._steps, rest = divmod(self._size, layout)
        self._full, self._last = (np.arange(lanes + 1) * slots // lanes for slots in (layout, rest))

    def samples(self, positions: Numbers) -> Numbers:
        full, last = self._full, self._last
        runs = full * self._steps + last
        step, slot = np.divmod(positions, self._layout)
        whole = step < self._steps
        lane = np.where(whole, full.searchsorted(slot, "right"), last.searchsorted(slot, "right"))
        lane -= 1
        offset = step * np.diff(full)[lane] + slot - np.where(whole, full[lane], last[lane])

        window = runs[lane] + offset - offset % self._window
        length = np.minimum(runs[lane + 1] - window, self._window)
        places = window + self._permute(offset % self._window, length, window)
        places = (places + self._turn) % self._size
        numbers: Numbers = places + self._shifts[np.searchsorted(self._ends, places, "right")]
        return numbers
