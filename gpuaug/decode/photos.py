"""A few images that are decoded together: JPEGs, or pixels that are in memory already."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.coded import Coded
from gpuaug.core.errors import Fault
from gpuaug.core.geometry import SHAPE, Pixels, Region, Regions, Shapes, box_of, cut, shapes_of
from gpuaug.core.native import Bytes, Integers
from gpuaug.decode import pasting
from gpuaug.decode.jpeg import lanes, libjpeg
from gpuaug.decode.jpeg.regions import DecodePath, decode_all
from gpuaug.decode.jpeg.whole import JpegPicture
from gpuaug.pipeline.reading.fetch import SIZE, START, Fetched


class Photos(ABC):
    reducible = False  # Whether a region may ask for a reduced size.
    frame_indices: Integers | None = None  # [clips, T], if each is a clip.

    def __init__(self, which: Integers, shapes: Shapes, way: DecodePath) -> None:
        """`which` says where each stands among the records that were read together."""
        self.which, self.shapes, self.ways = which, shapes, [way.value] * len(which)

    @abstractmethod
    def take(self, chosen: NDArray[np.bool_]) -> "Photos": ...

    @abstractmethod
    def fill(self, part: slice, regions: Regions, out: Bytes, offsets: Integers) -> None:
        """Write a region of each photo in `part`, upright and packed, at its offset in `out`."""

    def coded(self, regions: Regions) -> Coded | None:
        """Those of the regions that the device can decode, if there are any."""
        return None


class Jpegs(Photos):
    reducible = True

    def __init__(
        self, fetch: Fetched, which: Integers, shapes: Shapes, headers: NDArray[Any]
    ) -> None:
        super().__init__(which, shapes, DecodePath.REFUSED)
        self._fetch, self._headers, self._spans = fetch, headers, fetch.spans.take(which, 0)

    def take(self, chosen: NDArray[np.bool_]) -> Photos:
        places = chosen.nonzero()[0]
        which, shapes = self.which.take(places), self.shapes.take(places, 0)
        return Jpegs(self._fetch, which, shapes, self._headers.take(places))

    def fill(self, part: slice, regions: Regions, out: Bytes, offsets: Integers) -> None:
        buffer, api = self._fetch.buffer, libjpeg.functions()
        spans, headers = self._spans[part], self._headers[part]
        ways = [DecodePath.REFUSED.value] * len(spans)
        if api is not None:
            ways = decode_all(api, buffer, spans, headers, regions, out, offsets).tolist()
            self._fetch.keep_seek_indexes(self.which[part], spans)
        for i, way in enumerate(ways):
            if not way:
                data = buffer[spans[i, START] :][: spans[i, SIZE]].tobytes()
                picture = JpegPicture(data, headers[i], int(regions[i]["reduction"]))
                try:
                    paste(picture.pixels(), regions[i], out, offsets[i])
                except Fault as fault:  # The row is drawn from whatever is there, and replaced.
                    self._fetch.faults[int(self.which[part][i])] = fault
        self.ways[part] = [
            (way or DecodePath.ORDINARY.value) if sequential else DecodePath.HOST_ONLY.value
            for way, sequential in zip(ways, headers["sequential"].tolist(), strict=True)
        ]

    def coded(self, regions: Regions) -> Coded | None:
        files = self._fetch.buffer, self._spans, self._headers
        payloads = self._fetch.borrow(lanes.room(*files))
        taken, photos, starts = lanes.stage_all(*files, regions, payloads)
        self._fetch.keep_seek_indexes(self.which, self._spans)
        return Coded(taken, photos, starts, payloads[: starts[-1]]) if len(photos) else None


class Arrays(Photos):
    def __init__(self, which: Integers, images: Sequence[Pixels]) -> None:
        shapes = shapes_of([(image.shape[0], image.shape[1]) for image in images])
        super().__init__(which, shapes, DecodePath.HOST_ONLY)
        self._images = images

    def take(self, chosen: NDArray[np.bool_]) -> Photos:
        return Arrays(self.which[chosen], list(compress(self._images, chosen)))

    def fill(self, part: slice, regions: Regions, out: Bytes, offsets: Integers) -> None:
        for image, region, offset in zip(self._images[part], regions, offsets, strict=True):
            paste(image, region, out, offset)


class Packed(Photos):
    def __init__(self, which: Integers, pixels: Bytes, images: Integers) -> None:
        """`images` holds the height, the width and the offset of each in `pixels`."""
        shapes = np.zeros(len(which), SHAPE)
        shapes["height"], shapes["width"] = images[:, :2].T
        super().__init__(which, shapes, DecodePath.CACHED)
        self._pixels, self._images = pixels, images

    def take(self, chosen: NDArray[np.bool_]) -> Photos:
        return Packed(self.which[chosen], self._pixels, self._images[chosen])

    def fill(self, part: slice, regions: Regions, out: Bytes, offsets: Integers) -> None:
        pasting.paste_all(self._pixels, self._images[part], regions, out, offsets)


def paste(image: Pixels, region: Region, out: Bytes, offset: int) -> None:
    pixels = cut(image, box_of(region))
    out[offset : offset + pixels.size].reshape(pixels.shape)[...] = pixels
