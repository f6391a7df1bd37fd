"""Which sample stands at each position. A lap is one pass over all the samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug import checks, philox
from gpuaug.errors import SettingsError
from gpuaug.native import native
from gpuaug.philox import Purpose, words

Numbers = NDArray[np.int64]
Shuffle = bool | str | Callable[[int, int], Any]

# 96 lanes divide evenly among 2, 3, 4, 6, 8, 12, 16, 24, 32, 48 or 96 ranks.
LANES = 96
BUFFER = 256 * LANES

_ROUNDS = 8
_MIN_HALF_BITS = 4  # A Feistel network on fewer bits reaches too few of the permutations.


@dataclass(frozen=True)
class Shuffling:
    kind: Shuffle
    seed: int = 0
    buffer: int = BUFFER
    reshuffle: bool = True

    def __post_init__(self) -> None:
        if not callable(self.kind):
            checks.choice(
                "shuffle, unless a function,", self.kind, (True, False, "global", "window")
            )
        checks.settle(
            self,
            seed=checks.seed(self.seed),
            buffer=checks.integer("shuffle_buffer", self.buffer, 1, 2**62),
            reshuffle=checks.flag("reshuffle", self.reshuffle),
        )

    def permutation(self, lap: int, size: int) -> Numbers:
        """What the user's function gives, checked."""
        assert callable(self.kind)
        found = np.asarray(self.kind(lap if self.reshuffle else 0, size))
        valid = found.shape == (size,) and found.dtype.kind in "iu"
        if not (valid and np.array_equal(np.sort(found), np.arange(size))):
            raise SettingsError(
                f"The shuffle function must return each whole number from 0 to {size - 1:,} once, "
                f"not {found!r:.80}."
            )
        return found.astype(np.int64)


class Order:
    """The laps from `epoch` on, end to end, read by random access.

    `layout` is the global batch size that the lanes of the "window" shuffle are laid out for.
    """

    def __init__(
        self, counts: Sequence[int], shuffling: Shuffling, epoch: int, layout: int
    ) -> None:
        self.epoch, self.size = epoch, sum(counts)
        self._lap = lru_cache(maxsize=2)(partial(_lap, counts, shuffling, layout))

    def samples(self, positions: Sequence[int]) -> list[int]:
        laps, numbers = np.divmod(np.asarray(positions, np.int64), self.size)
        for lap in dict.fromkeys(laps.tolist()):
            numbers[laps == lap] = self._lap(self.epoch + lap)(numbers[laps == lap])
        return list(map(int, numbers))


def _lap(
    counts: Sequence[int], shuffling: Shuffling, layout: int, lap: int
) -> Callable[[Numbers], Numbers]:
    """One lap's map from positions to samples."""
    if not shuffling.kind:
        return np.asarray
    if callable(shuffling.kind):
        return shuffling.permutation(lap, sum(counts)).take
    seed, key = np.uint64(shuffling.seed), lap % (philox.MAX_EPOCH + 1) * shuffling.reshuffle
    within = partial(_permute, seed, philox.stream(key, Purpose.SAMPLE_ORDER))
    if shuffling.kind == "global":
        return partial(within, sizes=sum(counts), names=0)
    stream = philox.stream(key, Purpose.SHARD_ORDER)
    shards = _permute(seed, stream, np.arange(len(counts)), len(counts), 0)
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
        lanes = min(LANES, layout)
        self._window = -(-buffer // lanes)
        self._steps, rest = divmod(int(self._ends[-1]), layout)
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
        numbers: Numbers = places + self._shifts[np.searchsorted(self._ends, places, "right")]
        return numbers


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
