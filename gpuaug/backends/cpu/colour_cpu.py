"""The colour kernels' twin for the CPU. An image is three planes of float32 levels, end to end.

Every hot loop runs from 0 over flat slices, which is what LLVM vectorizes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.backends.cpu.store_cpu import Floats, f32, normalize
from gpuaug.core.native import Integers, allocating, helper, inlined
from gpuaug.transforms.colour.recolouring import Operation

_BRIGHTNESS, _SATURATION, _HUE, _SOLARIZE, _CONTRAST, _BLUR = map(int, list(Operation)[1:])

_BLOCK = 1024  # Values that are swept several times while they are in the first-level cache.
_REACH = 5.0  # In sigmas. The taps beyond weigh under a thousandth of a level in all.


@allocating
def recolour(levels: Floats, height: int, width: int, radii: Integers, drawn: Floats) -> None:
    """`drawn` is the sample's row of `Recolouring.draw`, and `radii` has each slot's two."""
    for slot in range(len(radii)):
        operation, amount = drawn[2 * slot], drawn[2 * slot + 1]
        if operation != _BLUR:
            _adjust(levels, operation, amount)
            continue
        reach = _REACH * amount
        down, across = int(min(radii[slot, 0], reach)), int(min(radii[slot, 1], reach))
        weights = np.empty(max(down, across) + 1, f32)
        padded = np.empty((height + 2 * down) * (width + 2 * across), f32)
        spare = np.empty(len(padded), f32)
        for channel in range(3):
            plane = levels[channel * height * width :]
            _blur(plane, height, width, amount, down, across, weights, padded, spare)


@helper
def _adjust(levels: Floats, operation: f32, amount: f32) -> None:
    area = len(levels) // 3
    r, g, b = levels[:area], levels[area:], levels[2 * area :]
    if operation == _BRIGHTNESS:
        _scale(levels, amount, f32(0))
    elif operation == _CONTRAST:
        _scale(levels, amount, _mean(r, g, b))
    elif operation == _SATURATION:
        _saturate(r, g, b, amount)
    elif operation == _HUE:
        _turn_hue(r, g, b, amount)
    elif operation == _SOLARIZE:
        _solarize(levels, amount)


@inlined
def _clamp(value: f32, most: f32) -> f32:
    value = value if value > f32(0) else f32(0)
    return value if value < most else most


@inlined
def _luma(r: f32, g: f32, b: f32) -> f32:
    return f32(0.2989) * r + f32(0.587) * g + f32(0.114) * b


@helper
def _mean(r: Floats, g: Floats, b: Floats) -> f32:
    total = 0  # In fixed point, because a sum of floats may not be reordered into vectors.
    for i in range(len(r)):
        total += int(np.int32(_luma(r[i], g[i], b[i]) * f32(2**16)))
    return f32(total / 2**16 / len(r))


@helper
def _scale(levels: Floats, factor: f32, centre: f32) -> None:
    offset = centre * (f32(1) - factor)
    for i in range(len(levels)):
        levels[i] = _clamp(levels[i] * factor + offset, f32(255))


@helper
def _saturate(r: Floats, g: Floats, b: Floats, factor: f32) -> None:
    for i in range(len(r)):
        red, green, blue = r[i], g[i], b[i]
        offset = _luma(red, green, blue) * (f32(1) - factor)
        r[i] = _clamp(red * factor + offset, f32(255))
        g[i] = _clamp(green * factor + offset, f32(255))
        b[i] = _clamp(blue * factor + offset, f32(255))


@helper
def _turn_hue(r: Floats, g: Floats, b: Floats, turns: f32) -> None:
    """Hue is counted in sixths of a turn times the chroma, which spares every division."""
    sixths = f32(6) * turns
    for i in range(len(r)):
        red, green, blue = r[i], g[i], b[i]
        most, least = (red, green) if red > green else (green, red)
        most = blue if blue > most else most
        least = blue if blue < least else least
        chroma = most - least
        hue = blue - red + f32(2) * chroma if green == most else red - green + f32(4) * chroma
        hue = (green - blue if red == most else hue) + sixths * chroma
        r[i] = least + _primary(hue - f32(3) * chroma, chroma)
        g[i] = least + _primary(hue + chroma, chroma)
        b[i] = least + _primary(hue - chroma, chroma)


@inlined
def _primary(distance: f32, chroma: f32) -> f32:
    """How much of a primary there is in a hue at `distance` from its complement, up to 9 sixths."""
    one_way = abs(distance)
    other_way = abs(f32(6) * chroma - one_way)
    return _clamp((one_way if one_way < other_way else other_way) - chroma, chroma)


@helper
def _solarize(levels: Floats, threshold: f32) -> None:
    for i in range(len(levels)):
        levels[i] = f32(255) - levels[i] if levels[i] >= threshold else levels[i]


@helper
def _blur(
    plane: Floats,
    height: int,
    width: int,
    sigma: f32,
    down: int,
    across: int,
    weights: Floats,
    padded: Floats,
    spare: Floats,
) -> None:
    """With a reflected border around it, the plane is filtered as one long line, twice."""
    pitch = width + 2 * across
    for y in range(height + 2 * down):
        mirrored = height - 1 - abs(height - 1 - abs(y - down))
        source, target = plane[mirrored * width :], padded[y * pitch :]
        _copy(source, target[across:], width)
        for x in range(1, across + 1):
            target[across - x], target[across + width - 1 + x] = source[x], source[width - 1 - x]
    _filter(padded, pitch, sigma, weights[: down + 1], spare[: height * pitch])
    _filter(spare, 1, sigma, weights[: across + 1], padded[: height * pitch - 2 * across])
    for y in range(height):
        source, target = padded[y * pitch :], plane[y * width :]
        for x in range(width):  # The rounded weights may add up to a little more than 1.
            target[x] = _clamp(source[x], f32(255))


@inlined
def _copy(source: NDArray[Any], target: Floats, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@helper
def _filter(source: Floats, stride: int, sigma: f32, weights: Floats, target: Floats) -> None:
    """target[i] is the Gaussian mean around source[i + radius * stride]."""
    radius = len(weights) - 1
    weights[0], total = 1, 1.0
    for tap in range(1, radius + 1):
        weights[tap] = np.exp(-0.5 * (tap / sigma) ** 2)
        total += 2 * weights[tap]
    for start in range(0, len(target), _BLOCK):
        sums, centre = target[start : start + _BLOCK], start + radius * stride
        normalize(source[centre:], f32(1 / total), f32(0), sums)
        for tap in range(1, radius + 1):
            weight = f32(weights[tap] / total)
            before, after = source[centre - tap * stride :], source[centre + tap * stride :]
            for i in range(len(sums)):
                sums[i] += weight * (before[i] + after[i])
