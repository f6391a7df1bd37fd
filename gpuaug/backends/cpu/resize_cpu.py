"""The CPU's fused pass for many crops at once. Its resize is Pillow's two fixed-point passes.

torch's uint8 resize would take the GIL back for each image, and has no fractional origin.
The pass across always comes first, as in the kernel, though Pillow 13 may start with the other.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.backends.cpu import layouts_cpu, store_cpu
from gpuaug.backends.cpu.intrinsics import (
    LOAD,
    LOW_BITS,
    PRECISION,
    ROWS,
    address_of,
    call_operation,
    dot,
)
from gpuaug.core.native.decorators import (
    Bytes,
    Integers,
    address,
    allocating,
    helper,
    inlined,
    native,
)
from gpuaug.core.values.geometry import (
    ACROSS,
    AXIS_ORIGIN,
    AXIS_SIZE,
    AXIS_STEP,
    BILINEAR,
    BOX,
    DOWN,
    LANCZOS,
    NEAREST,
    OFFSET,
    ROW,
    STRIDE,
    Crops,
    record_type,
)
from gpuaug.core.values.spans import CONSTANT, folded
from gpuaug.core.values.step import ERASURE_COLUMNS, WARP_COLUMNS, Floats, PixelProgram, Planes, f32

# Taps are read in pairs, by loads that are wider than those. So a buffer must go on this far after
# a crop.
OVERREAD = LOAD
_BAND = 16  # Rows that stay in the processor's cache between the second pass and the store.
_TIE = 1e-7  # A centre between two pixels takes the later one, however it was rounded.

Weights = NDArray[np.int32]
SplitWeights = NDArray[np.int16]  # [pixels, pairs of taps, low or high, tap], as `dot` takes them.
Words = NDArray[np.int32]  # Between the passes, a pixel is one word with red in its lowest byte.

# An operation's machine code, its radii, and whether it warps.
_COMPILED = record_type("address", "down", "across", "warps")

Compiled = tuple[NDArray[Any], int]  # A program's operations, and how many substeps it has.


@native
def resize(
    pixels: Bytes,
    crops: Crops,
    places: layouts_cpu.Places,
    filter: tuple[int, bool, bool, int, tuple[int, ...]],
    program: Compiled,
    table: Floats,
    boxes: int,
    affines: store_cpu.Affine,
    encoding: store_cpu.Encoding,
    patching: layouts_cpu.Patching,
    out: store_cpu.Memory,
) -> None:
    """Resize each crop, recolour it by its row of the table, erase its `boxes`, and store it.

    `filter` is a `Filter` as a plain tuple, which numba takes faster. `affines` holds the images'
    and the padding's.
    """
    lobes, antialias, random, mode, fill = filter
    _, substeps = program
    _, itemsize, _, _, frames = encoding
    side = patching[0]
    drawn = table.shape[1] - boxes * ERASURE_COLUMNS  # The columns before the boxes.
    spare = np.empty(store_cpu.SPARE, f32)
    levels = np.empty(0, f32)
    for i in range(len(crops)):
        crop = crops[i]
        row, frame = divmod(int(crop[ROW]), frames)
        if not 0 <= row < len(places):
            raise IndexError("A crop's row is outside the batch.")
        place = places[row]
        layouts_cpu.check_place(place, encoding, patching, out)
        height, width = place.height, place.width
        band = height if substeps else side or _BAND  # An operation takes the whole image.
        if len(levels) < 3 * band * width:
            levels = np.empty(3 * band * width, f32)
        # Patches are cut from a band while it is in the processor's cache.
        target = np.empty(3 * band * width * itemsize, np.uint8) if side else out
        sums = np.empty((3, width), np.int32)
        if random:
            lobes = int(table[row, drawn - 1])
        across = _weights(crop[ACROSS:], width, lobes, antialias, mode)
        middle = _across(pixels, crop, across)
        firsts, weights = _weights(crop[DOWN:], height, lobes, antialias, mode)
        for top in range(0, height, band):
            rows = min(band, height - top)
            planes = levels[: 3 * rows * width]
            for y in range(top, top + rows):
                _down(middle, firsts[y], weights[y], sums)
                if fill != (0, 0, 0):
                    _fill(sums, weights[y], across[1], fill)
                _round(sums, planes, (y - top) * width)
            if substeps:
                _recolour(planes.reshape(3, height, width), program, table[row, :drawn])
            surface = 0, width, rows * width
            if not side:
                surface = layouts_cpu.surface_at(
                    place, encoding, frame, place.top + top, place.left
                )
            store_cpu.store(planes, width, affines[0], encoding, spare, target, surface)
            if boxes:
                erasures = table[row, drawn:]
                span = top, top + rows
                store_cpu.erase(erasures, span, width, encoding, spare, target, surface)
            if side:
                layouts_cpu.cut(target, top, rows, place, encoding, patching, out)
        if place.rows > height or place.columns > width:
            layouts_cpu.pad(place, frame, affines[1], encoding, spare, out)


@allocating
def _weights(
    axis: NDArray[np.float64], count: int, lobes: int, antialias: bool, mode: int
) -> tuple[Integers, Weights]:
    """Each output pixel's first tap, and an even number of weights, rounded as Pillow rounds them.

    Taps beyond the filter's reach have weight 0, as have all of a pixel in constant padding.
    An axis that keeps its size gets weights of 1 and 0, which equals Pillow's skipping of its pass.
    """
    size = int(axis[AXIS_SIZE])
    origin = axis[AXIS_ORIGIN]
    step = axis[AXIS_STEP]
    stretch = max(abs(step), 1.0) if antialias else 1.0
    shrink = 1.0 / stretch
    support = stretch * (0.5 if lobes == BOX else max(lobes, 1))
    taps = min(math.ceil(2 * support), size)
    firsts = np.zeros(count, np.int64)
    weights = np.zeros((count, taps + taps % 2), np.int32)
    exact = np.empty(taps)
    for i in range(count):
        centre = origin + (i + 0.5) * step
        if mode != CONSTANT and not 0 < centre < size:
            pixel = folded(math.floor(centre / abs(step)), round(size / abs(step)), mode)
            centre = (pixel + 0.5) * abs(step)
        if 0 < centre < size:
            if lobes == NEAREST:
                centre = math.floor(centre + _TIE) + 0.5
            elif lobes == BOX:
                centre, support = _box(centre, abs(step), size)
                shrink = 0.5 / support
            first = max(min(int(centre - support + 0.5), size - taps), 0)
            total = 0.0
            for tap in range(taps):
                exact[tap] = _filter(abs(first + tap - centre + 0.5) * shrink, lobes)
                total += exact[tap]
            for tap in range(taps):
                units = exact[tap] / total * (1 << PRECISION)
                weights[i, tap] = int(units + math.copysign(0.5, units))
            firsts[i] = first
    return firsts, weights


@inlined
def _box(centre: float, step: float, size: int) -> tuple[float, float]:
    """The middle of the whole pixels that a box takes, and half of their number.

    A pixel centred on a box's edge goes wherever Pillow's rounding errors send it, so this repeats
    Pillow's arithmetic. That needs a crop which begins where the resize does.
    """
    on_grid = (math.floor(centre / step) + 0.5) * step
    centre = on_grid if abs(on_grid - centre) < _TIE else centre + _TIE
    stretch = max(step, 1.0)
    first = max(int(centre - 0.5 * stretch + 0.5), 0)
    stop = min(int(centre + 0.5 * stretch + 0.5), size)
    first += (first - centre + 0.5) * (1.0 / stretch) <= -0.5
    stop -= (stop - 1 - centre + 0.5) * (1.0 / stretch) > 0.5
    count = max(stop - first, 1)
    return min(first, size - 1) + 0.5 * count, 0.5 * count


@inlined
def _filter(x: float, lobes: int) -> float:
    if lobes <= BILINEAR:
        return max(1.0 - x, 0.0)
    if lobes == BOX:
        return 1.0 if x <= 0.5 else 0.0
    if lobes == LANCZOS:
        return _sinc(x) * _sinc(x / 3) if x < 3.0 else 0.0
    if x < 1.0:  # Keys' cubic with a = -0.5, as in Pillow.
        return (1.5 * x - 2.5) * x * x + 1.0
    return ((2.5 - 0.5 * x) * x - 4.0) * x + 2.0 if x < 2.0 else 0.0


@inlined
def _sinc(x: float) -> float:
    return math.sin(x * math.pi) / (x * math.pi) if x else 1.0


@helper
def _fill(sums: Words, down: Weights, across: Weights, fill: tuple[int, ...]) -> None:
    """Colour the padding in one row. Its pixels are those without weights."""
    is_padding = not down.any()
    for x in range(len(across)):
        if is_padding or not across[x].any():
            for channel in range(3):
                sums[channel, x] = fill[channel] << PRECISION


@allocating
def _across(pixels: Bytes, crop: Crops, across: tuple[Integers, Weights]) -> Words:
    """The first pass: every row of the crop, resized across."""
    start = int(crop[OFFSET])
    stride = int(crop[STRIDE])
    rows = int(crop[DOWN + AXIS_SIZE])
    firsts, weights = across
    width, taps = weights.shape
    bottom = start + (rows - 1) * stride
    for first in firsts:  # numba's bounds checks do not cover `dot`.
        if start < 0 or bottom + 3 * (first + taps - 2) + LOAD > len(pixels):
            raise IndexError("A crop reaches out of its buffer.")
    parts = np.empty((width, taps // 2, 2, 2), np.int16)
    for x in range(width):
        for tap in range(taps):
            parts[x, tap >> 1, 0, tap & 1] = weights[x, tap] & (1 << LOW_BITS) - 1
            parts[x, tap >> 1, 1, tap & 1] = weights[x, tap] >> LOW_BITS
    middle = np.empty((rows + ROWS - 1, width), np.int32)
    last = address(pixels) + bottom
    for y in range(0, rows, ROWS):
        top = address(pixels) + start + y * stride
        below = min(top + stride, last), min(top + 2 * stride, last), min(top + 3 * stride, last)
        lines = (top, *below)
        # With a constant number of pairs, the usual scales get code that has no inner loop.
        if taps == 2:
            _rows_across(lines, firsts, parts, 1, middle[y])
        elif taps == 4:
            _rows_across(lines, firsts, parts, 2, middle[y])
        else:
            _rows_across(lines, firsts, parts, taps // 2, middle[y])
    return middle[:rows]


@inlined
def _rows_across(
    lines: tuple[int, ...], firsts: Integers, parts: SplitWeights, pairs: int, out: Words
) -> None:
    """Resize the rows at the addresses `lines` into the row `out` and those after it."""
    weights = address(parts)
    target = address(out)
    for x in range(len(firsts)):
        dot(lines, 3 * firsts[x], weights + 8 * pairs * x, pairs, target + 4 * x, 4 * len(out))


@helper
def _down(middle: Words, first: int, weights: Weights, sums: Words) -> None:
    """The second pass for one row."""
    red = sums[0]
    green = sums[1]
    blue = sums[2]
    last = len(middle) - 1
    for x in range(len(red)):
        red[x] = green[x] = blue[x] = 1 << PRECISION - 1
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
def _round(sums: Words, planes: Floats, at: int) -> None:
    for channel in range(3):
        source = sums[channel]
        target = planes[channel * (len(planes) // 3) + at :]
        for x in range(len(source)):
            # The casts keep numba from widening to 64 bits.
            level = np.int32(np.uint32(max(source[x], np.int32(0))) >> np.uint32(PRECISION))
            target[x] = min(level, np.int32(255))


def compile_program(program: PixelProgram) -> Compiled:
    """A program as `_recolour` takes it. The addresses in it hold in this process only."""
    rows = [
        (address_of(each.on_cpu, each.warps), *each.radii, each.warps)
        for each in program.operations
    ]
    return np.array(rows, _COMPILED), len(program.substeps)


@helper
def _recolour(planes: Planes, program: Compiled, drawn: Floats) -> None:
    """Run a program on one image, whose row of the table is `drawn`."""
    operations, substeps = program
    for substep in range(substeps):
        code = int(drawn[2 * substep])
        amount = drawn[2 * substep + 1]
        if not 0 <= code <= len(operations):
            raise IndexError("The table names an operation that the program lacks.")
        if code:
            operation = operations[code - 1]
            radii = operation.down, operation.across
            if operation.warps:
                warp = drawn[int(amount) : int(amount) + WARP_COLUMNS]
                call_operation(operation.address, planes, warp, radii)
            else:
                call_operation(operation.address, planes, amount, radii)
