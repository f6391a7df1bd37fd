"""Random choices among patches: the draws of kernels/choice.py on the host, bit for bit."""

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native.decorators import inlined, native
from gpuaug.core.philox import RandomStream, row_words

# To choose among patches, each gets a key and the smallest keys are taken. From the top, a key has
# a tier (2 bits), a random priority (32 bits) and the patch's number (16 bits), which breaks ties.
TIER_SHIFT = 48
PRIORITY_SHIFT = 16
_KEY_BITS = 50


@native
def threshold(keys: NDArray[np.int64], count: int) -> int:
    """A number that exactly `count` of the distinct keys lie below, found bit by bit."""
    bound = 0
    for shift in range(_KEY_BITS - 1, -1, -1):
        trial = bound + (1 << shift)
        under = 0
        for index in range(len(keys)):
            under += keys[index] < trial
        if under <= count:
            bound = trial
        if under == count:
            break
    return bound


@native
def thin(
    random: RandomStream, row: int, first_draw: int, among: NDArray[np.bool_], count: int
) -> None:
    """Leave a uniformly random `count` of the true values. Patch i takes draw `first_draw + i`."""
    keys = np.empty(len(among), np.int64)
    for patch in range(len(among)):
        if among[patch]:
            priority = row_words(random, row, first_draw + patch)[0]
            keys[patch] = priority << PRIORITY_SHIFT | patch
        else:
            keys[patch] = 1 << TIER_SHIFT | patch
    bound = threshold(keys, count)
    for patch in range(len(among)):
        among[patch] = keys[patch] < bound


@inlined
def below(word: int, bound: int) -> int:
    """A uniform number in range(bound), from a random 32-bit word."""
    return word * bound >> 32
