"""Cuts a rectangle of MCUs out of a baseline JPEG's scan, without decoding it.

Huffman data cannot be entered in the middle, so one pass notes, every few MCUs, the bit position
and the DC predictors. With those notes a run of MCUs can be copied bit for bit: only the DC values
of its first MCU are coded anew. Whatever is unusual is refused, and left to the ordinary decoder.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native.decorators import Bytes, allocating, copy, helper, inlined
from gpuaug.core.values.geometry import Box
from gpuaug.decode.jpeg import bits, huffman
from gpuaug.decode.jpeg.huffman import Tables

# A note is position << 33 | three DC predictors of 11 bits, each plus 1024.
Notes = NDArray[np.int64]
_POSITION_SHIFT = 33
_DC_BITS = 11
_DC_BIAS = 1024

# A point between two MCUs, before any restart marker. It begins with the three components' DC
# predictors, which are picked by number, and so it is an array.
Bookmark = NDArray[np.int64]
_MCU = 3  # The number of the next MCU.
_AT = 4  # The bit position.

MAX_BYTES = 1 << 27  # A note has 30 bits for the position.
_SPARE_BYTES = 512  # Per block of an MCU. With less left to read, libjpeg takes its slow decoder.


class Scan(NamedTuple):
    start: int  # The first byte of the coded data.
    across: int  # MCUs in a row,
    mcus: int  # and in all.
    interval: int  # MCUs between restart markers, or 0.
    luma: int  # Blocks of the first component in an MCU. The others have one each.
    blocks: int
    selectors: int  # A byte per component, from the lowest: DC table << 4 | AC table.


@allocating
def take_notes(jpeg: Bytes, dht: Bytes, scan: Scan, notes: Notes) -> bool:
    """Fill `notes`, evenly spaced. True only if the scan is valid and ends where it should."""
    data, tables, _, length, restarts = _open(jpeg, dht, scan)
    if length < 0 or restarts != restarts_due(scan):
        return False
    mark = np.zeros(5, np.int64)
    spacing = _note_spacing(scan, notes)
    for i in range(len(notes)):
        notes[i] = mark[_AT]
        for component in range(3):
            notes[i] = notes[i] << _DC_BITS | mark[component] + _DC_BIAS
        if not _skip(data, tables, scan, mark, min((i + 1) * spacing, scan.mcus)):
            return False
    return bool(mark[_AT] + 7 >> 3 == length)


@allocating
def cut(jpeg: Bytes, header: Bytes, dht: Bytes, scan: Scan, notes: Notes, box: Box) -> Bytes:
    """A JPEG of the MCUs in `box`, or nothing if the notes do not fit.

    `header` holds the segments of the new image but for the DC tables and the scan's own.
    """
    top, left, height, width = box
    data, tables, segment, length, _ = _open(jpeg, dht, scan)
    if length < 0:
        return np.empty(0, np.uint8)
    cut_scan = np.empty(len(data) + 4 * scan.blocks * height * width, np.uint8)
    cut_scan[0] = at = 0
    mark = np.zeros(5, np.int64)
    written = np.zeros(3, np.int64)
    for row in range(top, top + height):
        first = row * scan.across + left
        end = first + width
        while first < end:
            # A restart marker resets the predictors, so it ends a run.
            stop = min(end, first - first % scan.interval + scan.interval) if scan.interval else end
            at = _copy_run(data, tables, scan, notes, mark, first, stop, written, cut_scan, at)
            if at < 0:
                return np.empty(0, np.uint8)
            first = stop
    at = bits.put(cut_scan, at, 0x7F, 7)  # The last byte is padded with ones.

    scan_header = jpeg[scan.start - 8 - 2 * (scan.blocks - scan.luma + 1) : scan.start]
    spare = _SPARE_BYTES * scan.blocks
    out = np.empty(len(header) + len(segment) + len(scan_header) + at // 4 + 2 + spare, np.uint8)
    length = _append(out, 0, header)
    length = _append(out, length, segment)
    length = _append(out, length, scan_header)
    length = bits.stuff(cut_scan, at >> 3, out, length)
    out[length] = 0xFF
    out[length + 1] = 0xD9  # End of image.
    out[length + 2 : length + 2 + spare] = 0
    return out[: length + 2 + spare]


@allocating
def _open(jpeg: Bytes, dht: Bytes, scan: Scan) -> tuple[Bytes, Tables, Bytes, int, int]:
    """The unstuffed scan, its tables, its DC tables' segment, its length and its restart markers.

    The length is -1 if the scan or a table is invalid.
    """
    tables = np.zeros((huffman.TABLES, huffman.COLUMNS), np.int32)
    segment = np.empty(huffman.MAX_DC_SEGMENT_BYTES, np.uint8)
    size = huffman.read_tables(dht, tables, segment)
    data = np.empty(len(jpeg) + huffman.MAX_BLOCK_BYTES, np.uint8)
    length, restarts = bits.unstuff(jpeg, scan.start, data, np.empty(0, np.int64))
    data = data[: max(length, 0) + huffman.MAX_BLOCK_BYTES]
    data[max(length, 0) :] = 0
    return data, tables, segment[:size], length if size > 0 else -1, restarts


@inlined
def _append(out: Bytes, length: int, part: Bytes) -> int:
    return copy(part, 0, out, length, len(part))


@inlined
def restarts_due(scan: Scan) -> int:
    return (scan.mcus - 1) // scan.interval if scan.interval else 0


@inlined
def _note_spacing(scan: Scan, notes: Notes) -> int:
    """The MCUs from one note to the next."""
    return (scan.mcus - 1) // len(notes) + 1


@inlined
def _restart(data: Bytes, scan: Scan, mark: Bookmark) -> bool:
    """Step over the restart marker that is due here, if one is."""
    if not scan.interval or not mark[_MCU] or mark[_MCU] % scan.interval:
        return True
    byte = mark[_AT] + 7 >> 3
    number = mark[_MCU] // scan.interval - 1 & 7
    for component in range(3):
        mark[component] = 0
    mark[_AT] = byte + 2 << 3
    return bool(byte + 2 <= len(data) and data[byte] == 0xFF and data[byte + 1] == 0xD0 + number)


@inlined
def _block(data: Bytes, tables: Tables, scan: Scan, mark: Bookmark, block: int) -> tuple[int, int]:
    """Step over a block. Returns its component and where its AC values begin, or -1."""
    component = max(block - scan.luma + 1, 0)
    selector = scan.selectors >> 8 * component
    dc_table = selector >> 4 & 3
    ac_table = 4 + (selector & 3)
    difference, start, end = huffman.read_block(data, mark[_AT], tables, dc_table, ac_table)
    mark[component] += difference
    mark[_AT] = end
    return component, start if end >= 0 and -_DC_BIAS <= mark[component] < _DC_BIAS else -1


@helper
def _skip(data: Bytes, tables: Tables, scan: Scan, mark: Bookmark, stop: int) -> bool:
    """Step over every block before MCU `stop`. False if one is invalid."""
    while mark[_MCU] < stop:
        if not _restart(data, scan, mark):
            return False
        for block in range(scan.blocks):
            if _block(data, tables, scan, mark, block)[1] < 0:
                return False
        mark[_MCU] += 1
    return True


@helper
def _seek(data: Bytes, tables: Tables, scan: Scan, notes: Notes, mark: Bookmark, mcu: int) -> bool:
    """Move forward to an MCU, from the last note before it if that is nearer."""
    spacing = _note_spacing(scan, notes)
    if mcu < scan.mcus and mcu - mcu % spacing > mark[_MCU]:
        note = notes[mcu // spacing]
        position = note >> _POSITION_SHIFT
        if position < mark[_AT] or position >> 3 > len(data) - huffman.MAX_BLOCK_BYTES:
            return False
        for component in range(3):
            mark[component] = (note >> _DC_BITS * (2 - component) & 0x7FF) - _DC_BIAS
        mark[_MCU] = mcu - mcu % spacing
        mark[_AT] = position
    return _skip(data, tables, scan, mark, mcu)


@helper
def _copy_run(
    data: Bytes,
    tables: Tables,
    scan: Scan,
    notes: Notes,
    mark: Bookmark,
    first: int,
    stop: int,
    written: NDArray[np.int64],
    out: Bytes,
    at: int,
) -> int:
    """Append MCUs first:stop at bit `at`, after DC values `written`. Returns the new end, or -1."""
    if not (_seek(data, tables, scan, notes, mark, first) and _restart(data, scan, mark)):
        return -1
    for block in range(scan.blocks):
        component, start = _block(data, tables, scan, mark, block)
        if start < 0:
            return -1
        dc = scan.selectors >> 8 * component + 4 & 3
        at = huffman.put_dc(out, at, tables, dc, mark[component] - written[component])
        written[component] = mark[component]
        at = bits.copy(data, start, mark[_AT], out, at)
    mark[_MCU] += 1
    start = mark[_AT]
    if not _seek(data, tables, scan, notes, mark, stop):
        return -1
    for component in range(3):
        written[component] = mark[component]
    return bits.copy(data, start, mark[_AT], out, at)
