"""How every launch ends: a tile is normalized, erased, cast, and written into the batch."""

import triton
import triton.language as tl

from gpuaug.kernels import extents
from gpuaug.kernels.colour import normalize
from gpuaug.kernels.extents import AREA_HEIGHT, AREA_WIDTH, EXTENT, LEFT, MASK, TOP, VALUES, field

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
    width: tl.tensor,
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
            value = 3 * ((first_row + row) * width + first_column + column) + CHANNEL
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
def _channels_last(
    out: tl.tensor, channels: tl.tuple, first_row: tl.tensor, first_column: tl.tensor
) -> tl.tuple:
    """A tile as three tensors of interleaved runs, and where each group of three runs begins.

    That place is a row of the image, and a value along the row.
    """
    ROWS: tl.constexpr = channels[0].shape[0]
    COLUMNS: tl.constexpr = channels[0].shape[1]
    # A run fills one 32-byte sector of memory, or of bytes, half of one.
    RUN: tl.constexpr = 8 if out.dtype.element_ty == tl.float32 else 16
    runs = _interleave(channels[0], channels[1], channels[2], RUN)
    run = tl.arange(0, ROWS * COLUMNS // RUN)[:, None]
    row = first_row + run // (COLUMNS // RUN)
    start = 3 * (first_column + run % (COLUMNS // RUN) * RUN)
    return runs, row, start


@triton.jit
def _in_patches(
    index: tl.tensor,
    SIDE: tl.constexpr,
    MERGE: tl.constexpr,
    step: tl.tensor,
    patch_step: tl.tensor,
    block_step: tl.tensor,
) -> tl.tensor:
    """One axis's part of an offset. A patch has SIDE indices, and a block MERGE patches."""
    patch = index // SIDE
    return index % SIDE * step + patch % MERGE * patch_step + patch // MERGE * block_step


@triton.jit
def _write_run(
    area: tl.tensor,
    extent: tl.tensor,
    row: tl.tensor,
    value: tl.tensor,
    planes: tl.tuple,
    FORM: tl.constexpr,
) -> None:
    """Write the values of each plane at these rows of a frame, and these places along a row.

    In every layout, an offset is the sum of a part for the row and a part for the place.
    """
    PIXEL: tl.constexpr = 1 if FORM.planar else FORM.channels
    line = PIXEL * field(extent, AREA_WIDTH, FORM.multiple)
    values = field(extent, VALUES, FORM.multiple)
    if len(FORM.padding) > 0:
        row += field(extent, TOP, 1)
        value += PIXEL * field(extent, LEFT, FORM.multiple)
    stored = (row < field(extent, AREA_HEIGHT, 1)) & (value < line)
    if FORM.patch:
        SIDE: tl.constexpr = FORM.patch
        MERGE: tl.constexpr = FORM.merge
        COPIES: tl.constexpr = FORM.copies  # To Triton 3.5, a field is no constexpr by itself.
        COPY: tl.constexpr = PIXEL * SIDE * SIDE
        PATCH: tl.constexpr = FORM.channels * COPIES * SIDE * SIDE
        blocks = line * (PATCH // (PIXEL * SIDE) * MERGE)  # The values in a row of them.
        offsets = _in_patches(row, SIDE, MERGE, PIXEL * SIDE, MERGE * PATCH, blocks)
        offsets += _in_patches(value, PIXEL * SIDE, MERGE, 1, PATCH, MERGE * MERGE * PATCH)
        if len(FORM.padding) > 0:  # The last row of patches may be a part of one.
            stored &= offsets < values
        for i in tl.static_range(len(planes)):
            for copy in tl.static_range(COPIES):
                tl.store(area + offsets + (i * COPIES + copy) * COPY, planes[i], stored)
    else:
        if len(FORM.padding) > 0:
            stored &= (row >= 0) & (value >= 0)
        for i in tl.static_range(len(planes)):
            tl.store(area + i * values + (row * line + value), planes[i], stored)


@triton.jit
def _write_mask(
    masks: tl.tensor,
    extent: tl.tensor,
    first_row: tl.tensor,
    first_column: tl.tensor,
    MULTIPLE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    start = tl.multiple_of(tl.load(extent + MASK), MULTIPLE)
    if start >= 0:
        row = first_row + tl.arange(0, ROWS)[:, None]
        column = first_column + tl.arange(0, COLUMNS)[None, :]
        shown = extents.in_frame(extent, row, column)
        row += field(extent, TOP, 1)
        column += field(extent, LEFT, MULTIPLE)
        line = field(extent, AREA_WIDTH, MULTIPLE)
        in_rows = (row >= 0) & (row < field(extent, AREA_HEIGHT, 1))
        stored = in_rows & ((column >= 0) & (column < line))
        tl.store(masks + start + (row * line + column), shown, stored)


@triton.jit
def _place(
    out: tl.tensor,
    masks: tl.tensor,
    extent: tl.tensor,
    first_row: tl.tensor,
    first_column: tl.tensor,
    channels: tl.tuple,
    FORM: tl.constexpr,
) -> None:
    """Write a tile's values into their frame's area."""
    ROWS: tl.constexpr = channels[0].shape[0]
    COLUMNS: tl.constexpr = channels[0].shape[1]
    if out.dtype.element_ty == tl.uint8:
        channels = _rounded(channels[0]), _rounded(channels[1]), _rounded(channels[2])
    area = out + extents.start(extent, FORM.multiple)
    if FORM.planar:
        row = first_row + tl.arange(0, ROWS)[:, None]
        column = first_column + tl.arange(0, COLUMNS)[None, :]
        if FORM.channels == 1:
            _write_run(area, extent, row, column, (channels[0],), FORM)
        else:
            _write_run(area, extent, row, column, channels, FORM)
    else:
        runs, row, start = _channels_last(out, channels, first_row, first_column)
        RUN: tl.constexpr = runs[0].shape[1]
        for i in tl.static_range(3):
            value = start + i * RUN + tl.arange(0, RUN)[None, :]
            _write_run(area, extent, row, value, (runs[i],), FORM)
    if masks is not None:
        _write_mask(masks, extent, first_row, first_column, FORM.multiple, ROWS, COLUMNS)


@triton.jit
def pad(
    out: tl.tensor,
    masks: tl.tensor,
    extent: tl.tensor,
    first_row: tl.tensor,
    first_column: tl.tensor,
    FORM: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Write a tile that is all padding."""
    channels = (
        tl.full((ROWS, COLUMNS), FORM.padding[0], tl.float32),
        tl.full((ROWS, COLUMNS), FORM.padding[1], tl.float32),
        tl.full((ROWS, COLUMNS), FORM.padding[2], tl.float32),
    )
    _place(out, masks, extent, first_row, first_column, channels, FORM)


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
    placed: tl.tensor,  # The frames' extents, if there is a FORM.
    masks: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    PARAMETERS: tl.constexpr,
    BOXES: tl.constexpr,
    CHANNELS: tl.constexpr,
    FRAMES: tl.constexpr,
    PLANAR: tl.constexpr,
    FORM: tl.constexpr,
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
            _erased(channels[0], boxes, first_row, first_column, 0, BOXES, width),
            _erased(channels[1], boxes, first_row, first_column, 1, BOXES, width),
            _erased(channels[2], boxes, first_row, first_column, 2, BOXES, width),
        )
    if FORM is None:
        _stack(
            out, frame, first_row, first_column, channels, CHANNELS, FRAMES, height, width, PLANAR
        )
    else:
        extent = placed + frame * EXTENT
        if len(FORM.padding) > 0:
            row = tl.arange(0, channels[0].shape[0])[:, None]
            column = tl.arange(0, channels[0].shape[1])[None, :]
            shown = (row < height - first_row) & (column < width - first_column)
            channels = (
                tl.where(shown, channels[0], FORM.padding[0]),
                tl.where(shown, channels[1], FORM.padding[1]),
                tl.where(shown, channels[2], FORM.padding[2]),
            )
        _place(out, masks, extent, first_row, first_column, channels, FORM)


@triton.jit
def _stack(
    out: tl.tensor,
    frame: tl.tensor,
    first_row: tl.tensor,
    first_column: tl.tensor,
    channels: tl.tuple,
    CHANNELS: tl.constexpr,
    FRAMES: tl.constexpr,
    height: tl.tensor,
    width: tl.tensor,
    PLANAR: tl.constexpr,
) -> None:
    """Write a tile's values into a batch of one size."""
    if out.dtype.element_ty == tl.uint8:
        channels = _rounded(channels[0]), _rounded(channels[1]), _rounded(channels[2])

    ROWS: tl.constexpr = channels[0].shape[0]
    COLUMNS: tl.constexpr = channels[0].shape[1]
    if PLANAR:
        row = first_row + tl.arange(0, ROWS)[:, None]
        column = first_column + tl.arange(0, COLUMNS)[None, :]
        plane = frame // FRAMES * (CHANNELS * FRAMES) + frame % FRAMES
        target = out + plane.to(tl.int64) * (height * width) + (row * width + column)
        stored = (row < height) & (column < width)
        for i in tl.static_range(CHANNELS):
            tl.store(target + i * (FRAMES * height * width), channels[i], stored)
    else:
        runs, row, start = _channels_last(out, channels, first_row, first_column)
        RUN: tl.constexpr = runs[0].shape[1]
        for i in tl.static_range(3):
            value = start + i * RUN + tl.arange(0, RUN)[None, :]
            target = out + frame.to(tl.int64) * (3 * height * width) + (row * (3 * width) + value)
            tl.store(target, runs[i], (row < height) & (value < 3 * width))
