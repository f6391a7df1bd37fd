"""The end of the CPU's pass: normalize, cast and store an image into its batch, and erase boxes."""

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core.native.decorators import allocating, helper
from gpuaug.core.values.step import ERASURE, Floats, f32

# The bytes of [B, C, T, H * W] values, or of [B, 1, T, H * W * 3] that are interleaved. numba has
# no 16-bit floats, and as bytes all dtypes share one compilation.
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
Encoding = tuple[int, int]

_BLOCK = 1024  # Pixels that are swept twice while they are in the first-level cache.
SPARE = 3 * _BLOCK

_KEY_STRIDE = 0x61C88647
_WORD = 0xFFFFFFFF


def encoding_of(dtype: torch.dtype, planar: bool) -> Encoding:
    """The dtype's number, and the values that lie side by side in a pixel."""
    return _DTYPES[dtype], 1 if planar else 3


def memory_of(images: torch.Tensor, planar: bool) -> Memory:
    """A view of [B, C, H, W] or [B, C, T, H, W], contiguous or channels-last."""
    frames = images.shape[2] if images.ndim == 5 else 1
    ordered = images if planar else images.movedim(1, -1)
    shape = len(images), images.shape[1] if planar else 1, frames, -1
    return ordered.view(-1).view(torch.uint8).numpy().reshape(shape)


@helper
def store(
    levels: Floats,
    affine: Affine,
    encoding: Encoding,
    spare: Floats,
    out: Memory,
    frame: int,
    at: int,
) -> None:
    """Write three planes of levels into one row of a batch, from pixel `at` of a frame on."""
    area = len(levels) // 3
    dtype, per_pixel = encoding
    for channel in range(len(out)):
        target = out[channel, frame]
        for start in range(0, area, _BLOCK):
            first = (at + start) * per_pixel
            count = min(_BLOCK, area - start) * per_pixel
            values = (target.view(f32)[first:] if dtype == _FLOAT32 else spare)[:count]
            source = levels[channel * area + start :]
            if per_pixel == 1:
                _normalize(source, affine[_GAIN, channel], affine[_BIAS, channel], values)
            else:
                _interleave(source, source[area:], source[2 * area :], affine, values)
            if dtype != _FLOAT32:
                cast(values, dtype, target, first)


@helper
def cast(values: Floats, dtype: int, target: Memory, first: int) -> None:
    """Write values into one plane of a frame, from its value `first` on."""
    if dtype == _FLOAT16:
        _to_float16(values, target.view(np.uint16)[first:])
    elif dtype == _BFLOAT16:
        _to_bfloat16(values, target.view(np.uint16)[first:])
    elif dtype == _UINT8:
        _to_uint8(values, target[first:])
    else:
        floats = target.view(f32)[first:]
        for i in range(len(values)):
            floats[i] = values[i]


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
def erase(columns: Floats, width: int, encoding: Encoding, out: Memory, frame: int) -> None:
    """Erase the boxes in `columns` in a stored image, whose row of the batch is `out`."""
    dtype, per_pixel = encoding
    line = np.empty((3, width), f32)
    interleaved = np.empty(3 * width, f32)
    for box in columns.view(ERASURE):
        left = int(box.left)
        count = int(box.right) - left
        for y in range(int(box.top), int(box.bottom)):
            first = y * width + left
            _fill(line, count, box.centre, box.spread, int(box.key), first)
            if per_pixel == 1:
                for channel in range(len(out)):
                    cast(line[channel, :count], dtype, out[channel, frame], first)
            else:
                for i in range(3 * count):
                    interleaved[i] = line[i % 3, i // 3]
                cast(interleaved[: 3 * count], dtype, out[0, frame], 3 * first)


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
