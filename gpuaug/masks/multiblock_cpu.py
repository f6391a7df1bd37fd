"""The host's twin of the multi-block kernel: the same draws, bit for bit."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native.decorators import native
from gpuaug.core.philox import words
from gpuaug.masks.choice import PRIORITY_SHIFT, TIER_SHIFT, below, threshold
from gpuaug.masks.grid import TRIES, GridSize

# A draw's number is one of these bases plus a count. Draws for the targets start at 0.
_CONTEXT_DRAWS = 1 << 28
_PRIORITY_DRAWS = 2 << 28

# The tiers of patches. A context takes its block's first, and free ones only if it is too short.
_IN_CONTEXT = 0
_FREE = 1
_IN_TARGET = 2


class MultiBlockInputs(NamedTuple):
    """Everything that a batch's masks depend on."""

    seed: np.uint64
    stream: int
    first: int  # The position of the first sample.
    batch: int
    grid: GridSize
    targets: int
    target_size: GridSize
    contexts: int
    context_size: GridSize
    min_context: int
    published: bool


class PlacedBlocks(NamedTuple):
    """Where the blocks fell, before contexts are cut or completed."""

    targets: NDArray[np.int64]  # [T, B, area]
    union: NDArray[np.bool_]  # [B, patches]
    tiers: NDArray[np.uint8]  # [C, B, patches]
    lengths: NDArray[np.int64]  # [C, B], at least `min_context`


def place(inputs: MultiBlockInputs) -> PlacedBlocks:
    patches = math.prod(inputs.grid)
    placed = PlacedBlocks(
        targets=np.empty((inputs.targets, inputs.batch, math.prod(inputs.target_size)), np.int64),
        union=np.empty((inputs.batch, patches), np.bool_),
        tiers=np.empty((inputs.contexts, inputs.batch, patches), np.uint8),
        lengths=np.empty((inputs.contexts, inputs.batch), np.int64),
    )
    _place_targets(inputs, placed.targets, placed.union)
    _place_contexts(inputs, placed.union, placed.tiers, placed.lengths)
    return placed


def select(inputs: MultiBlockInputs, placed: PlacedBlocks, width: int) -> NDArray[np.int64]:
    """The contexts as [C, B, width]: cut if longer, padded with their last index if shorter."""
    contexts = np.empty((inputs.contexts, inputs.batch, width), np.int64)
    keys = np.empty(math.prod(inputs.grid), np.int64)
    _select(inputs, placed.tiers, placed.lengths, contexts, keys)
    return contexts


@native
def _corner(inputs: MultiBlockInputs, sample: int, draw: int, size: GridSize) -> int:
    """The index of a block's top left patch."""
    rows, columns = inputs.grid
    height, width = size
    reach = 0 if inputs.published else 1  # Published blocks miss the last row and column.
    down, across, _, _ = words(inputs.seed, inputs.stream, inputs.first + sample, draw)
    top = below(down, rows - height + reach)
    left = below(across, columns - width + reach)
    return top * columns + left


@native
def _place_targets(
    inputs: MultiBlockInputs, targets: NDArray[np.int64], union: NDArray[np.bool_]
) -> None:
    """Draw until there is room for a context. The last attempt stacks the targets on one spot."""
    _, columns = inputs.grid
    height, width = inputs.target_size
    for sample in range(inputs.batch):
        for attempt in range(TRIES + 1):
            union[sample] = False
            room = union.shape[1]
            for target in range(inputs.targets):
                draw = attempt * inputs.targets + (target if attempt < TRIES else 0)
                corner = _corner(inputs, sample, draw, inputs.target_size)
                for y in range(height):
                    for x in range(width):
                        patch = corner + y * columns + x
                        targets[target, sample, y * width + x] = patch
                        room -= not union[sample, patch]
                        union[sample, patch] = True
            if room >= inputs.min_context:
                break


@native
def _place_contexts(
    inputs: MultiBlockInputs,
    union: NDArray[np.bool_],
    tiers: NDArray[np.uint8],
    lengths: NDArray[np.int64],
) -> None:
    """Draw each until it is long enough. If it never is, `_select` adds free patches to it."""
    _, columns = inputs.grid
    height, width = inputs.context_size
    for context in range(inputs.contexts):
        for sample in range(inputs.batch):
            tier = tiers[context, sample]
            for attempt in range(TRIES):
                for patch in range(len(tier)):
                    tier[patch] = _IN_TARGET if union[sample, patch] else _FREE
                draw = _CONTEXT_DRAWS + context * TRIES + attempt
                corner = _corner(inputs, sample, draw, inputs.context_size)
                length = 0
                for y in range(height):
                    for x in range(width):
                        patch = corner + y * columns + x
                        if tier[patch] == _FREE:
                            tier[patch] = _IN_CONTEXT
                            length += 1
                if length >= inputs.min_context:
                    break
            lengths[context, sample] = max(length, inputs.min_context)


@native
def _select(
    inputs: MultiBlockInputs,
    tiers: NDArray[np.uint8],
    lengths: NDArray[np.int64],
    contexts: NDArray[np.int64],
    keys: NDArray[np.int64],
) -> None:
    """Taking the smallest keys both cuts a long context and completes a short one."""
    patches = len(keys)
    width = contexts.shape[2]
    for context in range(inputs.contexts):
        for sample in range(inputs.batch):
            for patch in range(patches):
                tier = np.int64(tiers[context, sample, patch])
                keys[patch] = tier << TIER_SHIFT | patch
                if tier != _IN_TARGET and not inputs.published:
                    draw = _PRIORITY_DRAWS + context * patches + patch
                    priority = words(inputs.seed, inputs.stream, inputs.first + sample, draw)[0]
                    keys[patch] |= priority << PRIORITY_SHIFT
            length = min(lengths[context, sample], width)
            bound = threshold(keys, length)
            row = contexts[context, sample]
            filled = 0
            for patch in range(patches):
                if keys[patch] < bound:
                    row[filled] = patch
                    filled += 1
            row[length:] = row[length - 1]
