"""The resize kernel's twin for the CPU: Pillow's two fixed-point passes, for many crops at once.

torch's uint8 resize takes the GIL back for each image, and cannot start at a fractional origin.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import void
from numba.core.cgutils import alloca_once_value, for_range
from numpy.typing import NDArray

from gpuaug.backends.cpu import store_cpu
from gpuaug.backends.cpu.colour_cpu import recolour
from gpuaug.backends.cpu.store_cpu import Floats, f32
from gpuaug.core.geometry import COLUMNS, OFFSET, ROW, ROWS, STRIDE, Crops
from gpuaug.core.native import (
    Bytes,
    Integers,
    address,
    allocating,
    helper,
    inlined,
    intrinsic,
    native,
)

_GROUP = 4  # Taps are taken four at a time, and those that are not needed have weight 0.
OVERREAD = 16  # So a buffer must go on this far after a crop that is narrower than its taps.
_MAX_PRECISION = 22  # 255 times a bicubic's weights then fits 32 bits.
_BAND = 16  # Rows that stay in the processor's cache between the second pass and the store.
# Neighbouring lanes get one channel of two taps, which one instruction multiplies and adds. Lane 16
# is a zero.
_PAIRS = [0, 3, 1, 4, 2, 5, 16, 16, 6, 9, 7, 10, 8, 11, 16, 16]

Weights = NDArray[np.int16]
Words = NDArray[np.int32]  # Between the passes, a pixel is one word with red in its lowest byte.


@native
def resize(
    pixels: Bytes,
    crops: Crops,
    size: tuple[int, int],
    filter: tuple[bool, bool],
    radii: Integers,
    colours: Floats | None,
    affine: store_cpu.Affine,
    encoding: int,
    out: store_cpu.Halves,
) -> None:
    """Resize, recolour by the rows of `colours`, and store. With None, no colour is compiled."""
    (height, width), (cubic, antialias) = size, filter
    band = _BAND if colours is None else height
    levels, spare = np.empty(3 * band * width, f32), np.empty(store_cpu.SPARE, f32)
    sums = np.empty((3, width), np.int32)
    for i in range(len(crops)):
        crop = crops[i]
        row, frame = int(crop[ROW]) // out.shape[2], int(crop[ROW]) % out.shape[2]
        if not 0 <= row < len(out):
            raise IndexError("A crop's row is outside the batch.")
        middle = _across(pixels, crop, width, cubic, antialias)
        firsts, weights, precision = _weights(crop[ROWS:], height, cubic, antialias)
        for top in range(0, height, band):
            planes = levels[: 3 * min(band, height - top) * width]
            for y in range(top, min(top + band, height)):
                _down(middle, firsts[y], weights[y], precision, sums)
                _round(sums, precision, planes, (y - top) * width)
            if colours is not None:
                recolour(planes, height, width, radii, colours[row])
            store_cpu.store(planes, affine, encoding, spare, out[row], frame, top * width)


@allocating
def _weights(
    axis: NDArray[np.float64], count: int, cubic: bool, antialias: bool
) -> tuple[Integers, Weights, int]:
    """Each output pixel's first tap, and its weights in units of 2**-precision."""
    size, origin, step = int(axis[0]), axis[1], axis[2]
    stretch = max(abs(step), 1.0) if antialias else 1.0
    support = stretch * (2.0 if cubic else 1.0)
    taps = -(-min(math.ceil(2 * support), size) // _GROUP) * _GROUP
    firsts, exact, largest = np.zeros(count, np.int64), np.zeros((count, taps)), 0.0
    for i in range(count):
        centre = origin + (i + 0.5) * step
        if 0 < centre < size:
            first, total = max(min(int(centre - support + 0.5), size - taps), 0), 0.0
            for tap in range(min(taps, size - first)):
                exact[i, tap] = _filter(abs(first + tap + 0.5 - centre) / stretch, cubic)
                total += exact[i, tap]
            for tap in range(taps):
                exact[i, tap] /= total
                largest = max(largest, exact[i, tap])
            firsts[i] = first
    precision, weights = _MAX_PRECISION, np.empty((count, taps), np.int16)
    while largest * (1 << precision) > 32766:
        precision -= 1
    for i in range(count):
        # The running sum is rounded, so that the weights add up to 1 however many they are.
        total, before = 0.0, 0
        for tap in range(taps):
            total += exact[i, tap]
            rounded = math.floor(total * (1 << precision) + 0.5)
            weights[i, tap], before = rounded - before, rounded
    return firsts, weights, precision


@inlined
def _filter(x: float, cubic: bool) -> float:
    if not cubic:
        return max(1.0 - x, 0.0)
    if x < 1.0:  # Keys' cubic with a = -0.5, as in Pillow.
        return (1.5 * x - 2.5) * x * x + 1.0
    return ((2.5 - 0.5 * x) * x - 4.0) * x + 2.0 if x < 2.0 else 0.0


@allocating
def _across(pixels: Bytes, crop: Crops, width: int, cubic: bool, antialias: bool) -> Words:
    """The first pass."""
    start, stride, rows = int(crop[OFFSET]), int(crop[STRIDE]), int(crop[ROWS])
    firsts, weights, precision = _weights(crop[COLUMNS:], width, cubic, antialias)
    for first in firsts:  # numba's bounds checks do not see `_dot`, whose last load has 4 to spare.
        end = start + (rows - 1) * stride + 3 * (first + weights.shape[1]) + 4
        if start < 0 or end > len(pixels):
            raise IndexError("A crop reaches out of its buffer.")
    groups = weights.shape[1] // _GROUP
    spread = np.empty((width, groups, 16), np.int16)
    for x in range(width):
        for group in range(groups):
            for lane in range(16):
                spread[x, group, lane] = weights[x, _GROUP * group + lane // 8 * 2 + lane % 2]
    middle = np.empty((rows + 1, width), np.int32)
    for y in range(0, rows, 2):
        upper, below = address(pixels) + start + y * stride, stride if y + 1 < rows else 0
        _two_rows(upper, below, firsts, spread, precision, middle[y])
    return middle[:rows]


@helper
def _two_rows(
    upper: int, below: int, firsts: Integers, spread: Weights, precision: int, out: Words
) -> None:
    groups, weights, target, pitch = spread.shape[1], address(spread), address(out), 4 * len(out)
    if groups == 1:  # Up to twofold shrinking, which is the usual case, has no inner loop.
        for x in range(len(firsts)):
            source = upper + 3 * firsts[x]
            _dot(source, below, weights + 32 * x, 1, precision, target + 4 * x, pitch)
        return
    for x in range(len(firsts)):
        source = upper + 3 * firsts[x]
        _dot(source, below, weights + 32 * groups * x, groups, precision, target + 4 * x, pitch)


@intrinsic
def _dot(
    _: Any, source: Any, below: Any, weights: Any, groups: Any, shift: Any, target: Any, pitch: Any
) -> Any:
    """Store a pixel and the one under it. In portable vectors, which numba has no words for."""

    def write(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        source, below, weights, groups, shift, target, pitch = arguments
        i8, i16, i32, i64, vector = (*map(ir.IntType, (8, 16, 32, 64)), ir.VectorType)
        eight, sixteen = vector(i32, 8), vector(i32, 16)

        def load(start: Any, index: Any, step: int, kind: Any) -> Any:
            at = code.add(start, code.mul(index, i64(step)))
            return code.load(code.inttoptr(at, kind.as_pointer()), align=1)

        def pick(lanes: list[int], values: Any, more: Any = None) -> Any:
            more = values.type(None) if more is None else more
            return code.shuffle_vector(values, more, vector(i32, len(lanes))(lanes))

        totals = [alloca_once_value(code, eight(None)) for _ in range(2)]
        with for_range(code, groups) as loop:
            factors = code.sext(load(weights, loop.index, 32, vector(i16, 16)), sixteen)
            for total, line in zip(totals, (source, code.add(source, below)), strict=True):
                levels = pick(_PAIRS, load(line, loop.index, 3 * _GROUP, vector(i8, 16)))
                products = code.mul(code.zext(levels, sixteen), factors)
                sums = code.add(*(pick([*range(odd, 16, 2)], products) for odd in (0, 1)))
                code.store(code.add(code.load(total), sums), total)
        both = [code.load(total) for total in totals]
        value = code.add(
            *(pick([at + n for n in (0, 1, 2, 3, 8, 9, 10, 11)], *both) for at in (0, 4))
        )
        shift = pick([0] * 8, code.insert_element(eight(None), code.trunc(shift, i32), i32(0)))
        half = code.lshr(code.shl(eight(1), shift), eight(1))
        value = code.ashr(code.add(value, half), shift)
        for test, limit in ("<", 0), (">", 255):
            value = code.select(code.icmp_signed(test, value, eight(limit)), eight(limit), value)
        words = code.bitcast(code.trunc(value, vector(i8, 8)), vector(i32, 2))
        for i, at in enumerate((target, code.add(target, pitch))):
            code.store(code.extract_element(words, i32(i)), code.inttoptr(at, i32.as_pointer()))

    return void(*[source] * 7), write


@helper
def _down(middle: Words, first: int, weights: Weights, precision: int, sums: Words) -> None:
    """The second pass for one row."""
    red, green, blue, last = sums[0], sums[1], sums[2], len(middle) - 1
    for x in range(len(red)):
        red[x] = green[x] = blue[x] = 1 << precision >> 1
    for tap in range(0, len(weights), 2):
        p, q = weights[tap], weights[tap + 1]
        if p or q:
            a, b = middle[min(first + tap, last)], middle[min(first + tap + 1, last)]
            for x in range(len(red)):
                one, other = a[x], b[x]
                red[x] += (one & 255) * p + (other & 255) * q
                green[x] += (one >> 8 & 255) * p + (other >> 8 & 255) * q
                blue[x] += (one >> 16 & 255) * p + (other >> 16 & 255) * q


@helper
def _round(sums: Words, precision: int, planes: Floats, at: int) -> None:
    for channel in range(3):
        source, target = sums[channel], planes[channel * (len(planes) // 3) + at :]
        for x in range(len(source)):
            # The casts keep numba from widening to 64 bits.
            level = np.int32(np.uint32(max(source[x], np.int32(0))) >> np.uint32(precision & 31))
            target[x] = min(level, np.int32(255))
