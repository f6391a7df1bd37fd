"""EXIF orientation: reading it, and turning pixels upright."""

import numpy as np

from gpuaug.core.native.decorators import Bytes, helper, inlined
from gpuaug.core.values.geometry import Pixels

UNKNOWN = -1
UPRIGHT = 1

_INVERSES = {6: 8, 8: 6}  # The others undo themselves.
_TAG = 0x0112
_XMP = np.frombuffer(b"tiff:Orientation", np.uint8)
_EQUALS, _QUOTE, _CLOSE, _ZERO, _INTEL = b'=">0I'


@helper
def from_exif(tiff: Bytes) -> int:
    """The tag's value in an EXIF block. UNKNOWN for a damaged block, as in Pillow."""
    table = _number(tiff, 4, 4)
    count = _number(tiff, table, 2)
    for entry in range(table + 2, min(table + 2 + 12 * count, len(tiff)), 12):
        if _number(tiff, entry, 2) == _TAG:
            kind = _number(tiff, entry + 2, 2)
            size = _integer_bytes(kind)
            return _number(tiff, entry + 8, size) if size else UNKNOWN
    return UNKNOWN


@helper
def _integer_bytes(kind: int) -> int:
    """The size of a TIFF field's type, if that is an integer type, and else 0."""
    if kind == 1:
        return 1
    if kind in (3, 8):
        return 2
    return 4 if kind in (4, 9) else 0


@helper
def _number(tiff: Bytes, at: int, size: int) -> int:
    if at < 0 or at + size > len(tiff):
        return UNKNOWN
    little = tiff[0] == _INTEL
    value = 0
    for i in range(size):
        value = value << 8 | tiff[at + size - 1 - i if little else at + i]
    return value


@helper
def from_xmp(packet: Bytes) -> int:
    """The digit in tiff:Orientation="6", or in <tiff:Orientation>6."""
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


@inlined
def is_turning(orientation: int) -> bool:
    return UPRIGHT < orientation <= 8


def oriented(pixels: Pixels, orientation: int, *, is_turned: bool, exif: bool) -> Pixels:
    """The pixels upright with `exif`, and else as stored. `is_turned` says they are upright."""
    if is_turned == exif:
        return pixels
    return upright(pixels, orientation if exif else _INVERSES.get(orientation, orientation))


def upright(pixels: Pixels, orientation: int) -> Pixels:
    rows, columns, transpose = turn(orientation)
    pixels = pixels[:: -1 if rows else 1, :: -1 if columns else 1]
    return pixels.swapaxes(0, 1) if transpose else pixels
