"""The host's twin of the blockwise kernel: the same draws, bit for bit.

Sizes are worked out in fixed point, because a GPU's exponential rounds differently from the host's.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native.decorators import native
from gpuaug.core.philox import words
from gpuaug.masks.choice import below, thin
from gpuaug.masks.grid import GridSize

# As published: a mask ends after 10 blocks in a row that do not fit, areas start at 4 patches, and
# aspects are log-uniform from 0.3 to 1 / 0.3.
_TRIES = 10
_MIN_AREA = 4
# exp(x) is taken as (1 + x / 4096) ** 4096, which is within 0.02%.
_SQUARINGS = 12
_LOG_ASPECT = 78_904  # log(1 / 0.3) / 4096, with 28 binary places.

_VIEW_DRAWS = 1 << 20  # Each view has this many draws of its own.
_PRIORITY_DRAWS = 1 << 19  # The first half of those place its blocks, and the second complete it.


class BlockwiseInputs(NamedTuple):
    """All that a batch's masks depend on, besides how many patches each row aims at."""

    seed: np.uint64
    stream: int
    first: int  # The position of the first sample.
    batch: int
    grid: GridSize
    complete: bool  # Whether single patches make up for what the blocks leave short of the goal.


def place(inputs: BlockwiseInputs, goals: NDArray[np.int64]) -> NDArray[np.bool_]:
    """The masks as [views * B, patches], view-major."""
    masks = np.zeros((len(goals), math.prod(inputs.grid)), np.bool_)
    _place(inputs, goals, masks)
    return masks


@native
def _side(area: int, log_aspect: int) -> int:
    """round(sqrt(area * exp(log_aspect))). The area has 8 binary places, and the aspect 28."""
    aspect = (1 << 28) + log_aspect
    for _ in range(_SQUARINGS):
        aspect = aspect * aspect >> 28
    # Two of the product's 36 binary places are kept, so its root counts halves.
    halves = int(math.sqrt(area * aspect >> 34))
    return (halves + 1) >> 1


@native
def _add_block(
    inputs: BlockwiseInputs, position: int, draw: int, limit: int, mask: NDArray[np.bool_]
) -> int:
    """Try one block, and return how many patches it adds: `limit` at most."""
    rows, columns = inputs.grid
    share, tilt, down, across = words(inputs.seed, inputs.stream, position, draw)
    # Both are uniform: the area from _MIN_AREA to `limit`, and the other within +-_LOG_ASPECT.
    area = _MIN_AREA * 256 + (share * (limit - _MIN_AREA) >> 24)
    log_aspect = (tilt * _LOG_ASPECT >> 31) - _LOG_ASPECT
    height = _side(area, log_aspect)
    width = _side(area, -log_aspect)
    if height >= rows or width >= columns:
        return 0
    top = below(down, rows - height + 1)
    left = below(across, columns - width + 1)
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
def _place(inputs: BlockwiseInputs, goals: NDArray[np.int64], masks: NDArray[np.bool_]) -> None:
    patches = masks.shape[1]
    free = np.empty(patches, np.bool_)
    for row in range(len(goals)):
        view, sample = divmod(row, inputs.batch)
        position = inputs.first + sample
        first_draw = view * _VIEW_DRAWS
        mask = masks[row]
        missing = goals[row]
        misses = 0
        draw = first_draw
        while missing and misses < _TRIES:
            gain = _add_block(inputs, position, draw, min(missing, patches // 2), mask)
            missing -= gain
            misses = 0 if gain else misses + 1
            draw += 1
        if missing and inputs.complete:
            for patch in range(patches):
                free[patch] = not mask[patch]
            thin(inputs.seed, inputs.stream, position, first_draw + _PRIORITY_DRAWS, free, missing)
            for patch in range(patches):
                mask[patch] |= free[patch]
