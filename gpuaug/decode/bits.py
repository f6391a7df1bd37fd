"""Bit streams, most significant bit first, and JPEG's byte stuffing. Positions count bits."""

import numpy as np

from gpuaug.native import Bytes, helper, inlined

WORD = 56  # The bits that one unaligned 8-byte access always covers.


@inlined
def load(data: Bytes, byte: int) -> int:
    """Eight bytes, big-endian. With unsigned indices, LLVM makes one load of this."""
    word = 0
    for i in range(8):
        word = word << 8 | data[np.uint64(byte) + np.uint64(i)]
    return word


@inlined
def _store(data: Bytes, byte: int, word: int) -> None:
    for i in range(8):
        data[np.uint64(byte) + np.uint64(i)] = word >> (56 - 8 * i) & 0xFF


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
    _store(out, byte, begun << 56 | value << (64 - (position & 7) - count))
    return position + count


@inlined
def copy(data: Bytes, start: int, end: int, out: Bytes, position: int) -> int:
    for at in range(start, end, WORD):
        count = min(end - at, WORD)
        position = put(out, position, top(peek(data, at), count), count)
    return position


@inlined
def _has_ff(word: int) -> bool:
    """Adding 1 to a byte's low seven bits reaches its top bit only if all seven are set."""
    # Unsigned, because LLVM may assume that a signed sum does not overflow.
    carried = np.uint64(word & 0x7F7F7F7F7F7F7F7F) + np.uint64(0x0101010101010101)
    return bool(np.int64(carried) & word & ~0x7F7F7F7F7F7F7F7F)


@helper
def unstuff(data: Bytes, at: int, out: Bytes) -> tuple[int, int]:
    """Copy a scan from byte `at` without the zero that follows each 0xFF. Restart markers stay.

    Returns the length and the number of restart markers, or -1 unless the image ends there.
    """
    length = restarts = 0
    while at + 1 < len(data):
        word = load(data, at) if at + 8 <= len(data) else -1
        if not _has_ff(word):
            _store(out, length, word)
            at, length = at + 8, length + 8
            continue
        while at + 2 < len(data) and data[at] != 0xFF:
            out[length] = data[at]
            at, length = at + 1, length + 1
        marker = data[at + 1]
        if data[at] != 0xFF or (marker != 0 and marker & 0xF8 != 0xD0):
            return (length if data[at] == 0xFF and marker == 0xD9 else -1), restarts
        out[length], out[length + 1] = 0xFF, marker
        at, length, restarts = at + 2, length + 1 + (marker != 0), restarts + (marker != 0)
    return -1, restarts


@helper
def stuff(data: Bytes, out: Bytes, length: int) -> int:
    """Append `data` at byte `length` with a zero after each 0xFF. Returns the new length."""
    for at in range(0, len(data), 8):
        word = load(data, at) if at + 8 <= len(data) else -1
        if not _has_ff(word):
            _store(out, length, word)
            length += 8
            continue
        for i in range(at, min(at + 8, len(data))):
            out[length], out[length + 1] = data[i], 0
            length += 1 + (data[i] == 0xFF)
    return length
