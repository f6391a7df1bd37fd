"""The JPEGs of a run, and the ways to their regions: libjpeg, the device, or a whole decode."""

import re
from collections.abc import Collection

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from gpuaug.core.errors import Fault
from gpuaug.core.native.decorators import Bytes, Integers
from gpuaug.core.values.geometry import Pixels, Regions, Shapes
from gpuaug.core.values.payloads import Photos, Scans
from gpuaug.core.values.runs import Encoded
from gpuaug.decode import orientation, pillow
from gpuaug.decode.base import DecodePath, Faults, Images, Outcome
from gpuaug.decode.jpeg import libjpeg_check, scans
from gpuaug.decode.jpeg.header import Header, Headers
from gpuaug.decode.jpeg.regions import decode_all
from gpuaug.decode.pasting import paste
from gpuaug.pixels.rgb import Converter

# As plain integers, because they are compared for each image.
_REFUSED = DecodePath.REFUSED.value
_ORDINARY = DecodePath.ORDINARY.value
_HOST_ONLY = DecodePath.HOST_ONLY.value

_END = b"\xff\xd9"
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")

# Phrases of libjpeg's messages, which are all that simplejpeg tells about an error.
_MISSING = ("premature end of data segment", "Premature end of JPEG file")
_DAMAGED = ("bad Huffman code", "instead of RST")


class Jpegs(Images):
    reducible = True
    has_scans = True

    def __init__(
        self, encoded: Encoded, headers: Headers, places: Integers, shapes: Shapes
    ) -> None:
        """`headers` are the whole run's, by place."""
        super().__init__(places, shapes)
        self._encoded = encoded
        self._headers = headers

    def take(self, chosen: NDArray[np.bool_]) -> Images:
        kept = chosen.nonzero()[0]
        return Jpegs(self._encoded, self._headers, self.places.take(kept), self.shapes.take(kept))

    def fill(self, part: slice, regions: Regions, out: Bytes, offsets: Integers) -> Outcome:
        encoded = self._encoded
        places = self.places[part]
        api = libjpeg_check.verdict().api
        if api is None:
            paths = [_REFUSED] * len(places)
        else:
            paths = decode_all(
                api, encoded.buffer, encoded.ranges, self._headers, places, regions, out, offsets
            ).tolist()

        faults: Faults = {}
        for i, sequential in enumerate(self._headers["sequential"].take(places).tolist()):
            if paths[i] == _REFUSED:
                paths[i] = _ORDINARY
                place = int(places[i])
                reduction = int(regions[i]["reduction"])
                picture = JpegPicture(encoded.file(place), self._headers[place], reduction)
                try:
                    paste(picture.pixels(), regions[i], out, offsets[i])
                except Fault as fault:
                    faults[place] = fault
            if not sequential:
                paths[i] = _HOST_ONLY
        return Outcome(paths, faults)

    def scans(
        self, regions: Regions, excepted: Collection[int], piece_bits: int = scans.PIECE_BITS
    ) -> Scans:
        files = self._encoded.buffer, self._encoded.ranges, self._headers
        offered = np.ones(len(self._headers), np.bool_)
        offered[list(excepted)] = False
        chosen, starts, photos, tables = scans.choose(*files, offered, self.places, regions)
        places = self.places[chosen]

        def write(part: slice, out: Bytes, at: int) -> Photos:
            offsets = starts[part] + (at - starts[part.start])
            scans.write_all(
                *files, places[part], photos[part], tables[part], piece_bits, out, offsets
            )
            return photos[part]

        return Scans(chosen, starts, write)


class JpegPicture:
    """Decodes a whole JPEG that the fast path has refused, or says what is wrong with it."""

    format = "JPEG"

    def __init__(self, data: bytes, header: Header, reduction: int = 1) -> None:
        self._data = data
        self._header = header
        self._reduction = reduction
        self.height = int(header["height"])  # As stored.
        self.width = int(header["width"])
        self.orientation = int(header["orientation"])

    def pixels(self, converter: Converter | None = None) -> Pixels:
        """A JPEG has 8 bits and no alpha, so it needs no converter."""
        return orientation.upright(self._stored(), self.orientation)

    def _stored(self) -> Pixels:
        data = self._data
        header = self._header
        ends = data.rfind(_END, header["data_at"]) >= 0
        if not ends:
            # Zeros, as an unfinished download leaves them, would pass for coded data.
            if not header["sequential"] or data.endswith(bytes(8)):
                raise _truncated()
            data += _END  # If more than the marker is missing, libjpeg runs out of rows.

        # Only Pillow converts CMYK and reduces. For those, this pass just looks for damage.
        cmyk = header["channels"] == 4
        pixels = np.empty((self.height, self.width, 4 if cmyk else 3), np.uint8)
        remark = _decode_into(pixels, data)
        # Spare bytes before the end are harmless if libjpeg finds them after the last row. Only
        # in one scan without restart markers is that certain.
        plain = header["sequential"] and not header["interval"]
        clean = remark is None or (plain and "extraneous bytes before marker 0xd9" in remark)
        if clean and not cmyk and self._reduction == 1:
            return pixels
        # The first remark stops libjpeg, and Pillow would fill what is missing with grey.
        if not clean and (not ends or _lacks_restarts(data, header)):
            raise _truncated()
        return pillow.PillowPicture(data, False, self._reduction).pixels(Converter())


def _decode_into(pixels: Pixels, data: bytes) -> str | None:
    """Decode strictly. Returns libjpeg's complaint, unless that proves damage and so raises."""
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
    """Whether the scan has fewer restart markers than its size calls for."""
    interval = int(header["interval"])
    if not (header["sequential"] and interval):
        return False
    channels = int(header["channels"])
    frame_at = int(header["frame_at"])
    factors = data[frame_at + 11 : frame_at + 10 + 3 * channels : 3] if channels > 1 else b"\x11"
    wide = 8 * max(1, *(f >> 4 for f in factors))
    tall = 8 * max(1, *(f & 15 for f in factors))
    mcus = -(-header["width"] // wide) * -(-header["height"] // tall)
    return bool(len(_RESTART.findall(data, header["data_at"])) < (mcus - 1) // interval)


def _truncated() -> Fault:
    return Fault("is a truncated JPEG: its data ends before its last row", "Fetch it again")
