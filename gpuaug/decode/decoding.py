"""The decoding settings, and the sorting of fetched images into those that go the same way."""

from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from gpuaug.core import checks
from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.geometry import Pixels, Shapes
from gpuaug.core.native import brief
from gpuaug.decode.decoded_cache import DecodedCache
from gpuaug.decode.jpeg import jpeg_header
from gpuaug.decode.photos import Arrays, Jpegs, Photos
from gpuaug.decode.pictures import open_picture, too_large
from gpuaug.decode.video.clip import Clip
from gpuaug.pipeline.reading.fetch import Fetched

_ANY_JPEG = 1 << 32  # Pixels. A larger limit might not fit native code's integers.
_HELD_BYTES = 16 << 20  # Of images that Pillow has decoded whole, before they are handed on.


class Decoding:
    def __init__(self, exif: bool, max_pixels: int, decode: str, cache_size: Any) -> None:
        self._exif = checks.flag("exif", exif)
        self._max_pixels = checks.integer("max_pixels", max_pixels)
        self.scaled = checks.choice("decode", decode, ("exact", "scaled")) == "scaled"
        budget = checks.byte_count("decoded_cache_size", cache_size)
        if budget and self.scaled:
            raise SettingsError(
                'decode="scaled" cannot go with decoded_cache_size, which keeps photos at full '
                "size: a photo's pixels would depend on whether it is kept. Choose one."
            )
        self._cache = DecodedCache(budget) if budget else None

    @property
    def cached(self) -> Container[int]:
        """The numbers of the samples whose images need not be read."""
        return self._cache.images if self._cache else ()

    def open(self, fetch: Fetched, numbers: list[int], hits: list[int]) -> Iterator[Photos]:
        """The photos of these samples. Those at the places in `hits` were found in `cached`.

        What cannot be decoded is noted in `fetch.faults`, now or when it is to be filled in.
        """
        if self._cache is None:
            yield from self._sorted(fetch, set())
            return
        if hits:
            yield self._cache.photos(np.array(hits), numbers)
        if len(hits) < fetch.count:
            for photos in self._sorted(fetch, set(hits)):
                yield from self._cache.admit(photos, numbers, fetch.faults)

    def open_clips(self, fetch: Fetched, clip: Clip, shares: list[float]) -> Iterator[Photos]:
        from gpuaug.decode.video.clips import open_clips  # PyAV is optional.

        return open_clips(fetch, clip, shares, self._exif, self._max_pixels)

    def _sorted(self, fetch: Fetched, hits: set[int]) -> Iterator[Photos]:
        headers, shapes = jpeg_header.parse_all(fetch.buffer, fetch.spans, self._exif)
        if not (hits or fetch.faults) and _all_jpegs(shapes, min(self._max_pixels, _ANY_JPEG)):
            yield Jpegs(fetch, np.arange(len(shapes)), shapes, headers)
            return
        jpegs: list[int] = []
        others: list[int] = []
        for i, (height, width, _, _) in enumerate(shapes.tolist()):
            if i in hits or i in fetch.faults:
                continue
            if height * width > self._max_pixels:
                stored = headers["height"][i], headers["width"][i]
                fetch.faults[i] = too_large(*stored, self._max_pixels)
            else:
                (jpegs if height else others).append(i)
        if jpegs:
            which = np.array(jpegs)
            if len(jpegs) < len(shapes):
                headers, shapes = headers[which], shapes[which]
            yield Jpegs(fetch, which, shapes, headers)

        held: dict[int, Pixels] = {}
        size = 0
        for i in others:
            try:
                image = fetch.image(i)
                if isinstance(image, bytes):
                    image = open_picture(image, self._exif, self._max_pixels).pixels()
                    size += image.size
                held[i] = image
            except Fault as fault:
                fetch.faults[i] = fault
            if held and (size > _HELD_BYTES or i == others[-1]):
                yield Arrays(np.array(list(held)), list(held.values()))
                held, size = {}, 0


@brief
def _all_jpegs(shapes: Shapes, max_pixels: int) -> bool:
    """The usual run, which needs no Python for each image. What is no JPEG has no size yet."""
    usual = 0
    for i in range(len(shapes)):
        usual += 0 < shapes[i].height * shapes[i].width <= max_pixels
    return usual == len(shapes)
