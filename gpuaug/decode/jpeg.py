"""Decodes JPEGs with libjpeg-turbo, and as little beyond the box as it can."""

import re

import numpy as np
import simplejpeg

from gpuaug.decode import orientation, pillow, seek
from gpuaug.decode.jpeg_header import Header
from gpuaug.errors import Fault
from gpuaug.geometry import Box, Pixels, cut
from gpuaug.record import Scratch

_END = b"\xff\xd9"
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
# Cutting pays when it leaves out this share of the pixels that decoding from the top would cover.
_WORTH_CUTTING = 0.15

# libjpeg says this when it skips padding or the rows that we left out.
_LEFTOVER = "extraneous bytes before marker 0xd9"
_MISSING = ("premature end of data segment", "Premature end of JPEG file")
_DAMAGED = ("bad Huffman code", "instead of RST")


class JpegPicture:
    format = "JPEG"

    def __init__(self, data: bytes, header: Header, exif: bool, scratch: Scratch | None) -> None:
        self._data, self._header, self._scratch = data, header, scratch
        self._turn = header.orientation if exif else None
        self.height, self.width = header.height, header.width  # As stored.
        self.size = orientation.upright_size(self.height, self.width, self._turn)
        self.was_cut = False

    def pixels(self, box: Box) -> Pixels:
        inside = box.clip(*self.size)
        if not (inside.height and inside.width):
            return cut(self._decode(self.height)[:0, :0], box)
        stored = orientation.stored_box(inside, self.height, self.width, self._turn)
        pixels = self._cut_and_decode(stored)
        self.was_cut = pixels is not None
        if pixels is None:
            pixels = self._decode(stored.top + stored.height + seek.CHROMA_MARGIN)[stored.slices]
        pixels = orientation.upright(pixels, self._turn)
        return pixels if inside == box else cut(pixels, box.within(inside))

    def _cut_and_decode(self, box: Box) -> Pixels | None:
        share = box.height * box.width / ((box.top + box.height) * self.width)
        if not (self._scratch and self._header.sequential and share < 1 - _WORTH_CUTTING):
            return None
        found = seek.cut_out(self._data, self._header, box, self._scratch)
        if found is None:
            return None
        small, covered = found
        try:
            pixels: Pixels = simplejpeg.decode_jpeg(small, strict=True)
        except ValueError:  # The ordinary path will say what is wrong.
            return None
        return pixels[box.within(covered).slices]

    def _decode(self, rows: int) -> Pixels:
        """The stored image. Rows from `rows` down may be left unwritten."""
        data, header = self._data, self._header
        # Only then is _LEFTOVER certain to come after the last row, and not instead of it.
        simple = header.sequential and not header.interval
        ends = data.rfind(_END, header.data_at) >= 0
        if not ends:
            # Zeros, as an unfinished download leaves them, would pass for coded data.
            if not header.sequential or data.endswith(bytes(8)):
                raise _truncated()
            data += _END  # If more than the marker is missing, libjpeg runs out of rows.
        elif simple and rows < self.height:
            # A smaller height in the header makes libjpeg stop there.
            view, at, frame = memoryview(data), header.frame_at, header.frame_of(rows, self.width)
            data = b"".join([view[:at], frame, view[at + len(frame) :]])

        # Inks are converted as Pillow does it, so for CMYK this pass only looks for damage.
        inks = header.channels == 4
        pixels = np.empty((self.height, self.width, 3 + inks), np.uint8)
        remark = _decode_into(pixels, data)
        clean = remark is None or (simple and _LEFTOVER in remark)
        if clean and not inks:
            return pixels
        # The first remark stops libjpeg, and Pillow would fill what is missing with grey.
        if not clean and (not ends or _lacks_restarts(data, header)):
            raise _truncated()
        # `data` may have a smaller height by now, and `cut` fills what that leaves out.
        return pillow.PillowPicture(data, exif=False).pixels(Box(0, 0, self.height, self.width))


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
    if not (header.sequential and header.interval):
        return False
    factors = header.frame[11::3] if header.channels > 1 else b"\x11"
    wide, tall = 8 * max(1, *(f >> 4 for f in factors)), 8 * max(1, *(f & 15 for f in factors))
    mcus = -(-header.width // wide) * -(-header.height // tall)
    return len(_RESTART.findall(data, header.data_at)) < (mcus - 1) // header.interval


def _truncated() -> Fault:
    return Fault("is a truncated JPEG: its data ends before its last row", "Fetch it again")
