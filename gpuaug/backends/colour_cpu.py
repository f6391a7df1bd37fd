"""Recolours resized images on the CPU and writes them into the batch, without the GIL.

Every hot loop runs from 0 over flat float32 slices, which is what LLVM vectorizes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.native import helper, inlined, native
from gpuaug.transforms.recolouring import Operation, Recolouring

Floats = NDArray[np.float32]
f32 = np.float32

_FLOAT32, _FLOAT16, _BFLOAT16 = range(3)
_ENCODINGS = {torch.float32: _FLOAT32, torch.float16: _FLOAT16, torch.bfloat16: _BFLOAT16}
_BRIGHTNESS, _SATURATION, _HUE, _SOLARIZE, _CONTRAST, _BLUR = map(int, list(Operation)[1:])

_BLOCK = 1024  # Values that are swept several times while they are in the first-level cache.
_REACH = 5.0  # In sigmas. The taps beyond weigh under a thousandth of a level in all.


class Painter:
    """Runs one `Recolouring`, then writes level * gain + bias. Threads may share it."""

    def __init__(
        self, program: Recolouring, gain: Sequence[float], bias: Sequence[float], dtype: torch.dtype
    ) -> None:
        self._program, self._dtype = program, dtype
        self._radii = np.array([slot[1:] for slot in program.slots], np.int64).reshape(-1, 2)
        self._affine = np.array([gain, bias], f32)

    def paint(
        self,
        images: NDArray[np.uint8],
        numbers: NDArray[np.int64],
        table: Floats,
        out: NDArray[Any],
    ) -> None:
        """Recolour `images` [n, 3, H, W] into `out`, image i as frame t of row b.

        `numbers[i]` is b * T + t, and `table[b]` holds the parameters of row b. `out` is the
        batch's bits: [B, 3, T, H * W] if planar, or [B, 1, T, H * W * 3] if channels-last.
        """
        count, channels, height, width = images.shape
        rows, planes, _, length = out.shape
        self._program.check_size(height, width)
        if (
            (channels, planes * length) != (3, 3 * height * width)
            or (len(numbers), table.shape) != (count, (rows, self._program.width))
            or out.itemsize != self._dtype.itemsize
        ):
            raise ValueError(
                f"Images {images.shape}, {len(numbers)} numbers and a table {table.shape} do not "
                f"fit a batch {out.shape} of {out.dtype} that holds {self._dtype}."
            )
        # As halves, all three dtypes share one compilation.
        halves, encoding = out.view(np.uint16), _ENCODINGS[self._dtype]
        _paint(images, numbers, table, self._radii, self._affine, encoding, halves)


@native
def _paint(
    images: NDArray[np.uint8],
    numbers: NDArray[np.int64],
    table: Floats,
    radii: NDArray[np.int64],
    affine: Floats,
    encoding: int,
    out: NDArray[np.uint16],
) -> None:
    count, _, height, width = images.shape
    area, (_, planes, frames, _) = height * width, out.shape
    margin = 0
    for slot in range(len(radii)):
        margin = max(margin, radii[slot, 0], radii[slot, 1])
    levels, weights = np.empty(3 * area, f32), np.empty(margin + 1, f32)
    padded = np.empty(max((height + 2 * margin) * (width + 2 * margin), 3 * _BLOCK), f32)
    spare = np.empty(len(padded), f32)
    pixels = images.reshape(count, 3 * area)
    for image in range(count):
        row, frame = numbers[image] // frames, numbers[image] % frames
        if not 0 <= row < len(out):
            raise IndexError("An image's number is outside the batch.")
        _copy(pixels[image], levels, 3 * area)
        for slot in range(len(radii)):
            operation, amount = table[row, 2 * slot], table[row, 2 * slot + 1]
            if operation == _BLUR:
                reach = _REACH * amount
                down, across = int(min(radii[slot, 0], reach)), int(min(radii[slot, 1], reach))
                for channel in range(3):
                    plane = levels[channel * area :]
                    _blur(plane, height, width, amount, down, across, weights, padded, spare)
            else:
                _adjust(levels, operation, amount)
        for channel in range(planes):
            _write(levels, channel, planes == 3, affine, encoding, spare, out[row, channel, frame])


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


@helper
def _write(
    levels: Floats,
    channel: int,
    planar: bool,
    affine: Floats,
    encoding: int,
    spare: Floats,
    target: NDArray[np.uint16],
) -> None:
    """Fill `target` with one channel if planar, and else with all three."""
    area, per_pixel = len(levels) // 3, 1 if planar else 3
    for start in range(0, area, _BLOCK):
        first, count = start * per_pixel, min(_BLOCK, area - start) * per_pixel
        values = (target.view(f32)[first:] if encoding == _FLOAT32 else spare)[:count]
        source = levels[channel * area + start :]
        if planar:
            _normalize(source, affine[0, channel], affine[1, channel], values)
        else:
            _interleave(source, source[area:], source[2 * area :], affine, values)
        if encoding == _FLOAT16:
            _to_float16(values, target[first:])
        elif encoding == _BFLOAT16:
            _to_bfloat16(values, target[first:])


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
        _copy(padded[y * pitch :], plane[y * width :], width)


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
        _normalize(source[centre:], f32(1 / total), f32(0), sums)
        for tap in range(1, radius + 1):
            weight = f32(weights[tap] / total)
            before, after = source[centre - tap * stride :], source[centre + tap * stride :]
            for i in range(len(sums)):
                sums[i] += weight * (before[i] + after[i])


@helper
def _normalize(levels: Floats, gain: f32, bias: f32, values: Floats) -> None:
    for i in range(len(values)):
        values[i] = levels[i] * gain + bias


@helper
def _interleave(r: Floats, g: Floats, b: Floats, affine: Floats, values: Floats) -> None:
    gain0, gain1, gain2 = affine[0, 0], affine[0, 1], affine[0, 2]
    bias0, bias1, bias2 = affine[1, 0], affine[1, 1], affine[1, 2]
    for i in range(len(values) // 3):
        values[3 * i] = r[i] * gain0 + bias0
        values[3 * i + 1] = g[i] * gain1 + bias1
        values[3 * i + 2] = b[i] * gain2 + bias2


@helper
def _to_bfloat16(values: Floats, halves: NDArray[np.uint16]) -> None:
    for i in range(len(values)):
        bits = f32(values[i]).view(np.uint32)
        halves[i] = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16


@helper
def _to_float16(values: Floats, halves: NDArray[np.uint16]) -> None:
    """Adding 2**13 times the value's power of two makes the adder round it to 10 bits."""
    for i in range(len(values)):
        size = abs(values[i])
        size = size if size < f32(2**16) else f32(2**16)  # Which comes out as infinity.
        normal = size if size > f32(2**-14) else f32(2**-14)
        power = np.uint32(f32(normal).view(np.uint32) & 0x7F800000)
        rounded = f32(size + np.uint32(power).view(f32) * f32(2**13)).view(np.uint32)
        sign = f32(values[i]).view(np.uint32) >> 16 & 0x8000
        # The leading 1 is among the rounded bits, and adds one to the exponent.
        halves[i] = sign + (power >> 13) - (113 << 10) + (rounded & 0xFFF)
