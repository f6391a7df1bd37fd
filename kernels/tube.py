"""Sample one kind of V-JEPA's tube masks, with two programs per clip: context and target.

A block runs through the whole clip, so a program holds one frame's patches and repeats them.
gpuaug.masks.tube makes the same draws on the host, and the two must agree bit for bit.
"""

import torch
import triton
import triton.language as tl

from gpuaug.kernels.choice import below, grid_position, launch_options, thin, words

_PRIORITY_DRAWS = tl.constexpr(1 << 19)  # From `first_draw`. The draws before it place the blocks.

# These change from batch to batch, which must not compile the kernel again.
_VARYING = """
    seed stream first first_draw depth blocks height width context_length target_length published
    rows columns
"""


@triton.jit(do_not_specialize=_VARYING.split())
def _tube(
    contexts: tl.tensor,
    targets: tl.tensor,
    union: tl.tensor,
    seed: tl.uint64,
    stream: tl.uint32,
    first: tl.int64,
    first_draw: tl.int32,
    depth: tl.int32,
    blocks: tl.int32,
    height: tl.int32,
    width: tl.int32,
    context_length: tl.int32,
    target_length: tl.int32,
    published: tl.int32,
    rows: tl.int32,
    columns: tl.int32,
    TRIES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    patches = rows * columns
    sample = tl.program_id(0).to(tl.int64)
    position = first + sample
    is_target = tl.program_id(1) == 1
    patch = tl.arange(0, BLOCK)
    y, x = grid_position(patch, columns)
    in_grid = patch < patches

    # Draw the blocks until they leave a context. The last attempt stacks them on one spot, which
    # the caller has checked to be enough.
    taken = in_grid
    attempt = 0
    while (tl.sum(taken.to(tl.int32)) == patches) & (attempt <= TRIES):
        # A count, since Triton 3.9 vectorizes this loop over booleans, through the stack.
        covers = tl.zeros_like(patch)
        block = 0
        while block < tl.where(attempt < TRIES, blocks, 1):
            draw = first_draw + attempt * blocks + block
            down, across, _, _ = words(seed, stream, position, draw)
            top = below(down, rows - height + 1)
            left = below(across, columns - width + 1)
            in_rows = (y >= top) & (y < top + height)
            covers += (in_rows & (x >= left) & (x < left + width)).to(tl.int32)
            block += 1
        taken = covers > 0
        attempt += 1

    kept = in_grid & (taken == is_target)
    length = tl.where(is_target, target_length, context_length)
    if published == 0:
        kept = thin(seed, stream, position, first_draw + _PRIORITY_DRAWS, kept, length // depth)

    # Frame after frame, until the row is full. That is where the published cut falls.
    count = tl.sum(kept.to(tl.int32))
    index = tl.cumsum(kept.to(tl.int32), 0) - 1
    row = tl.where(is_target, targets, contexts) + sample * length
    frame = 0
    while frame < depth:
        tl.store(row + index, frame * patches + patch, kept & (index < length))
        if is_target:
            tl.store(union + (sample * depth + frame) * patches + patch, taken, in_grid)
        index += count
        frame += 1


def tube(
    contexts: torch.Tensor,
    targets: torch.Tensor,
    union: torch.Tensor,
    *,
    seed: int,
    stream: int,
    first: int,
    first_draw: int,
    grid: tuple[int, int],
    blocks: int,
    size: tuple[int, int],
    tries: int,
    published: bool,
) -> None:
    """Fill the masks of the clips at positions `first` onwards.

    `contexts` and `targets` are int64 [B, K], each as wide as its shortest row, and `union` is
    bool [B, depth * patches].
    """
    rows, columns = grid
    height, width = size
    patches = rows * columns
    _tube[(len(union), 2)](
        contexts,
        targets,
        union,
        seed,
        stream,
        first,
        first_draw,
        union.shape[1] // patches,
        blocks,
        height,
        width,
        contexts.shape[1],
        targets.shape[1],
        int(published),
        rows,
        columns,
        TRIES=tries,
        **launch_options(patches, per_warp=64),
    )
