"""The 8-bit operations that measure an image first, with RandomEqualize and RandomAutocontrast."""

from dataclasses import dataclass

import numpy as np

from gpuaug.core.native.decorators import Integers, allocating, helper, native
from gpuaug.core.values.step import Floats, Operation, Planes, Radii, f32
from gpuaug.transforms.colour.levels import channels
from gpuaug.transforms.retouch.base import Retouch, blend, grey, kernel, whole


@dataclass(frozen=True)
class RandomEqualize(Retouch):
    """Flatten each channel's histogram, at random.

        gpuaug.RandomEqualize(p=0.2)

    Args:
        p: The probability, for each sample.
    """

    p: float = 0.5

    twins = ("RandomEqualize",)

    def _effect(self) -> tuple[Operation, float]:
        return EQUALIZE, 0


@dataclass(frozen=True)
class RandomAutocontrast(Retouch):
    """Stretch each channel from its darkest value to its brightest, at random.

        gpuaug.RandomAutocontrast(p=0.2)

    Args:
        p: The probability, for each sample.
    """

    p: float = 0.5

    twins = ("RandomAutocontrast",)

    def _effect(self) -> tuple[Operation, float]:
        return AUTOCONTRAST, 0


@native
def _contrast(planes: Planes, factor: f32, radii: Radii) -> None:
    r, g, b = channels(planes)
    total = 0
    for i in range(len(r)):
        total += int(np.int32(grey(whole(r[i]), whole(g[i]), whole(b[i]))))
    mean = f32((2 * total + len(r)) // (2 * len(r)))
    levels = planes.ravel()
    for i in range(len(levels)):
        levels[i] = blend(mean, whole(levels[i]), factor)


@native
def _autocontrast(planes: Planes, amount: f32, radii: Radii) -> None:
    for levels in channels(planes):
        used = np.flatnonzero(_histogram(levels))
        least, most = used[0], used[-1]
        # Pillow's own float64 steps, whose rounding errors the truncation shows.
        scale = 255 / (most - least) if most > least else 1.0
        offset = -least * scale if most > least else 0.0
        table = np.empty(256, f32)
        for level in range(256):
            table[level] = min(max(int(level * scale + offset), 0), 255)
        _look_up(levels, table)


@native
def _equalize(planes: Planes, amount: f32, radii: Radii) -> None:
    for levels in channels(planes):
        counts = _histogram(levels)
        step = (len(levels) - counts[np.flatnonzero(counts)[-1]]) // 255
        table = np.empty(256, f32)
        below = 0
        for level in range(256):
            table[level] = min((step // 2 + below) // step, 255) if step else level
            below += counts[level]
        _look_up(levels, table)


@allocating
def _histogram(levels: Floats) -> Integers:
    counts = np.zeros(256, np.int64)
    for i in range(len(levels)):
        counts[np.uint8(whole(levels[i]))] += 1
    return counts


@helper
def _look_up(levels: Floats, table: Floats) -> None:
    for i in range(len(levels)):
        levels[i] = table[np.uint8(whole(levels[i]))]


CONTRAST = Operation(_contrast, kernel("CONTRAST"), rounds=True)
AUTOCONTRAST = Operation(_autocontrast, kernel("AUTOCONTRAST"), rounds=True)
EQUALIZE = Operation(_equalize, kernel("EQUALIZE"), rounds=True)
