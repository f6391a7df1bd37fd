"""EXIF orientation: reading it, and turning pixels upright."""

import numpy as np

from gpuaug.core.geometry import Pixels
from gpuaug.core.native import Bytes, helper, inlined

UNKNOWN = -1

_TAG = 0x0112
_XMP = np.frombuffer(b"tiff:Orientation", np.uint8)
_EQUALS, _QUOTE, _CLOSE, _ZERO, _INTEL = b'=">0I'


@helper
def from_exif(tiff: Bytes) -> int:
    """The tag's value in an EXIF block. A damaged block says nothing, as in Pillow."""
    table = _number(tiff, 4, 4)
    count = _number(tiff, table, 2)
    for entry in range(table + 2, min(table + 2 + 12 * count, len(tiff)), 12):
        if _number(tiff, entry, 2) == _TAG:
            kind = _number(tiff, entry + 2, 2)  # TIFF's byte, shorts and longs.
            size = 1 if kind == 1 else 2 if kind in (3, 8) else 4 if kind in (4, 9) else 0
            return _number(tiff, entry + 8, size) if size else UNKNOWN
    return UNKNOWN


@helper
def _number(tiff: Bytes, at: int, size: int) -> int:
    if at < 0 or at + size > len(tiff):
        return UNKNOWN
    little, value = tiff[0] == _INTEL, 0
    for i in range(size):
        value = value << 8 | tiff[at + size - 1 - i if little else at + i]
    return value


@helper
def from_xmp(packet: Bytes) -> int:
    for at in range(len(packet) - len(_XMP) - 2):
        if packet[at] == _XMP[0] and starts_with(packet, at, _XMP):
            end = at + len(_XMP)
            quoted = packet[end] == _EQUALS and packet[end + 1] == _QUOTE
            value = int(np.int64(packet[end + 2 if quoted else end + 1])) - _ZERO
            if (quoted or packet[end] == _CLOSE) and 0 <= value <= 9:
                return value
    return UNKNOWN


@helper
def starts_with(data: Bytes, at: int, text: Bytes) -> bool:
    same = 0
    while same < len(text) and at + same < len(data) and data[at + same] == text[same]:
        same += 1
    return same == len(text)


@inlined
def turn(orientation: int) -> tuple[bool, bool, bool]:
    """Stored to upright: whether to reverse the rows, to reverse the columns, then to transpose."""
    return orientation in (3, 4, 6, 7), orientation in (2, 3, 7, 8), 5 <= orientation <= 8


def upright(pixels: Pixels, orientation: int) -> Pixels:
    rows, columns, transpose = turn(orientation)
    pixels = pixels[:: -1 if rows else 1, :: -1 if columns else 1]
    return pixels.swapaxes(0, 1) if transpose else pixels
