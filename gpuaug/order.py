"""Which sample stands at each position of an epoch, and which positions a rank takes."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug import checks, philox
from gpuaug.native import native
from gpuaug.philox import Purpose, words

Numbers = NDArray[np.int64]
Shuffle = Literal["global", "window", False]

# 96 lanes divide evenly among 2, 3, 4, 6, 8, 12, 16, 24, 32, 48 or 96 ranks.
LANES = 96
WINDOW = 256

_ROUNDS = 8
_MIN_HALF_BITS = 4  # A Feistel network on fewer bits reaches too few of the permutations.


class Share(NamedTuple):
    """One rank's part of a global batch. Rows beyond `positions` are fillers."""

    positions: range
    rows: int

    @property
    def span(self) -> range:
        """The positions that key the rows' random draws, a filler's included."""
        return range(self.positions.start, self.positions.start + self.rows)


def check_shuffle(shuffle: Any, sharded: bool) -> Shuffle:
    if checks.choice("shuffle", shuffle, (True, False, "global", "window")) in (True, False):
        return ("window" if sharded else "global") if shuffle else False
    return "window" if shuffle == "window" else "global"


def share(batch: range, rank: int, world_size: int) -> Share:
    """Cut a global batch into contiguous parts whose lengths differ by at most one."""
    rows, extra = divmod(len(batch), world_size)
    first = batch.start + rank * rows + min(rank, extra)
    return Share(range(first, first + rows + (rank < extra)), rows + (extra > 0))


class Order:
    """One epoch's permutation of the samples, read by random access.

    `layout` is the global batch size that the lanes of the "window" shuffle are laid out for.
    """

    def __init__(
        self, counts: Sequence[int], shuffle: Shuffle, seed: int, epoch: int, layout: int
    ) -> None:
        self._shuffle, self._seed, self._layout = shuffle, np.uint64(seed), layout
        self._stream = philox.stream(epoch, Purpose.SAMPLE_ORDER)
        sizes = np.asarray(counts, np.int64)
        self.size = int(sizes.sum())
        if shuffle == "window":
            stream = philox.stream(epoch, Purpose.SHARD_ORDER)
            shards = _permute(self._seed, stream, np.arange(len(sizes)), len(sizes), 0)
            self._ends = np.cumsum(sizes[shards])
            self._shifts = np.cumsum(sizes)[shards] - self._ends

    def samples(self, positions: Sequence[int]) -> list[int]:
        numbers = np.asarray(positions, np.int64)
        if self._shuffle == "global":
            numbers = _permute(self._seed, self._stream, numbers, self.size, 0)
        elif self._shuffle == "window":
            places = self._places(numbers)
            numbers = places + self._shifts[np.searchsorted(self._ends, places, "right")]
        return list(map(int, numbers))

    def _places(self, positions: Numbers) -> Numbers:
        """Where each position reads in the sequence of permuted shards.

        Lane l owns slots full[l]:full[l + 1] of each whole global batch and last[l]:last[l + 1]
        of the short one. It reads one run of the sequence, shuffled window by window.
        """
        lanes = min(LANES, self._layout)
        steps, rest = divmod(self.size, self._layout)
        full, last = (np.arange(lanes + 1) * slots // lanes for slots in (self._layout, rest))
        runs = full * steps + last

        step, slot = np.divmod(positions, self._layout)
        whole = step < steps
        lane = np.where(whole, full.searchsorted(slot, "right"), last.searchsorted(slot, "right"))
        lane -= 1
        offset = step * np.diff(full)[lane] + slot - np.where(whole, full[lane], last[lane])

        window = runs[lane] + offset // WINDOW * WINDOW
        length = np.minimum(runs[lane + 1] - window, WINDOW)
        places: Numbers = window + _permute(
            self._seed, self._stream, offset % WINDOW, length, window
        )
        return places


def _permute(
    seed: np.uint64, stream: int, values: Numbers, sizes: Numbers | int, names: Numbers | int
) -> Numbers:
    """Map each value through a permutation of range(size). Each name has its own permutation."""
    out = values.copy()
    _feistel(seed, stream, out, np.full_like(out, sizes), np.full_like(out, names))
    return out


@native
def _feistel(seed: np.uint64, stream: int, values: Numbers, sizes: Numbers, names: Numbers) -> None:
    for i in range(len(values)):
        bits = _MIN_HALF_BITS
        while 1 << 2 * bits < sizes[i]:
            bits += 1
        mask = (1 << bits) - 1
        # The network permutes a power of four. Walking its cycle until the value is back in range
        # permutes the range.
        while True:
            left, right = values[i] >> bits, values[i] & mask
            for turn in range(_ROUNDS):
                noise = words(seed, stream, names[i], right * _ROUNDS + turn)[0]
                left, right = right, left ^ (noise & mask)
            values[i] = left << bits | right
            if values[i] < sizes[i]:
                break
