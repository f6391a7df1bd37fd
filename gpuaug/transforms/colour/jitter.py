"""ColorJitter and its four operations, and the grayscale steps, which are a saturation of 0."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import helper, inlined, native
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.step import Floats, Operation, Planes, Radii, f32
from gpuaug.transforms.colour.base import Drawn, PixelStep, Substep, Uniforms, channels, clamp, luma
from gpuaug.transforms.step import Reader, Step

Spread = float | Sequence[float] | None

_ORDERS = 24  # Of four operations. The number of orders of fewer divides it.


@dataclass(frozen=True)
class ColorJitter(PixelStep):
    """Scale brightness, contrast and saturation and turn the hue, in a random order.

        gpuaug.ColorJitter(brightness=0.4, contrast=0.4, saturation=0.2, hue=0.1)

    Each argument is (min, max), or how far to stray from no change. It is kept as (min, max), or
    as None if it changes nothing.

    Args:
        brightness: A factor. 0 makes the image black.
        contrast: A factor. 0 leaves only the image's mean grey.
        saturation: A factor. 0 makes the image grey.
        hue: In turns, from -0.5 to 0.5.
    """

    brightness: Spread = None
    contrast: Spread = None
    saturation: Spread = None
    hue: Spread = None

    twins = ("ColorJitter",)
    examples = ((0.4, 0.4, 0.2, 0.1),)

    def __post_init__(self) -> None:
        checks.settle(
            self,
            brightness=_spread("brightness", self.brightness, 1.0, 0.0, math.inf),
            contrast=_spread("contrast", self.contrast, 1.0, 0.0, math.inf),
            saturation=_spread("saturation", self.saturation, 1.0, 0.0, math.inf),
            hue=_spread("hue", self.hue, 0.0, -0.5, 0.5),
        )

    @property
    def substeps(self) -> Sequence[Substep]:
        return _orders(self).substeps

    @property
    def draws(self) -> int:
        return 1 + len(self.substeps)  # The order, then an amount for each substep.

    def draw(self, random: Uniforms, size: Size) -> Drawn:
        orders = _orders(self)
        order = (random[:, 0] * _ORDERS).astype(np.intp)
        amounts = orders.least.take(order, 0) + orders.spread.take(order, 0) * random[:, 1:]
        return Drawn(orders.chosen.take(order, 0), amounts)


class _Orders(NamedTuple):
    """The equally likely ways through a jitter. The arrays are [_ORDERS, substeps]."""

    substeps: list[Substep]
    chosen: NDArray[np.intp]
    least: NDArray[np.float64]  # The amount's minimum.
    spread: NDArray[np.float64]  # From that to its maximum.


@lru_cache(maxsize=256)
def _orders(jitter: ColorJitter) -> _Orders:
    bounds: dict[Operation, Any] = {
        BRIGHTNESS: jitter.brightness,
        CONTRAST: jitter.contrast,
        SATURATION: jitter.saturation,
        HUE: jitter.hue,
    }
    used = [operation for operation in bounds if bounds[operation]]
    orders = [_centred_on_contrast(order) for order in permutations(used)]
    orders *= _ORDERS // len(orders)
    substeps = [tuple(op for op in used if op in column) for column in zip(*orders, strict=True)]
    shape = _ORDERS, len(substeps)
    table = _Orders(substeps, np.zeros(shape, np.intp), np.zeros(shape), np.zeros(shape))
    for row, order in enumerate(orders):
        for column, operation in enumerate(order):
            if operation is not None:
                least, most = bounds[operation]
                table.chosen[row, column] = 1 + substeps[column].index(operation)
                table.least[row, column] = least
                table.spread[row, column] = most - least
    return table


def _centred_on_contrast(order: tuple[Operation, ...]) -> tuple[Operation | None, ...]:
    """Pad an order with None so that contrast lies in its middle.

    Contrast needs the image's mean, which costs a GPU one launch for each substep that may hold it.
    """
    if CONTRAST not in order:
        return order
    before = order.index(CONTRAST)
    after = len(order) - 1 - before
    return (None,) * after + order + (None,) * before


def _spread(
    name: str, value: Any, neutral: float, least: float, most: float
) -> tuple[float, ...] | None:
    if value is None:
        return None
    ends = checks.numbers(name, value)
    if len(ends) == 1 and not isinstance(value, Sequence):
        ends = max(neutral - ends[0], least), neutral + ends[0]
    if len(ends) != 2 or not least <= ends[0] <= ends[1] <= most:
        limit = "" if most == math.inf else f" <= {most:g}"
        raise SettingsError(
            f"{name} must be a number, 0 <= {name}{limit}, or (min, max), "
            f"{least:g} <= min <= max{limit}, not {value!r}."
        )
    return None if ends == (neutral, neutral) else ends


@native
def _brightness(planes: Planes, factor: f32, radii: Radii) -> None:
    _blend(planes.ravel(), factor, f32(0))


@native
def _contrast(planes: Planes, factor: f32, radii: Radii) -> None:
    r, g, b = channels(planes)
    total = 0  # In fixed point, because a sum of floats may not be reordered into vectors.
    for i in range(len(r)):
        total += int(np.int32(luma(r[i], g[i], b[i]) * f32(2**16)))
    _blend(planes.ravel(), factor, f32(total / 2**16 / len(r)))


@helper
def _blend(levels: Floats, factor: f32, centre: f32) -> None:
    offset = centre * (f32(1) - factor)
    for i in range(len(levels)):
        levels[i] = clamp(levels[i] * factor + offset, f32(255))


@native
def _saturation(planes: Planes, factor: f32, radii: Radii) -> None:
    r, g, b = channels(planes)
    for i in range(len(r)):
        red, green, blue = r[i], g[i], b[i]
        offset = luma(red, green, blue) * (f32(1) - factor)
        r[i] = clamp(red * factor + offset, f32(255))
        g[i] = clamp(green * factor + offset, f32(255))
        b[i] = clamp(blue * factor + offset, f32(255))


@native
def _hue(planes: Planes, turns: f32, radii: Radii) -> None:
    """Hue is counted in sixths of a turn times the chroma, which spares every division."""
    r, g, b = channels(planes)
    sixths = f32(6) * turns
    for i in range(len(r)):
        red, green, blue = r[i], g[i], b[i]
        most, least = (red, green) if red > green else (green, red)
        most = blue if blue > most else most
        least = blue if blue < least else least
        chroma = most - least
        hue = blue - red + f32(2) * chroma if green == most else red - green + f32(4) * chroma
        hue = (green - blue if red == most else hue) + sixths * chroma
        r[i] = least + _primary(hue - f32(3) * chroma, chroma)
        g[i] = least + _primary(hue + chroma, chroma)
        b[i] = least + _primary(hue - chroma, chroma)


@inlined
def _primary(distance: f32, chroma: f32) -> f32:
    """How much of a primary there is in a hue at `distance` from its complement, up to 9 sixths."""
    one_way = abs(distance)
    other_way = abs(f32(6) * chroma - one_way)
    return clamp((one_way if one_way < other_way else other_way) - chroma, chroma)


def _brightness_kernel() -> Any:
    from gpuaug.kernels import colour

    return colour.Pointwise(colour.brightness)


def _contrast_kernel() -> Any:
    from gpuaug.kernels import colour

    return colour.Pointwise(colour.contrast, needs_mean=True)


def _saturation_kernel() -> Any:
    from gpuaug.kernels import colour

    return colour.Pointwise(colour.saturation)


def _hue_kernel() -> Any:
    from gpuaug.kernels import colour

    return colour.Pointwise(colour.hue)


BRIGHTNESS = Operation(_brightness, _brightness_kernel)
CONTRAST = Operation(_contrast, _contrast_kernel)
SATURATION = Operation(_saturation, _saturation_kernel)
HUE = Operation(_hue, _hue_kernel)


@dataclass(frozen=True)
class RandomGrayscale(PixelStep):
    """Put the luma in all three channels, at random.

        gpuaug.RandomGrayscale(0.2)

    Args:
        p: The probability, for each sample.
    """

    p: float = 0.1

    twins = ("RandomGrayscale", "Grayscale")

    def __post_init__(self) -> None:
        checks.settle(self, p=checks.probability(self.p))

    @classmethod
    def from_twin(cls, name: str, twin: Any, reader: Reader) -> Step:
        if name == "RandomGrayscale":
            return cls(twin.p)
        return cls(1.0) if twin.num_output_channels == 3 else Grayscale(twin.num_output_channels)

    @property
    def substeps(self) -> Sequence[Substep]:
        return [(SATURATION,)] if self.p else []

    @property
    def draws(self) -> int:
        return 3 if self.p else 0  # Only the first is used. The others keep later draws in place.

    def draw(self, random: Uniforms, size: Size) -> Drawn:
        return Drawn(chosen=random[:, :1] < self.p, amounts=0.0)


@dataclass(frozen=True)
class Grayscale(PixelStep):
    """Turn every image grey.

        [gpuaug.Resize((28, 28)), gpuaug.Grayscale(), gpuaug.Normalize(0.5, 0.5)]

    Args:
        num_output_channels: 1 for images of [B, 1, H, W], or 3.
    """

    num_output_channels: int = 1

    def __post_init__(self) -> None:
        channels = checks.choice("num_output_channels", self.num_output_channels, (1, 3))
        checks.settle(self, num_output_channels=int(channels))

    @property
    def substeps(self) -> Sequence[Substep]:
        return [(SATURATION,)]

    def draw(self, random: Uniforms, size: Size) -> Drawn:
        return Drawn(chosen=True, amounts=0.0)

    def channels_after(self, channels: int) -> int:
        return self.num_output_channels
