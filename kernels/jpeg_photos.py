"""What the JPEG kernels are told of each photo. `gpuaug.core.values.payloads` explains each field.

`payloads` is a buffer of bytes with a payload for each photo, and `photos` is int32 [N, FIELDS].
The kernels trust `photos` and the payloads' lists of segments, which the host has measured. They
end and stay in bounds whatever the tables and the scans hold.
"""

import triton
import triton.language as tl

# The fields of a row of `photos`. Triton has no structures, so each is an offset.
DOUBTFUL = tl.constexpr(0)
PAYLOAD = tl.constexpr(1)
FIRST_PIECE = tl.constexpr(2)
FIRST_BLOCK = tl.constexpr(3)
FIRST_TILE = tl.constexpr(4)
CORNER = tl.constexpr(5)
ROW_STEP = tl.constexpr(6)
COLUMN_STEP = tl.constexpr(7)
OCTETS = tl.constexpr(8)
SEGMENTS_AT = tl.constexpr(9)
SEGMENTS = tl.constexpr(10)
PIECES = tl.constexpr(11)
PIECE_BITS = tl.constexpr(12)
SCAN_BLOCKS = tl.constexpr(13)
SEGMENT_BLOCKS = tl.constexpr(14)
ROW_BLOCKS = tl.constexpr(15)
SKIPPED_BLOCKS = tl.constexpr(16)
BLOCKS = tl.constexpr(17)
MCU_ROWS = tl.constexpr(18)
MCU_COLUMNS = tl.constexpr(19)
MCU_BLOCKS = tl.constexpr(20)
LUMA_DOWN = tl.constexpr(21)
LUMA_ACROSS = tl.constexpr(22)
SMOOTH_DOWN = tl.constexpr(23)
SMOOTH_ACROSS = tl.constexpr(24)
TOP = tl.constexpr(25)
LEFT = tl.constexpr(26)
HEIGHT = tl.constexpr(27)
WIDTH = tl.constexpr(28)
LAST_Y = tl.constexpr(29)
LAST_X = tl.constexpr(30)
FIELDS = tl.constexpr(31)

# A payload begins with three quantisation tables, and then four Huffman tables.
QUANTISATION_BYTES = tl.constexpr(3 * 64)
HUFFMAN_BYTES = tl.constexpr(16 + 256)

# From one block's 64 coefficients to the next's. A thread of the IDCT reads a whole block, and
# without the gap all threads of a warp would wait for the same bank of the L1 cache.
BLOCK_STRIDE = tl.constexpr(68)


@triton.jit
def owner(photos: tl.tensor, count: tl.tensor, items: tl.tensor, FIRST: tl.constexpr) -> tl.tensor:
    """Which of the `count` photos each piece, block or tile belongs to, by bisection.

    FIRST is the field that says where a photo's items begin.
    """
    found = items * 0
    candidates = count
    while candidates > 1:
        middle = found + candidates // 2
        found = tl.where(tl.load(photos + (middle * FIELDS + FIRST)) <= items, middle, found)
        candidates -= candidates // 2
    return found


def interpreted_tile(items: int, most: int) -> int | None:
    """A wide tile for the interpreter, or None where kernels are compiled.

    The interpreter pays per operation and not per value.
    """
    return min(triton.next_power_of_2(items), most) if triton.knobs.runtime.interpret else None


def warp_size() -> int:
    return int(triton.runtime.driver.active.get_current_target().warp_size)


def registers(count: int) -> dict[str, int]:
    """The keyword that gives a launch so many registers a thread, where the compiler has one."""
    if triton.knobs.runtime.interpret:
        return {}
    nvidia = triton.runtime.driver.active.get_current_target().backend == "cuda"
    return {"maxnreg": count} if nvidia else {}
