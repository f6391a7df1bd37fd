"""Decodes a whole JPEG that the fast path has refused, or says what is wrong with it."""

import re

import numpy as np
import simplejpeg

from gpuaug.core.errors import Fault
from gpuaug.core.geometry import Pixels
from gpuaug.decode import orientation, pillow
from gpuaug.decode.jpeg.jpeg_header import Header

_END = b"\xff\xd9"
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")

_MISSING = ("premature end of data segment", "Premature end of JPEG file")
_DAMAGED = ("bad Huffman code", "instead of RST")


class JpegPicture:
    format = "JPEG"

    def __init__(self, data: bytes, header: Header, reduction: int = 1) -> None:
        self._data, self._header, self._reduction = data, header, reduction
        self.height, self.width = int(header["height"]), int(header["width"])  # As stored.

    def pixels(self) -> Pixels:
        return orientation.upright(self._stored(), self._header["orientation"])

    def _stored(self) -> Pixels:
        data, header = self._data, self._header
        ends = data.rfind(_END, header["data_at"]) >= 0
        if not ends:
            # Zeros, as an unfinished download leaves them, would pass for coded data.
            if not header["sequential"] or data.endswith(bytes(8)):
                raise _truncated()
            data += _END  # If more than the marker is missing, libjpeg runs out of rows.

        # Pillow converts inks and reduces, so then this pass only looks for damage.
        inks = header["channels"] == 4
        pixels = np.empty((self.height, self.width, 4 if inks else 3), np.uint8)
        remark = _decode_into(pixels, data)
        # Only in a plain scan is this certain to come after the last row, and not instead of it.
        plain = header["sequential"] and not header["interval"]
        clean = remark is None or (plain and "extraneous bytes before marker 0xd9" in remark)
        if clean and not inks and self._reduction == 1:
            return pixels
        # The first remark stops libjpeg, and Pillow would fill what is missing with grey.
        if not clean and (not ends or _lacks_restarts(data, header)):
            raise _truncated()
        return pillow.PillowPicture(data, False, self._reduction).pixels()


def _decode_into(pixels: Pixels, data: bytes) -> str | None:
    """Returns what stopped the strict decoder, if that was no sure sign of damage."""
    colours = "RGB" if pixels.shape[2] == 3 else "CMYK"
    try:
        simplejpeg.decode_jpeg(data, colours, buffer=pixels, strict=True)
    except ValueError as error:
        message = str(error)
        if any(sign in message for sign in _MISSING):
            raise _truncated() from error
        if any(sign in message for sign in _DAMAGED):
            raise Fault(f"is a damaged JPEG ({message})") from error
        return message
    return None


def _lacks_restarts(data: bytes, header: Header) -> bool:
    height, width, channels, _, sequential, interval, frame_at, _, data_at = header.item()
    if not (sequential and interval):
        return False
    factors = data[frame_at + 11 : frame_at + 10 + 3 * channels : 3] if channels > 1 else b"\x11"
    wide, tall = 8 * max(1, *(f >> 4 for f in factors)), 8 * max(1, *(f & 15 for f in factors))
    mcus = -(-width // wide) * -(-height // tall)
    return bool(len(_RESTART.findall(data, data_at)) < (mcus - 1) // interval)


def _truncated() -> Fault:
    return Fault("is a truncated JPEG: its data ends before its last row", "Fetch it again")
