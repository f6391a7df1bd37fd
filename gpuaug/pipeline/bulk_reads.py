"""Plans the reads of a run of plain samples, and parses their labels, in native code."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native.decorators import Bytes, Integers, helper, native_with_gil
from gpuaug.core.native.transfer import HEADER_BYTES, TRANSFER, UNCHECKED
from gpuaug.core.values.geometry import record_type
from gpuaug.core.values.record import SEEK_INDEX_RATIO
from gpuaug.core.values.runs import (
    BYTE_RANGE,
    NO_SEEK_INDEX,
    READ_ONLY,
    RUN_BYTES,
    WRITABLE,
    ByteRanges,
    padded,
)

# Where a seek index is stored. The file is as in an `Extent`.
HOME = record_type("file", "offset")

_MAX_DIGITS = 18  # Any such number fits in 64 bits.
_ZERO, _NINE, _NEWLINE, _RETURN = b"09\n\r"


@native_with_gil
def arrange(
    entries: NDArray[Any], indexed: bool
) -> tuple[ByteRanges, NDArray[Any], NDArray[Any], int]:
    """Give each sample's label, image and seek index a part of the buffer, in that order.

    The first two follow room for their tar headers.
    Returns the ranges, the seek indexes' homes, the reads, and the buffer's size.
    """
    ranges = np.empty(len(entries), BYTE_RANGE)
    homes = np.empty(len(entries), HOME)
    reads = np.empty(3 * len(entries), TRANSFER)
    samples = planned = size = 0
    while samples < len(entries) and size <= RUN_BYTES:
        entry = entries[samples]
        stored = indexed and entry.seek_file != NO_SEEK_INDEX
        where = ranges[samples]
        label_start = size + HEADER_BYTES
        where.start = label_start + padded(entry.label_size) + HEADER_BYTES
        where.size = entry.image_size
        where.seek_index_start = where.start + padded(where.size)
        where.seek_index_size = where.size // SEEK_INDEX_RATIO if stored else 0
        where.seek_index_state = WRITABLE if stored and entry.seek_writable else READ_ONLY
        home = homes[samples]
        home.file = entry.seek_file
        home.offset = entry.seek_at

        label = entry.file, entry.label_at, entry.label_size, entry.label_signature
        planned += _plan(reads[planned], label, label_start)
        image = entry.file, entry.image_at, entry.image_size, entry.image_signature
        planned += _plan(reads[planned], image, where.start)
        if stored:
            seek_index = home.file, home.offset, where.seek_index_size, np.int64(UNCHECKED)
            planned += _plan(reads[planned], seek_index, where.seek_index_start)
        size = where.seek_index_start + padded(where.seek_index_size)
        samples += 1
    return ranges[:samples], homes[:samples], reads[:planned], size


@helper
def _plan(read: Any, extent: tuple[Any, ...], start: int) -> bool:
    """Fill in a TRANSFER. Returns whether it is needed, which an empty one is not."""
    file, offset, size, signature = extent
    read.file = file
    read.offset = offset
    read.size = size
    read.signature = signature
    read.start = start
    return bool(size != 0)


@native_with_gil
def parse_labels(
    entries: NDArray[Any], ranges: ByteRanges, buffer: Bytes
) -> tuple[Integers, Integers]:
    """The labels, and the places of those that are not just digits."""
    labels = np.empty(len(ranges), np.int64)
    unparsed = np.empty(len(ranges), np.int64)
    count = 0
    for i in range(len(ranges)):
        labels[i] = entries[i].label
        size = entries[i].label_size
        if size:
            labels[i] = _number(buffer[ranges[i].start - HEADER_BYTES - padded(size) :][:size])
            if labels[i] < 0:
                unparsed[count] = i
                count += 1
    return labels, unparsed[:count]


@helper
def _number(text: Bytes) -> int:
    """The value of digits and perhaps a line's end. Else -1, as for the zeros of a failed read."""
    digits = len(text)
    while digits and text[digits - 1] in (_NEWLINE, _RETURN):
        digits -= 1
    if not 0 < digits <= _MAX_DIGITS:
        return -1
    number = 0
    for i in range(digits):
        if not _ZERO <= text[i] <= _NINE:
            return -1
        number = 10 * number + int(np.int64(text[i])) - _ZERO
    return number
