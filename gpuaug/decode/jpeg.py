"""Decodes JPEGs with libjpeg-turbo, no further down than the crop reaches."""

from dataclasses import dataclass

import numpy as np
import simplejpeg

from gpuaug.decode import orientation, pillow
from gpuaug.errors import Fault
from gpuaug.geometry import Box, Pixels, cut

_SOI, _EOI = b"\xff\xd8", b"\xff\xd9"
_SEQUENTIAL_FRAMES = {0xC0, 0xC1}
_FRAMES = {*_SEQUENTIAL_FRAMES, 0xC2}
_SCAN, _RESTART_INTERVAL, _APP1 = 0xDA, 0xDD, 0xE1

# Upsampled chroma looks this far down, so these rows make the box the same as in a whole decode.
_MARGIN = 2
# libjpeg says this after the last row, when it skips padding or the rows that we left out.
_LEFTOVER = "extraneous bytes before marker 0xd9"
_MISSING = ("premature end of data segment", "Premature end of JPEG file")
_DAMAGED = ("bad Huffman code", "instead of RST")


@dataclass(slots=True)
class JpegPicture:
    data: bytes
    height: int  # As stored.
    width: int
    turn: int | None
    height_at: int  # Where the frame header keeps the height.
    scan_at: int
    sequential: bool  # One scan holds every component, top to bottom.
    restarts: bool

    @property
    def format(self) -> str:
        return "JPEG"

    @property
    def size(self) -> tuple[int, int]:
        return orientation.upright_size(self.height, self.width, self.turn)

    def pixels(self, box: Box) -> Pixels:
        needed = orientation.stored_rows(box, self.height, self.turn) + _MARGIN
        return cut(orientation.upright(self._decode(needed), self.turn), box)

    def _decode(self, rows: int) -> Pixels:
        """The stored image. Rows from `rows` down may be left unwritten."""
        data = self.data
        if data.rfind(_EOI, self.scan_at) < 0:
            if not self.sequential:
                raise _truncated()
            data += _EOI  # If more than the marker is missing, libjpeg runs out of rows.
        elif self.sequential and not self.restarts and rows < self.height:
            # A smaller height in the header makes libjpeg stop there. With restart markers, what
            # it then says about the rest could not be told from damage.
            at, view = self.height_at, memoryview(data)
            data = b"".join([view[:at], rows.to_bytes(2, "big"), view[at + 2 :]])

        pixels = np.empty((self.height, self.width, 3), np.uint8)
        try:
            simplejpeg.decode_jpeg(data, buffer=pixels, strict=True)
        except ValueError as error:
            message = str(error)
            if _LEFTOVER in message:
                return pixels
            if any(sign in message for sign in _MISSING):
                raise _truncated() from error
            if any(sign in message for sign in _DAMAGED):
                raise Fault(f"is a damaged JPEG ({message})") from error
            # An unusual subsampling, or a harmless oddity that stops a strict decoder.
            whole = Box(0, 0, self.height, self.width)
            return pillow.PillowPicture(self.data, exif=False).pixels(whole)
        return pixels


def parse(data: bytes, exif: bool) -> JpegPicture | None:
    """None for anything but an 8-bit grey or three-channel Huffman JPEG with a tidy header."""
    if not data.startswith(_SOI):
        return None
    at, frame, restarts = 2, 0, False
    tag = xmp = None
    while at + 10 <= len(data) and data[at] == 0xFF:
        marker, end = data[at + 1], at + 2 + (data[at + 2] << 8 | data[at + 3])
        if marker == 0xFF:  # A fill byte.
            end = at + 1
        elif marker in _FRAMES:
            frame = at
        elif marker == _RESTART_INTERVAL:
            restarts = data[at + 4 : at + 6] != b"\0\0"
        elif marker == _APP1 and exif:
            if not data.startswith(b"Exif\0\0", at + 4):
                xmp = xmp or orientation.from_xmp(data[at:end])
            elif tag is None:
                tag = orientation.from_exif(data[at + 10 : end])
        elif marker == _SCAN and frame:
            bits, channels = data[frame + 4], data[frame + 9]
            height, width = divmod(int.from_bytes(data[frame + 5 : frame + 9], "big"), 1 << 16)
            if bits != 8 or channels not in (1, 3) or not height * width:
                return None
            sequential = data[frame + 1] in _SEQUENTIAL_FRAMES and data[at + 4] == channels
            turn = xmp if tag is None else tag
            return JpegPicture(data, height, width, turn, frame + 5, end, sequential, restarts)
        at = end
    return None


def _truncated() -> Fault:
    return Fault("is a truncated JPEG: its data ends before its last row", "Fetch it again")
