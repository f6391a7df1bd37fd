"""What the JPEG kernels are told of each photo. `gpuaug.core.coded` explains each field.

`payloads` is a buffer of bytes with a payload for each photo, and `photos` is int32 [N, FIELDS].
The kernels trust `photos`. They end and stay in bounds whatever the payloads hold.
"""

import triton
import triton.language as tl

# The fields of a row of `photos`. Triton has no structures, so each is an offset.
PAYLOAD = tl.constexpr(0)
FIRST_LANE = tl.constexpr(1)
FIRST_BLOCK = tl.constexpr(2)
CORNER = tl.constexpr(3)
ROW_STEP = tl.constexpr(4)
COLUMN_STEP = tl.constexpr(5)
LANES_AT = tl.constexpr(6)
LANES = tl.constexpr(7)
BLOCKS = tl.constexpr(8)
MCU_ROWS = tl.constexpr(9)
MCU_COLUMNS = tl.constexpr(10)
MCU_BLOCKS = tl.constexpr(11)
LUMA_DOWN = tl.constexpr(12)
LUMA_ACROSS = tl.constexpr(13)
SMOOTH_DOWN = tl.constexpr(14)
SMOOTH_ACROSS = tl.constexpr(15)
TOP = tl.constexpr(16)
LEFT = tl.constexpr(17)
HEIGHT = tl.constexpr(18)
WIDTH = tl.constexpr(19)
LAST_Y = tl.constexpr(20)
LAST_X = tl.constexpr(21)
FIELDS = tl.constexpr(22)

# A payload begins with three quantisation tables, and then four Huffman tables.
QUANTISATION_BYTES = tl.constexpr(3 * 64)
HUFFMAN_BYTES = tl.constexpr(16 + 256)


@triton.jit
def owner(photos: tl.tensor, count: tl.tensor, items: tl.tensor, FIRST: tl.constexpr) -> tl.tensor:
    """Which of the `count` photos each lane or block belongs to, by bisection.

    FIRST is FIRST_LANE if `items` are lanes, and FIRST_BLOCK if they are blocks.
    """
    found = tl.zeros_like(items)
    candidates = count
    while candidates > 1:
        middle = found + candidates // 2
        found = tl.where(tl.load(photos + (middle * FIELDS + FIRST)) <= items, middle, found)
        candidates -= candidates // 2
    return found


def interpreted_tile(items: int, most: int) -> int | None:
    """The interpreter pays per operation and not per value, so it takes few, wide tiles.

    The result is None where kernels are compiled.
    """
    return min(triton.next_power_of_2(items), most) if triton.knobs.runtime.interpret else None
