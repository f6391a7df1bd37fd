"""kohya's list of buckets, and its choice of a bucket for a photo."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.values.geometry import Size

MAX_BUCKETS = 4096
MAX_SIDE = 65535  # Of a bucket.

_SHIFT = 14  # A ratio's key is its float32 without so many of the lowest bits.
_MAX_KEY = 0x7F000000 >> _SHIFT
_UNSURE = -1


def aspect_buckets(
    resolution: int | Sequence[int], *, step: int = 64, min_side: int = 256, max_side: int = 2048
) -> list[Size]:
    """The (height, width) of buckets that have nearly one area, as kohya's sd-scripts lists them.

        gpuaug.aspect_buckets(512)  # [(832, 256), (896, 256), ..., (512, 512), ..., (256, 1024)]

    Args:
        resolution: A square's side, or (height, width). No bucket has more pixels than that.
        step: Sides are multiples of this.
        min_side, max_side: The limits of both sides. `min_side` is a multiple of `step`.
    """
    area = math.prod(checks.size("resolution", resolution))
    step = checks.integer("step", step, 1, MAX_SIDE)
    min_side = checks.integer("min_side", min_side, 1, MAX_SIDE)
    max_side = checks.integer("max_side", max_side, min_side, MAX_SIDE)
    side = math.isqrt(area) // step * step
    if not min_side <= side <= max_side:
        raise SettingsError(
            f"A resolution of {checks.shown(resolution)} gives a square of {side:,} in steps of "
            f"{step:,}, which is not between min_side={min_side} and max_side={max_side}. Change "
            "those to suit it, such as to a quarter of it and to twice it."
        )
    if min_side % step:
        raise SettingsError(f"min_side must be a multiple of step={step}, not {min_side}.")
    found = {(side, side)}
    for width in range(min_side, max_side + 1, step):
        height = min(area // width, max_side) // step * step
        if height >= min_side:
            found |= {(height, width), (width, height)}
    return sorted(found, key=lambda size: size[::-1])


class Chooser:
    """Chooses the bucket of exactly a photo's size, or else the first of nearest width / height."""

    def __init__(self, buckets: Sequence[Size]) -> None:
        self.buckets = buckets
        ratios = [width / height for height, width in buckets]
        self._ratios, self._firsts = np.unique(ratios, return_index=True)
        self._repeats = sorted(set(range(len(buckets))) - set(self._firsts.tolist()))

    def choose(self, sizes: NDArray[Any]) -> NDArray[np.int16]:
        """The buckets' numbers, for sizes [N, 2]."""
        heights, widths = np.maximum(sizes[:, 0], 1), sizes[:, 1]
        keys = np.divide(widths, heights, dtype=np.float32).view(np.int32) >> _SHIFT
        chosen: NDArray[np.int16] = self._by_key.take(keys)
        unsure = np.flatnonzero(chosen == _UNSURE)
        chosen[unsure] = self._nearest(widths[unsure] / heights[unsure])
        for number in self._repeats:  # Their ratio is that of an earlier bucket.
            height, width = self.buckets[number]
            chosen[(heights == height) & (widths == width)] = number
        return chosen

    @cached_property
    def _by_key(self) -> NDArray[np.int16]:
        """The bucket of all ratios with a key, if they have one. A search takes 5 times as long."""
        edges = (np.arange(_MAX_KEY, dtype=np.int32) << _SHIFT).view(np.float32)
        nearest = self._nearest(edges.astype(np.float64))
        # The neighbouring keys must agree too, since a ratio is rounded.
        is_sure = np.roll(nearest, 1) == np.roll(nearest, -2)
        return np.where(is_sure, nearest, _UNSURE).astype(np.int16)

    def _nearest(self, ratios: NDArray[np.float64]) -> NDArray[np.intp]:
        above = np.minimum(self._ratios.searchsorted(ratios), len(self._ratios) - 1)
        below = np.maximum(above - 1, 0)
        lead = abs(self._ratios[above] - ratios) - abs(self._ratios[below] - ratios)
        wider, taller = self._firsts[above], self._firsts[below]
        return np.where(lead == 0, np.minimum(wider, taller), np.where(lead < 0, wider, taller))
