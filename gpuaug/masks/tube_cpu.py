"""The host's twin of the tube kernel: the same draws, bit for bit."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native.decorators import native
from gpuaug.core.philox import words
from gpuaug.masks.choice import below, thin
from gpuaug.masks.grid import GridSize

KIND_DRAWS = 1 << 20  # Each kind of mask has this many draws of its own.
_PRIORITY_DRAWS = 1 << 19  # The first half of those place its blocks, and the second half cut it.


class TubeInputs(NamedTuple):
    """Everything that one kind of mask depends on."""

    seed: np.uint64
    stream: int
    first: int  # The position of the first clip.
    batch: int
    first_draw: int
    depth: int  # The tubelets of a clip.
    grid: GridSize
    blocks: int
    size: GridSize
    tries: int  # How often the blocks are drawn before they are stacked on one spot.
    published: bool


def place(inputs: TubeInputs, redraw: bool = True) -> NDArray[np.bool_]:
    """Which patches of a frame are in a block, as [B, patches]."""
    rows, columns = inputs.grid
    taken = np.empty((inputs.batch, rows, columns), np.bool_)
    _place(inputs, redraw, taken)
    return taken.reshape(inputs.batch, -1)


def shortest(inputs: TubeInputs, among: NDArray[np.bool_]) -> int:
    """The fewest tokens that the true patches of a row give, over all frames."""
    return inputs.depth * int(among.sum(axis=1).min())


def select(inputs: TubeInputs, among: NDArray[np.bool_]) -> NDArray[np.int64]:
    """The indices of the true patches in every frame, cut to the shortest row."""
    indices = np.empty((inputs.batch, shortest(inputs, among)), np.int64)
    _select(inputs, among.copy(), indices)
    return indices


@native
def _place(inputs: TubeInputs, redraw: bool, taken: NDArray[np.bool_]) -> None:
    """Draw until there is room for a context. The last attempt has a single block."""
    rows, columns = inputs.grid
    height, width = inputs.size
    for sample in range(inputs.batch):
        for attempt in range(inputs.tries + 1):
            taken[sample] = False
            room = rows * columns
            for block in range(inputs.blocks if attempt < inputs.tries else 1):
                draw = inputs.first_draw + attempt * inputs.blocks + block
                down, across, _, _ = words(inputs.seed, inputs.stream, inputs.first + sample, draw)
                top = below(down, rows - height + 1)
                left = below(across, columns - width + 1)
                for y in range(top, top + height):
                    for x in range(left, left + width):
                        room -= not taken[sample, y, x]
                        taken[sample, y, x] = True
            if room or not redraw:
                break


@native
def _select(inputs: TubeInputs, among: NDArray[np.bool_], indices: NDArray[np.int64]) -> None:
    patches = among.shape[1]
    width = indices.shape[1]
    for sample in range(inputs.batch):
        kept = among[sample]
        row = indices[sample]
        if not inputs.published:
            position = inputs.first + sample
            first_draw = inputs.first_draw + _PRIORITY_DRAWS
            thin(inputs.seed, inputs.stream, position, first_draw, kept, width // inputs.depth)
        count = 0
        for patch in range(patches):
            if kept[patch] and count < width:
                row[count] = patch
                count += 1
        # Later frames repeat the first until the row is full, which is the published cut.
        for index in range(count, width):
            row[index] = row[index - count] + patches
