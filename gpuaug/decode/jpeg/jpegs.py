"""The JPEGs of a run, and the ways to their regions: libjpeg, the device, or a whole decode."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.errors import Fault
from gpuaug.core.native.decorators import Bytes, Integers
from gpuaug.core.values.geometry import Regions, Shapes
from gpuaug.core.values.payloads import Photos, Scans
from gpuaug.core.values.runs import Encoded
from gpuaug.decode.base import DecodePath, Faults, Images, Outcome
from gpuaug.decode.jpeg import libjpeg_check, scans
from gpuaug.decode.jpeg.header import Headers
from gpuaug.decode.jpeg.regions import decode_all
from gpuaug.decode.jpeg.whole import JpegPicture
from gpuaug.decode.pasting import paste

# As plain integers, because they are compared for each image.
_REFUSED = DecodePath.REFUSED.value
_ORDINARY = DecodePath.ORDINARY.value
_HOST_ONLY = DecodePath.HOST_ONLY.value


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
