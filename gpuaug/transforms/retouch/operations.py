"""Pillow's 8-bit operations other than the warp, and the steps that do one of them at random."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import Integers, allocating, helper, inlined, native
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.step import Floats, Operation, Planes, Radii, f32
from gpuaug.transforms.colour.base import Drawn, PixelStep, Substep, Uniforms, channels, clamp


class Retouch(PixelStep):
    """A step that does one operation by a fixed amount, with the probability `p`."""

    p: float

    def __post_init__(self) -> None:
        checks.settle(self, p=checks.probability(self.p))

    @abstractmethod
    def _effect(self) -> tuple[Operation, float]:
        """The operation and its amount."""

    @property
    def substeps(self) -> Sequence[Substep]:
        operation, _ = self._effect()
        return [(operation,)] if self.p else []

    @property
    def draws(self) -> int:
        return 1

    def draw(self, random: Uniforms, size: Size) -> Drawn:
        _, amount = self._effect()
        return Drawn(chosen=random < self.p, amounts=amount)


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


@dataclass(frozen=True)
class RandomAdjustSharpness(Retouch):
    """Sharpen or soften an image, at random.

        gpuaug.RandomAdjustSharpness(2.0, p=0.2)

    Args:
        sharpness_factor: 0 softens, 1 changes nothing, and 2 sharpens.
        p: The probability, for each sample.
    """

    sharpness_factor: float
    p: float = 0.5

    twins = ("RandomAdjustSharpness",)
    examples = ((2.0,),)

    def __post_init__(self) -> None:
        super().__post_init__()
        found = checks.numbers("sharpness_factor", self.sharpness_factor)
        if len(found) != 1 or found[0] < 0:
            raise SettingsError(
                f"sharpness_factor must be a number of 0 or more, not {self.sharpness_factor!r}."
            )
        checks.settle(self, sharpness_factor=found[0])

    def _effect(self) -> tuple[Operation, float]:
        return SHARPNESS, self.sharpness_factor


def kernel(name: str) -> Callable[[], Any]:
    """An operation's `load_kernel`, for the constant of this name in kernels/retouch.py."""
    return partial(_load_kernel, name)


def _load_kernel(name: str) -> Any:
    from gpuaug.kernels import retouch

    return getattr(retouch, name)


@inlined
def whole(level: f32) -> f32:
    return f32(np.floor(level + f32(0.5)))


@inlined
def _blend(base: f32, level: f32, factor: f32) -> f32:
    """Pillow's blend, which truncates."""
    return f32(np.floor(clamp(base + factor * (level - base), f32(255))))


@inlined
def _grey(r: f32, g: f32, b: f32) -> f32:
    """Pillow's mode L, of whole levels. The sum stays below 2**24, so float32 is exact."""
    return f32(
        np.floor((f32(19595) * r + f32(38470) * g + f32(7471) * b + f32(2**15)) * f32(2**-16))
    )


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
        levels[i] = _blend(f32(0), whole(levels[i]), factor)


@native
def _color(planes: Planes, factor: f32, radii: Radii) -> None:
    r, g, b = channels(planes)
    for i in range(len(r)):
        red, green, blue = whole(r[i]), whole(g[i]), whole(b[i])
        base = _grey(red, green, blue)
        r[i] = _blend(base, red, factor)
        g[i] = _blend(base, green, factor)
        b[i] = _blend(base, blue, factor)


@native
def _contrast(planes: Planes, factor: f32, radii: Radii) -> None:
    r, g, b = channels(planes)
    total = 0
    for i in range(len(r)):
        total += int(np.int32(_grey(whole(r[i]), whole(g[i]), whole(b[i]))))
    mean = f32((2 * total + len(r)) // (2 * len(r)))
    levels = planes.ravel()
    for i in range(len(levels)):
        levels[i] = _blend(mean, whole(levels[i]), factor)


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


@native
def _sharpness(planes: Planes, factor: f32, radii: Radii) -> None:
    """Blend with a 3x3 mean in which the centre counts five times. The border stays as it is."""
    _, height, width = planes.shape
    before = np.empty((height, width), f32)
    for plane in planes:
        for y in range(height):
            for x in range(width):
                before[y, x] = plane[y, x] = whole(plane[y, x])
        for y in range(1, height - 1):
            above, own, below = before[y - 1], before[y], before[y + 1]
            target = plane[y]
            for x in range(width - 2):
                total = above[x] + above[x + 1] + above[x + 2]
                total += own[x] + f32(5) * own[x + 1] + own[x + 2]
                total += below[x] + below[x + 1] + below[x + 2]
                target[x + 1] = _blend(whole(total * f32(1 / 13)), own[x + 1], factor)


SOLARIZE = Operation(_solarize, kernel("SOLARIZE"), rounds=True)
SOLARIZE_ADD = Operation(_solarize_add, kernel("SOLARIZE_ADD"), rounds=True)
POSTERIZE = Operation(_posterize, kernel("POSTERIZE"), rounds=True)
BRIGHTNESS = Operation(_brightness, kernel("BRIGHTNESS"), rounds=True)
COLOR = Operation(_color, kernel("COLOR"), rounds=True)
CONTRAST = Operation(_contrast, kernel("CONTRAST"), rounds=True)
AUTOCONTRAST = Operation(_autocontrast, kernel("AUTOCONTRAST"), rounds=True)
EQUALIZE = Operation(_equalize, kernel("EQUALIZE"), rounds=True)
SHARPNESS = Operation(_sharpness, kernel("SHARPNESS"), rounds=True)
