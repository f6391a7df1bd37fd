"""GaussianBlur."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, cast

import numpy as np

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import helper, native
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.step import Floats, Operation, Planes, Radii, f32
from gpuaug.transforms.colour.base import Drawn, PixelStep, Substep, Uniforms, clamp

_BLOCK = 1024  # Values that are swept several times while they are in the first-level cache.
_MAX_KERNEL = 1023  # SimCLR's rule, a tenth of the side, reaches this at 10,000 pixels.
_REACH = 5.0  # In sigmas. The taps beyond weigh under a thousandth of a level in all.


@dataclass(frozen=True)
class GaussianBlur(PixelStep):
    """Blur every image, reflecting it at its edges. To blur only some, put this in a RandomApply.

        gpuaug.RandomApply([gpuaug.GaussianBlur(9, sigma=(0.1, 2.0))], p=0.5)

    Args:
        kernel_size: An odd number of pixels, or two as (across, down).
        sigma: In pixels: a number, or (min, max) to draw from for each sample.
    """

    kernel_size: int | Sequence[int]
    sigma: float | Sequence[float] = (0.1, 2.0)

    twins = ("GaussianBlur",)
    examples = ((3,),)

    def __post_init__(self) -> None:
        given = checks.items(self.kernel_size)
        sides = [checks.integer("kernel_size", side, 1, _MAX_KERNEL) for side in given]
        if len(sides) not in (1, 2) or not all(side % 2 for side in sides):
            raise SettingsError(
                "kernel_size must be an odd number, or two as (across, down), "
                f"not {self.kernel_size!r}."
            )
        ends = checks.numbers("sigma", self.sigma)
        if len(ends) not in (1, 2) or not 0 < ends[0] <= ends[-1]:
            raise SettingsError(
                f"sigma must be a number above 0, or (min, max) of such, not {self.sigma!r}."
            )
        checks.settle(self, kernel_size=(sides[0], sides[-1]), sigma=(ends[0], ends[-1]))

    @property
    def _radii(self) -> Radii:
        across, down = cast(tuple[int, int], self.kernel_size)
        return down // 2, across // 2

    @property
    def substeps(self) -> Sequence[Substep]:
        return [(_operation(self._radii),)] if any(self._radii) else []

    @property
    def draws(self) -> int:
        # Only the second number is used. Dropping the first would change all later draws.
        return 2 if any(self._radii) else 0

    def draw(self, random: Uniforms, size: Size) -> Drawn:
        least, most = cast(tuple[float, float], self.sigma)
        return Drawn(chosen=True, amounts=least + (most - least) * random[:, 1:])

    def check_size(self, size: Size) -> None:
        height, width = size
        down, across = self._radii
        if down >= height or across >= width:
            raise SettingsError(
                f"GaussianBlur with kernel_size {self.kernel_size} reflects more "
                f"than an image {width} wide and {height} high has. Use a kernel_size of at "
                f"most {(2 * width - 1, 2 * height - 1)}, or a larger image."
            )


@cache
def _operation(radii: Radii) -> Operation:
    return Operation(_blur, partial(_blur_kernel, radii), radii)


def _blur_kernel(radii: Radii) -> Any:
    from gpuaug.kernels import blur, colour

    down, across = radii
    return colour.Stencil(blur.gaussian, down, across)


@native
def _blur(planes: Planes, sigma: f32, radii: Radii) -> None:
    """Reflect a border around each plane, and filter that as one long line: down, then across."""
    _, height, width = planes.shape
    reach: Any = _REACH * sigma
    down = int(min(radii[0], reach))
    across = int(min(radii[1], reach))
    pitch = width + 2 * across
    weights = np.empty(max(down, across) + 1, f32)
    padded = np.empty((height + 2 * down) * pitch, f32)
    blurred_down = np.empty(height * pitch, f32)
    for channel in range(3):
        _pad(planes[channel], down, across, padded)
        _filter(padded, pitch, sigma, weights[: down + 1], blurred_down)
        blurred = padded[: height * pitch - 2 * across]
        _filter(blurred_down, 1, sigma, weights[: across + 1], blurred)
        _unpad(blurred, pitch, planes[channel])


@helper
def _pad(plane: Floats, down: int, across: int, padded: Floats) -> None:
    height, width = plane.shape
    for y in range(height + 2 * down):
        source = plane[height - 1 - abs(height - 1 - abs(y - down))]
        target = padded[y * (width + 2 * across) :]
        middle = target[across:]
        for x in range(width):
            middle[x] = source[x]
        for x in range(1, across + 1):
            target[across - x] = source[x]
            middle[width - 1 + x] = source[width - 1 - x]


@helper
def _unpad(padded: Floats, pitch: int, plane: Floats) -> None:
    for y in range(len(plane)):
        source = padded[y * pitch :]
        target = plane[y]
        for x in range(len(target)):  # The rounded weights may add up to a little more than 1.
            target[x] = clamp(source[x], f32(255))


@helper
def _filter(source: Floats, stride: int, sigma: f32, weights: Floats, target: Floats) -> None:
    """target[i] is the Gaussian mean around source[i + radius * stride]. `weights` is scratch."""
    radius = len(weights) - 1
    total = 1.0
    for tap in range(1, radius + 1):
        weights[tap] = np.exp(-0.5 * (tap / sigma) ** 2)
        total += 2 * weights[tap]
    for start in range(0, len(target), _BLOCK):
        sums = target[start : start + _BLOCK]
        centre = start + radius * stride
        middle = source[centre:]
        weight = f32(1 / total)
        for i in range(len(sums)):
            sums[i] = middle[i] * weight
        for tap in range(1, radius + 1):
            weight = f32(weights[tap] / total)
            before = source[centre - tap * stride :]
            after = source[centre + tap * stride :]
            for i in range(len(sums)):
                sums[i] += weight * (before[i] + after[i])
