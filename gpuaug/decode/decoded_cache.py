"""Keeps whole decoded photos in memory, up to a budget.

Nothing is evicted. Each epoch visits every sample once, so a newcomer is no likelier to be needed
soon than what it would push out.
"""

import threading
from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from gpuaug.core.errors import SettingsError
from gpuaug.core.geometry import Box, regions_of
from gpuaug.core.native import Integers
from gpuaug.decode.photos import Packed, Photos


class DecodedCache:
    def __init__(self, budget: int) -> None:
        try:
            self._pixels = np.empty(budget, np.uint8)  # The system gives pages as they are written.
        except MemoryError:
            raise SettingsError(
                f"decoded_cache_size={budget:,} is more memory than this machine has."
            ) from None
        self._used = 0
        self._lock = threading.Lock()
        self._offsets: dict[int, int] = {}  # By sample number, from before the pixels are in.
        # Height, width and offset, once they are.
        self.images: dict[int, tuple[int, int, int]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty."""
        return DecodedCache, (len(self._pixels),)

    def photos(self, which: Integers, numbers: list[int]) -> Photos:
        images = [value for i in which.tolist() for value in self.images[numbers[i]]]
        return Packed(which, self._pixels, np.array(images, np.int64).reshape(-1, 3))

    def admit(self, photos: Photos, numbers: list[int], bad: Container[int]) -> Iterator[Photos]:
        """The same photos, of which those that fit now come from the cache.

        Decoding adds the places of those that fail to `bad`, and they are left out.
        """
        own = [numbers[i] for i in photos.which.tolist()]
        offsets = np.array(list(map(self._reserve, own, photos.shapes.tolist())), np.int64)
        fits = offsets >= 0
        if fits.any():
            yield from self._keep(photos.take(fits), offsets[fits], numbers, bad)
        if not fits.all():
            yield photos.take(~fits)

    def _keep(
        self, photos: Photos, offsets: Integers, numbers: list[int], bad: Container[int]
    ) -> Iterator[Photos]:
        sizes = photos.shapes[["height", "width"]].tolist()
        whole = regions_of(Box(0, 0, height, width) for height, width in sizes)
        photos.fill(slice(None), whole, self._pixels, offsets)
        good = [i for i, place in enumerate(photos.which.tolist()) if place not in bad]
        for i in good:
            self.images[numbers[photos.which[i]]] = sizes[i][0], sizes[i][1], int(offsets[i])
        if good:
            cached = self.photos(photos.which[good], numbers)
            cached.ways = [photos.ways[i] for i in good]
            yield cached

    def _reserve(self, number: int, shape: list[int]) -> int:
        """-1 if there is no room. Threads that meet the same sample write the same bytes."""
        size = 3 * shape[0] * shape[1]
        with self._lock:
            if number not in self._offsets and self._used + size <= len(self._pixels):
                self._offsets[number] = self._used
                self._used += size
            return self._offsets.get(number, -1)
