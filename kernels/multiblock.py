"""Sample I-JEPA's multi-block masks, one program per sample.

gpuaug.masks.multiblock_cpu makes the same draws on the host, and the two must agree bit for bit.
"""

import torch
import triton
import triton.language as tl

from gpuaug.kernels.choice import below, layout, smallest, words

# A draw's number is one of these bases plus a count. Draws for the targets start at 0.
_CONTEXT_DRAWS = tl.constexpr(1 << 28)
_PRIORITY_DRAWS = tl.constexpr(2 << 28)

_RUNTIME = "seed stream first batch target_h target_w context_h context_w least width"


@triton.jit(do_not_specialize=_RUNTIME.split())
def _multiblock(
    contexts: tl.tensor,
    targets: tl.tensor,
    lengths: tl.tensor,
    union: tl.tensor,
    seed: tl.uint64,
    stream: tl.uint32,
    first: tl.int64,
    batch: tl.int32,
    target_h: tl.int32,
    target_w: tl.int32,
    context_h: tl.int32,
    context_w: tl.int32,
    least: tl.int32,
    width: tl.int32,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TARGETS: tl.constexpr,
    CONTEXTS: tl.constexpr,
    TRIES: tl.constexpr,
    PUBLISHED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    PATCHES: tl.constexpr = ROWS * COLUMNS
    REACH: tl.constexpr = 0 if PUBLISHED else 1  # Published blocks miss the last row and column.
    sample = tl.program_id(0).to(tl.int64)
    position = first + sample
    patch = tl.arange(0, BLOCK)
    y, x = patch // COLUMNS, patch % COLUMNS
    area = target_h * target_w

    # Draw the targets until they leave room for a context. The last attempt stacks them on one
    # spot, which the caller has checked to be enough.
    taken = patch >= PATCHES
    room = 0
    attempt = 0
    while (room < least) & (attempt <= TRIES):
        taken = patch >= PATCHES
        for target in range(TARGETS):
            draw = attempt * TARGETS + tl.where(attempt < TRIES, target, 0)
            down, across, _, _ = words(seed, stream, position, draw)
            top = below(down, ROWS - target_h + REACH)
            left = below(across, COLUMNS - target_w + REACH)
            taken |= (y >= top) & (y < top + target_h) & (x >= left) & (x < left + target_w)
            inside = (top + patch // target_w) * COLUMNS + left + patch % target_w
            row = targets + (sample + target * batch) * area
            tl.store(row + patch, inside, patch < area)
        room = tl.sum((~taken).to(tl.int32))
        attempt += 1
    tl.store(union + sample * PATCHES + patch, taken, patch < PATCHES)

    for context in range(CONTEXTS):
        seen = patch < 0
        length = 0
        attempt = 0
        while (length < least) & (attempt < TRIES):
            draw = _CONTEXT_DRAWS + context * TRIES + attempt
            down, across, _, _ = words(seed, stream, position, draw)
            top = below(down, ROWS - context_h + REACH)
            left = below(across, COLUMNS - context_w + REACH)
            seen = (y >= top) & (y < top + context_h) & (x >= left) & (x < left + context_w)
            seen &= ~taken
            length = tl.sum(seen.to(tl.int32))
            attempt += 1
        length = tl.minimum(tl.maximum(length, least), width)

        # One choice both cuts a long context and completes a short one: take the smallest keys.
        # A key is a tier (context, other free patch, target), a random priority, and the patch.
        keys = tl.where(seen, 0, tl.where(taken, 2, 1)).to(tl.int64) << 48 | patch
        if not PUBLISHED:
            draws = _PRIORITY_DRAWS + context * PATCHES + patch
            priority, _, _, _ = words(seed, stream, position, draws)
            keys |= priority.to(tl.int64) << 16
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
    least: int,
    tries: int,
    published: bool,
) -> None:
    """Fill the masks of the samples at positions `first` onwards.

    `contexts` is int64 [C, B, K], `targets` int64 [T, B, area], `lengths` int64 [C, B] and `union`
    bool [B, patches]. A context has `least` patches or more. One longer than K is cut, and one
    shorter is padded with its last index.
    """
    count, batch, width = contexts.shape
    _multiblock[(batch,)](
        contexts,
        targets,
        lengths,
        union,
        seed,
        stream,
        first,
        batch,
        *target_size,
        *context_size,
        least,
        width,
        ROWS=grid[0],
        COLUMNS=grid[1],
        TARGETS=len(targets),
        CONTEXTS=count,
        TRIES=tries,
        PUBLISHED=published,
        **layout(grid[0] * grid[1]),
    )
