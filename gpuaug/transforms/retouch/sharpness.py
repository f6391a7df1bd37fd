"""RandomAdjustSharpness."""

from dataclasses import dataclass

import numpy as np

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import native
from gpuaug.core.values.step import Operation, Planes, Radii, f32
from gpuaug.transforms.retouch.base import Retouch, blend, kernel, whole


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


@native
def _sharpness(planes: Planes, factor: f32, radii: Radii) -> None:
    """Blend with a 3x3 mean in which the centre counts five times. The frame stays as it is."""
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
                target[x + 1] = blend(whole(total * f32(1 / 13)), own[x + 1], factor)


SHARPNESS = Operation(_sharpness, kernel("SHARPNESS"), rounds=True)
