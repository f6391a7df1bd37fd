"""A decoder that keeps the whole photos of another in memory, up to a budget.

Nothing is evicted. Each epoch visits every sample once, so a newcomer is no likelier to be needed
soon than what it would push out.
"""

import threading
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import Bytes, Integers
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.geometry import SHAPE, Box, Regions, regions_of
from gpuaug.core.values.runs import Encoded
from gpuaug.decode.base import DecodePath, Decoder, Faults, Images, Outcome
from gpuaug.decode.pasting import PACKED, paste_all

_NO_ROOM = -1


class CachingDecoder(Decoder):
    def __init__(self, inner: Decoder, budget: int) -> None:
        self._inner = inner
        try:
            self._pixels = np.empty(budget, np.uint8)  # The system gives pages as they are written.
        except MemoryError:
            raise SettingsError(
                f"decoded_cache_size={budget:,} is more memory than this machine has."
            ) from None
        self._used = 0
        self._lock = threading.Lock()
        # Both by sample number. A photo is reserved before its pixels are in, and kept after.
        self._reserved: dict[int, int] = {}  # The offset in `_pixels`.
        self._kept: dict[int, tuple[int, int, int, int]] = {}  # The fields of PACKED.

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty."""
        return CachingDecoder, (self._inner, len(self._pixels))

    def cached(self, numbers: Sequence[int]) -> list[int]:
        return [place for place, number in enumerate(numbers) if number in self._kept]

    def open(self, encoded: Encoded, key: RandomKey) -> Iterator[Images | Faults]:
        if encoded.cached:
            paths = [DecodePath.CACHED.value] * len(encoded.cached)
            yield self._from_cache(encoded.cached, encoded.numbers, paths)
        if encoded.places:
            for found in self._inner.open(encoded, key):
                if isinstance(found, Images):
                    yield from self._admit(found, encoded.numbers)
                else:
                    yield found

    def _from_cache(
        self, places: Sequence[int], numbers: Sequence[int], paths: list[int]
    ) -> Images:
        # Flat, which numpy reads fastest.
        fields = [field for place in places for field in self._kept[numbers[place]]]
        packed = np.array(fields, np.int64).view(PACKED)
        return _Cached(np.array(places), self._pixels, packed, paths)

    def _admit(self, images: Images, numbers: Sequence[int]) -> Iterator[Images | Faults]:
        """Decode into the cache the images that fit, and hand on the others as they are."""
        sizes = (3 * images.shapes["height"] * images.shapes["width"]).tolist()
        own_numbers = [numbers[place] for place in images.places.tolist()]
        offsets = np.array(list(map(self._reserve, own_numbers, sizes)), np.int64)
        fits = offsets != _NO_ROOM
        if fits.any():
            yield from self._keep(images.take(fits), offsets[fits], numbers)
        if not fits.all():
            yield images.take(~fits)

    def _keep(
        self, images: Images, offsets: Integers, numbers: Sequence[int]
    ) -> Iterator[Images | Faults]:
        sizes = images.shapes[["height", "width"]].tolist()
        whole = regions_of(Box(0, 0, height, width) for height, width in sizes)
        outcome = images.fill(slice(None), whole, self._pixels, offsets)
        orientations = images.shapes["orientation"].tolist()
        places = []
        paths = []
        for i, place in enumerate(images.places.tolist()):
            if place not in outcome.faults:
                height, width = sizes[i]
                self._kept[numbers[place]] = (height, width, int(offsets[i]), orientations[i])
                places.append(place)
                paths.append(outcome.paths[i])
        if outcome.faults:
            yield outcome.faults
        if places:
            yield self._from_cache(places, numbers, paths)

    def _reserve(self, number: int, size: int) -> int:
        """The sample's offset, or _NO_ROOM. Threads that share a sample write the same bytes."""
        with self._lock:
            if number not in self._reserved and self._used + size <= len(self._pixels):
                self._reserved[number] = self._used
                self._used += size
            return self._reserved.get(number, _NO_ROOM)


class _Cached(Images):
    def __init__(
        self, places: Integers, pixels: Bytes, packed: NDArray[Any], paths: list[int]
    ) -> None:
        """`paths` has each image's DecodePath, which is CACHED unless it was decoded just now."""
        shapes = np.zeros(len(places), SHAPE)
        shapes["height"] = packed["height"]
        shapes["width"] = packed["width"]
        shapes["orientation"] = packed["orientation"]
        super().__init__(places, shapes)
        self._pixels = pixels
        self._packed = packed
        self._paths = paths

    def take(self, chosen: NDArray[np.bool_]) -> Images:
        paths = list(compress(self._paths, chosen))
        return _Cached(self.places[chosen], self._pixels, self._packed[chosen], paths)

    def fill(self, part: slice, regions: Regions, out: Bytes, offsets: Integers) -> Outcome:
        paste_all(self._pixels, self._packed[part], regions, out, offsets)
        return Outcome(self._paths[part], {})
