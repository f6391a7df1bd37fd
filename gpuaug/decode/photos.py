"""The decoder of photos. It sorts a run into JPEGs, and all else, which is decoded whole."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.errors import Fault
from gpuaug.core.native.decorators import Bytes, Integers, native_with_gil
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.geometry import Pixels, Regions, Shapes, shapes_of
from gpuaug.core.values.record import Raster
from gpuaug.core.values.runs import Encoded
from gpuaug.decode import orientation
from gpuaug.decode.base import (
    MAX_PIXELS,
    DecodePath,
    Decoder,
    Faults,
    Images,
    Outcome,
    check_size,
    too_large,
)
from gpuaug.decode.jpeg.header import parse_header, parse_headers
from gpuaug.decode.jpeg.jpegs import JpegPicture, Jpegs
from gpuaug.decode.pasting import paste
from gpuaug.decode.pillow import PillowPicture
from gpuaug.pixels.rgb import Converter

_ANY_JPEG = 1 << 32  # Pixels. A larger limit might not fit native code's integers.
_HELD_BYTES = 16 << 20  # Of images that Pillow has decoded whole, before they are handed on.


class PhotoDecoder(Decoder):
    def __init__(self, converter: Converter, *, exif: bool, max_pixels: int) -> None:
        self._converter = converter
        self._exif = exif
        self._max_pixels = max_pixels

    def open(self, encoded: Encoded, key: RandomKey) -> Iterator[Images | Faults]:
        headers, shapes = parse_headers(encoded.buffer, encoded.ranges, self._exif)
        none_left_out = len(encoded.places) == len(shapes)
        if none_left_out and _all_jpegs(shapes, min(self._max_pixels, _ANY_JPEG)):
            # The usual run, which needs no Python for each image.
            yield Jpegs(encoded, headers, np.arange(len(shapes)), shapes)
            return

        jpegs: list[int] = []
        others: list[int] = []
        heights = headers["height"].tolist()  # 0 for what is no JPEG.
        widths = headers["width"].tolist()
        for place in encoded.places:
            if heights[place] * widths[place] > self._max_pixels:
                yield {place: too_large(heights[place], widths[place], self._max_pixels)}
            elif heights[place]:
                jpegs.append(place)
            else:
                others.append(place)
        if jpegs:
            places = np.array(jpegs)
            yield Jpegs(encoded, headers, places, shapes.take(places))
        yield from self._decode_whole(encoded, others)

    def _decode_whole(self, encoded: Encoded, places: list[int]) -> Iterator[Images | Faults]:
        held: dict[int, Pixels] = {}
        orientations: list[int] = []
        held_bytes = 0
        for place in places:
            try:
                image = encoded.image(place)
                held[place], own_orientation = self._whole(image)
                orientations.append(own_orientation)
                if held[place] is not image:
                    held_bytes += held[place].size
            except Fault as fault:
                yield {place: fault}
            if held and (held_bytes > _HELD_BYTES or place == places[-1]):
                yield Arrays(np.array(list(held)), list(held.values()), orientations)
                held = {}
                orientations = []
                held_bytes = 0

    def _whole(self, image: bytes | Pixels | Raster) -> tuple[Pixels, int]:
        """An image's RGB pixels, and its EXIF orientation."""
        if isinstance(image, bytes):
            picture = open_picture(image, self._exif, self._max_pixels)
            return picture.pixels(self._converter), picture.orientation
        if not isinstance(image, Raster):
            return image, orientation.UPRIGHT
        pixels = orientation.oriented(
            self._converter.pixels(image),
            image.orientation,
            is_turned=image.is_turned,
            exif=self._exif,
        )
        return pixels, image.orientation


class Arrays(Images):
    """Images that are decoded already."""

    def __init__(
        self, places: Integers, images: Sequence[Pixels], orientations: Sequence[int] = ()
    ) -> None:
        """`orientations` are those by EXIF, if any. The images need no more turning."""
        super().__init__(places, shapes_of([(image.shape[0], image.shape[1]) for image in images]))
        if orientations:
            self.shapes["orientation"] = orientations
        self._images = images

    def take(self, chosen: NDArray[np.bool_]) -> Images:
        orientations = self.shapes["orientation"][chosen].tolist()
        return Arrays(self.places[chosen], list(compress(self._images, chosen)), orientations)

    def fill(self, part: slice, regions: Regions, out: Bytes, offsets: Integers) -> Outcome:
        for image, region, offset in zip(self._images[part], regions, offsets, strict=True):
            paste(image, region, out, offset)
        return Outcome([DecodePath.HOST_ONLY.value] * len(regions), {})


@native_with_gil
def _all_jpegs(shapes: Shapes, max_pixels: int) -> bool:
    """Whether all are JPEGs within the limit. What is no JPEG has a size of 0 so far."""
    usual = 0
    for i in range(len(shapes)):
        usual += 0 < shapes[i].height * shapes[i].width <= max_pixels
    return usual == len(shapes)


def open_picture(
    data: bytes, exif: bool = True, max_pixels: int = MAX_PIXELS
) -> JpegPicture | PillowPicture:
    """Open an image of any format, and check the size in its header. Nothing is decoded yet."""
    header = parse_header(data, exif)
    picture = JpegPicture(data, header) if header["height"] else PillowPicture(data, exif)
    check_size(picture.height, picture.width, max_pixels)
    return picture
