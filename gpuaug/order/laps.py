"""Which sample stands at each position. A lap is one pass over all the samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from gpuaug.core import checks, philox
from gpuaug.core.errors import SettingsError
from gpuaug.core.philox import Purpose

Numbers = NDArray[np.int64]
Shuffle = bool | str | Callable[[int, int], Any]

# 96 lanes divide evenly among 2, 3, 4, 6, 8, 12, 16, 24, 32, 48 or 96 ranks.
LANES = 96
BUFFER = 256 * LANES

Words = Any  # An array of uint64, or one such number as an int.

_ROUNDS = 8
_FEW = 16  # Up to so many values, Python's integers are faster than a pass of numpy.
_SPAN = 64  # Draws of each lane.
_MIN_SIDE = 4  # A smaller network favours some permutations.


@dataclass(frozen=True)
class Shuffling:
    kind: Shuffle
    seed: int = 0
    buffer: int = BUFFER
    reshuffle: bool = True
    resample: bool = False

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
            resample=checks.flag("resample", self.resample),
        )
        if self.resample and (callable(self.kind) or not self.reshuffle):
            raise SettingsError(
                "resample=True has no laps, so it takes no shuffle function or reshuffle=False."
            )

    def permutation(self, lap: int, size: int) -> Numbers:
        """What the user's function gives, checked."""
        assert callable(self.kind)
        found, again = (np.asarray(self.kind(lap * self.reshuffle, size)) for _ in range(2))
        valid = found.shape == (size,) and found.dtype.kind in "iu"
        if not (valid and np.array_equal(np.sort(found), np.arange(size))):
            raise SettingsError(
                f"The shuffle function must return each whole number from 0 to {size - 1:,} once, "
                f"not {found!r:.80}."
            )
        if not np.array_equal(found, again):
            raise SettingsError(
                "The shuffle function must give the same order on every call and rank, as "
                "numpy.random.default_rng(epoch).permutation(n) does."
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
        return cast("list[int]", numbers.tolist())


class Draws(Order):
    """The order of `resample=True`. Its samples are numbered as `Resampled` reads them.

    Each lane owns slots full[l]:full[l + 1] of every global batch, and fills them from one drawn
    shard after another. `size` is no lap here, but how far afield a stand-in is sought.
    """

    def __init__(
        self, counts: Sequence[int], shuffling: Shuffling, epoch: int, layout: int
    ) -> None:
        self._each, self._layout, self._seed = counts[0], layout, shuffling.seed
        self.epoch, self.size = epoch, _SPAN * layout * self._each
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


def permute(
    seed: int, stream: int, values: Numbers, sizes: Numbers | int, names: Numbers | int
) -> Numbers:
    """Map each value through a permutation of range(size). Each name has its own permutation.

    A Feistel network permutes a square of at least `size` numbers. Following it until the value is
    back in range permutes the range.
    """
    out = values.astype(np.uint64)
    limits = np.full_like(out, sizes)
    # An even side, because with an odd one the network makes only even permutations.
    sides = np.maximum(np.sqrt(limits).astype(np.uint64) // 2 * 2 + 2, _MIN_SIDE)
    keys = _mix(_mix(_mix(np.full_like(out, seed)) + stream) + np.full_like(out, names))
    walking = np.flatnonzero(limits > 1)
    while len(walking) > _FEW:
        out[walking] = _feistel(out[walking], sides[walking], keys[walking])
        walking = walking[out[walking] >= limits[walking]]
    for i in walking.tolist():
        side, key, limit = int(sides[i]), int(keys[i]), int(limits[i])
        value = _feistel(int(out[i]), side, key)
        while value >= limit:
            value = _feistel(value, side, key)
        out[i] = value
    return out.astype(np.int64)


def _feistel(values: Words, side: Words, key: Words) -> Words:
    left, right = divmod(values, side)
    for turn in range(_ROUNDS):
        left, right = right, (left + (_mix(key + right * _ROUNDS + turn) >> 1)) % side
    return left * side + right


def _mix(words: Words) -> Words:
    """SplitMix64's finalizer. Philox is too slow in numpy, and numba takes a second to start."""
    words = _wrapped(words)
    words = _wrapped((words ^ words >> 30) * 0xBF58476D1CE4E5B9)
    words = _wrapped((words ^ words >> 27) * 0x94D049BB133111EB)
    return words ^ words >> 31


def _wrapped(words: Words) -> Words:
    return words % 2**64 if isinstance(words, int) else words
