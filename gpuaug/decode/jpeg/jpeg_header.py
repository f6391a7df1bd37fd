"""Reads the segments of a JPEG that come before its first scan."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.geometry import SHAPE, Shapes
from gpuaug.core.native import Bytes, Integers, brief, helper, inlined
from gpuaug.decode import orientation
from gpuaug.decode.orientation import UNKNOWN

_FIELDS = [
    "height",  # As stored. 0 unless this is an 8-bit Huffman JPEG with a tidy header.
    "width",
    "channels",  # 1, 3 or 4.
    "orientation",
    "sequential",  # Whether one scan holds every component, top to bottom.
    "interval",  # MCUs between restart markers, or 0.
    "frame_at",  # Where the frame's and the scan's segments, and the coded data, begin.
    "scan_at",
    "data_at",
]
HEADER = np.dtype([(name, np.int64) for name in _FIELDS])
Header = Any  # One record of that type.

BASELINE, PROGRESSIVE, HUFFMAN, SCAN, RESTART_INTERVAL, FILL = 0xC0, 0xC2, 0xC4, 0xDA, 0xDD, 0xFF
_APP1 = 0xE1
_EXIF = np.frombuffer(b"Exif\0\0", np.uint8)


def parse(data: bytes, exif: bool) -> Header:
    # A copy, because numba would compile again for a read-only array.
    buffer = np.frombuffer(bytearray(data), np.uint8)
    return parse_all(buffer, np.array([[0, len(data)]]), exif)[0][0]


@brief
def parse_all(buffer: Bytes, spans: Integers, exif: bool) -> tuple[NDArray[Any], Shapes]:
    """The headers of the files at `spans` (start, size), and their `geometry.Shapes`."""
    headers, shapes = np.zeros(len(spans), HEADER), np.zeros(len(spans), SHAPE)
    for i in range(len(spans)):
        header = headers[i]
        _parse(buffer[spans[i, 0] : spans[i, 0] + spans[i, 1]], exif, header)
        rows, columns, transpose = orientation.turn(header.orientation)
        shape = shapes[i]
        shape.height = header.width if transpose else header.height
        shape.width = header.height if transpose else header.width
        shape.rows_reversed = columns if transpose else rows
        shape.columns_reversed = rows if transpose else columns
    return headers, shapes


@helper
def _parse(data: Bytes, exif: bool, header: Header) -> None:
    at, tagged, noted = 2, UNKNOWN, UNKNOWN
    if len(data) < at or short(data, 0) != 0xFFD8:
        return
    while at + 10 <= len(data) and data[at] == 0xFF:
        marker, end = data[at + 1], segment_end(data, at)
        if end > len(data):
            return
        if BASELINE <= marker <= PROGRESSIVE:
            header.frame_at = at
        elif marker == RESTART_INTERVAL:
            header.interval = short(data, at + 4)
        elif marker == _APP1 and exif:
            if not orientation.starts_with(data, at + 4, _EXIF):
                noted = noted if noted > 0 else orientation.from_xmp(data[at:end])
            elif tagged == UNKNOWN:
                tagged = orientation.from_exif(data[at + 10 : end])
        elif marker == SCAN:
            header.orientation = noted if tagged == UNKNOWN else tagged
            header.scan_at, header.data_at = at, end
            _read_frame(data, header)
            return
        at = end


@helper
def _read_frame(data: Bytes, header: Header) -> None:
    at = header.frame_at
    height, width, channels = short(data, at + 5), short(data, at + 7), int(np.int64(data[at + 9]))
    tidy = at and data[at + 4] == 8 and segment_end(data, at) == at + 10 + 3 * channels
    if tidy and height and width and channels in (1, 3, 4):
        header.height, header.width, header.channels = height, width, channels
        whole = header.data_at - header.scan_at == 8 + 2 * channels
        header.sequential = whole and data[at + 1] != PROGRESSIVE


@inlined
def segment_end(data: Bytes, at: int) -> int:
    return at + 1 if data[at + 1] == FILL else at + 2 + short(data, at + 2)


@inlined
def short(data: Bytes, at: int) -> int:
    return int(np.int64(data[at]) << 8 | np.int64(data[at + 1]))


@helper
def has_end(data: Bytes, header: Header) -> bool:
    at = len(data) - 2
    while at >= header.data_at and short(data, at) != 0xFFD9:
        at -= 1
    return bool(at >= header.data_at)
