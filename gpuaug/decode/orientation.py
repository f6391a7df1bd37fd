"""EXIF orientation: reading it, and turning pixels upright."""

import re
import struct

from gpuaug.geometry import Box, Pixels

_TAG = 0x0112
_XMP = re.compile(rb'tiff:Orientation(?:="|>)([0-9])')
_INTEGER_FORMATS = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}

# Stored to upright: first reverse the stored rows and columns, then transpose.
_TURNS = {
    2: (False, True, False),
    3: (True, True, False),
    4: (True, False, False),
    5: (False, False, True),
    6: (True, False, True),
    7: (True, True, True),
    8: (False, True, True),
}
_UPRIGHT = (False, False, False)


def from_exif(tiff: bytes) -> int | None:
    """The tag's value in an EXIF block. A damaged block says nothing, as in Pillow."""
    order = "<" if tiff.startswith(b"II") else ">"
    try:
        (table,) = struct.unpack_from(order + "I", tiff, 4)
        (count,) = struct.unpack_from(order + "H", tiff, table)
        for entry in range(table + 2, table + 2 + 12 * count, 12):
            tag, type_ = struct.unpack_from(order + "HH", tiff, entry)
            if tag == _TAG:
                return int(struct.unpack_from(order + _INTEGER_FORMATS[type_], tiff, entry + 8)[0])
    except (struct.error, KeyError):
        pass
    return None


def from_xmp(packet: bytes) -> int | None:
    match = _XMP.search(packet)
    return int(match[1]) if match else None


def upright_size(height: int, width: int, orientation: int | None) -> tuple[int, int]:
    return (width, height) if _turn(orientation)[2] else (height, width)


def upright(pixels: Pixels, orientation: int | None) -> Pixels:
    rows, columns, transpose = _turn(orientation)
    pixels = pixels[:: -1 if rows else 1, :: -1 if columns else 1]
    return pixels.swapaxes(0, 1) if transpose else pixels


def stored_box(box: Box, height: int, width: int, orientation: int | None) -> Box:
    """Where an upright box lies in the stored image of this size."""
    rows, columns, transpose = _turn(orientation)
    top, left, tall, wide = (box.left, box.top, box.width, box.height) if transpose else box
    return Box(
        height - top - tall if rows else top, width - left - wide if columns else left, tall, wide
    )


def _turn(orientation: int | None) -> tuple[bool, bool, bool]:
    return _TURNS.get(orientation or 1, _UPRIGHT)
