"""The host's twin of the tube kernel: the same draws, bit for bit."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native import native
from gpuaug.core.philox import words
from gpuaug.masks.choice import thin

KIND_DRAWS = 1 << 20  # Each kind of mask has this many draws of its own.
_PRIORITY_DRAWS = 1 << 19


class Tubes(NamedTuple):
    """Everything that one kind of mask depends on. Sizes are (rows, columns) of patches."""

    seed: np.uint64
    stream: int
    first: int
    batch: int
    draws: int
    depth: int
    grid: tuple[int, int]
    blocks: int
    size: tuple[int, int]
    tries: int  # How often the blocks are drawn before they are stacked on one spot.
    published: bool


def place(tubes: Tubes, redraw: bool = True) -> NDArray[np.bool_]:
    """Which patches of a frame are in a block, as [B, patches]."""
    taken = np.empty((tubes.batch, *tubes.grid), np.bool_)
    _place(tubes, redraw, taken)
    return taken.reshape(tubes.batch, -1)


def shortest(tubes: Tubes, among: NDArray[np.bool_]) -> int:
    return tubes.depth * int(among.sum(axis=1).min())


def select(tubes: Tubes, among: NDArray[np.bool_]) -> NDArray[np.int64]:
    """The indices of the true patches in every frame, cut to the shortest row."""
    indices = np.empty((tubes.batch, shortest(tubes, among)), np.int64)
    _select(tubes, among.copy(), indices)
    return indices


@native
def _place(tubes: Tubes, redraw: bool, taken: NDArray[np.bool_]) -> None:
    (rows, columns), (height, width) = tubes.grid, tubes.size
    for sample in range(tubes.batch):
        for attempt in range(tubes.tries + 1):
            taken[sample] = False
            room = rows * columns
            for block in range(tubes.blocks if attempt < tubes.tries else 1):
                draw = tubes.draws + attempt * tubes.blocks + block
                down, across, _, _ = words(tubes.seed, tubes.stream, tubes.first + sample, draw)
                top, left = down * (rows - height + 1) >> 32, across * (columns - width + 1) >> 32
                for y in range(top, top + height):
                    for x in range(left, left + width):
                        room -= not taken[sample, y, x]
                        taken[sample, y, x] = True
            if room or not redraw:
                break


@native
def _select(tubes: Tubes, among: NDArray[np.bool_], indices: NDArray[np.int64]) -> None:
    patches, width = among.shape[1], indices.shape[1]
    for sample in range(tubes.batch):
        kept, row = among[sample], indices[sample]
        if not tubes.published:
            position, draws = tubes.first + sample, tubes.draws + _PRIORITY_DRAWS
            thin(tubes.seed, tubes.stream, position, draws, kept, width // tubes.depth)
        count = 0
        for patch in range(patches):
            if kept[patch] and count < width:
                row[count] = patch
                count += 1
        for slot in range(count, width):
            row[slot] = row[slot - count] + patches
