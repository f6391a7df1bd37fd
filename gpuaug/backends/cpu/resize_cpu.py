"""The resize kernel's twin for the CPU: Pillow's two fixed-point passes, for many crops at once.

torch's uint8 resize takes the GIL back for each image, and cannot start at a fractional origin.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.backends.cpu import store_cpu
from gpuaug.backends.cpu.intrinsics import GROUP, address_of, call_operation, dot
from gpuaug.core.geometry import (
    ACROSS,
    AXIS_ORIGIN,
    AXIS_SIZE,
    AXIS_STEP,
    DOWN,
    OFFSET,
    ROW,
    STRIDE,
    Crops,
    record_type,
)
from gpuaug.core.native import Bytes, Integers, address, allocating, helper, inlined, native
from gpuaug.core.step import Floats, Operation, Planes, f32

# Taps are taken a GROUP at a time, and those that are not needed have weight 0. So a buffer must go
# on this far after a crop that is narrower than its taps.
OVERREAD = 16
_MAX_PRECISION = 22  # 255 times a bicubic's weights then fits 32 bits.
_BAND = 16  # Rows that stay in the processor's cache between the second pass and the store.

_COMPILED = record_type("address", "down", "across")  # An operation's machine code, and its radii.

Compiled = NDArray[Any]
Weights = NDArray[np.int16]
Words = NDArray[np.int32]  # Between the passes, a pixel is one word with red in its lowest byte.


def compile_operations(operations: Sequence[Operation]) -> Compiled:
    """For `resize`, and valid in this process only."""
    rows = [(address_of(each.on_cpu), *each.radii) for each in operations]
    return np.array(rows, _COMPILED)


@native
def resize(
    pixels: Bytes,
    crops: Crops,
    size: tuple[int, int],
    filter: tuple[bool, bool],
    operations: Compiled,
    table: Floats,
    affine: store_cpu.Affine,
    encoding: int,
    out: store_cpu.Halves,
) -> None:
    """Resize each crop, recolour it by its row of the `PixelProgram`'s table, and store it."""
    height, width = size
    cubic, antialias = filter
    band = height if len(operations) else _BAND  # An operation takes the whole image.
    levels = np.empty(3 * band * width, f32)
    spare = np.empty(store_cpu.SPARE, f32)
    sums = np.empty((3, width), np.int32)
    for i in range(len(crops)):
        crop = crops[i]
        row, frame = divmod(int(crop[ROW]), out.shape[2])
        if not 0 <= row < len(out):
            raise IndexError("A crop's row is outside the batch.")
        middle = _across(pixels, crop, width, cubic, antialias)
        firsts, weights, precision = _weights(crop[DOWN:], height, cubic, antialias)
        for top in range(0, height, band):
            planes = levels[: 3 * min(band, height - top) * width]
            for y in range(top, min(top + band, height)):
                _down(middle, firsts[y], weights[y], precision, sums)
                _round(sums, precision, planes, (y - top) * width)
            if len(operations):
                _recolour(planes.reshape(3, height, width), operations, table[row])
            store_cpu.store(planes, affine, encoding, spare, out[row], frame, top * width)


@helper
def _recolour(planes: Planes, operations: Compiled, pairs: Floats) -> None:
    for substep in range(len(pairs) // 2):
        code = int(pairs[2 * substep])
        amount = pairs[2 * substep + 1]
        if not 0 <= code <= len(operations):
            raise IndexError("The table names an operation that the program lacks.")
        if code:
            operation = operations[code - 1]
            call_operation(operation.address, planes, amount, (operation.down, operation.across))


@allocating
def _weights(
    axis: NDArray[np.float64], count: int, cubic: bool, antialias: bool
) -> tuple[Integers, Weights, int]:
    """Each output pixel's first tap, and its weights in units of 2**-precision."""
    size = int(axis[AXIS_SIZE])
    origin = axis[AXIS_ORIGIN]
    step = axis[AXIS_STEP]
    stretch = max(abs(step), 1.0) if antialias else 1.0
    support = stretch * (2.0 if cubic else 1.0)
    taps = -(-min(math.ceil(2 * support), size) // GROUP) * GROUP
    firsts = np.zeros(count, np.int64)
    exact = np.zeros((count, taps))
    largest = 0.0
    for i in range(count):
        centre = origin + (i + 0.5) * step
        if 0 < centre < size:
            first = max(min(int(centre - support + 0.5), size - taps), 0)
            total = 0.0
            for tap in range(min(taps, size - first)):
                exact[i, tap] = _filter(abs(first + tap + 0.5 - centre) / stretch, cubic)
                total += exact[i, tap]
            for tap in range(taps):
                exact[i, tap] /= total
                largest = max(largest, exact[i, tap])
            firsts[i] = first
    precision = _MAX_PRECISION
    while largest * (1 << precision) > 32766:  # A weight, rounded up, must fit 16 signed bits.
        precision -= 1
    weights = np.empty((count, taps), np.int16)
    for i in range(count):
        # The running sum is rounded, so that the weights add up to 1 however many they are.
        total = 0.0
        before = 0
        for tap in range(taps):
            total += exact[i, tap]
            rounded = math.floor(total * (1 << precision) + 0.5)
            weights[i, tap] = rounded - before
            before = rounded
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
    """The first pass: every row of the crop, resized across."""
    start = int(crop[OFFSET])
    stride = int(crop[STRIDE])
    rows = int(crop[DOWN + AXIS_SIZE])
    firsts, weights, precision = _weights(crop[ACROSS:], width, cubic, antialias)
    # numba's bounds checks do not cover `dot`, whose last load reads 4 bytes beyond its taps.
    for first in firsts:
        end = start + (rows - 1) * stride + 3 * (first + weights.shape[1]) + 4
        if start < 0 or end > len(pixels):
            raise IndexError("A crop reaches out of its buffer.")
    groups = weights.shape[1] // GROUP
    spread = np.empty((width, groups, 16), np.int16)  # The weights in the lanes that `dot` uses.
    for x in range(width):
        for group in range(groups):
            for lane in range(16):
                spread[x, group, lane] = weights[x, GROUP * group + lane // 8 * 2 + lane % 2]
    middle = np.empty((rows + 1, width), np.int32)
    for y in range(0, rows, 2):
        upper = address(pixels) + start + y * stride
        below = stride if y + 1 < rows else 0
        _two_rows(upper, below, firsts, spread, precision, middle[y])
    return middle[:rows]


@helper
def _two_rows(
    upper: int, below: int, firsts: Integers, spread: Weights, precision: int, out: Words
) -> None:
    groups = spread.shape[1]
    weights = address(spread)
    target = address(out)
    pitch = 4 * len(out)
    if groups == 1:  # Up to twofold shrinking, which is the usual case, has no inner loop.
        for x in range(len(firsts)):
            source = upper + 3 * firsts[x]
            dot(source, below, weights + 32 * x, 1, precision, target + 4 * x, pitch)
        return
    for x in range(len(firsts)):
        source = upper + 3 * firsts[x]
        dot(source, below, weights + 32 * groups * x, groups, precision, target + 4 * x, pitch)


@helper
def _down(middle: Words, first: int, weights: Weights, precision: int, sums: Words) -> None:
    """The second pass for one row."""
    red = sums[0]
    green = sums[1]
    blue = sums[2]
    last = len(middle) - 1
    for x in range(len(red)):
        red[x] = green[x] = blue[x] = 1 << precision >> 1
    for tap in range(0, len(weights), 2):
        p = weights[tap]
        q = weights[tap + 1]
        if p or q:
            a = middle[min(first + tap, last)]
            b = middle[min(first + tap + 1, last)]
            for x in range(len(red)):
                one = a[x]
                other = b[x]
                red[x] += (one & 255) * p + (other & 255) * q
                green[x] += (one >> 8 & 255) * p + (other >> 8 & 255) * q
                blue[x] += (one >> 16 & 255) * p + (other >> 16 & 255) * q


@helper
def _round(sums: Words, precision: int, planes: Floats, at: int) -> None:
    for channel in range(3):
        source = sums[channel]
        target = planes[channel * (len(planes) // 3) + at :]
        for x in range(len(source)):
            # The casts keep numba from widening to 64 bits.
            level = np.int32(np.uint32(max(source[x], np.int32(0))) >> np.uint32(precision & 31))
            target[x] = min(level, np.int32(255))
