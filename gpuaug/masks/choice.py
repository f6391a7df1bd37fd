"""Random choices among patches: the host's twin of kernels/choice.py, bit for bit."""

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native import native
from gpuaug.core.philox import words


@native
def threshold(keys: NDArray[np.int64], count: int) -> int:
    """A number that exactly `count` of the distinct 50-bit keys lie below."""
    bound = 0
    for shift in range(49, -1, -1):
        trial, below = bound + (1 << shift), 0
        for index in range(len(keys)):
            below += keys[index] < trial
        if below <= count:
            bound = trial
        if below == count:
            break
    return bound


@native
def thin(
    seed: np.uint64, stream: int, position: int, draws: int, among: NDArray[np.bool_], count: int
) -> None:
    """Leave a uniformly random `count` of the true values. Patch i takes draw `draws + i`."""
    keys = np.empty(len(among), np.int64)
    for patch in range(len(among)):
        priority = words(seed, stream, position, draws + patch)[0] if among[patch] else 1 << 32
        keys[patch] = priority << 16 | patch
    bound = threshold(keys, count)
    for patch in range(len(among)):
        among[patch] = keys[patch] < bound
