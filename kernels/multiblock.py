"""Sample I-JEPA's multi-block masks, one program per sample.

gpuaug.masks.multiblock makes the same draws on the host, and the two must agree bit for bit.
"""

import torch
import triton
import triton.language as tl

from gpuaug.kernels.choice import (
    PRIORITY_SHIFT,
    TIER_SHIFT,
    below,
    grid_position,
    launch_options,
    smallest,
    words,
)

# A draw's number is one of these bases plus a count. Draws for the targets start at 0.
_CONTEXT_DRAWS = tl.constexpr(1 << 28)
_PRIORITY_DRAWS = tl.constexpr(2 << 28)

# The tiers of patches. A context takes its block's first, and free ones only if it is too short.
_IN_CONTEXT = tl.constexpr(0)
_FREE = tl.constexpr(1)
_IN_TARGET = tl.constexpr(2)

# These change from batch to batch, which must not compile the kernel again.
_VARYING = """
    seed stream first batch target_height target_width context_height context_width min_context
    width rows columns
"""


@triton.jit(do_not_specialize=_VARYING.split())
def _multiblock(
    contexts: tl.tensor,
    targets: tl.tensor,
    lengths: tl.tensor,
    union: tl.tensor,
    seed: tl.uint64,
    stream: tl.uint32,
    first: tl.int64,
    batch: tl.int32,
    target_height: tl.int32,
    target_width: tl.int32,
    context_height: tl.int32,
    context_width: tl.int32,
    min_context: tl.int32,
    width: tl.int32,
    rows: tl.int32,
    columns: tl.int32,
    TARGETS: tl.constexpr,
    CONTEXTS: tl.constexpr,
    TRIES: tl.constexpr,
    PUBLISHED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    patches = rows * columns
    REACH: tl.constexpr = 0 if PUBLISHED else 1  # Published blocks miss the last row and column.
    sample = tl.program_id(0).to(tl.int64)
    position = first + sample
    patch = tl.arange(0, BLOCK)
    y, x = grid_position(patch, columns)
    area = target_height * target_width
    # If `patch` counts within a target, this is how far it lies from the corner, in the grid.
    within = patch + grid_position(patch, target_width)[0] * (columns - target_width)

    # Draw the targets until they leave room for a context. The last attempt stacks them on one
    # spot, which the caller has checked to be enough.
    taken = patch >= patches  # What pads the tile beyond the grid is never free.
    room = 0
    attempt = 0
    while (room < min_context) & (attempt <= TRIES):
        taken = patch >= patches
        for target in range(TARGETS):
            draw = attempt * TARGETS + tl.where(attempt < TRIES, target, 0)
            down, across, _, _ = words(seed, stream, position, draw)
            top = below(down, rows - target_height + REACH)
            left = below(across, columns - target_width + REACH)
            in_rows = (y >= top) & (y < top + target_height)
            taken |= in_rows & (x >= left) & (x < left + target_width)
            inside = top * columns + left + within
            row = targets + (sample + target * batch) * area
            tl.store(row + patch, inside, patch < area)
        room = tl.sum((~taken).to(tl.int32))
        attempt += 1
    tl.store(union + sample * patches + patch, taken, patch < patches)

    for context in range(CONTEXTS):
        seen = patch < 0  # All false.
        length = 0
        attempt = 0
        while (length < min_context) & (attempt < TRIES):
            draw = _CONTEXT_DRAWS + context * TRIES + attempt
            down, across, _, _ = words(seed, stream, position, draw)
            top = below(down, rows - context_height + REACH)
            left = below(across, columns - context_width + REACH)
            in_rows = (y >= top) & (y < top + context_height)
            seen = in_rows & (x >= left) & (x < left + context_width)
            seen &= ~taken
            length = tl.sum(seen.to(tl.int32))
            attempt += 1
        length = tl.minimum(tl.maximum(length, min_context), width)

        # One choice both cuts a long context and completes a short one: take the smallest keys.
        tier = tl.where(seen, _IN_CONTEXT, tl.where(taken, _IN_TARGET, _FREE))
        keys = tier.to(tl.int64) << TIER_SHIFT | patch
        if not PUBLISHED:
            draws = _PRIORITY_DRAWS + context * patches + patch
            priority, _, _, _ = words(seed, stream, position, draws)
            keys |= priority.to(tl.int64) << PRIORITY_SHIFT
        kept = smallest(keys, length)

        row = contexts + (sample + context * batch) * width
        tl.store(row + tl.cumsum(kept.to(tl.int32), 0) - 1, patch, kept)
        last = tl.max(tl.where(kept, patch, 0))
        tl.store(row + patch, last, (patch >= length) & (patch < width))
        tl.store(lengths + sample + context * batch, length)


def multiblock(
    contexts: torch.Tensor,
    targets: torch.Tensor,
    lengths: torch.Tensor,
    union: torch.Tensor,
    *,
    seed: int,
    stream: int,
    first: int,
    grid: tuple[int, int],
    target_size: tuple[int, int],
    context_size: tuple[int, int],
    min_context: int,
    tries: int,
    published: bool,
) -> None:
    """Fill the masks of the samples at positions `first` onwards.

    `contexts` is int64 [C, B, K], `targets` int64 [T, B, area], `lengths` int64 [C, B] and `union`
    bool [B, patches]. A context has `min_context` patches or more. One longer than K is cut, and
    one shorter is padded with its last index.
    """
    count, batch, width = contexts.shape
    rows, columns = grid
    target_height, target_width = target_size
    context_height, context_width = context_size
    _multiblock[(batch,)](
        contexts,
        targets,
        lengths,
        union,
        seed,
        stream,
        first,
        batch,
        target_height,
        target_width,
        context_height,
        context_width,
        min_context,
        width,
        rows,
        columns,
        TARGETS=len(targets),
        CONTEXTS=count,
        TRIES=tries,
        PUBLISHED=published,
        **launch_options(rows * columns),
    )
