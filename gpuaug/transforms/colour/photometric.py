"""RandomPhotometricDistort, and its operation that reorders the channels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuaug.core import checks
from gpuaug.core.native.decorators import native
from gpuaug.core.values.step import Operation, Planes, Radii, f32
from gpuaug.transforms.colour.base import Drawn, PixelStep, Sides, Substep, Uniforms, channels
from gpuaug.transforms.colour.jitter import (
    BRIGHTNESS,
    CONTRAST,
    HUE,
    SATURATION,
    ColorJitter,
    Spread,
)

_ORDERS = 6  # Of three channels.


@dataclass(frozen=True)
class RandomPhotometricDistort(PixelStep):
    """SSD's colour changes, as torchvision's RandomPhotometricDistort makes them.

        [gpuaug.RandomShortestSize(800, 1333), gpuaug.RandomPhotometricDistort()]

    It scales brightness, then saturation, turns the hue, and shuffles the channels. Contrast is
    scaled right before the saturation or right after the hue, with equal chances.

    Args:
        brightness: (min, max) of a factor. As in ColorJitter, it may also be a number or None.
        contrast: The same.
        saturation: The same.
        hue: (min, max) in turns, from -0.5 to 0.5.
        p: The probability of each of the five changes, for each sample.
    """

    brightness: Spread = (0.875, 1.125)
    contrast: Spread = (0.5, 1.5)
    saturation: Spread = (0.5, 1.5)
    hue: Spread = (-0.05, 0.05)
    p: float = 0.5

    twins = ("RandomPhotometricDistort",)

    def __post_init__(self) -> None:
        jitter = ColorJitter(self.brightness, self.contrast, self.saturation, self.hue)
        checks.settle(self, **vars(jitter), p=checks.probability(self.p))

    @property
    def _changes(self) -> list[tuple[Operation, Any, int]]:
        """Each substep's operation, the range of its amount, and which of the five it is."""
        changes = [
            (BRIGHTNESS, self.brightness, 0),
            (CONTRAST, self.contrast, 1),
            (SATURATION, self.saturation, 2),
            (HUE, self.hue, 3),
            (CONTRAST, self.contrast, 1),
            (PERMUTE, (0, _ORDERS), 4),
        ]
        return [change for change in changes if change[1] and self.p]

    @property
    def substeps(self) -> Sequence[Substep]:
        return [(operation,) for operation, _, _ in self._changes]

    @property
    def draws(self) -> int:
        return 11 if self.p else 0  # Five chances, five amounts, and the place of contrast.

    def draw(self, random: Uniforms, size: Sides) -> Drawn:
        operations, ranges, numbers = zip(*self._changes, strict=True)
        least, most = np.transpose(ranges)
        chosen = random[:, numbers] < self.p
        amounts = least + (most - least) * random[:, 5:][:, numbers]
        amounts[:, -1] = np.floor(amounts[:, -1])
        if self.contrast:
            is_early = random[:, 10] < 0.5
            chosen[:, operations.index(CONTRAST)] &= is_early
            chosen[:, -2] &= ~is_early
        return Drawn(chosen, amounts)


@native
def _permute(planes: Planes, order: f32, radii: Radii) -> None:
    """Orders 0 to 5 are RGB, RBG, GRB, GBR, BRG and BGR."""
    r, g, b = channels(planes)
    first, swapped = divmod(int(order), 2)
    for i in range(len(r)):
        red, green, blue = r[i], g[i], b[i]
        earlier = green if first == 0 else red
        later = green if first == 2 else blue
        r[i] = red if first == 0 else green if first == 1 else blue
        g[i] = later if swapped else earlier
        b[i] = earlier if swapped else later


def _permute_kernel() -> Any:
    from gpuaug.kernels import colour

    return colour.Pointwise(colour.permute)


PERMUTE = Operation(_permute, _permute_kernel)
