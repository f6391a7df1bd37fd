"""How every launch ends: a tile is normalized, erased, cast, and written into the batch."""

import triton
import triton.language as tl

from gpuaug.kernels.colour import normalize

# The columns of an erased box, which end a row of the table. See core/values/step.py.
ERASURE = tl.constexpr(12)
_CENTRE = tl.constexpr(4)
_SPREAD = tl.constexpr(7)
_KEY = tl.constexpr(10)
_KEY_STRIDE = tl.constexpr(0x61C88647)  # Spreads the keys over all 32-bit counters.


@triton.jit
def _wrapped(word: tl.tensor, factor: tl.tensor, addend: tl.tensor) -> tl.tensor:
    """The low 32 bits. Triton's debug mode would take an overflow in 32 bits for a fault."""
    return (word.to(tl.int64) * factor + addend).to(tl.uint32)


@triton.jit
def _noise(counter: tl.tensor) -> tl.tensor:
    """A standard normal number, by Box and Muller's method on the halves of a hashed counter.

    The sine is a series, because the library's needs a stack.
    """
    word = _wrapped(counter ^ (counter >> 16), 0x21F0AAAD, 0)
    word = _wrapped(word ^ (word >> 15), 0x735A2D97, 0)
    word ^= word >> 15
    radius = tl.sqrt(-2.0 * tl.log(((word >> 16).to(tl.float32) + 0.5) * 2.0**-16))
    angle = ((word & 0xFFFF).to(tl.float32) - 32767.5) * (3.1415927 * 2.0**-16)
    square = angle * angle
    sine = angle * (1.0 + square * (-1 / 6 + square * (1 / 120 + square * (-1 / 5040))))
    return radius * sine


@triton.jit
def _erased(
    values: tl.tensor,
    boxes: tl.tensor,
    first_row: tl.tensor,
    first_column: tl.tensor,
    CHANNEL: tl.constexpr,
    BOXES: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """One channel of a tile."""
    ROWS: tl.constexpr = values.shape[0]
    COLUMNS: tl.constexpr = values.shape[1]
    for number in range(BOXES):
        box = boxes + number * ERASURE
        # Measured from the tile's corner.
        top = tl.load(box).to(tl.int32) - first_row
        left = tl.load(box + 1).to(tl.int32) - first_column
        bottom = tl.load(box + 2).to(tl.int32) - first_row
        right = tl.load(box + 3).to(tl.int32) - first_column
        overlaps_down = tl.maximum(top, 0) < tl.minimum(bottom, ROWS)
        if overlaps_down & (tl.maximum(left, 0) < tl.minimum(right, COLUMNS)):
            row = tl.arange(0, ROWS)[:, None]
            column = tl.arange(0, COLUMNS)[None, :]
            key = tl.load(box + _KEY).to(tl.int32)
            value = 3 * ((first_row + row) * WIDTH + first_column + column) + CHANNEL
            noise = _noise(_wrapped(key, _KEY_STRIDE, value))
            filling = tl.load(box + _CENTRE + CHANNEL) + tl.load(box + _SPREAD + CHANNEL) * noise
            inside = (row >= top) & (row < bottom) & (column >= left) & (column < right)
            values = tl.where(inside, filling, values)
    return values


@triton.jit
def _rounded(value: tl.tensor) -> tl.tensor:
    """For the cast to uint8, which truncates."""
    return tl.minimum(tl.maximum(value + 0.5, 0.0), 255.0)


@triton.jit
def _even_and_odd(runs: tl.tensor) -> tl.tuple:
    return runs.reshape(runs.shape[0] // 2, 2, runs.shape[1]).permute(0, 2, 1).split()


@triton.jit
def _append(head: tl.tensor, tail: tl.tensor) -> tl.tensor:
    return tl.join(head, tail).permute(0, 2, 1).reshape(head.shape[0], 2 * head.shape[1])


@triton.jit
def _interleave(a: tl.tensor, b: tl.tensor, c: tl.tensor, RUN: tl.constexpr) -> tl.tuple:
    """The values a0 b0 c0 a1 b1 c1 ..., cut into runs that are dealt in turn to three tensors.

    No tensor can have a side of 3, so runs double instead: (a0 b0) (c0 a1) (b1 c1), and so on.
    """
    if RUN == 1:
        a, b, c = a.reshape(a.numel, 1), b.reshape(b.numel, 1), c.reshape(c.numel, 1)
    else:
        a, b, c = _interleave(a, b, c, RUN // 2)
        a0, a1 = _even_and_odd(a)
        b0, b1 = _even_and_odd(b)
        c0, c1 = _even_and_odd(c)
        a, b, c = _append(a0, b0), _append(c0, a1), _append(b1, c1)
    return a, b, c


@triton.jit
def store(
    out: tl.tensor,
    frame: tl.tensor,
    first_row: tl.tensor,
    first_column: tl.tensor,
    levels: tl.tuple,
    gains: tl.tuple,
    biases: tl.tuple,
    table: tl.tensor,
    PARAMETERS: tl.constexpr,
    BOXES: tl.constexpr,
    CHANNELS: tl.constexpr,
    FRAMES: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    PLANAR: tl.constexpr,
) -> None:
    """Write a tile's three channels, or the first, into their frame of the batch."""
    channels = (
        normalize(levels[0], gains[0], biases[0]),
        normalize(levels[1], gains[1], biases[1]),
        normalize(levels[2], gains[2], biases[2]),
    )
    if BOXES:
        boxes = table + (frame // FRAMES + 1) * PARAMETERS - BOXES * ERASURE
        channels = (
            _erased(channels[0], boxes, first_row, first_column, 0, BOXES, WIDTH),
            _erased(channels[1], boxes, first_row, first_column, 1, BOXES, WIDTH),
            _erased(channels[2], boxes, first_row, first_column, 2, BOXES, WIDTH),
        )
    if out.dtype.element_ty == tl.uint8:
        channels = _rounded(channels[0]), _rounded(channels[1]), _rounded(channels[2])

    ROWS: tl.constexpr = channels[0].shape[0]
    COLUMNS: tl.constexpr = channels[0].shape[1]
    if PLANAR:
        row = first_row + tl.arange(0, ROWS)[:, None]
        column = first_column + tl.arange(0, COLUMNS)[None, :]
        plane = frame // FRAMES * (CHANNELS * FRAMES) + frame % FRAMES
        target = out + plane.to(tl.int64) * (HEIGHT * WIDTH) + (row * WIDTH + column)
        stored = (row < HEIGHT) & (column < WIDTH)
        for i in tl.static_range(CHANNELS):
            tl.store(target + i * (FRAMES * HEIGHT * WIDTH), channels[i], stored)
    else:
        # A run fills one 32-byte sector of memory, or of bytes, half of one.
        RUN: tl.constexpr = 8 if out.dtype.element_ty == tl.float32 else 16
        runs = _interleave(channels[0], channels[1], channels[2], RUN)
        run = tl.arange(0, ROWS * COLUMNS // RUN)[:, None]
        row = first_row + run // (COLUMNS // RUN)
        start = 3 * (first_column + run % (COLUMNS // RUN) * RUN)
        for i in tl.static_range(3):
            value = start + i * RUN + tl.arange(0, RUN)[None, :]
            target = out + frame.to(tl.int64) * (3 * HEIGHT * WIDTH) + (row * (3 * WIDTH) + value)
            tl.store(target, runs[i], (row < HEIGHT) & (value < 3 * WIDTH))
