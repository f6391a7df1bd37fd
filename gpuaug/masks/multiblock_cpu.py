"""The host's twin of the multi-block kernel: the same draws, bit for bit."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native import native
from gpuaug.core.philox import words
from gpuaug.masks.choice import threshold

# How often targets, and then each context, are drawn before the fallback. Settings are accepted
# only if 1 draw in 10 leaves room, so at worst 0.9^64 = 0.1% of samples reach it.
TRIES = 64

_CONTEXT_DRAWS = 1 << 28
_PRIORITY_DRAWS = 2 << 28
_SEEN, _FREE, _TAKEN = 0, 1, 2


class Blocks(NamedTuple):
    """Everything that a batch's masks depend on. Sizes are (rows, columns) of patches."""

    seed: np.uint64
    stream: int
    first: int
    batch: int
    grid: tuple[int, int]
    targets: int
    target_size: tuple[int, int]
    contexts: int
    context_size: tuple[int, int]
    least: int
    published: bool


class Placement(NamedTuple):
    """Where the blocks fell, before contexts are cut or completed."""

    targets: NDArray[np.int64]  # [T, B, area]
    union: NDArray[np.bool_]  # [B, patches]
    tiers: NDArray[np.uint8]  # [C, B, patches]
    lengths: NDArray[np.int64]  # [C, B], at least `least`


def place(blocks: Blocks) -> Placement:
    patches = blocks.grid[0] * blocks.grid[1]
    area = blocks.target_size[0] * blocks.target_size[1]
    placed = Placement(
        np.empty((blocks.targets, blocks.batch, area), np.int64),
        np.empty((blocks.batch, patches), np.bool_),
        np.empty((blocks.contexts, blocks.batch, patches), np.uint8),
        np.empty((blocks.contexts, blocks.batch), np.int64),
    )
    _place_targets(blocks, placed.targets, placed.union)
    _place_contexts(blocks, placed.union, placed.tiers, placed.lengths)
    return placed


def select(blocks: Blocks, placed: Placement, width: int) -> NDArray[np.int64]:
    """The contexts as [C, B, width]: cut if longer, padded with their last index if shorter."""
    contexts = np.empty((blocks.contexts, blocks.batch, width), np.int64)
    _select(blocks, placed.tiers, placed.lengths, contexts, np.empty(placed.union.shape[1], int))
    return contexts


@native
def _corner(blocks: Blocks, sample: int, draw: int, size: tuple[int, int]) -> int:
    """The index of a block's top left patch."""
    rows, columns = blocks.grid
    reach = 0 if blocks.published else 1
    down, across, _, _ = words(blocks.seed, blocks.stream, blocks.first + sample, draw)
    top, left = down * (rows - size[0] + reach) >> 32, across * (columns - size[1] + reach) >> 32
    corner: int = top * columns + left
    return corner


@native
def _place_targets(blocks: Blocks, targets: NDArray[np.int64], union: NDArray[np.bool_]) -> None:
    height, width = blocks.target_size
    for sample in range(blocks.batch):
        for attempt in range(TRIES + 1):
            union[sample] = False
            room = union.shape[1]
            for target in range(blocks.targets):
                draw = attempt * blocks.targets + (target if attempt < TRIES else 0)
                corner = _corner(blocks, sample, draw, blocks.target_size)
                for y in range(height):
                    for x in range(width):
                        patch = corner + y * blocks.grid[1] + x
                        targets[target, sample, y * width + x] = patch
                        room -= not union[sample, patch]
                        union[sample, patch] = True
            if room >= blocks.least:
                break


@native
def _place_contexts(
    blocks: Blocks, union: NDArray[np.bool_], tiers: NDArray[np.uint8], lengths: NDArray[np.int64]
) -> None:
    height, width = blocks.context_size
    for context in range(blocks.contexts):
        for sample in range(blocks.batch):
            tier = tiers[context, sample]
            for attempt in range(TRIES):
                for patch in range(len(tier)):
                    tier[patch] = _TAKEN if union[sample, patch] else _FREE
                draw = _CONTEXT_DRAWS + context * TRIES + attempt
                corner = _corner(blocks, sample, draw, blocks.context_size)
                length = 0
                for y in range(height):
                    for x in range(width):
                        patch = corner + y * blocks.grid[1] + x
                        if tier[patch] == _FREE:
                            tier[patch] = _SEEN
                            length += 1
                if length >= blocks.least:
                    break
            lengths[context, sample] = max(length, blocks.least)


@native
def _select(
    blocks: Blocks,
    tiers: NDArray[np.uint8],
    lengths: NDArray[np.int64],
    contexts: NDArray[np.int64],
    keys: NDArray[np.int64],
) -> None:
    patches, width = len(keys), contexts.shape[2]
    for context in range(blocks.contexts):
        for sample in range(blocks.batch):
            for patch in range(patches):
                tier = np.int64(tiers[context, sample, patch])
                keys[patch] = tier << 48 | patch
                if tier != _TAKEN and not blocks.published:
                    draw = _PRIORITY_DRAWS + context * patches + patch
                    priority = words(blocks.seed, blocks.stream, blocks.first + sample, draw)[0]
                    keys[patch] |= priority << 16
            length = min(lengths[context, sample], width)
            bound = threshold(keys, length)
            row, filled = contexts[context, sample], 0
            for patch in range(patches):
                if keys[patch] < bound:
                    row[filled] = patch
                    filled += 1
            row[length:] = row[length - 1]
