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

from gpuaug.geometry import COLUMNS, OFFSET, ROW, ROWS, STRIDE, Crops
from gpuaug.native import Bytes, Integers, address, allocating, helper, inlined, intrinsic, native

_GROUP = 4  # Taps are taken four at a time, and those that are not needed have weight 0.
OVERREAD = 16  # So a buffer must go on for this many bytes after its last crop.
_MAX_PRECISION = 22  # 255 times a bicubic's weights then fits 32 bits.

Weights = NDArray[np.int16]


@native
def resize(
    pixels: Bytes,
    crops: Crops,
    height: int,
    width: int,
    cubic: bool,
    antialias: bool,
    table: NDArray[Any],
    out: NDArray[Any],
) -> None:
    """Write table[channel, level] into `out`: [B, 3, T, H * W], or [B, 1, T, H * W * 3]."""
    line = np.empty(3 * width, np.uint8)
    for crop in crops:
        middle = _across(pixels, crop, width, cubic, antialias)
        firsts, weights, precision = _weights(crop[ROWS:], height, cubic, antialias)
        sums, (batch, frame) = np.empty(3 * width, np.int32), divmod(int(crop[ROW]), out.shape[2])
        for y in range(height):
            _down(middle, firsts[y], weights[y], precision, sums, line)
            _paint(line, table, out[batch], frame, y)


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
            first, total = min(max(int(centre - support + 0.5), 0), size - 1), 0.0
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
def _across(pixels: Bytes, crop: Crops, width: int, cubic: bool, antialias: bool) -> Bytes:
    """The first pass: [crop's rows, 3 * width + 1]. The last byte takes what `_dot` spills."""
    start, stride, rows = int(crop[OFFSET]), int(crop[STRIDE]), int(crop[ROWS])
    if start < 0 or start + (rows - 1) * stride + 3 * crop[COLUMNS] + OVERREAD > len(pixels):
        raise IndexError("A crop reaches out of its buffer.")
    firsts, weights, precision = _weights(crop[COLUMNS:], width, cubic, antialias)
    groups = weights.shape[1] // _GROUP
    spread = np.empty((width, groups, 16), np.int16)
    for x in range(width):
        for group in range(groups):
            for lane in range(16):
                spread[x, group, lane] = weights[x, _GROUP * group + lane // 8 * 2 + lane % 2]
    middle = np.empty((rows, 3 * width + 1), np.uint8)
    for y in range(rows):
        _row(address(pixels) + start + y * stride, firsts, spread, precision, middle[y])
    return middle


@helper
def _row(source: int, firsts: Integers, spread: Weights, precision: int, out: Bytes) -> None:
    groups, weights, target = spread.shape[1], address(spread), address(out)
    if groups == 1:  # Up to twofold shrinking, which is the usual case, has no inner loop.
        for x in range(len(firsts)):
            _dot(source + 3 * firsts[x], weights + 32 * x, 1, precision, target + 3 * x)
        return
    for x in range(len(firsts)):
        _dot(source + 3 * firsts[x], weights + 32 * groups * x, groups, precision, target + 3 * x)


@intrinsic
def _dot(_: Any, source: Any, weights: Any, groups: Any, precision: Any, target: Any) -> Any:
    """Store one RGB pixel and a spare byte. In portable vectors, which numba has no words for."""

    def write(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        source, weights, groups, precision, target = arguments
        i8, i16, i32, i64, vector = (*map(ir.IntType, (8, 16, 32, 64)), ir.VectorType)

        def load(start: Any, index: Any, step: int, kind: Any) -> Any:
            at = code.add(start, code.mul(index, i64(step)))
            return code.load(code.inttoptr(at, kind.as_pointer()), align=1)

        def pick(values: Any, lanes: Any) -> Any:
            return code.shuffle_vector(values, values.type(None), vector(i32, len(lanes))(lanes))

        total = alloca_once_value(code, vector(i32, 8)(None))
        with for_range(code, groups) as loop:
            # Neighbouring lanes hold one channel of two taps, which one instruction multiplies
            # and adds. Lane 16 is a zero.
            pairs = [0, 3, 1, 4, 2, 5, 16, 16, 6, 9, 7, 10, 8, 11, 16, 16]
            levels = pick(load(source, loop.index, 3 * _GROUP, vector(i8, 16)), pairs)
            factors = code.sext(load(weights, loop.index, 32, vector(i16, 16)), vector(i32, 16))
            products = code.mul(code.zext(levels, vector(i32, 16)), factors)
            sums = code.add(*(pick(products, [*range(odd, 16, 2)]) for odd in (0, 1)))
            code.store(code.add(code.load(total), sums), total)
        four = vector(i32, 4)
        value = code.add(*(pick(code.load(total), [*range(at, at + 4)]) for at in (0, 4)))
        shift = pick(code.insert_element(four(None), code.trunc(precision, i32), i32(0)), [0] * 4)
        half = code.lshr(code.shl(four(1), shift), four(1))
        value = code.ashr(code.add(value, half), shift)
        for test, limit in ("<", 0), (">", 255):
            value = code.select(code.icmp_signed(test, value, four(limit)), four(limit), value)
        packed = code.trunc(value, vector(i8, 4))
        code.store(packed, code.inttoptr(target, packed.type.as_pointer()), align=1)

    return void(*[source] * 5), write


@helper
def _down(
    middle: Bytes,
    first: int,
    weights: Weights,
    precision: int,
    sums: NDArray[np.int32],
    line: Bytes,
) -> None:
    """The second pass for one row. The casts keep numba from widening to 64 bits."""
    i32, last, shift = np.int32, len(middle) - 1, precision & 31
    for i in range(len(sums)):
        sums[i] = 1 << shift >> 1
    for tap in range(0, len(weights), _GROUP):
        a, b = middle[min(first + tap, last)], middle[min(first + tap + 1, last)]
        c, d = middle[min(first + tap + 2, last)], middle[min(first + tap + 3, last)]
        p, q, r, s = weights[tap], weights[tap + 1], weights[tap + 2], weights[tap + 3]
        for i in range(len(sums)):
            sums[i] += i32(a[i]) * p + i32(b[i]) * q + i32(c[i]) * r + i32(d[i]) * s
    for i in range(len(sums)):
        line[i] = min(max(i32(sums[i] >> shift), i32(0)), i32(255))


@helper
def _paint(line: Bytes, table: NDArray[Any], out: NDArray[Any], frame: int, y: int) -> None:
    width, red, green, blue = len(line) // 3, table[0], table[1], table[2]
    if len(out) == 1:
        row = out[0, frame][3 * width * y :]
        for x in range(width):
            row[3 * x], row[3 * x + 1] = red[line[3 * x]], green[line[3 * x + 1]]
            row[3 * x + 2] = blue[line[3 * x + 2]]
        return
    r, g, b = out[0, frame][width * y :], out[1, frame][width * y :], out[2, frame][width * y :]
    for x in range(width):
        r[x], g[x], b[x] = red[line[3 * x]], green[line[3 * x + 1]], blue[line[3 * x + 2]]
