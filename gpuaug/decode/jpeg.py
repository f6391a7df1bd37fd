"""Decodes JPEGs with libjpeg-turbo, and as little beyond the box as it can."""

import numpy as np
import simplejpeg

from gpuaug.decode import orientation, pillow, seek
from gpuaug.decode.jpeg_header import Header
from gpuaug.errors import Fault
from gpuaug.geometry import Box, Pixels, cut
from gpuaug.record import Scratch

_END = b"\xff\xd9"
# Cutting pays when it leaves out this share of the pixels that decoding from the top would cover.
_WORTH_CUTTING = 0.15

# libjpeg says this after the last row, when it skips padding or the rows that we left out.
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
        if data.rfind(_END, header.data_at) < 0:
            # Zeros, as an unfinished download leaves them, would pass for coded data.
            if not header.sequential or data.endswith(bytes(8)):
                raise _truncated()
            data += _END  # If more than the marker is missing, libjpeg runs out of rows.
        elif header.sequential and not header.interval and rows < self.height:
            # A smaller height in the header makes libjpeg stop there. With restart markers, what
            # it then says about the rest could not be told from damage.
            view, at, frame = memoryview(data), header.frame_at, header.frame_of(rows, self.width)
            data = b"".join([view[:at], frame, view[at + len(frame) :]])

        # Inks are converted as Pillow does it, so for CMYK this pass only looks for damage.
        inks = header.channels == 4
        pixels = np.empty((self.height, self.width, 3 + inks), np.uint8)
        if _decode_into(pixels, data) and not inks:
            return pixels
        whole = Box(0, 0, self.height, self.width)
        # `data` may have a smaller height by now, and `cut` fills what that leaves out.
        return pillow.PillowPicture(data, exif=False).pixels(whole)


def _decode_into(pixels: Pixels, data: bytes) -> bool:
    """False for an unusual subsampling, or a harmless oddity that stops a strict decoder."""
    colours = "RGB" if pixels.shape[2] == 3 else "CMYK"
    try:
        simplejpeg.decode_jpeg(data, colours, buffer=pixels, strict=True)
    except ValueError as error:
        message = str(error)
        if any(sign in message for sign in _MISSING):
            raise _truncated() from error
        if any(sign in message for sign in _DAMAGED):
            raise Fault(f"is a damaged JPEG ({message})") from error
        return _LEFTOVER in message
    return True


def _truncated() -> Fault:
    return Fault("is a truncated JPEG: its data ends before its last row", "Fetch it again")
