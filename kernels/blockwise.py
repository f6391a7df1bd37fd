"""Sample the blockwise masks of iBOT and DINOv2, one program per view.

gpuaug.masks.blockwise makes the same draws on the host, and the two must agree bit for bit.
Sizes are in fixed point for that reason: a GPU's exponential rounds differently from the host's.
"""

import torch
import triton
import triton.language as tl

from gpuaug.kernels.choice import below, grid_position, launch_options, thin, words

# gpuaug.masks.blockwise explains these.
_TRIES = tl.constexpr(10)
_MIN_AREA = tl.constexpr(4)
_SQUARINGS = tl.constexpr(12)
_LOG_ASPECT = tl.constexpr(78_904)
_VIEW_DRAWS = tl.constexpr(1 << 20)
_PRIORITY_DRAWS = tl.constexpr(1 << 19)

# The fields of a row of `table`.
_GOAL = tl.constexpr(0)
_OFFSET = tl.constexpr(1)
_FIELDS = tl.constexpr(2)


@triton.jit
def _side(area: tl.tensor, log_aspect: tl.tensor) -> tl.tensor:
    """round(sqrt(area * exp(log_aspect)))."""
    aspect = (1 << 28) + log_aspect
    for _ in tl.static_range(_SQUARINGS):
        aspect = aspect * aspect >> 28
    # The GPU's root is approximate. Adding a half keeps the true root far enough from any whole
    # number that both round down to the same one.
    halves = tl.sqrt((area * aspect >> 34).to(tl.float32) + 0.5)
    return (halves.to(tl.int32) + 1) >> 1


@triton.jit(do_not_specialize=["seed", "stream", "first", "batch", "complete", "rows", "columns"])
def _blockwise(
    masks: tl.tensor,
    indices: tl.tensor,
    weights: tl.tensor,
    total: tl.tensor,
    table: tl.tensor,
    seed: tl.uint64,
    stream: tl.uint32,
    first: tl.int64,
    batch: tl.int32,
    complete: tl.int32,
    rows: tl.int32,
    columns: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    patches = rows * columns
    row = tl.program_id(0)
    position = first + row % batch
    first_draw = row // batch * _VIEW_DRAWS
    goal = tl.load(table + _FIELDS * row + _GOAL).to(tl.int32)
    offset = tl.load(table + _FIELDS * row + _OFFSET)
    patch = tl.arange(0, BLOCK)
    y, x = grid_position(patch, columns)
    in_grid = patch < patches

    # Add blocks until the goal is met, or too many in a row do not fit.
    masked = patch < 0  # All false.
    count = 0
    misses = 0
    draw = first_draw
    while (count < goal) & (misses < _TRIES):
        limit = tl.minimum(goal - count, patches // 2)
        share, tilt, down, across = words(seed, stream, position, draw)
        area = _MIN_AREA * 256 + (share.to(tl.int64) * (limit - _MIN_AREA) >> 24)
        log_aspect = (tilt.to(tl.int64) * _LOG_ASPECT >> 31) - _LOG_ASPECT
        height = _side(area, log_aspect)
        width = _side(area, -log_aspect)
        top = below(down, rows - height + 1)
        left = below(across, columns - width + 1)
        fresh = (y >= top) & (y < top + height) & (x >= left) & (x < left + width) & ~masked
        gain = tl.sum(fresh.to(tl.int32))
        fits = (height < rows) & (width < columns) & (gain > 0) & (gain <= limit)
        masked = tl.where(fits, masked | fresh, masked)
        count += tl.where(fits, gain, 0)
        misses = tl.where(fits, 0, misses + 1)
        draw += 1
    if (complete != 0) & (count < goal):
        free = in_grid & ~masked
        masked |= thin(seed, stream, position, first_draw + _PRIORITY_DRAWS, free, goal - count)
        count = goal

    flat = row.to(tl.int64) * patches + patch
    index = offset + tl.cumsum(masked.to(tl.int32), 0) - 1
    tl.store(masks + flat, masked, in_grid)
    tl.store(indices + index, flat, masked)
    tl.store(weights + index, tl.div_rn(1.0, tl.maximum(count, 1).to(tl.float32)), masked)
    tl.store(total, offset + count, row == tl.num_programs(0) - 1)


def blockwise(
    masks: torch.Tensor,
    indices: torch.Tensor,
    weights: torch.Tensor,
    total: torch.Tensor,
    table: torch.Tensor,
    *,
    seed: int,
    stream: int,
    first: int,
    batch: int,
    grid: tuple[int, int],
    complete: bool,
) -> None:
    """Fill the masks of all views, view-major, of `batch` samples at positions `first` onwards.

    `masks` is bool [masks, patches], `indices` int64 [N], `weights` float32 [N] and `total` int64
    [1]. `table` is int64 [masks, 2]: how many patches a mask aims at, and how many those before
    it have. With `complete`, single patches make up for what blocks leave short of the aim.
    """
    rows, columns = grid
    _blockwise[(len(masks),)](
        masks,
        indices,
        weights,
        total,
        table,
        seed,
        stream,
        first,
        batch,
        int(complete),
        rows,
        columns,
        **launch_options(rows * columns),
    )
