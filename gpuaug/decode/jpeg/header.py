"""Reads the segments of a JPEG that come before its first scan."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native.decorators import Bytes, helper, inlined, native_with_gil
from gpuaug.core.values.geometry import SHAPE, Shapes
from gpuaug.core.values.runs import ByteRanges, file_of, pack
from gpuaug.decode import orientation
from gpuaug.decode.orientation import UNKNOWN

_FIELDS = [
    "height",  # As stored. 0 unless this is an 8-bit Huffman JPEG with a well-formed header.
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
Headers = NDArray[Any]
Header = Any  # One record of that type.

# The markers that segments begin with, after a byte of 0xFF.
BASELINE = 0xC0
PROGRESSIVE = 0xC2
HUFFMAN = 0xC4
SCAN = 0xDA
QUANTISATION = 0xDB
RESTART_INTERVAL = 0xDD
APP0 = 0xE0  # JFIF.
APP1 = 0xE1  # EXIF and XMP.
APP13 = 0xED
APP14 = 0xEE  # Adobe.
APP15 = 0xEF
COMMENT = 0xFE
FILL = 0xFF

_START_OF_IMAGE = 0xFFD8
_END_OF_IMAGE = 0xFFD9
_EXIF = np.frombuffer(b"Exif\0\0", np.uint8)


def parse_header(data: bytes, exif: bool) -> Header:
    encoded = pack([data], seek_index_sizes=[0])
    headers, _ = parse_headers(encoded.buffer, encoded.ranges, exif)
    return headers[0]


@native_with_gil
def parse_headers(buffer: Bytes, ranges: ByteRanges, exif: bool) -> tuple[Headers, Shapes]:
    """The files' headers and upright shapes. What is no JPEG has a height of 0 in both."""
    headers = np.zeros(len(ranges), HEADER)
    shapes = np.zeros(len(ranges), SHAPE)
    for i in range(len(ranges)):
        header = headers[i]
        shape = shapes[i]
        _parse(file_of(buffer, ranges[i]), header)
        shape.orientation = header.orientation
        if not exif:
            header.orientation = UNKNOWN
        rows, columns, transposed = orientation.turn(header.orientation)
        shape.height = header.width if transposed else header.height
        shape.width = header.height if transposed else header.width
        shape.rows_reversed = columns if transposed else rows
        shape.columns_reversed = rows if transposed else columns
    return headers, shapes


@helper
def _parse(data: Bytes, header: Header) -> None:
    at = 2
    by_exif = by_xmp = UNKNOWN  # The orientation.
    if len(data) < at or short(data, 0) != _START_OF_IMAGE:
        return
    while at + 10 <= len(data) and data[at] == 0xFF:
        marker = data[at + 1]
        end = segment_end(data, at)
        if end > len(data):
            return
        if BASELINE <= marker <= PROGRESSIVE:
            header.frame_at = at
        elif marker == RESTART_INTERVAL:
            header.interval = short(data, at + 4)
        elif marker == APP1:
            if orientation.starts_with(data, at + 4, _EXIF):
                if by_exif == UNKNOWN:
                    by_exif = orientation.from_exif(data[at + 10 : end])
            elif by_xmp <= 0:
                by_xmp = orientation.from_xmp(data[at:end])
        elif marker == SCAN:
            header.orientation = by_xmp if by_exif == UNKNOWN else by_exif
            header.scan_at = at
            header.data_at = end
            _read_frame(data, header)
            return
        at = end


@helper
def _read_frame(data: Bytes, header: Header) -> None:
    at = header.frame_at
    height = short(data, at + 5)
    width = short(data, at + 7)
    channels = int(np.int64(data[at + 9]))
    bits = data[at + 4]
    well_formed = at and segment_end(data, at) == at + 10 + 3 * channels
    if well_formed and bits == 8 and height and width and channels in (1, 3, 4):
        header.height = height
        header.width = width
        header.channels = channels
        has_all_components = header.data_at - header.scan_at == 8 + 2 * channels
        header.sequential = has_all_components and data[at + 1] != PROGRESSIVE


@inlined
def segment_end(data: Bytes, at: int) -> int:
    return at + 1 if data[at + 1] == FILL else at + 2 + short(data, at + 2)


@inlined
def short(data: Bytes, at: int) -> int:
    """Two bytes, big-endian."""
    return int(np.int64(data[at]) << 8 | np.int64(data[at + 1]))


@helper
def has_end(data: Bytes, header: Header) -> bool:
    """Whether an end-of-image marker follows the header, as it does not in a truncated file."""
    at = len(data) - 2
    while at >= header.data_at and short(data, at) != _END_OF_IMAGE:
        at -= 1
    return bool(at >= header.data_at)
