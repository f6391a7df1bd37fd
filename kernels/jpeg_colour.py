"""Upsample chroma and convert to RGB as libjpeg does, and write each region packed and upright.

The programs of a photo share out its region in bands of rows. What lies beyond the image is black.
"""

import torch
import triton
import triton.language as tl

from gpuaug.kernels.jpeg_photos import (
    COLUMN_STEP,
    CORNER,
    FIELDS,
    FIRST_BLOCK,
    HEIGHT,
    LAST_X,
    LAST_Y,
    LEFT,
    LUMA_ACROSS,
    LUMA_DOWN,
    MCU_BLOCKS,
    MCU_COLUMNS,
    MCU_ROWS,
    ROW_STEP,
    SMOOTH_ACROSS,
    SMOOTH_DOWN,
    TOP,
    WIDTH,
)

# The kinds of photo, each of which has code of its own: no chroma, 4:4:4, and all others.
_GREY = tl.constexpr(0)
_FULL = tl.constexpr(1)
_SUBSAMPLED = tl.constexpr(2)

# Rows and columns at a time. With two 32-thread warps, a thread has 4 pixels of one column.
TILE = (8, 32)
_WARPS = 2
_INTERPRETED_TILE = (128, 256)
# Programs in a launch. That gives each band of 256 usual crops a program of its own, and still
# fills a GPU if there are only a few large crops.
_PROGRAMS = 8192
_MIN_PER_PHOTO = 32
_MAX_PER_PHOTO = 512


@triton.jit
def _clamp(value: tl.tensor, most: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(value, 0), most)


@triton.jit
def _sample(plane: tl.tensor, offset: tl.tensor) -> tl.tensor:
    return tl.load(plane + offset.to(tl.uint32)).to(tl.int32)


@triton.jit
def _neighbours(
    pixel: tl.tensor, last: tl.tensor, factor: tl.tensor, smooth: tl.tensor
) -> tl.tuple:
    """Along one axis, a pixel's chroma sample and the next nearest, or unless `smooth` the same."""
    shift = factor >> 1  # The factor is 1, 2 or 4.
    near = pixel >> shift
    return near, _clamp(near + smooth * (2 * (pixel & 1) - 1), last >> shift)


@triton.jit
def _upsampled(plane: tl.tensor, lines: tl.tuple, columns: tl.tuple, bias: tl.tensor) -> tl.tensor:
    """The four nearest chroma samples, with weights of 9, 3, 3 and 1 sixteenths."""
    near_line, far_line = lines
    near_column, far_column = columns
    near = 3 * _sample(plane, near_line + near_column) + _sample(plane, far_line + near_column)
    far = 3 * _sample(plane, near_line + far_column) + _sample(plane, far_line + far_column)
    return (3 * near + far + bias) >> 4


@triton.jit
def _rgb(luma: tl.tensor, blue: tl.tensor, red: tl.tensor) -> tl.tuple:
    """JFIF's conversion from YCbCr. Its factors have 16 bits after the point."""
    rounded = (luma << 16) + 32768
    blue = blue - 128
    red = red - 128
    return (
        _clamp((rounded + 91881 * red) >> 16, 255),
        _clamp((rounded - 22554 * blue - 46802 * red) >> 16, 255),
        _clamp((rounded + 116130 * blue) >> 16, 255),
    )


@triton.jit
def _paint(
    photo: tl.tensor,
    planes: tl.tensor,
    out: tl.tensor,
    KIND: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    down = tl.load(photo + LUMA_DOWN)
    across = tl.load(photo + LUMA_ACROSS)
    smooth_down = tl.load(photo + SMOOTH_DOWN)
    smooth_across = tl.load(photo + SMOOTH_ACROSS)
    top = tl.load(photo + TOP)
    left = tl.load(photo + LEFT)
    height = tl.load(photo + HEIGHT)
    width = tl.load(photo + WIDTH)
    last_y = tl.load(photo + LAST_Y)
    last_x = tl.load(photo + LAST_X)
    corner = tl.load(photo + CORNER)
    row_step = tl.load(photo + ROW_STEP)
    column_step = tl.load(photo + COLUMN_STEP)
    # Offsets into `planes`. The stride and the size are those of a chroma plane.
    stride = 8 * tl.load(photo + MCU_COLUMNS)
    size = 8 * tl.load(photo + MCU_ROWS) * stride
    luma_at = 64 * tl.load(photo + FIRST_BLOCK)
    blue_at = luma_at + size * down * across

    # The tile is flat, so that Triton cannot spread a warp down a column. Spare threads repeat the
    # last row or column, so that no access needs a mask.
    pixel = tl.arange(0, ROWS * COLUMNS)
    first_row = tl.program_id(1) * ROWS
    while first_row < height:
        row = tl.minimum(first_row + pixel // COLUMNS, height - 1)
        y = _clamp(top + row, last_y)
        near_y, far_y = _neighbours(y, last_y, down, smooth_down)
        first_column = 0
        while first_column < width:
            column = tl.minimum(first_column + pixel % COLUMNS, width - 1)
            x = _clamp(left + column, last_x)
            luma = _sample(planes, luma_at + y * stride * across + x)
            if KIND == _GREY:
                channels = luma, luma, luma
            elif KIND == _FULL:
                at = blue_at + y * stride + x
                channels = _rgb(luma, _sample(planes, at), _sample(planes + size, at))
            else:
                lines = blue_at + near_y * stride, blue_at + far_y * stride
                columns = _neighbours(x, last_x, across, smooth_across)
                # libjpeg rounds up and down at alternate pixels, so that errors cancel. Its biases
                # are 8 and 7 sixteenths if it smooths along both axes, and else 4 and 8.
                odd = tl.where(smooth_across != 0, x, y) & 1
                bias = tl.where((smooth_across & smooth_down) != 0, 8 - odd, 4 + 4 * odd)
                blue = _upsampled(planes, lines, columns, bias)
                red = _upsampled(planes + size, lines, columns, bias)
                channels = _rgb(luma, blue, red)
            inside = (y == top + row) & (x == left + column)
            target = out + (corner + row * row_step + column * column_step).to(tl.uint32)
            for i in tl.static_range(3):
                tl.store(target + i, tl.where(inside, channels[i], 0).to(tl.uint8))
            first_column += COLUMNS
        first_row += tl.num_programs(1) * ROWS


@triton.jit(do_not_specialize_on_alignment=["photos", "out"])
def _jpeg_colour(
    photos: tl.tensor, planes: tl.tensor, out: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> None:
    photo = photos + tl.program_id(0) * FIELDS
    mcu_blocks = tl.load(photo + MCU_BLOCKS)
    if mcu_blocks == 1:
        _paint(photo, planes, out, _GREY, ROWS, COLUMNS)
    elif mcu_blocks == 3:
        _paint(photo, planes, out, _FULL, ROWS, COLUMNS)
    else:
        _paint(photo, planes, out, _SUBSAMPLED, ROWS, COLUMNS)


def convert(photos: torch.Tensor, planes: torch.Tensor, out: torch.Tensor) -> None:
    """Write each photo's region into the bytes of `out`."""
    if triton.knobs.runtime.interpret:
        rows, columns = _INTERPRETED_TILE
        per_photo = 2
    else:
        rows, columns = TILE
        per_photo = min(max(_PROGRAMS // len(photos), _MIN_PER_PHOTO), _MAX_PER_PHOTO)
    _jpeg_colour[len(photos), per_photo](photos, planes, out, rows, columns, num_warps=_WARPS)
