"""Copies a JPEG's tables into its payload, if the kernels would decode it as libjpeg does.

Only a header that libjpeg has no complaint about passes. Any other goes to the host's decoders,
which say what is wrong with it.
"""

import numpy as np

from gpuaug.core.native.decorators import Bytes, copy, helper
from gpuaug.core.values.payloads import HUFFMAN_BYTES, QUANTISATION_BYTES, TABLE_BYTES
from gpuaug.decode.jpeg.header import (
    APP0,
    APP14,
    APP15,
    COMMENT,
    FILL,
    HUFFMAN,
    QUANTISATION,
    RESTART_INTERVAL,
    Header,
    segment_end,
    short,
)
from gpuaug.decode.orientation import starts_with

_JFIF = np.frombuffer(b"JFIF\0", np.uint8)
_ADOBE = np.frombuffer(b"Adobe", np.uint8)
_RGB = np.frombuffer(b"RGB", np.uint8)
# libjpeg ignores shorter segments.
_JFIF_BYTES = 14
_ADOBE_BYTES = 12
# The colour transform that Adobe's segment names.
_NO_TRANSFORM = -1
_YCBCR = 1
_MAX_SIDE = 65500  # libjpeg's limit.
# As in kernels/jpeg_tables.py: codes of over 8 and over 12 bits must lie within these last
# patterns of 16 bits.
MIDDLE = 5632
TAIL = 320
_REFUSED = -1


@helper
def copy_tables(jpeg: Bytes, header: Header, out: Bytes) -> bool:
    """Copy a seekable JPEG's tables to `out`. False unless the kernels decode it as libjpeg does.

    Only a header that libjpeg has no complaint about passes. Any other goes to the host's decoders,
    which say what is wrong with it.
    """
    for i in range(TABLE_BYTES):
        out[i] = 0
    at = 2
    quantisation_found = huffman_found = 0  # A bit for each table.
    jfif = False
    transform = _NO_TRANSFORM
    while at < header.scan_at:
        marker = jpeg[at + 1]
        end = segment_end(jpeg, at)
        body = jpeg[at + 4 : max(end, at + 4)]
        if marker != FILL and end < at + 4:
            return False
        if marker == QUANTISATION:
            quantisation_found |= _copy_quantisation(jpeg, header, body, out)
        elif marker == HUFFMAN:
            huffman_found |= _copy_huffman(jpeg, header, body, out)
        elif marker == APP0 and len(body) >= _JFIF_BYTES and starts_with(body, 0, _JFIF):
            jfif = True
            if body[5] != 1:  # The major version.
                return False
        elif marker == APP14 and len(body) >= _ADOBE_BYTES and starts_with(body, 0, _ADOBE):
            transform = int(np.int64(body[11]))
        elif not (at == header.frame_at or _is_harmless(marker, len(body))):
            return False
        at = end
    grey = header.channels == 1
    if quantisation_found != (1 if grey else 0b111) or huffman_found != (0b11 if grey else 0b1111):
        return False
    return _is_plain(jpeg, header) and (grey or jfif or _is_ycbcr(jpeg, header, transform))


@helper
def _is_harmless(marker: int, size: int) -> bool:
    if marker == RESTART_INTERVAL:
        return size == 2
    return marker in (FILL, COMMENT) or APP0 <= marker <= APP15


@helper
def _is_plain(jpeg: Bytes, header: Header) -> bool:
    """Whether the frame's and the scan's own segments are those of a baseline JPEG."""
    components = header.frame_at + 10
    selectors = header.scan_at + 5
    if max(header.height, header.width) > _MAX_SIDE or jpeg[selectors - 1] != header.channels:
        return False
    # The scan must hold coefficients 0 to 63, with all of their bits.
    if short(jpeg, header.data_at - 3) != 63 or jpeg[header.data_at - 1]:
        return False
    if header.channels == 1:
        sampling = jpeg[components + 1]
        return bool(1 <= sampling >> 4 <= 4 and 1 <= sampling & 15 <= 4)
    luma = jpeg[components]
    blue = jpeg[components + 3]
    red = jpeg[components + 6]
    distinct = luma != blue and luma != red and blue != red
    return bool(distinct and jpeg[selectors + 3] == jpeg[selectors + 5])


@helper
def _is_ycbcr(jpeg: Bytes, header: Header, transform: int) -> bool:
    """Whether a JPEG without JFIF is YCbCr, by Adobe's segment or else its components' names."""
    if transform != _NO_TRANSFORM:
        return transform == _YCBCR
    named_rgb = True
    for i in range(3):
        named_rgb &= jpeg[header.frame_at + 10 + 3 * i] == _RGB[i]
    return not named_rgb


@helper
def _copy_quantisation(jpeg: Bytes, header: Header, segment: Bytes, out: Bytes) -> int:
    """Returns a bit for each component whose table it has, or _REFUSED."""
    found = 0
    for at in range(0, len(segment), 65):
        if segment[at] > 3 or at + 65 > len(segment):  # The upper bits would mean 16-bit factors.
            return _REFUSED
        for component in range(header.channels):
            if jpeg[header.frame_at + 12 + 3 * component] == segment[at]:
                copy(segment, at + 1, out, 64 * component, 64)
                found |= 1 << component
    return found


@helper
def _copy_huffman(jpeg: Bytes, header: Header, segment: Bytes, out: Bytes) -> int:
    """Returns a bit for each of the payload's four tables that it has, or _REFUSED."""
    at = found = 0
    while at < len(segment):
        size = _table_size(segment[at:])
        if size == _REFUSED:
            return _REFUSED
        ac = int(np.int64(segment[at] >> 4))
        number = segment[at] & 15
        for chroma in range(min(header.channels, 2)):
            selector = jpeg[header.scan_at + 6 + 2 * chroma]
            if (selector & 15 if ac else selector >> 4) == number:
                table = 2 * chroma + ac
                copy(segment, at + 1, out, QUANTISATION_BYTES + table * HUFFMAN_BYTES, size - 1)
                found |= 1 << table
        at += size
    return found


@helper
def _table_size(table: Bytes) -> int:
    """The bytes of a name, 16 counts and the symbols, or _REFUSED."""
    if len(table) < 17 or table[0] & 0xEC:
        return _REFUSED
    size = 17
    patterns = 0
    for bits in range(1, 17):
        count = int(np.int64(table[bits]))
        if count and bits > 8 and patterns < (1 << 16) - (TAIL if bits > 12 else MIDDLE):
            return _REFUSED
        size += count
        patterns += count << 16 - bits
    # The code of all ones is reserved.
    if patterns >= 1 << 16 or size > min(len(table), 1 + HUFFMAN_BYTES):
        return _REFUSED
    if table[0] < 0x10:  # A DC table's symbols are numbers of bits.
        for at in range(17, size):
            if table[at] > 15:
                return _REFUSED
    return size
