"""The 8-bit operations that take one pixel at a time, with RandomInvert and RandomPosterize."""

from dataclasses import dataclass

import numpy as np

from gpuaug.core import checks
from gpuaug.core.native.decorators import native
from gpuaug.core.values.step import Operation, Planes, Radii, f32
from gpuaug.transforms.colour.levels import channels
from gpuaug.transforms.retouch.base import Retouch, blend, grey, kernel, whole


@dataclass(frozen=True)
class RandomInvert(Retouch):
    """Turn an image into its negative, at random.

        gpuaug.RandomInvert(p=0.2)

    Args:
        p: The probability, for each sample.
    """

    p: float = 0.5

    twins = ("RandomInvert",)

    def _effect(self) -> tuple[Operation, float]:
        return SOLARIZE, 0


@dataclass(frozen=True)
class RandomPosterize(Retouch):
    """Keep only the highest bits of each value, at random.

        gpuaug.RandomPosterize(4, p=0.2)

    Args:
        bits: How many to keep, from 0 to 8.
        p: The probability, for each sample.
    """

    bits: int
    p: float = 0.5

    twins = ("RandomPosterize",)
    examples = ((4,),)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.settle(self, bits=checks.integer("bits", self.bits, 0, 8))

    def _effect(self) -> tuple[Operation, float]:
        return POSTERIZE, self.bits


@native
def _solarize(planes: Planes, threshold: f32, radii: Radii) -> None:
    levels = planes.ravel()
    for i in range(len(levels)):
        level = whole(levels[i])
        levels[i] = f32(255) - level if level >= threshold else level


@native
def _solarize_add(planes: Planes, added: f32, radii: Radii) -> None:
    """`added` is at most 128, so nothing passes white."""
    levels = planes.ravel()
    for i in range(len(levels)):
        level = whole(levels[i])
        levels[i] = level + added if level < f32(128) else level


@native
def _posterize(planes: Planes, bits: f32, radii: Radii) -> None:
    levels = planes.ravel()
    step = f32(256 >> int(bits))
    steps = f32(1) / step
    for i in range(len(levels)):
        levels[i] = np.floor(whole(levels[i]) * steps) * step


@native
def _brightness(planes: Planes, factor: f32, radii: Radii) -> None:
    levels = planes.ravel()
    for i in range(len(levels)):
        levels[i] = blend(f32(0), whole(levels[i]), factor)


@native
def _color(planes: Planes, factor: f32, radii: Radii) -> None:
    r, g, b = channels(planes)
    for i in range(len(r)):
        red, green, blue = whole(r[i]), whole(g[i]), whole(b[i])
        base = grey(red, green, blue)
        r[i] = blend(base, red, factor)
        g[i] = blend(base, green, factor)
        b[i] = blend(base, blue, factor)


SOLARIZE = Operation(_solarize, kernel("SOLARIZE"), rounds=True)
SOLARIZE_ADD = Operation(_solarize_add, kernel("SOLARIZE_ADD"), rounds=True)
POSTERIZE = Operation(_posterize, kernel("POSTERIZE"), rounds=True)
BRIGHTNESS = Operation(_brightness, kernel("BRIGHTNESS"), rounds=True)
COLOR = Operation(_color, kernel("COLOR"), rounds=True)
