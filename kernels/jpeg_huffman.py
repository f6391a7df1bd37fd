"""Decode the blocks that the regions need into coefficients, with a thread for each seek point.

A thread repeats a walk that `jpeg_seek` has found sound, so it ends within its piece.
"""

import torch
import triton
import triton.language as tl

from gpuaug.kernels.jpeg_photos import (
    BLOCK_STRIDE,
    FIELDS,
    FIRST_BLOCK,
    MCU_COLUMNS,
    ROW_BLOCKS,
    interpreted_tile,
    warp_size,
)
from gpuaug.kernels.jpeg_seek import (
    POINT_BLOCK,
    POINT_COLUMN,
    POINT_DC,
    POINT_END,
    POINT_FIELDS,
    POINT_PART,
    POINT_PHOTO,
    POINT_POSITION,
)
from gpuaug.kernels.jpeg_tables import STEPS, bits_at, next_symbol, scan_of, warm_lookups


@triton.jit(do_not_specialize=["count", "zero"], do_not_specialize_on_alignment=["photos"])
def _jpeg_huffman(
    words: tl.tensor,
    photos: tl.tensor,
    lookups: tl.tensor,
    points: tl.tensor,
    coefficients: tl.tensor,
    count: tl.int32,
    zero: tl.int32,
    TILE: tl.constexpr,
) -> None:
    thread = tl.program_id(0) * TILE + tl.arange(0, TILE)
    point = points + thread * POINT_FIELDS
    end = tl.load(point + POINT_END, thread < count, 0)
    if tl.max(end) == 0:
        return
    wanted = end > 0
    photo_number = tl.load(point + POINT_PHOTO, wanted, 0)
    photo = photos + photo_number * FIELDS
    scan = scan_of(words, photos, lookups, photo_number)
    bits = bits_at(scan, tl.load(point + POINT_POSITION, wanted, 0), wanted, zero)
    block = (
        tl.load(point + POINT_PART, wanted, 0),
        warm_lookups(scan, wanted, zero),
        tl.load(point + POINT_DC, wanted, 0),
        tl.load(point + POINT_DC + 1, wanted, 0),
        tl.load(point + POINT_DC + 2, wanted, 0),
    )

    # A piece may run through several rows of MCUs, into the rectangle and out of it again.
    own = coefficients + (tl.load(photo + FIRST_BLOCK) * BLOCK_STRIDE - 1)  # `done` counts from 1.
    row_blocks = tl.load(photo + ROW_BLOCKS)
    width = tl.load(photo + MCU_COLUMNS) * scan[4]
    column = tl.load(point + POINT_COLUMN, wanted, 0)
    number = tl.load(point + POINT_BLOCK, wanted, 0)
    while tl.max(end - number) > 0:
        for _step in tl.static_range(STEPS):
            bits, block, _, value, done = next_symbol(scan, bits, block, number < end)
            beside = column >= width
            # As unsigned numbers, those under 0 are too large.
            kept = ~beside & (number.to(tl.uint32) < end.to(tl.uint32)) & (done <= 64)
            tl.store(own + (number * BLOCK_STRIDE + done).to(tl.uint32), value.to(tl.int16), kept)
            ended = done >= 64
            number = tl.where(ended & ~beside, number + 1, number)
            column = tl.where(ended, column + 1, column)
            column = tl.where(column == row_blocks, 0, column)


def decode(
    payloads: torch.Tensor,
    photos: torch.Tensor,
    lookups: torch.Tensor,
    points: torch.Tensor,
    coefficients: torch.Tensor,
) -> None:
    """Fill zeroed `coefficients`, which is int16 [blocks, BLOCK_STRIDE], in zigzag order."""
    # A program is one warp, so that it needs no barrier and waits for few other threads.
    tile = interpreted_tile(len(points), 1 << 16) or warp_size()
    _jpeg_huffman[(triton.cdiv(len(points), tile),)](
        payloads.view(torch.uint32),
        photos,
        lookups,
        points,
        coefficients,
        len(points),
        0,
        TILE=tile,
        num_warps=1,
        enable_fp_fusion=False,
    )
