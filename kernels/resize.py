"""Crop, resize, flip, normalize and cast a ragged batch in one launch.

A program makes one tile of one frame. It walks down the crop rows that the tile needs, a band at a
time, and resizes each band across by gathering bytes and then down by a matrix product. So a crop
row is resized across once per tile, and not once for each output row that it touches.
`python -m benchmarks.machine_code` shows what a change here costs.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl

from gpuaug.kernels import extents
from gpuaug.kernels.colour import Epilogue, adjust, luma_sum
from gpuaug.kernels.extents import EXTENT, FIRST_TILE, Placement
from gpuaug.kernels.store import pad, store

# A crop is described by a row of float64, which holds byte offsets exactly and keeps a pixel's
# centre accurate in an image of any size:
#   0 index of the output frame     1 byte offset of the crop     2 bytes from row to row
#   3 height    4 origin    5 step     down the crop
#   6 width     7 origin    8 step     across the crop
# Output pixel i is centred at origin + (i + 0.5) * step. A flip is a negative step.
# A pixel centred outside the crop is padding. Offsets within one crop are 32-bit, to save
# registers. Where sizes vary, a further field counts the tiles of all earlier crops.
FIELDS = tl.constexpr(9)
_OFFSET = tl.constexpr(1)
_STRIDE = tl.constexpr(2)
_DOWN = tl.constexpr(3)
_ACROSS = tl.constexpr(6)

# A filter is named by how many pixels it reaches, and 0 is the nearest neighbour.
_BILINEAR = tl.constexpr(1)
_BICUBIC = tl.constexpr(2)
_BOX = tl.constexpr(4)  # The exception: it reaches half a pixel.
# A centre between two pixels takes the later one, however it was rounded.
_TIE = tl.constexpr(1e-7)
# Padding's modes. 0 is constant, and 2 reflects without repeating the edge.
_EDGE = tl.constexpr(1)
_SYMMETRIC = tl.constexpr(3)

# Output rows and columns per program, and crop rows per band. With two 32-thread warps, a thread
# spreads its set-up over 16 pixels, which is as many as fit in 128 registers.
TILE = (32, 32, 16)
_WARPS = 2
_REGISTERS = 128
# Triton uses no tensor cores on a T4 (sm_75). There the tile fits its registers only if the
# product down takes float32: with float16 factors it spills up to 1.3 KB, and with twice the warps
# still 0.3 KB.
_FIRST_ARCH_WITH_TENSOR_CORES = 80
_AMD_REGISTER_FILE = 512  # Per thread of a wave, shared by the waves of an execution unit.
# The interpreter pays per operation and not per value, so it takes an image in few tiles.
_INTERPRETED_TILE = (256, 1024, 512)
# The shortest side that matrix instructions take on every target.
_LEAST = tl.constexpr(16)

# Weights across are fixed-point, with Pillow's 22 bits. Only the sum is then converted to float,
# and not each byte: on an A100, a conversion takes as long as four multiply-adds.
_ONE = tl.constexpr(2.0**22)
# A distance that no tap of any crop brings back within the filter's reach.
_BEYOND = tl.constexpr(1e10)


@triton.jit
def _folded(centre: tl.tensor, size: tl.tensor, step: tl.tensor, MODE: tl.constexpr) -> tl.tensor:
    """The centre of the output pixel that padding repeats. The crop is then the whole axis."""
    count = (size / step + 0.5).to(tl.int32)
    pixel = tl.floor(centre / step).to(tl.int32)
    if MODE == _EDGE:
        pixel = tl.minimum(tl.maximum(pixel, 0), count - 1)
    else:
        REPEATED: tl.constexpr = 1 if MODE == _SYMMETRIC else 0
        period = tl.maximum(2 * (count - 1 + REPEATED), 1)
        pixel = tl.where(pixel < 0, -REPEATED - pixel, pixel) % period
        pixel = tl.minimum(pixel, period - REPEATED - pixel)
    return tl.where((centre > 0.0) & (centre < size), centre, (pixel.to(tl.float64) + 0.5) * step)


@triton.jit
def _box(centre: tl.tensor, step: tl.tensor, stretch: tl.tensor) -> tl.tuple:
    """A box's first tap and its end, by Pillow's float64 steps, whose rounding decides a tie."""
    on_grid = (tl.floor(centre * (1.0 / step.to(tl.float32))) + 0.5) * step
    centre = tl.where(tl.abs(on_grid - centre) < _TIE, on_grid, centre + _TIE)
    before = tl.floor(centre - 0.5 * stretch + 0.5)
    after = tl.floor(centre + 0.5 * stretch + 0.5)
    shrink = 1.0 / stretch
    before = tl.where((before - centre + 0.5) * shrink <= -0.5, before + 1.0, before)
    after = tl.where((after - 1.0 - centre + 0.5) * shrink > 0.5, after - 1.0, after)
    return before, tl.maximum(after, before + 1.0)


@triton.jit
def _axis(
    axis: tl.tensor,
    index: tl.tensor,
    LOBES: tl.constexpr,
    ANTIALIAS: tl.constexpr,
    MODE: tl.constexpr,
) -> tl.tuple:
    """Along one axis, output pixels `index` each take crop pixels `first` to `stop`.

    In the filter's units, tap j lies `distance + j * shrink` from the output pixel's centre.
    """
    size = tl.load(axis).to(tl.int32)
    step = tl.load(axis + 2)
    centre = tl.load(axis + 1) + (index.to(tl.float64) + 0.5) * step
    if MODE:
        centre = _folded(centre, size, tl.abs(step), MODE)
    if LOBES == 0:
        centre = tl.floor(centre + _TIE) + 0.5
    stretch = tl.maximum(tl.abs(step), 1.0) if ANTIALIAS else tl.full((), 1.0, tl.float64)
    support = stretch * (LOBES if LOBES else 1)
    first = tl.maximum((centre - support + 0.5).to(tl.int32), 0)
    stop = tl.minimum(tl.ceil(centre + support - 0.5).to(tl.int32), size)
    inside = (centre > 0.0) & (centre < size)
    if LOBES == _BOX:
        # The taps are as many as `stretch`, rounded either way. So a box that is centred on them
        # has its edges a quarter of a pixel from any tap, and float32 can weigh them.
        before, after = _box(centre, tl.abs(step), stretch)
        first = tl.maximum(before.to(tl.int32), 0)
        stop = tl.minimum(after.to(tl.int32), size)
        centre = 0.5 * (before + after)
        stretch = tl.floor(stretch) + 0.5
    shrink = 1.0 / stretch.to(tl.float32)
    distance = (first.to(tl.float64) + 0.5 - centre).to(tl.float32) * shrink
    return size, first, stop, tl.where(inside, distance, _BEYOND), shrink


@triton.jit
def _weight(distance: tl.tensor, present: tl.tensor, LOBES: tl.constexpr) -> tl.tensor:
    x = tl.abs(distance)
    if LOBES <= _BILINEAR:
        weight = tl.maximum(1.0 - x, 0.0)
    elif LOBES == _BOX:
        weight = tl.where(x < 0.5, 1.0, 0.0)
    elif LOBES == _BICUBIC:  # Keys' cubic with a = -0.5, as in Pillow.
        near = (1.5 * x - 2.5) * x * x + 1.0
        far = ((2.5 - 0.5 * x) * x - 4.0) * x + 2.0
        weight = tl.where(x < 1.0, near, tl.where(x < 2.0, far, 0.0))
    else:  # Lanczos. The sine of three times an angle is a polynomial in the angle's.
        angle = tl.minimum(x, 3.0) * (3.1415927 / 3)
        square = angle * angle
        sinc = 1.0
        for term in tl.static_range(7, 0, -1):  # A series, because the library's needs a stack.
            sinc = 1.0 - sinc * square * (1 / (2 * term * (2 * term + 1)))
        weight = sinc * sinc * (1.0 - (4 / 3) * square * sinc * sinc)
    return tl.where(present, weight, 0.0)


@triton.jit
def _levels(
    red: tl.tensor, green: tl.tensor, blue: tl.tensor, weights: tl.tensor, LOBES: tl.constexpr
) -> tl.tuple:
    """End a pass. Like Pillow, clamp the cubic's overshoot after each of the two."""
    scale = 1.0 / tl.maximum(weights.to(tl.float32), 1e-6)  # Outside the crop, all sums are 0.
    red, green, blue = red * scale, green * scale, blue * scale
    if LOBES > _BILINEAR and LOBES != _BOX:
        red = tl.minimum(tl.maximum(red, 0.0), 255.0)
        green = tl.minimum(tl.maximum(green, 0.0), 255.0)
        blue = tl.minimum(tl.maximum(blue, 0.0), 255.0)
    return red, green, blue


@triton.jit
def _halves(y: tl.tensor, slots: tl.tensor) -> tl.tuple:
    """For each slot of the band at `y`, the first crop row of its half, and its own.

    The two warps take the slots in turn, so that each has one half of the band.
    """
    half = y + slots % 2 * (slots.numel // 2)
    return half, half + slots // 2


@triton.jit
def _across(
    source: tl.tensor, lines: tl.tensor, pitch: tl.tensor, columns: tl.tuple, LOBES: tl.constexpr
) -> tl.tuple:
    """Red, green and blue of the crop rows at byte offsets `lines`, resized across.

    `pitch` is each row's bytes from pixel to pixel.
    """
    width, left, taps, dx, shrink = columns
    red = tl.zeros((lines.shape[0], left.shape[1]), tl.int32)
    green, blue = red, red
    weights = tl.zeros(left.shape, tl.int32)
    j = 0
    while j < taps:
        # A tap beyond the edge reads the edge with weight 0, so no load needs a mask.
        offsets = lines + pitch * tl.minimum(left + j, width - 1)
        weight = _weight(dx + j * shrink, left + j < width, LOBES)
        weight = tl.floor(weight * (shrink * _ONE) + 0.5).to(tl.int32)
        weights += weight
        # Loaded flat, neighbouring threads take neighbouring columns. Loaded as a tile, Triton 3.6
        # spreads a warp down a column, and 3.8 passes addresses through shared memory in the loop.
        pixel = source + offsets.reshape(offsets.numel).to(tl.uint32)
        red += weight * tl.load(pixel).reshape(offsets.shape).to(tl.int32)
        green += weight * tl.load(pixel + 1).reshape(offsets.shape).to(tl.int32)
        blue += weight * tl.load(pixel + 2).reshape(offsets.shape).to(tl.int32)
        j += 1
    return _levels(red, green, blue, weights, LOBES)


@triton.jit
def _down(
    total: tl.tensor,
    weight: tl.tensor,
    band: tl.tensor,
    LOBES: tl.constexpr,
    TENSOR_CORES: tl.constexpr,
) -> tl.tensor:
    """total + weight @ band, with sums in float32.

    Tensor cores take factors in float16, which costs under 0.1 of a level. The cubic's negative
    lobes magnify it, so its weights go in two parts. Without tensor cores, float16 would only be
    converted back, into further registers.
    """
    if TENSOR_CORES:
        coarse = weight.to(tl.float16)
        band = band.to(tl.float16)
        total = tl.dot(coarse, band, total)
        if LOBES > _BILINEAR and LOBES != _BOX:
            total = tl.dot((weight - coarse).to(tl.float16), band, total)
    else:
        total = tl.dot(weight, band, total, input_precision="ieee")
    return total


@triton.jit
def _frame(crop: tl.tensor, view_frames: tl.tensor) -> tl.tensor:
    """The frame of the output that a crop makes. Each use loads it, which spares a register."""
    frame = tl.load(crop).to(tl.int32)
    if view_frames is not None:
        frame += tl.program_id(1) * view_frames
    return frame


@triton.jit(
    do_not_specialize=["view_stride", "view_frames", "count"],
    do_not_specialize_on_alignment=["table", "pixels", "crops", "placed"],
)
def _resize(
    pixels: tl.tensor,
    crops: tl.tensor,
    view_stride: tl.tensor,  # In `crops`. Both are None for one view.
    view_frames: tl.tensor,
    count: tl.tensor,  # Of a view's crops. Both are None for a fixed size.
    placed: tl.tensor,
    table: tl.tensor,
    sums: tl.tensor,
    out: tl.tensor,
    masks: tl.tensor,
    gain0: tl.float32,
    gain1: tl.float32,
    gain2: tl.float32,
    bias0: tl.float32,
    bias1: tl.float32,
    bias2: tl.float32,
    functions: tl.tuple,  # Not a constexpr, so that Triton keys its cache on each one's source.
    CHANNELS: tl.constexpr,
    FRAMES: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    PLANAR: tl.constexpr,
    FORM: tl.constexpr,
    LOBES: tl.constexpr,
    ANTIALIAS: tl.constexpr,
    MODE: tl.constexpr,
    FILL: tl.constexpr,
    LOBES_COLUMN: tl.constexpr,
    PARAMETERS: tl.constexpr,
    STOP: tl.constexpr,
    CODES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BAND: tl.constexpr,
    TENSOR_CORES: tl.constexpr,
) -> None:
    if view_stride is not None:
        crops += tl.program_id(1) * view_stride
    if FORM is None:
        ABREAST: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
        TILES: tl.constexpr = ABREAST * ((HEIGHT + ROWS - 1) // ROWS)
        crop = crops + tl.program_id(0) // TILES * FIELDS
        tile = tl.program_id(0) % TILES
    else:
        index, tile = extents.find(crops + FIELDS, count, FIELDS + 1)
        crop = crops + index * (FIELDS + 1)
    if LOBES_COLUMN is not None:
        sample = _frame(crop, view_frames) // FRAMES
        if tl.load(table + sample * PARAMETERS + LOBES_COLUMN) != LOBES:
            return
    if FORM is None:
        first_row = tile // ABREAST * ROWS
        first_column = tile % ABREAST * COLUMNS
        height = HEIGHT
    else:
        extent = placed + _frame(crop, view_frames) * EXTENT
        first_row, first_column = extents.corner(extent, tile, FORM, ROWS, COLUMNS)
        height = extents.size(extent)[0]
        # A view with fewer tiles than another also has programs beyond its last area.
        if not extents.in_frame(extent, first_row, first_column):
            if len(FORM.padding) > 0:
                pad(out, masks, extent, first_row, first_column, FORM, ROWS, COLUMNS)
            return

    source = pixels + tl.load(crop + _OFFSET).to(tl.int64)
    stride = tl.load(crop + _STRIDE).to(tl.int32)
    # Output rows lie along the last axis too, so that a thread does the float64 work of few.
    row = first_row + tl.arange(0, ROWS)[None, :]
    _, top, bottom, dy, shrink = _axis(crop + _DOWN, row, LOBES, ANTIALIAS, MODE)
    column = first_column + tl.arange(0, COLUMNS)[None, :]
    width, left, right, dx, x_shrink = _axis(crop + _ACROSS, column, LOBES, ANTIALIAS, MODE)
    columns = width, left, tl.max(right - left), dx, x_shrink
    if MODE:
        y = tl.min(top)
        stop = tl.max(bottom)
    else:  # Flipped, the tile's last row comes first in the crop.
        one_end = _axis(crop + _DOWN, first_row, LOBES, ANTIALIAS, MODE)
        last_row = tl.minimum(first_row + ROWS, height) - 1
        other_end = _axis(crop + _DOWN, last_row, LOBES, ANTIALIAS, MODE)
        y = tl.minimum(one_end[1], other_end[1])
        stop = tl.maximum(one_end[2], other_end[2])

    red = tl.zeros((ROWS, COLUMNS), tl.float32)
    green, blue = red, red
    weights = tl.zeros((ROWS, BAND) if TENSOR_CORES else (BAND, ROWS), tl.float32)
    while y < stop:
        if TENSOR_CORES:
            half, band = _halves(y, tl.arange(0, BAND)[:, None])
            # A half past the last row reads one pixel a row, which spares passes through L1.
            pitch = tl.where(half < stop, 3, 0)
            r, g, b = _across(source, tl.minimum(band, stop - 1) * stride, pitch, columns, LOBES)
            tap = _halves(0, tl.arange(0, BAND)[None, :])[1]
            # The zeros make Triton work out each weight in the thread that multiplies by it, and
            # not pass it there through shared memory.
            distance = dy.T + (y - top.T) * shrink + (tap + 0.0 * weights) * shrink
            weight = _weight(distance, tap < stop - y, LOBES)
            # A product with ones sums the weights as they were rounded, with no pass across warps.
            ones = tl.full((BAND, BAND), 1.0, tl.float32)
            weights = _down(weights, weight, ones, LOBES, TENSOR_CORES)
        else:
            band = y + tl.arange(0, BAND)[:, None]
            r, g, b = _across(source, tl.minimum(band, stop - 1) * stride, 3, columns, LOBES)
            weight = _weight(dy + (band - top) * shrink, band < stop, LOBES)
            weights += weight
            weight = weight.T
        red = _down(red, weight, r, LOBES, TENSOR_CORES)
        green = _down(green, weight, g, LOBES, TENSOR_CORES)
        blue = _down(blue, weight, b, LOBES, TENSOR_CORES)
        y += BAND
    row_weights = tl.max(weights, 1) if TENSOR_CORES else tl.sum(weights, 0)
    red, green, blue = _levels(red, green, blue, row_weights[:, None], LOBES)
    if FILL is not None:
        shown = (dy.T < _BEYOND) & (dx < _BEYOND)
        red = tl.where(shown, red, FILL[0])
        green = tl.where(shown, green, FILL[1])
        blue = tl.where(shown, blue, FILL[2])

    if STOP:
        parameters = table + _frame(crop, view_frames) // FRAMES * PARAMETERS
        red, green, blue = adjust(red, green, blue, parameters, 0.0, functions, CODES, 0, STOP)
    if FORM is None:
        width = WIDTH
    else:  # Loaded again, which spares registers.
        extent = placed + _frame(crop, view_frames) * EXTENT
        height, width = extents.size(extent)
    if sums is not None:
        part = luma_sum(red, green, blue, height - first_row, width - first_column)
        if FORM is None:
            tl.store(sums + _frame(crop, view_frames) * TILES + tile, part)
        else:
            tl.store(sums + extents.field(extent, FIRST_TILE, 1) + tile, part)
    store(
        out,
        _frame(crop, view_frames),
        first_row,
        first_column,
        levels=(red, green, blue),
        gains=(gain0, gain1, gain2),
        biases=(bias0, bias1, bias2),
        table=table,
        placed=placed,
        masks=masks,
        height=height,
        width=width,
        PARAMETERS=PARAMETERS,
        BOXES=0,
        CHANNELS=CHANNELS,
        FRAMES=FRAMES,
        PLANAR=PLANAR,
        FORM=FORM,
    )


def tuning() -> dict[str, int]:
    """The launch's keywords that depend on the current device."""
    if triton.knobs.runtime.interpret:
        return {"TENSOR_CORES": True}
    return _device_tuning(triton.runtime.driver.active.get_current_device())


@cache
def _device_tuning(device: int) -> dict[str, int]:
    """The keywords for the current device. `device` keys the cache, which spares a launch a query.

    Left alone, ptxas may take 168 registers and AMD's compiler 148, and fewer programs share an SM.
    """
    target = triton.runtime.driver.active.get_current_target()
    if target.backend != "cuda":
        return {"TENSOR_CORES": True, "waves_per_eu": _AMD_REGISTER_FILE // _REGISTERS}
    return {"TENSOR_CORES": target.arch >= _FIRST_ARCH_WITH_TENSOR_CORES, "maxnreg": _REGISTERS}


def count_tiles(height: int, width: int, rows: int, columns: int) -> int:
    """The tiles of one frame. `triton.cdiv` would take several microseconds of every launch."""
    return -(-height // rows) * -(-width // columns)


def fitted_tile(*needs: int) -> Sequence[int]:
    """The default tile's sides for an output's height and width, and then a crop's height."""
    if not triton.knobs.runtime.interpret:
        return TILE[: len(needs)]
    sides = (max(1 << (need - 1).bit_length(), _LEAST.value) for need in needs)
    return tuple(map(min, sides, _INTERPRETED_TILE))


def shape_constants(out: torch.Tensor, placement: Placement | None) -> dict[str, Any]:
    """The launch's keywords that describe `out`. With a `placement`, none of them is a size."""
    if placement:
        unused = dict.fromkeys(("CHANNELS", "HEIGHT", "WIDTH", "PLANAR"))
        return {"FRAMES": placement.form.frames, "FORM": placement.form, **unused}
    _, channels, *frames, height, width = out.shape
    return {
        "CHANNELS": channels,
        "FRAMES": frames[0] if frames else 1,
        "HEIGHT": height,
        "WIDTH": width,
        "PLANAR": out.is_contiguous(),
        "FORM": None,
    }


def resize(
    pixels: torch.Tensor,
    crops: torch.Tensor,
    out: torch.Tensor,
    *,
    gain: Sequence[float],
    bias: Sequence[float],
    lobes: int,
    antialias: bool,
    padding_mode: int = 0,
    fill: tuple[int, ...] = (0, 0, 0),
    lobes_column: int | None = None,
    tile: Sequence[int] | None = None,
    epilogue: Epilogue | None = None,
    placement: Placement | None = None,
    programs: int = 0,
) -> None:
    """Write level * gain + bias into the frames of `out` that `crops` names.

    `pixels` is packed RGB as uint8, and `crops` is float64 [N, FIELDS]. `out` is [B, 3, H, W], or
    [B, 3, T, H, W] with frames numbered b * T + t. It is contiguous or channels-last, and may have
    one channel. With `crops` of [views, N, FIELDS], each view has its own equal part of the rows.
    `epilogue` recolours the levels first. Without one, no colour code is compiled. With a
    `lobes_column` of its table, only the samples that have these `lobes` there are written.

    With a `placement`, `out` is flat, and `programs` is the most tiles that a view's crops have.
    """
    shape = shape_constants(out, placement)
    if tile is None and triton.knobs.runtime.interpret:
        heights = crops[..., _DOWN.value].flatten().int().tolist()
        tile = fitted_tile(*(placement.tile if placement else out.shape[-2:]), max([0, *heights]))
    rows, columns, band = tile or TILE
    epilogue = epilogue or Epilogue()
    views = len(crops) if crops.ndim == 3 else 1
    if placement:
        rows, columns = placement.tile
        frames = len(placement.extents)
    else:
        programs = crops.shape[-2] * count_tiles(shape["HEIGHT"], shape["WIDTH"], rows, columns)
        frames = len(out) * shape["FRAMES"]
    _resize[(programs, views)](
        pixels,
        crops,
        crops.stride(0) if views > 1 else None,
        frames // views if views > 1 else None,
        crops.shape[-2] if placement else None,
        placement and placement.extents,
        epilogue.table,
        epilogue.sums,
        out,
        placement and placement.masks,
        *gain,
        *bias,
        epilogue.functions,
        **shape,
        LOBES=lobes,
        ANTIALIAS=antialias,
        MODE=padding_mode,
        FILL=fill if any(fill) else None,
        LOBES_COLUMN=lobes_column,
        PARAMETERS=epilogue.parameters,
        STOP=epilogue.stop,
        CODES=epilogue.codes,
        ROWS=rows,
        COLUMNS=columns,
        BAND=band,
        num_warps=2 * _WARPS if padding_mode else _WARPS,  # Folding takes further registers.
        enable_fp_fusion=True,
        **tuning(),
    )
