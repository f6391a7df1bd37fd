"""Bit streams, most significant bit first, and JPEG's byte stuffing. Positions count bits."""

import numpy as np

from gpuaug.core.native.addresses import RUN, copy_run, load, store
from gpuaug.core.native.decorators import Bytes, Integers, helper, inlined

WORD = 56  # The bits that one unaligned 8-byte access always covers.


@inlined
def peek(data: Bytes, position: int) -> int:
    """The bits from `position` on, at the top of a word."""
    return load(data, position >> 3) << (position & 7)


@inlined
def top(word: int, count: int) -> int:
    """The first `count` bits of a word, for a count from 0 to WORD."""
    return word >> 8 >> (WORD - count) & ((1 << count) - 1)


@inlined
def put(out: Bytes, position: int, value: int, count: int) -> int:
    """Append 1 to WORD bits, and zero the rest of their last byte. Returns the new end."""
    byte = position >> 3
    begun = int(np.int64(out[np.uint64(byte)]))
    store(out, byte, begun << 56 | value << (64 - (position & 7) - count))
    return position + count


@inlined
def copy(data: Bytes, start: int, end: int, out: Bytes, position: int) -> int:
    while start < end:
        # This ends on a byte, unless it is the last, so whole words can follow.
        count = min(end - start, WORD - (position & 7))
        position = put(out, position, top(peek(data, start), count), count)
        start += count
        while end - start > WORD:
            store(out, position >> 3, peek(data, start) >> 8 << 8)
            position += WORD
            start += WORD
    return position


@helper
def unstuff(data: Bytes, at: int, out: Bytes, after_restarts: Integers) -> tuple[int, int]:
    """Copy a scan from byte `at` without the zero that follows each 0xFF. Restart markers stay.

    Returns the length and the number of restart markers, or -1 unless the image ends there.
    `after_restarts` receives the byte that follows each marker, as far as it has room.
    """
    length = restarts = 0
    while at + 1 < len(data):
        if at + RUN + 2 <= len(data):
            # One byte in 100 is 0xFF, which no branch predicts. So only a marker takes a branch.
            plain = copy_run(data, at, out, length)
            at += plain
            length += plain
            found = plain < RUN
            if not found & (data[at + 1] != 0):
                at += 2 * found
                length += found
                continue
        out[length] = data[at]
        marker = data[at + 1]
        if data[at] != 0xFF or marker == 0:
            at += 1 + (data[at] == 0xFF)
            length += 1
        elif marker & 0xF8 == 0xD0:
            out[length + 1] = marker
            if restarts < len(after_restarts):
                after_restarts[restarts] = length + 2
            at += 2
            length += 2
            restarts += 1
        else:
            return (length if marker == 0xD9 else -1), restarts
    return -1, restarts


@helper
def stuff(data: Bytes, end: int, out: Bytes, length: int) -> int:
    """Append data[:end] at byte `length` with a zero after each 0xFF. Returns the new length.

    Both arrays need RUN + 2 bytes to spare.
    """
    at = 0
    while at < end:
        plain = copy_run(data, at, out, length)
        found = (plain < RUN) & (at + plain < end)
        plain = min(plain, end - at)
        out[np.uint64(length + plain + 1)] = 0
        at += plain + found
        length += plain + 2 * found
    return length
