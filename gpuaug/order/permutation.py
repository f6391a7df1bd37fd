"""Random permutations that are computed value by value, and never stored."""

from typing import Any

import numpy as np

from gpuaug.order.base import Numbers

Words = Any  # An array of uint64, or one such number as an int.

RANDOM_LIMIT = 2**40  # So large that a remainder of a number below it is as good as uniform.

_ROUNDS = 8
_FEW = 16  # Up to so many values, Python's integers are faster than a pass of numpy.
_MIN_SIDE = 4  # A smaller network favours some permutations.


def permute(
    seed: int, stream: int, values: Numbers, sizes: Numbers | int, names: Numbers | int
) -> Numbers:
    """Map each value through a permutation of range(size).

    `names` key the permutations: values with the same name go through the same one.

    A Feistel network permutes a square of at least `size` numbers. Applying it again until the
    value is back in range ("cycle walking") permutes the range. A size of 0 or 1 moves nothing.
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
        side = int(sides[i])
        key = int(keys[i])
        limit = int(limits[i])
        value = _feistel(int(out[i]), side, key)
        while value >= limit:
            value = _feistel(value, side, key)
        out[i] = value
    return out.astype(np.int64)


def random_numbers(seed: int, stream: int, names: Numbers) -> Numbers:
    """A number below RANDOM_LIMIT for each name."""
    return permute(seed, stream, np.zeros_like(names), RANDOM_LIMIT, names)


def _feistel(values: Words, side: Words, key: Words) -> Words:
    """Each round adds a hash of one half to the other, which can be undone, and swaps them."""
    left, right = divmod(values, side)
    for turn in range(_ROUNDS):
        # Without its top bit, the sum cannot wrap around, so arrays and ints give the same.
        hashed = _mix(key + right * _ROUNDS + turn) >> 1
        left, right = right, (left + hashed) % side
    return left * side + right


def _mix(words: Words) -> Words:
    """SplitMix64's finalizer. Philox is too slow in numpy, and numba takes a second to start."""
    words = _wrapped(words)
    words = _wrapped((words ^ words >> 30) * 0xBF58476D1CE4E5B9)
    words = _wrapped((words ^ words >> 27) * 0x94D049BB133111EB)
    return words ^ words >> 31


def _wrapped(words: Words) -> Words:
    """Make an int wrap around at 64 bits, as an array does by itself."""
    return words % 2**64 if isinstance(words, int) else words
