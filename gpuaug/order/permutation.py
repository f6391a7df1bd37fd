"""Random permutations that are computed value by value, and never stored."""

from typing import Any

import numpy as np

from gpuaug.order.base import Numbers

Words = Any  # An array of uint64, or one such number as an int.

_ROUNDS = 8
_FEW = 16  # Up to so many values, Python's integers are faster than a pass of numpy.
_MIN_SIDE = 4  # A smaller network favours some permutations.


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
