"""Dequantise blocks and transform them into samples, exactly as libjpeg's integer IDCT does.

A thread holds a whole block, as 64 tensors, so undoing the zigzag and transposing cost nothing.
A photo's samples lie in up to three planes, which cover its decoded MCUs.
"""

import torch
import triton
import triton.language as tl

from gpuaug.kernels.jpeg_photos import (
    BLOCK_STRIDE,
    FIELDS,
    FIRST_BLOCK,
    LUMA_ACROSS,
    LUMA_DOWN,
    MCU_BLOCKS,
    MCU_COLUMNS,
    MCU_ROWS,
    PAYLOAD,
    interpreted_tile,
    owner,
    warp_size,
)


def _zigzag() -> tuple[int, ...]:
    """For each coefficient, row by row, its place in the file: diagonals, to and fro."""
    cells = [(row, column) for row in range(8) for column in range(8)]
    walked = sorted(cells, key=lambda cell: (sum(cell), cell[0] if sum(cell) % 2 else cell[1]))
    return tuple(map(walked.index, cells))


_ZIGZAG = tl.constexpr(_zigzag())
_WARPS = 2


@triton.jit
def _transform(v: tl.tuple, OFFSET: tl.constexpr, SHIFT: tl.constexpr) -> tl.tuple:
    """The inverse DCT of eight values along one axis, less SHIFT low bits, plus OFFSET.

    It is the Loeffler-Ligtenberg-Moschytz factorisation. The factors are sums of cosines, with 13
    bits after the point. The even and the odd frequencies are worked out apart, and then combined.
    """
    bias: tl.constexpr = (OFFSET << SHIFT) + (1 << (SHIFT - 1))
    plus = ((v[0] + v[4]) << 13) + bias
    minus = ((v[0] - v[4]) << 13) + bias
    shared = (v[2] + v[6]) * 4433
    outer = shared + v[2] * 6270
    inner = shared - v[6] * 15137
    even = plus + outer, minus + inner, minus - inner, plus - outer

    shared = (v[1] + v[3] + v[5] + v[7]) * 9633
    of_1_7 = (v[1] + v[7]) * -7373
    of_3_5 = (v[3] + v[5]) * -20995
    of_3_7 = shared - (v[3] + v[7]) * 16069
    of_1_5 = shared - (v[1] + v[5]) * 3196
    odd = (
        v[1] * 12299 + of_1_7 + of_1_5,
        v[3] * 25172 + of_3_5 + of_3_7,
        v[5] * 16819 + of_3_5 + of_1_5,
        v[7] * 2446 + of_1_7 + of_3_7,
    )
    out: tl.tuple = ()
    for i in tl.static_range(4):
        out += ((even[i] + odd[i]) >> SHIFT,)
    for i in tl.static_range(4):
        out += ((even[3 - i] - odd[3 - i]) >> SHIFT,)
    return out


@triton.jit
def _dequantised(coefficients: tl.tensor, factors: tl.tensor) -> tl.tuple:
    """A block's 64 values in zigzag order. Both pointers are to 64-bit words.

    A word has four coefficients or eight factors, so this takes only 24 loads.
    """
    values: tl.tuple = ()
    for i in tl.static_range(8):
        eight_factors = tl.load(factors + i)
        for half in tl.static_range(2):
            four = tl.load(coefficients + 2 * i + half)
            for j in tl.static_range(4):
                factor = (eight_factors >> (32 * half + 8 * j)).to(tl.int32) & 255
                values += ((four >> (16 * j)).to(tl.int16).to(tl.int32) * factor,)
    return values


@triton.jit
def _packed(samples: tl.tuple, FIRST: tl.constexpr) -> tl.tensor:
    """Four samples, clamped, as the bytes of a word."""
    word = tl.zeros_like(samples[0])
    for i in tl.static_range(4):
        word |= tl.minimum(tl.maximum(samples[FIRST + i], 0), 255) << (8 * i)
    return word.to(tl.uint32).to(tl.uint64)


@triton.jit
def _destination(photo: tl.tensor, block: tl.tensor) -> tl.tuple:
    """A block's component, its first row in the planes, and their stride, in 8-byte words."""
    first = tl.load(photo + FIRST_BLOCK)
    rows = tl.load(photo + MCU_ROWS)
    columns = tl.load(photo + MCU_COLUMNS)
    down = tl.load(photo + LUMA_DOWN)
    across = tl.load(photo + LUMA_ACROSS)
    mcu_blocks = tl.load(photo + MCU_BLOCKS).to(tl.uint32)
    own = (block - first).to(tl.uint32)
    mcu = own // mcu_blocks
    part = (own % mcu_blocks).to(tl.int32)
    row = (mcu // columns.to(tl.uint32)).to(tl.int32)
    column = mcu.to(tl.int32) - row * columns

    # An MCU has its luma blocks row by row, and then one block each of Cb and Cr. A chroma plane
    # has a block for each MCU, so `part` such planes come before this block's own.
    component = tl.maximum(part - down * across + 1, 0)
    luma_row = row * down + (part >> (across >> 1))  # `across` is 1, 2 or 4.
    in_luma = (8 * luma_row * columns + column) * across + (part & (across - 1))
    in_chroma = 8 * (part * rows + row) * columns + column
    at = 8 * first + tl.where(component == 0, in_luma, in_chroma)
    return component, at, tl.where(component == 0, columns * across, columns)


@triton.jit(do_not_specialize=["count", "blocks"], do_not_specialize_on_alignment=["photos"])
def _jpeg_idct(
    longs: tl.tensor,
    photos: tl.tensor,
    coefficients: tl.tensor,
    planes: tl.tensor,
    count: tl.int32,
    blocks: tl.int32,
    TILE: tl.constexpr,
) -> None:
    """`longs` is the payloads, as 64-bit numbers."""
    # Spare threads repeat the last block, so that no access needs a mask.
    block = tl.minimum(tl.program_id(0) * TILE + tl.arange(0, TILE), blocks - 1)
    photo = photos + owner(photos, count, block, FIRST_BLOCK) * FIELDS
    component, at, stride = _destination(photo, block)
    factors = longs + (tl.load(photo + PAYLOAD) + 8 * component)
    values = _dequantised(coefficients + block * (BLOCK_STRIDE // 4), factors)

    # Columns first: each pass rounds, so the order shows in the result. The first keeps two bits
    # after the point. The second drops those too, divides by 8, and centres the samples on 128.
    by_column: tl.tuple = ()
    for x in tl.static_range(8):
        column: tl.tuple = ()
        for y in tl.static_range(8):
            column += (values[_ZIGZAG[8 * y + x]],)
        by_column += _transform(column, OFFSET=0, SHIFT=11)
    for y in tl.static_range(8):
        row: tl.tuple = ()
        for x in tl.static_range(8):
            row += (by_column[8 * x + y],)
        samples = _transform(row, OFFSET=128, SHIFT=18)
        tl.store(planes + (at + y * stride), _packed(samples, 0) | (_packed(samples, 4) << 32))


def transform(
    payloads: torch.Tensor, photos: torch.Tensor, coefficients: torch.Tensor, planes: torch.Tensor
) -> None:
    """Fill `planes`, which is uint8 [blocks, 64]."""
    blocks = len(coefficients)
    tile = interpreted_tile(blocks, 1 << 16) or _WARPS * warp_size()
    _jpeg_idct[(triton.cdiv(blocks, tile),)](
        payloads.view(torch.int64),
        photos,
        coefficients.view(torch.int64),
        planes.view(torch.uint64),
        len(photos),
        blocks,
        TILE=tile,
        num_warps=_WARPS,
        enable_fp_fusion=False,
    )
