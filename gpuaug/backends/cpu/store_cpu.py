"""The end of the CPU's pass: normalize, cast and store an image into its batch, and erase boxes."""

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core.native.decorators import allocating, helper
from gpuaug.core.values.step import ERASURE, Floats, f32

# The bytes of a batch. numba has no 16-bit floats, and as bytes all dtypes share one compilation.
Memory = NDArray[np.uint8]
Halves = NDArray[np.uint16]
# [2, 3]: each channel's gain and bias. In float64, so that level / 255 comes out as in ToTensor.
Affine = NDArray[np.float64]
_GAIN, _BIAS = range(2)

_FLOAT32, _FLOAT16, _BFLOAT16, _UINT8 = range(4)
_DTYPES = {
    torch.float32: _FLOAT32,
    torch.float16: _FLOAT16,
    torch.bfloat16: _BFLOAT16,
    torch.uint8: _UINT8,
}
# The dtype's number and its bytes, the values that lie side by side in a pixel, the planes of an
# image, and the frames of a clip.
Encoding = tuple[int, int, int, int, int]
# Where rows of pixels go: the first value, the pixels to the next row, and to the next plane.
Surface = tuple[int, int, int]

_BLOCK = 1024  # Pixels that are swept twice while they are in the first-level cache.
SPARE = 3 * _BLOCK

_KEY_STRIDE = 0x61C88647
_WORD = 0xFFFFFFFF


def encoding_of(dtype: torch.dtype, planar: bool, channels: int = 3, frames: int = 1) -> Encoding:
    per_pixel, planes = (1, channels) if planar else (channels, 1)
    return _DTYPES[dtype], dtype.itemsize, per_pixel, planes, frames


def memory_of(images: torch.Tensor, planar: bool) -> Memory:
    """A view of a batch that is contiguous, or else has its second axis last in memory."""
    ordered = images if planar or images.ndim < 4 else images.movedim(1, -1)
    return ordered.view(-1).view(torch.uint8).numpy()


@helper
def store(
    levels: Floats,
    width: int,
    affine: Affine,
    encoding: Encoding,
    spare: Floats,
    out: Memory,
    surface: Surface,
) -> None:
    """Write three planes of levels, whose rows have this `width`."""
    area = len(levels) // 3
    dtype, itemsize, per_pixel, planes, _ = encoding
    origin, pitch, plane = surface
    run = area if pitch == width else width  # The pixels that lie end to end.
    for channel in range(planes):
        for line in range(area // run):
            for start in range(0, run, _BLOCK):
                first = origin + channel * plane + (line * pitch + start) * per_pixel
                count = min(_BLOCK, run - start) * per_pixel
                target = out[first * itemsize : (first + count) * itemsize]
                values = target.view(f32) if dtype == _FLOAT32 else spare[:count]
                source = levels[channel * area + line * run + start :]
                if per_pixel == 1:
                    _normalize(source, affine[_GAIN, channel], affine[_BIAS, channel], values)
                else:
                    _interleave(source, source[area:], source[2 * area :], affine, values)
                if dtype == _FLOAT16:
                    _to_float16(values, target.view(np.uint16))
                elif dtype == _BFLOAT16:
                    _to_bfloat16(values, target.view(np.uint16))
                elif dtype == _UINT8:
                    _to_uint8(values, target)


@helper
def _normalize(levels: Floats, gain: float, bias: float, values: Floats) -> None:
    for i in range(len(values)):
        values[i] = levels[i] * gain + bias


@helper
def _interleave(r: Floats, g: Floats, b: Floats, affine: Affine, values: Floats) -> None:
    gain0, gain1, gain2 = affine[_GAIN]
    bias0, bias1, bias2 = affine[_BIAS]
    for i in range(len(values) // 3):
        values[3 * i] = r[i] * gain0 + bias0
        values[3 * i + 1] = g[i] * gain1 + bias1
        values[3 * i + 2] = b[i] * gain2 + bias2


@helper
def _to_uint8(values: Floats, target: Memory) -> None:
    for i in range(len(values)):
        target[i] = np.int32(min(max(values[i] + f32(0.5), f32(0)), f32(255)))


@helper
def _to_bfloat16(values: Floats, halves: Halves) -> None:
    """The upper half of the bits, rounded to nearest, and to even in a tie."""
    for i in range(len(values)):
        bits = f32(values[i]).view(np.uint32)
        halves[i] = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16


@helper
def _to_float16(values: Floats, halves: Halves) -> None:
    """Adding 2**13 times the value's power of two makes the adder round it to 10 bits."""
    for i in range(len(values)):
        size = abs(values[i])
        size = size if size < f32(2**16) else f32(2**16)  # 2**16 comes out as infinity.
        normal = size if size > f32(2**-14) else f32(2**-14)
        power = np.uint32(f32(normal).view(np.uint32) & 0x7F800000)
        rounded = f32(size + np.uint32(power).view(f32) * f32(2**13)).view(np.uint32)
        sign = f32(values[i]).view(np.uint32) >> 16 & 0x8000
        # The exponent's bias falls from 127 to 15, and by one more for the leading 1, which is
        # among the rounded bits.
        halves[i] = sign + (power >> 13) - (113 << 10) + (rounded & 0xFFF)


@allocating
def erase(
    columns: Floats,
    rows: tuple[int, int],
    width: int,
    encoding: Encoding,
    spare: Floats,
    out: Memory,
    surface: Surface,
) -> None:
    """Erase the boxes in `columns` in a range of an image's `rows`, which `surface` begins with."""
    per_pixel = encoding[2]
    origin, pitch, plane = surface
    top, bottom = rows
    for box in columns.view(ERASURE):
        left = int(box.left)
        count = min(int(box.right), width) - left
        lines = range(max(int(box.top), top), min(int(box.bottom), bottom))
        if count <= 0 or not len(lines):
            continue
        values = np.empty((3, count), f32)
        unchanged = np.zeros((2, 3))
        unchanged[_GAIN] = 1.0
        for y in lines:
            _fill(values, count, box.centre, box.spread, int(box.key), y * width + left)
            first = origin + ((y - top) * pitch + left) * per_pixel
            store(values.ravel(), count, unchanged, encoding, spare, out, (first, pitch, plane))


@helper
def _fill(line: Floats, count: int, centre: Floats, spread: Floats, key: int, first: int) -> None:
    """Fill `line` with the values of `count` erased pixels, from pixel `first` of the image on."""
    for channel in range(3):
        if not spread[channel]:
            line[channel, :count] = centre[channel]
            continue
        for x in range(count):
            counter = key * _KEY_STRIDE + 3 * (first + x) + channel
            line[channel, x] = centre[channel] + spread[channel] * _noise(counter)


@helper
def _noise(counter: int) -> f32:
    """A standard normal number, exactly as kernels/store.py makes it."""
    word = counter & _WORD
    word = (word ^ (word >> 16)) * 0x21F0AAAD & _WORD
    word = (word ^ (word >> 15)) * 0x735A2D97 & _WORD
    word ^= word >> 15
    radius = np.sqrt(f32(-2) * np.log(f32(((word >> 16) + 0.5) * 2.0**-16)))
    angle = ((word & 0xFFFF) - 32767.5) * (np.pi * 2.0**-16)
    square = angle * angle
    sine = angle * (1.0 + square * (-1 / 6 + square * (1 / 120 + square * (-1 / 5040))))
    return f32(radius * sine)
