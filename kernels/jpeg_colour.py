"""Upsample chroma and convert to RGB as libjpeg does, and write each region upright.

A program makes one tile of a region: TILE_PIXELS pixels in a row, from line to line. Most regions
are made in octets, which are eight pixels that one thread loads and stores as whole words. Those
that are turned, padded or rarely subsampled are made pixel by pixel, and black beyond the image.
"""

import torch
import triton
import triton.language as tl

from gpuaug.kernels.jpeg_photos import (
    COLUMN_STEP,
    CORNER,
    FIELDS,
    FIRST_BLOCK,
    FIRST_TILE,
    HEIGHT,
    LAST_X,
    LAST_Y,
    LEFT,
    LUMA_ACROSS,
    LUMA_DOWN,
    MCU_BLOCKS,
    MCU_COLUMNS,
    MCU_ROWS,
    OCTETS,
    ROW_STEP,
    SMOOTH_ACROSS,
    SMOOTH_DOWN,
    TOP,
    WIDTH,
    interpreted_tile,
    owner,
    warp_size,
)

# The kinds of photo, each of which has code of its own: no chroma, 4:4:4, and all others.
_GREY = tl.constexpr(0)
_FULL = tl.constexpr(1)
_SUBSAMPLED = tl.constexpr(2)

TILE_PIXELS = tl.constexpr(2048)
_THIRD = tl.constexpr(43691)  # Three times this is 1, modulo any power of 2 up to 65,536.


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
def _bias(odd: tl.tensor, both_axes: tl.tensor) -> tl.tensor:
    """The sixteenths that libjpeg adds to round chroma up and down at alternate pixels.

    They are 8 and 7 if it smooths along both axes, and else 4 and 8.
    """
    return tl.where(both_axes != 0, 8 - odd, 4 + 4 * odd)


@triton.jit
def _blended(plane: tl.tensor, lines: tl.tuple, column: tl.tensor) -> tl.tensor:
    """Three parts of the nearer line's sample, and one of the other's."""
    return 3 * _sample(plane, lines[0] + column) + _sample(plane, lines[1] + column)


@triton.jit
def _upsampled(plane: tl.tensor, lines: tl.tuple, columns: tl.tuple, bias: tl.tensor) -> tl.tensor:
    """The four nearest chroma samples, with weights of 9, 3, 3 and 1 sixteenths."""
    near_column, far_column = columns
    return (
        3 * _blended(plane, lines, near_column) + _blended(plane, lines, far_column) + bias
    ) >> 4


@triton.jit
def _rgb(luma: tl.tensor, blue: tl.tensor, red: tl.tensor) -> tl.tuple:
    """JFIF's conversion from YCbCr. Its factors have 16 bits after the point."""
    # The last terms round, and centre chroma on 128.
    return (
        _clamp(luma + ((91881 * red + (32768 - 91881 * 128)) >> 16), 255),
        _clamp(luma + ((-22554 * blue - 46802 * red + (32768 + 69356 * 128)) >> 16), 255),
        _clamp(luma + ((116130 * blue + (32768 - 116130 * 128)) >> 16), 255),
    )


@triton.jit
def _planes_of(photo: tl.tensor) -> tl.tuple:
    """Where the photo's luma and Cb begin, and the stride and the size of a chroma plane."""
    stride = 8 * tl.load(photo + MCU_COLUMNS)
    size = 8 * tl.load(photo + MCU_ROWS) * stride
    luma_at = 64 * tl.load(photo + FIRST_BLOCK)
    blue_at = luma_at + size * tl.load(photo + LUMA_DOWN) * tl.load(photo + LUMA_ACROSS)
    return luma_at, blue_at, stride, size


@triton.jit
def _divided(number: tl.tensor, by: tl.tensor) -> tl.tuple:
    """The quotient and the remainder. Unsigned division takes fewer instructions."""
    quotient = (number.to(tl.uint32) // by.to(tl.uint32)).to(tl.int32)
    return quotient, number - quotient * by


@triton.jit
def _paint_pixels(
    photo: tl.tensor,
    planes: tl.tensor,
    out: tl.tensor,
    tiles: tl.tuple,
    KIND: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:
    down = tl.load(photo + LUMA_DOWN)
    across = tl.load(photo + LUMA_ACROSS)
    smooth_down = tl.load(photo + SMOOTH_DOWN)
    smooth_across = tl.load(photo + SMOOTH_ACROSS)
    top = tl.load(photo + TOP)
    left = tl.load(photo + LEFT)
    width = tl.load(photo + WIDTH)
    last_y = tl.load(photo + LAST_Y)
    last_x = tl.load(photo + LAST_X)
    corner = tl.load(photo + CORNER)
    row_step = tl.load(photo + ROW_STEP)
    column_step = tl.load(photo + COLUMN_STEP)
    luma_at, blue_at, stride, size = _planes_of(photo)

    first = tiles[0] * TILE_PIXELS
    height = tl.load(photo + HEIGHT)
    end = tl.minimum(tiles[1] * TILE_PIXELS, height * width)
    row, column = _divided(first + tl.arange(0, THREADS), width)
    rows_on, columns_on = _divided(tl.full((), THREADS, tl.int32), width)
    while first < end:
        row = tl.minimum(row, height - 1)  # Spare threads repeat the last row, and need no mask.
        y = _clamp(top + row, last_y)
        x = _clamp(left + column, last_x)
        luma = _sample(planes, luma_at + y * stride * across + x)
        if KIND == _GREY:
            channels = luma, luma, luma
        elif KIND == _FULL:
            at = blue_at + y * stride + x
            channels = _rgb(luma, _sample(planes, at), _sample(planes + size, at))
        else:
            near_y, far_y = _neighbours(y, last_y, down, smooth_down)
            lines = blue_at + near_y * stride, blue_at + far_y * stride
            columns = _neighbours(x, last_x, across, smooth_across)
            bias = _bias(tl.where(smooth_across != 0, x, y) & 1, smooth_across & smooth_down)
            blue = _upsampled(planes, lines, columns, bias)
            red = _upsampled(planes + size, lines, columns, bias)
            channels = _rgb(luma, blue, red)
        inside = (y == top + row) & (x == left + column)
        target = out + (corner + row * row_step + column * column_step).to(tl.uint32)
        for i in tl.static_range(3):
            tl.store(target + i, tl.where(inside, channels[i], 0).to(tl.uint8))
        first += THREADS
        column += columns_on
        row += tl.where(column >= width, rows_on + 1, rows_on)
        column = tl.where(column >= width, column - width, column)


@triton.jit
def _samples(plane: tl.tensor, offset: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    """4 or 8 neighbours, with one load. `offset` is a multiple of that."""
    kind: tl.constexpr = tl.uint64 if COUNT == 8 else tl.uint32
    word = tl.load((plane + offset.to(tl.uint32)).to(tl.pointer_type(kind)))
    samples: tl.tuple = ()
    for i in tl.static_range(COUNT):
        samples += ((word >> (8 * i)).to(tl.int32) & 255,)
    return samples


@triton.jit
def _upsampled_octet(
    plane: tl.tensor, lines: tl.tuple, first: tl.tensor, last: tl.tensor, both_axes: tl.tensor
) -> tl.tuple:
    """As `_upsampled`, for the eight pixels of four chroma samples from column `first` on.

    `last` is the last column that is in the image.
    """
    near_line, far_line = lines
    near = _samples(plane, near_line + first, 4)
    far = _samples(plane, far_line + first, 4)
    before = tl.maximum(first - 1, 0)
    after = tl.minimum(first + 4, last)
    blended: tl.tuple = (_blended(plane, lines, before),)
    blended += (3 * near[0] + far[0],)
    for i in tl.static_range(1, 4):
        blended += (tl.where(first + i > last, blended[i], 3 * near[i] + far[i]),)
    blended += (_blended(plane, lines, after),)
    samples: tl.tuple = ()
    for i in tl.static_range(1, 5):
        samples += ((3 * blended[i] + blended[i - 1] + _bias(0, both_axes)) >> 4,)
        samples += ((3 * blended[i] + blended[i + 1] + _bias(1, both_axes)) >> 4,)
    return samples


@triton.jit
def _store_octets(out: tl.tensor, channels: tl.tuple, count: tl.tensor) -> None:
    """Store 24 bytes from each of the first `count` threads, end to end.

    As the threads hold them, each store of a warp would touch every sector and fill a third of it.
    So they first pass their three words to the threads whose turn it is to store them.
    """
    THREADS: tl.constexpr = channels[0].shape[0]
    thread = tl.arange(0, THREADS)
    passed: tl.tuple = ()
    for i in tl.static_range(3):
        low = channels[8 * i]
        high = channels[8 * i + 4]
        for byte in tl.static_range(1, 4):
            low |= channels[8 * i + byte] << (8 * byte)
            high |= channels[8 * i + 4 + byte] << (8 * byte)
        word = low.to(tl.uint32).to(tl.uint64) | (high.to(tl.uint32).to(tl.uint64) << 32)
        # Word i of thread t is the word 3 * t + i of all, modulo THREADS the storing thread's own.
        passed += (tl.gather(word, ((thread - i) * _THIRD) & (THREADS - 1), 0),)
    for turn in tl.static_range(3):
        place = turn * THREADS + thread
        word = tl.where(place % 3 == 0, passed[0], tl.where(place % 3 == 1, passed[1], passed[2]))
        tl.store(out.to(tl.pointer_type(tl.uint64)) + place, word, place < 3 * count)


@triton.jit
def _paint_octets(
    photo: tl.tensor,
    planes: tl.tensor,
    out: tl.tensor,
    tiles: tl.tuple,
    KIND: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:
    """Subsampled chroma is half as wide here, and is smoothed across."""
    octets = tl.load(photo + OCTETS)
    down = tl.load(photo + LUMA_DOWN)
    smooth_down = tl.load(photo + SMOOTH_DOWN)
    top = tl.load(photo + TOP)
    left = tl.load(photo + LEFT) & -8
    last_y = tl.load(photo + LAST_Y)
    last_column = tl.load(photo + LAST_X) >> 1
    out += tl.load(photo + CORNER)
    luma_at, blue_at, stride, size = _planes_of(photo)

    first = tiles[0] * (TILE_PIXELS // 8)
    end = tl.minimum(tiles[1] * (TILE_PIXELS // 8), tl.load(photo + HEIGHT) * octets)
    while first < end:
        row, octet = _divided(tl.minimum(first + tl.arange(0, THREADS), end - 1), octets)
        y = top + row
        x = left + 8 * octet
        luma = _samples(planes, luma_at + y * stride * (2 if KIND == _SUBSAMPLED else 1) + x, 8)
        if KIND == _FULL:
            blue = _samples(planes, blue_at + y * stride + x, 8)
            red = _samples(planes + size, blue_at + y * stride + x, 8)
        elif KIND == _SUBSAMPLED:
            near_y, far_y = _neighbours(y, last_y, down, smooth_down)
            lines = blue_at + near_y * stride, blue_at + far_y * stride
            blue = _upsampled_octet(planes, lines, x >> 1, last_column, smooth_down)
            lines = lines[0] + size, lines[1] + size
            red = _upsampled_octet(planes, lines, x >> 1, last_column, smooth_down)
        channels: tl.tuple = ()
        for i in tl.static_range(8):
            if KIND == _GREY:
                channels += luma[i], luma[i], luma[i]
            else:
                channels += _rgb(luma[i], blue[i], red[i])
        _store_octets(out + 24 * first, channels, end - first)
        first += THREADS


@triton.jit
def _paint(
    photo: tl.tensor,
    planes: tl.tensor,
    out: tl.tensor,
    tiles: tl.tuple,
    KIND: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:
    if tl.load(photo + OCTETS) > 0:
        _paint_octets(photo, planes, out, tiles, KIND, THREADS)
    else:
        _paint_pixels(photo, planes, out, tiles, KIND, THREADS)


@triton.jit(do_not_specialize=["count", "tiles"], do_not_specialize_on_alignment=["photos", "out"])
def _jpeg_colour(
    photos: tl.tensor,
    planes: tl.tensor,
    out: tl.tensor,
    count: tl.int32,
    tiles: tl.int32,
    WHOLE: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:
    if WHOLE:  # The interpreter has a program for each photo.
        photo = photos + tl.program_id(0) * FIELDS
        own = 0, tiles
    else:
        photo = photos + owner(photos, count, tl.program_id(0), FIRST_TILE) * FIELDS
        tile = tl.program_id(0) - tl.load(photo + FIRST_TILE)
        own = tile, tile + 1
    mcu_blocks = tl.load(photo + MCU_BLOCKS)
    if mcu_blocks == 1:
        _paint(photo, planes, out, own, _GREY, THREADS)
    elif mcu_blocks == 3:
        _paint(photo, planes, out, own, _FULL, THREADS)
    else:
        _paint(photo, planes, out, own, _SUBSAMPLED, THREADS)


def convert(photos: torch.Tensor, planes: torch.Tensor, out: torch.Tensor, tiles: int) -> None:
    """Write each photo's region into the bytes of `out`, which begin on a multiple of 8."""
    threads = interpreted_tile(tiles * TILE_PIXELS.value // len(photos), 1 << 15)
    _jpeg_colour[(len(photos) if threads else tiles,)](
        photos,
        planes,
        out,
        len(photos),
        tiles,
        WHOLE=bool(threads),
        THREADS=threads or warp_size(),
        num_warps=1,
        enable_fp_fusion=False,
    )
