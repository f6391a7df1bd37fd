"""Erases boxes in an image that has just been stored, with the same noise as the kernels'."""

import numpy as np

from gpuaug.backends.cpu.store_cpu import Encoding, Memory, cast
from gpuaug.core.native.decorators import allocating, helper
from gpuaug.core.values.erasure import ERASURE
from gpuaug.core.values.step import Floats, f32

_KEY_STRIDE = 0x61C88647
_WORD = 0xFFFFFFFF


@allocating
def erase(columns: Floats, width: int, encoding: Encoding, out: Memory, frame: int) -> None:
    """`columns` are one sample's boxes, and `out` is its row of the batch."""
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
    """The values of so many pixels, from pixel `first` of the image on."""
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
