"""Images whose sizes vary: a table says where each lies, and a program looks up its tile there.

A frame has an *area* of the output, which is the frame and its padding. Programs cover the areas
end to end, so none is spent on a larger neighbour's size. Tiles are counted from the frame's
corner: one either begins inside the frame, or is all padding.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

# A frame's extent is a row of int64, which backends/gpu/placing.py fills. Offsets within one area
# are 32-bit.
EXTENT = tl.constexpr(11)
_HEIGHT = tl.constexpr(0)
_WIDTH = tl.constexpr(1)
AREA_HEIGHT = tl.constexpr(2)
AREA_WIDTH = tl.constexpr(3)
TOP = tl.constexpr(4)  # Of the frame, in its area.
LEFT = tl.constexpr(5)
START = tl.constexpr(6)  # The area's first value in the output.
VALUES = tl.constexpr(7)  # From there to the next image's. In planes, to the next channel's.
FIRST_TILE = tl.constexpr(8)  # The tiles of all earlier areas.
_ABREAST = tl.constexpr(9)  # The area's tiles in a row.
MASK = tl.constexpr(10)  # The area's first pixel in the masks. A clip's later frames have -WIDE.

# Rows of a multiple of this many values move up to 16 bytes at a time. Between launches, all rows
# are widened to that. An output whose rows happen to be so has a compilation of its own.
WIDE = tl.constexpr(8)


class Form(NamedTuple):
    """What is compiled in of a layout. Only `multiple` can differ from batch to batch."""

    channels: int = 3
    frames: int = 1  # Of a clip.
    planar: bool = True  # Whether an image or a patch has a plane for each channel.
    multiple: int = 1  # Divides AREA_WIDTH, LEFT, START and VALUES, which lets stores be wide.
    padding: tuple[float, ...] = ()  # Each channel's value, if areas can exceed their frames.
    patch: int = 0  # Its side, if the output is in patches.
    merge: int = 1
    copies: int = 1  # Of a patch's pixels.


class Placement(NamedTuple):
    """Where a launch writes its frames, in a flat tensor."""

    extents: torch.Tensor  # int64 [frames, EXTENT]
    form: Form
    tile: tuple[int, int]  # The rows and columns of the tiles that `extents` counts.
    tiles: int
    values: int
    masks: torch.Tensor | None = None  # Flat bool, to be set true on frames and false on padding.


@triton.jit
def find(firsts: tl.tensor, count: tl.tensor, STRIDE: tl.constexpr) -> tl.tuple:
    """Which of `count` areas has this program, and which of its tiles that is.

    Their first tiles lie STRIDE apart, and ascend from any number.
    """
    first = tl.load(firsts)
    wanted = first + tl.program_id(0)
    index = 0
    while count > 1:
        half = count >> 1
        middle = tl.load(firsts + (index + half) * STRIDE)
        index = tl.where(middle <= wanted, index + half, index)
        first = tl.where(middle <= wanted, middle, first)
        count -= half
    return index, (wanted - first).to(tl.int32)


@triton.jit
def field(extent: tl.tensor, COLUMN: tl.constexpr, MULTIPLE: tl.constexpr) -> tl.tensor:
    return tl.multiple_of(tl.load(extent + COLUMN).to(tl.int32), MULTIPLE)


@triton.jit
def start(extent: tl.tensor, MULTIPLE: tl.constexpr) -> tl.tensor:
    return tl.multiple_of(tl.load(extent + START), MULTIPLE)


@triton.jit
def size(extent: tl.tensor) -> tl.tuple:
    return field(extent, _HEIGHT, 1), field(extent, _WIDTH, 1)


@triton.jit
def corner(
    extent: tl.tensor,
    tile: tl.tensor,
    FORM: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tl.tuple:
    """A tile's first row and column, measured from the frame's."""
    abreast = field(extent, _ABREAST, 1)
    down = (tile.to(tl.uint32) // abreast.to(tl.uint32)).to(tl.int32)
    across = tile - down * abreast
    if len(FORM.padding) > 0:
        down -= (field(extent, TOP, 1) + (ROWS - 1)) // ROWS
        across -= (field(extent, LEFT, 1) + (COLUMNS - 1)) // COLUMNS
    return down * ROWS, across * COLUMNS


@triton.jit
def in_frame(extent: tl.tensor, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    height, width = size(extent)
    return ((row >= 0) & (row < height)) & ((column >= 0) & (column < width))
