"""The host's twin of the blockwise kernel: the same draws, bit for bit."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native import native
from gpuaug.core.philox import words
from gpuaug.masks.choice import thin

# As published: a mask ends after 10 blocks in a row that do not fit, areas start at 4 patches, and
# aspects are log-uniform from 0.3 to 1 / 0.3.
_TRIES = 10
_MIN_AREA = 4
# exp(x) is taken as (1 + x / 4096) ** 4096, which is within 0.02%.
_SQUARINGS = 12
_LOG_ASPECT = 78_904  # log(1 / 0.3) / 4096, with 28 binary places.

_VIEW_DRAWS = 1 << 20  # Each view has this many draws of its own.
_PRIORITY_DRAWS = 1 << 19


class Draws(NamedTuple):
    """All that a batch's masks depend on, besides how many patches each row aims at."""

    seed: np.uint64
    stream: int
    first: int
    batch: int
    grid: tuple[int, int]
    complete: bool


def place(draws: Draws, goals: NDArray[np.int64]) -> NDArray[np.bool_]:
    """The masks as [views * B, patches], view-major."""
    masks = np.zeros((len(goals), draws.grid[0] * draws.grid[1]), np.bool_)
    _place(draws, goals, masks)
    return masks


@native
def _side(area: int, log_aspect: int) -> int:
    """round(sqrt(area * exp(log_aspect))). The area has 8 binary places."""
    aspect = (1 << 28) + log_aspect
    for _ in range(_SQUARINGS):
        aspect = aspect * aspect >> 28
    return (int(math.sqrt(area * aspect >> 34)) + 1) >> 1


@native
def _add_block(draws: Draws, position: int, draw: int, limit: int, mask: NDArray[np.bool_]) -> int:
    """Try one block, and return how many patches it adds: `limit` at most."""
    rows, columns = draws.grid
    share, tilt, down, across = words(draws.seed, draws.stream, position, draw)
    area = _MIN_AREA * 256 + (share * (limit - _MIN_AREA) >> 24)
    log_aspect = (tilt * _LOG_ASPECT >> 31) - _LOG_ASPECT
    height, width = _side(area, log_aspect), _side(area, -log_aspect)
    if height >= rows or width >= columns:
        return 0
    top, left = down * (rows - height + 1) >> 32, across * (columns - width + 1) >> 32
    gain = 0
    for y in range(top, top + height):
        for x in range(left, left + width):
            gain += not mask[y * columns + x]
    if gain > limit:
        return 0
    for y in range(top, top + height):
        for x in range(left, left + width):
            mask[y * columns + x] = True
    return gain


@native
def _place(draws: Draws, goals: NDArray[np.int64], masks: NDArray[np.bool_]) -> None:
    patches = masks.shape[1]
    free = np.empty(patches, np.bool_)
    for row in range(len(goals)):
        position, base = draws.first + row % draws.batch, row // draws.batch * _VIEW_DRAWS
        mask, short, misses, draw = masks[row], goals[row], 0, base
        while short and misses < _TRIES:
            gain = _add_block(draws, position, draw, min(short, patches // 2), mask)
            short, misses, draw = short - gain, 0 if gain else misses + 1, draw + 1
        if short and draws.complete:
            for patch in range(patches):
                free[patch] = not mask[patch]
            thin(draws.seed, draws.stream, position, base + _PRIORITY_DRAWS, free, short)
            for patch in range(patches):
                mask[patch] |= free[patch]
