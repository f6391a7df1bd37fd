"""Crop, resize, flip, normalize and cast a ragged batch in one launch."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl

# A crop is described by a row of float64, which holds byte offsets exactly and keeps a pixel's
# centre accurate in an image of any size:
#   0 index of the output image     1 byte offset of the crop     2 bytes from row to row
#   3 height    4 origin    5 step     down the crop
#   6 width     7 origin    8 step     across the crop
# Output pixel i is centred at origin + (i + 0.5) * step. A flip is a negative step.
# A pixel centred outside the crop is black. Offsets within one crop are 32-bit, to save registers.
FIELDS = tl.constexpr(9)

# Rows by lanes per program. With 32-thread warps that is 8 values a thread: 16 bytes in float16.
TILE = (32, 32)
_WARPS = 4
# The interpreter pays per operation and not per value, so it takes an image in few tiles.
_INTERPRETED_TILE = (256, 1024)


@triton.jit
def _axis(
    axis: tl.tensor, index: tl.tensor, CUBIC: tl.constexpr, ANTIALIAS: tl.constexpr
) -> tl.tuple:
    """The taps of output pixels `index` along one axis."""
    size = tl.load(axis).to(tl.int32)
    step = tl.load(axis + 2)
    centre = tl.load(axis + 1) + (index.to(tl.float64) + 0.5) * step
    stretch = tl.maximum(tl.abs(step), 1.0) if ANTIALIAS else tl.full((), 1.0, tl.float64)
    support = stretch * (2.0 if CUBIC else 1.0)
    first = tl.maximum(centre - support + 0.5, 0.0).to(tl.int32)
    taps = tl.minimum(tl.ceil(2.0 * support).to(tl.int32), size)
    distance = (first.to(tl.float64) + 0.5 - centre).to(tl.float32)
    inside = (centre > 0.0) & (centre < size)
    return size, first, taps, distance, 1.0 / stretch.to(tl.float32), inside


@triton.jit
def _gather(source: tl.tensor, taps: tl.tensor) -> tl.tensor:
    """Loaded flat, neighbouring threads take neighbouring lanes. Loaded as a tile, Triton 3.6
    spreads a warp down a column, and 3.8 passes addresses through shared memory in the loop.
    """
    return tl.load(source + taps.reshape(taps.numel)).reshape(taps.shape).to(tl.float32)


@triton.jit
def _weight(distance: tl.tensor, present: tl.tensor, CUBIC: tl.constexpr) -> tl.tensor:
    x = tl.abs(distance)
    if CUBIC:  # Keys' cubic with a = -0.5, as in Pillow.
        near = (1.5 * x - 2.5) * x * x + 1.0
        far = ((2.5 - 0.5 * x) * x - 4.0) * x + 2.0
        weight = tl.where(x < 1.0, near, tl.where(x < 2.0, far, 0.0))
    else:
        weight = tl.maximum(1.0 - x, 0.0)
    return tl.where(present, weight, 0.0)


@triton.jit
def _levels(total: tl.tensor, scale: tl.tensor, CUBIC: tl.constexpr) -> tl.tensor:
    """End a pass. Like Pillow, clamp the cubic's overshoot after each of the two."""
    levels = total * scale
    if CUBIC:
        levels = tl.minimum(tl.maximum(levels, 0.0), 255.0)
    return levels


@triton.jit
def _reciprocal(weights: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return tl.where(inside, 1.0 / tl.where(inside, weights, 1.0), 0.0)


@triton.jit(do_not_specialize_on_alignment=["pixels", "crops"])
def _resize(
    pixels: tl.tensor,
    crops: tl.tensor,
    out: tl.tensor,
    gain0: tl.float32,
    gain1: tl.float32,
    gain2: tl.float32,
    bias0: tl.float32,
    bias1: tl.float32,
    bias2: tl.float32,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    PLANAR: tl.constexpr,
    CUBIC: tl.constexpr,
    ANTIALIAS: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    # A lane is one stored value of an output row, so stores are contiguous in both layouts.
    # Planar, it stands for a pixel and fills three planes. Channels-last, for one channel.
    PER_PIXEL: tl.constexpr = 1 if PLANAR else 3
    PITCH: tl.constexpr = WIDTH * PER_PIXEL
    ACROSS: tl.constexpr = (PITCH + LANES - 1) // LANES
    TILES: tl.constexpr = ACROSS * ((HEIGHT + ROWS - 1) // ROWS)
    crop = crops + tl.program_id(0) // TILES * FIELDS
    tile = tl.program_id(0) % TILES
    row = tile // ACROSS * ROWS + tl.arange(0, ROWS)[:, None]
    lane = tile % ACROSS * LANES + tl.arange(0, LANES)[None, :]
    channel = lane % PER_PIXEL

    source = pixels + tl.load(crop + 1).to(tl.int64)
    stride = tl.load(crop + 2).to(tl.int32)
    height, top, y_taps, dy, y_shrink, y_inside = _axis(crop + 3, row, CUBIC, ANTIALIAS)
    width, left, x_taps, dx, x_shrink, x_inside = _axis(
        crop + 6, lane // PER_PIXEL, CUBIC, ANTIALIAS
    )

    zero = tl.zeros((ROWS, LANES), tl.float32)
    sum0, sum1, sum2 = zero, zero, zero
    y_weights = tl.zeros((ROWS, 1), tl.float32)
    i = 0
    while i < y_taps:
        # A tap beyond the edge reads the edge with weight 0, so no load needs a mask.
        line = tl.minimum(top + i, height - 1) * stride
        line0, line1, line2 = zero, zero, zero
        x_weights = tl.zeros((1, LANES), tl.float32)
        j = 0
        while j < x_taps:
            taps = line + (tl.minimum(left + j, width - 1) * 3 + channel)
            x_weight = _weight((dx + j) * x_shrink, left + j < width, CUBIC)
            x_weights += x_weight
            line0 += x_weight * _gather(source, taps)
            if PLANAR:
                line1 += x_weight * _gather(source + 1, taps)
                line2 += x_weight * _gather(source + 2, taps)
            j += 1
        x_scale = _reciprocal(x_weights, x_inside)
        y_weight = _weight((dy + i) * y_shrink, top + i < height, CUBIC)
        y_weights += y_weight
        sum0 += y_weight * _levels(line0, x_scale, CUBIC)
        if PLANAR:
            sum1 += y_weight * _levels(line1, x_scale, CUBIC)
            sum2 += y_weight * _levels(line2, x_scale, CUBIC)
        i += 1

    y_scale = _reciprocal(y_weights, y_inside)
    target = out + tl.load(crop).to(tl.int64) * (3 * HEIGHT * WIDTH) + (row * PITCH + lane)
    stored = (row < HEIGHT) & (lane < PITCH)
    gain = tl.where(channel == 0, gain0, tl.where(channel == 1, gain1, gain2))
    bias = tl.where(channel == 0, bias0, tl.where(channel == 1, bias1, bias2))
    tl.store(target, _levels(sum0, y_scale, CUBIC) * gain + bias, stored)
    if PLANAR:
        tl.store(target + HEIGHT * WIDTH, _levels(sum1, y_scale, CUBIC) * gain1 + bias1, stored)
        tl.store(target + 2 * HEIGHT * WIDTH, _levels(sum2, y_scale, CUBIC) * gain2 + bias2, stored)


def resize(
    pixels: torch.Tensor,
    crops: torch.Tensor,
    out: torch.Tensor,
    *,
    gain: Sequence[float],
    bias: Sequence[float],
    cubic: bool,
    antialias: bool,
    tile: tuple[int, int] | None = None,
) -> None:
    """Write level * gain + bias into the images of `out` that `crops` names.

    `pixels` is packed RGB as uint8, `crops` is float64 [N, FIELDS], and `out` is [B, 3, H, W],
    contiguous or channels-last.
    """
    height, width = out.shape[2:]
    planar = out.is_contiguous()
    pitch = width if planar else 3 * width
    if tile is None and triton.knobs.runtime.interpret:
        rows, lanes = _INTERPRETED_TILE
        tile = min(rows, triton.next_power_of_2(height)), min(lanes, triton.next_power_of_2(pitch))
    rows, lanes = tile or TILE
    programs = len(crops) * triton.cdiv(height, rows) * triton.cdiv(pitch, lanes)
    _resize[(programs,)](
        pixels,
        crops,
        out,
        *gain,
        *bias,
        HEIGHT=height,
        WIDTH=width,
        PLANAR=planar,
        CUBIC=cubic,
        ANTIALIAS=antialias,
        ROWS=rows,
        LANES=lanes,
        num_warps=_WARPS,
    )
