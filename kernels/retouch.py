"""Pillow's 8-bit operations, for the launches of recolour.py. Each rounds what it reads."""

import triton
import triton.language as tl

from gpuaug.kernels.colour import Gather, Lookup, Pointwise, whole
from gpuaug.kernels.lookup import LEVELS
from gpuaug.kernels.recolour import load_tile

_AT_ONCE = tl.constexpr(1024)  # Pixels that are measured in one trip.
# The columns of a warp after its matrix, which core/values/step.py explains.
_TAPS = tl.constexpr(6)
_FILL = tl.constexpr(7)
# Keeps a flat area at its level, though the float32 weights may add up to under 1.
_SLACK = tl.constexpr(1e-3)


@triton.jit
def _load_whole(
    source: tl.tensor, offsets: tl.tensor, inside: tl.tensor, plane: tl.tensor
) -> tl.tuple:
    r, g, b = load_tile(source, offsets, inside, plane)
    if source.dtype.element_ty == tl.float32:
        r, g, b = whole(r), whole(g), whole(b)
    return r, g, b


@triton.jit
def _truncated(level: tl.tensor) -> tl.tensor:
    return tl.floor(tl.minimum(tl.maximum(level, 0.0), 255.0))


@triton.jit
def _blend(base: tl.tensor, level: tl.tensor, factor: tl.tensor) -> tl.tensor:
    return _truncated(base + factor * (whole(level) - base))


@triton.jit
def _grey(r: tl.tensor, g: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Pillow's mode L. The sum stays below 2**24, so float32 is exact."""
    total = 19595.0 * whole(r) + 38470.0 * whole(g) + 7471.0 * whole(b) + 32768.0
    return tl.floor(total * 2.0**-16)


@triton.jit
def _solarized(level: tl.tensor, threshold: tl.tensor) -> tl.tensor:
    level = whole(level)
    return tl.where(level >= threshold, 255.0 - level, level)


@triton.jit
def solarize(r: tl.tensor, g: tl.tensor, b: tl.tensor, at: tl.tensor, mean: tl.tensor) -> tl.tuple:
    return _solarized(r, at), _solarized(g, at), _solarized(b, at)


@triton.jit
def _lifted(level: tl.tensor, added: tl.tensor) -> tl.tensor:
    level = whole(level)
    return tl.where(level < 128.0, level + added, level)


@triton.jit
def solarize_add(
    r: tl.tensor, g: tl.tensor, b: tl.tensor, added: tl.tensor, mean: tl.tensor
) -> tl.tuple:
    return _lifted(r, added), _lifted(g, added), _lifted(b, added)


@triton.jit
def _masked(level: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return (whole(level).to(tl.int32) & mask).to(tl.float32)


@triton.jit
def posterize(
    r: tl.tensor, g: tl.tensor, b: tl.tensor, bits: tl.tensor, mean: tl.tensor
) -> tl.tuple:
    mask = 256 - (256 >> bits.to(tl.int32))
    return _masked(r, mask), _masked(g, mask), _masked(b, mask)


@triton.jit
def brightness(
    r: tl.tensor, g: tl.tensor, b: tl.tensor, factor: tl.tensor, mean: tl.tensor
) -> tl.tuple:
    return _blend(0.0, r, factor), _blend(0.0, g, factor), _blend(0.0, b, factor)


@triton.jit
def color(r: tl.tensor, g: tl.tensor, b: tl.tensor, factor: tl.tensor, mean: tl.tensor) -> tl.tuple:
    base = _grey(r, g, b)
    return _blend(base, r, factor), _blend(base, g, factor), _blend(base, b, factor)


@triton.jit
def _is_pixel(index: tl.tensor, rows: tl.tuple) -> tl.tensor:
    """`rows` holds a plane's values. If its rows are widened, their pitch and width follow."""
    present = index < rows[0]
    if len(rows) > 1:
        present &= index % rows[1] < rows[2]
    return present


@triton.jit
def contrast(
    source: tl.tensor,
    channel: tl.tensor,
    factor: tl.tensor,
    plane: tl.tensor,
    area: tl.tensor,
    rows: tl.tuple,
) -> tl.tensor:
    totals = tl.zeros((_AT_ONCE,), tl.int32)
    start = 0
    while start < rows[0]:
        index = start + tl.arange(0, _AT_ONCE)
        start += _AT_ONCE
        r, g, b = load_tile(source, index, _is_pixel(index, rows), plane)
        totals += _grey(r, g, b).to(tl.int32)
    mean = (2 * tl.sum(totals.to(tl.int64), 0) + area) // (2 * area)
    return _blend(mean.to(tl.float32), tl.arange(0, LEVELS).to(tl.float32), factor)


@triton.jit
def autocontrast(
    source: tl.tensor,
    channel: tl.tensor,
    amount: tl.tensor,
    plane: tl.tensor,
    area: tl.tensor,
    rows: tl.tuple,
) -> tl.tensor:
    own = source + channel.to(tl.int64) * plane
    first = tl.load(own)
    darkest = tl.zeros((_AT_ONCE,), tl.float32) + first
    brightest = darkest
    start = 0
    while start < rows[0]:
        index = start + tl.arange(0, _AT_ONCE)
        start += _AT_ONCE
        found = tl.load(own + index, _is_pixel(index, rows), first).to(tl.float32)
        darkest = tl.minimum(darkest, found)
        brightest = tl.maximum(brightest, found)
    least = whole(tl.min(darkest, 0)).to(tl.float64)
    spread = whole(tl.max(brightest, 0)).to(tl.float64) - least
    level = tl.arange(0, LEVELS).to(tl.float64)
    # Pillow's own float64 steps, whose rounding errors the truncation shows.
    scale = 255.0 / tl.maximum(spread, 1.0)
    stretched = tl.where(spread > 0, level * scale - least * scale, level)
    return _truncated(stretched.to(tl.int32).to(tl.float32))


@triton.jit
def equalize(
    source: tl.tensor,
    channel: tl.tensor,
    amount: tl.tensor,
    plane: tl.tensor,
    area: tl.tensor,
    rows: tl.tuple,
) -> tl.tensor:
    """One channel's table, for the frame at `source`, whose channels lie `plane` values apart.

    It has `area` pixels, and `_is_pixel` explains `rows`.
    """
    own = source + channel.to(tl.int64) * plane
    level = tl.arange(0, LEVELS)
    # What is no pixel is counted as black.
    unused = (_AT_ONCE - 1 + rows[0]) // _AT_ONCE * _AT_ONCE - area
    counts = tl.where(level == 0, -unused, 0)
    start = 0
    while start < rows[0]:
        index = start + tl.arange(0, _AT_ONCE)
        start += _AT_ONCE
        found = tl.load(own + index, _is_pixel(index, rows), 0).to(tl.float32)
        counts += tl.histogram(whole(found).to(tl.int32), LEVELS)
    below = tl.cumsum(counts, 0) - counts
    step = tl.max(tl.where(counts > 0, below, 0), 0) // 255
    spread = tl.minimum((step // 2 + below) // tl.maximum(step, 1), 255)
    return tl.where(step > 0, spread, level).to(tl.float32)


@triton.jit
def sharpness(
    source: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    factor: tl.tensor,
    parameters: tl.tensor,
    plane: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    pitch: tl.tensor,
) -> tl.tuple:
    """Blend with a 3x3 mean in which the centre counts five times. The border stays as it is."""
    inside = (row < height) & (column < width)
    within_frame = (row > 0) & (row < height - 1) & (column > 0) & (column < width - 1)
    centre = row * pitch + column
    r = tl.zeros(row.shape, tl.float32)
    g, b = r, r
    for tap in range(9):
        offsets = centre + tl.where(within_frame, (tap // 3 - 1) * pitch + tap % 3 - 1, 0)
        red, green, blue = _load_whole(source, offsets, inside, plane)
        weight = tl.where(tap == 4, 5.0, 1.0)
        r, g, b = tl.fma(weight, red, r), tl.fma(weight, green, g), tl.fma(weight, blue, b)
    red, green, blue = load_tile(source, centre, inside, plane)
    return (
        _blend(whole(r * (1 / 13)), red, factor),
        _blend(whole(g * (1 / 13)), green, factor),
        _blend(whole(b * (1 / 13)), blue, factor),
    )


@triton.jit
def _weight(distance: tl.tensor, taps: tl.tensor) -> tl.tensor:
    """Pillow's cubic has a = -1 here."""
    t = tl.abs(distance)
    cubic = (1.0 - t) * tl.where(t < 1.0, 1.0 + t - t * t, (2.0 - t) * (2.0 - t))
    return tl.where(taps == 1, 1.0, tl.where(taps == 2, 1.0 - t, cubic))


@triton.jit
def warp(
    source: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    amount: tl.tensor,
    parameters: tl.tensor,
    plane: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    pitch: tl.tensor,
) -> tl.tuple:
    """The pixels at `row` and `column`, which are flat, of the frame at `source`.

    Its channels lie `plane` values apart, and its rows `pitch`. `parameters` is the sample's row
    of the table.
    """
    own = parameters + amount.to(tl.int32)
    taps = tl.load(own + _TAPS).to(tl.int32)
    x = column.to(tl.float32)
    y = row.to(tl.float32)
    u = tl.load(own) * x + (tl.load(own + 1) * y + tl.load(own + 2))
    v = tl.load(own + 3) * x + (tl.load(own + 4) * y + tl.load(own + 5))
    shown = (u >= 0.0) & (u < width) & (v >= 0.0) & (v < height)
    r = tl.full(row.shape, _SLACK, tl.float32)
    g, b = r, r
    reach = 0.5 * (taps - 1)
    i = 0
    while i < taps:
        down = tl.floor(v - reach) + i
        row_weight = _weight(down + 0.5 - v, taps)
        line = tl.minimum(tl.maximum(down, 0.0), height - 1.0).to(tl.int32) * pitch
        j = 0
        while j < taps:
            across = tl.floor(u - reach) + j
            weight = _weight(across + 0.5 - u, taps) * row_weight
            left = tl.minimum(tl.maximum(across, 0.0), width - 1.0).to(tl.int32)
            red, green, blue = _load_whole(source, line + left, shown, plane)
            r, g, b = tl.fma(weight, red, r), tl.fma(weight, green, g), tl.fma(weight, blue, b)
            j += 1
        i += 1
    return (
        tl.where(shown, _truncated(r), tl.load(own + _FILL)),
        tl.where(shown, _truncated(g), tl.load(own + _FILL + 1)),
        tl.where(shown, _truncated(b), tl.load(own + _FILL + 2)),
    )


SOLARIZE = Pointwise(solarize)
SOLARIZE_ADD = Pointwise(solarize_add)
POSTERIZE = Pointwise(posterize)
BRIGHTNESS = Pointwise(brightness)
COLOR = Pointwise(color)
CONTRAST = Lookup(contrast)
AUTOCONTRAST = Lookup(autocontrast)
EQUALIZE = Lookup(equalize)
SHARPNESS = Gather(sharpness)
WARP = Gather(warp, columns=_FILL.value + 3)
