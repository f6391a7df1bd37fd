"""JPEG's Huffman tables, as far as it takes to step over a block and to code a DC value anew."""

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native.decorators import Bytes, helper, inlined
from gpuaug.decode.jpeg.bits import WORD, peek, put, top

# int32 [TABLES, COLUMNS]. Rows 0 to 3 are the DC tables, and 4 to 7 the AC tables.
Tables = NDArray[np.int32]

MAX_BLOCK_BYTES = 256  # 64 values of at most 27 bits, and two words of look-ahead.
MAX_DC_SEGMENT_BYTES = 4 + 4 * (17 + 32)

_FAST_BITS = 11
_CATEGORIES = 12  # A DC difference has 0 to 11 bits.
_END_OF_BLOCK = 128
# The parts of a row. An entry is (bits of code and value) | (category, or step in the block) << 8,
# and 0 stands for no valid code.
_ENDS = 1 << _FAST_BITS  # After the entries by first bits: each length's last code + 1,
_SHIFTS = _ENDS + 17  # what to add to a code of each length to get its number,
_ENTRIES = _SHIFTS + 17  # entries by number,
_CODES = _ENTRIES + 256  # and each DC category's code << 8 | length.
TABLES = 8
COLUMNS = _CODES + _CATEGORIES


@helper
def read_tables(dht: Bytes, tables: Tables, segment: Bytes) -> int:
    """Fill zeroed `tables` from the joined DHT segments, and write the DC tables as a segment.

    An optimized DC table lacks the categories that its image does not use. They are appended as
    16-bit codes, which leaves the other codes as they are. Returns the segment's length, or -1.
    """
    at = 0
    length = 4
    seen = 0
    while at < len(dht):
        name = dht[at]
        row = (name >> 4) * 4 + (name & 15)
        end = at + 17
        if end > len(dht) or name & 0xEC or seen >> row & 1:
            return -1
        seen |= 1 << row
        for i in range(at + 1, at + 17):
            end += dht[i]
        if end > min(len(dht), at + 17 + (16 if row < 4 else 256)):
            return -1
        code = _fill(dht[at:end], tables[row], row < 4)
        if row < 4:
            start = length
            for i in range(at, end):
                segment[length] = dht[i]
                length += 1
            for category in range(_CATEGORIES):
                if not tables[row, _CODES + category]:
                    tables[row, _CODES + category] = code << 8 | 16
                    segment[start + 16] += 1
                    segment[length] = category
                    length += 1
                    code += 1
        if code >= 1 << 16:  # Too many codes. The one of all ones is reserved.
            return -1
        at = end
    segment[0] = 0xFF
    segment[1] = 0xC4
    segment[2] = 0
    segment[3] = length - 2
    return length


@helper
def _fill(table: Bytes, row: NDArray[np.int32], dc: bool) -> int:
    """Returns the first unused 16-bit code."""
    code = number = 0
    for length in range(1, 17):
        code <<= 1
        row[_SHIFTS + length] = number - code
        for _ in range(table[length]):
            if code >> length:
                return 1 << 16
            symbol = np.int64(table[17 + number])
            run = symbol >> 4
            size = symbol & 15
            if dc and symbol < _CATEGORIES:
                row[_ENTRIES + number] = length + size | size << 8
                row[_CODES + size] = code << 8 | length
            elif not dc and size <= 10:
                step = run + 1 if size or run == 15 else _END_OF_BLOCK
                row[_ENTRIES + number] = length + size | step << 8
            if length <= _FAST_BITS:
                free = _FAST_BITS - length
                entry = row[_ENTRIES + number]
                for i in range(1 << free):
                    row[np.uint64((code << free) + i)] = entry
            code += 1
            number += 1
        row[_ENDS + length] = code
    return code


@inlined
def _entry(tables: Tables, row: int, word: int) -> int:
    entry: int = tables[np.uint64(row), np.uint64(word) >> np.uint64(64 - _FAST_BITS)]
    if entry:
        return entry
    for length in range(1, 17):
        code = top(word, length)
        if code < tables[row, _ENDS + length]:
            entry = tables[row, _ENTRIES + code + tables[row, _SHIFTS + length]]
            break
    return entry


@inlined
def read_block(data: Bytes, at: int, tables: Tables, dc: int, ac: int) -> tuple[int, int, int]:
    """A block's DC difference, where its AC values begin, and where it ends (-1: invalid)."""
    if at >> 3 > len(data) - MAX_BLOCK_BYTES:
        return 0, 0, -1
    word = peek(data, at)
    entry = _entry(tables, dc, word)
    if not entry:
        return 0, 0, -1
    used = entry & 0xFF
    size = entry >> 8
    difference = top(word << (used - size), size)
    if 2 * difference < 1 << size:
        difference -= (1 << size) - 1

    start = at = at + used
    index = 1
    word = peek(data, at)
    while index < 64:
        # Loaded now, the bits that follow are there by the time that they are wanted.
        later = at + WORD
        ahead = np.uint64(peek(data, later))
        for _ in range(2):  # A word holds two values for certain.
            entry = _entry(tables, ac, word)
            if not entry:
                return 0, 0, -1
            word <<= entry & 63
            at += entry & 63
            index += entry >> 8
            if index >= 64:
                break
        word |= int(np.int64(ahead >> np.uint64(later - at & 63)))
    return difference, start, (at if index == 64 or index > _END_OF_BLOCK else -1)


@inlined
def put_dc(out: Bytes, at: int, tables: Tables, dc: int, difference: int) -> int:
    """Append a DC difference from -2047 to 2047."""
    size = 0
    while abs(difference) >> size:
        size += 1
    code = tables[dc, _CODES + size]
    value = difference if difference >= 0 else difference + (1 << size) - 1
    return put(out, at, code >> 8 << size | value, (code & 0xFF) + size)
