"""RandomRotation and RandomAffine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.transforms.colour.base import Drawn, PixelStep, Sides, Substep, Uniforms
from gpuaug.transforms.retouch.warp import (
    TAPS_OF,
    WARP,
    Reals,
    backward_matrices,
    interpolation_of,
    warps_of,
)
from gpuaug.transforms.step import Reader, Step, fill_of

Range = tuple[float, float]


class _Warping(PixelStep):
    degrees: float | Sequence[float]
    interpolation: Any
    fill: Any
    center: Sequence[float] | None

    def __post_init__(self) -> None:
        center = None if self.center is None else checks.numbers("center", self.center)
        if center is not None and len(center) != 2:
            raise SettingsError(f"center must be (x, y) in pixels, not {self.center!r}.")
        checks.settle(
            self,
            degrees=_range("degrees", self.degrees),
            interpolation=interpolation_of(self.interpolation),
            fill=checks.colour("fill", self.fill),
            center=center,
        )

    @classmethod
    def from_twin(cls, name: str, twin: Any, reader: Reader) -> Step:
        return cls(**cls._settings_of(twin) | {"fill": fill_of(twin, reader.image_type)})

    @property
    def substeps(self) -> Sequence[Substep]:
        return [(WARP,)]

    @property
    def is_symmetric(self) -> bool:
        return self.center is None and sum(cast(Range, self.degrees)) % 360 == 0

    def _drawn(self, size: Sides, **movement: Any) -> Drawn:
        height, width = size
        matrices = backward_matrices(centre=self.center or (width / 2, height / 2), **movement)
        warps = warps_of(matrices, TAPS_OF[self.interpolation], self.fill)
        return Drawn(chosen=True, amounts=0.0, warps=warps[:, None])


@dataclass(frozen=True)
class RandomRotation(_Warping):
    """Turn each image anticlockwise by a random angle. It keeps its size.

        gpuaug.RandomRotation(15, interpolation="bilinear")

    Args:
        degrees: (min, max), or how far to turn either way.
        interpolation: "nearest", "bilinear" or "bicubic".
        expand: Must be False.
        center: (x, y) in pixels. By default, the middle of the image.
        fill: The level or (r, g, b) of the corners that the image leaves.
    """

    degrees: float | Sequence[float]
    interpolation: Any = "nearest"
    expand: bool = False
    center: Sequence[float] | None = None
    fill: Any = 0

    twins = ("RandomRotation",)
    examples = ((15,),)

    def __post_init__(self) -> None:
        super().__post_init__()
        if checks.flag("expand", self.expand):
            raise SettingsError(
                "expand=True gives each image a size of its own. Leave it out, or put "
                "torchvision's RandomRotation before the crop or resize."
            )

    @property
    def draws(self) -> int:
        return 1

    def draw(self, random: Uniforms, size: Sides) -> Drawn:
        return self._drawn(size, angle=-_within(self.degrees, random[:, 0]))


@dataclass(frozen=True)
class RandomAffine(_Warping):
    """Shear, scale, turn and shift each image at random. It keeps its size.

        gpuaug.RandomAffine(10, translate=(0.1, 0.1), scale=(0.9, 1.1))

    Args:
        degrees: (min, max) clockwise, or how far to turn either way.
        translate: The largest shifts, as shares of (width, height). Shifts are whole pixels.
        scale: (min, max).
        shear: In degrees. Along x as for `degrees`, or (min x, max x, min y, max y).
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: The level or (r, g, b) of what the image leaves.
        center: (x, y) in pixels. By default, the middle of the image.
    """

    degrees: float | Sequence[float]
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: float | Sequence[float] | None = None
    interpolation: Any = "nearest"
    fill: Any = 0
    center: Sequence[float] | None = None

    twins = ("RandomAffine",)
    examples = ((15,),)

    def __post_init__(self) -> None:
        super().__post_init__()
        translate = (0.0, 0.0)
        if self.translate is not None:
            translate = cast(Range, checks.numbers("translate", self.translate))
        if len(translate) != 2 or not all(0 <= share <= 1 for share in translate):
            raise SettingsError(
                f"translate must be two shares from 0 to 1, not {self.translate!r}."
            )
        scale = (1.0, 1.0) if self.scale is None else checks.numbers("scale", self.scale)
        if len(scale) != 2 or not 0 < scale[0] <= scale[1]:
            raise SettingsError(f"scale must be (min, max), both above 0, not {self.scale!r}.")
        checks.settle(self, translate=translate, scale=scale, shear=_shears(self.shear))

    @property
    def draws(self) -> int:
        return 6

    @property
    def is_symmetric(self) -> bool:
        shear = cast(Sequence[float], self.shear)
        return super().is_symmetric and sum(shear[:2]) == sum(shear[2:]) == 0

    def draw(self, random: Uniforms, size: Sides) -> Drawn:
        shear = cast(Sequence[float], self.shear)
        farthest = np.multiply(cast(Range, self.translate), np.transpose(size[::-1]))
        return self._drawn(
            size,
            angle=_within(self.degrees, random[:, 0]),
            shift=np.rint(farthest * (2 * random[:, 1:3] - 1)).T,
            scale=_within(self.scale, random[:, 3]),
            shear=(_within(shear[:2], random[:, 4]), _within(shear[2:], random[:, 5])),
        )


def _within(ends: Any, random: Reals) -> Reals:
    least, most = cast(Range, ends)
    return least + (most - least) * random


def _range(name: str, given: Any) -> Range:
    ends = checks.numbers(name, given)
    if len(ends) == 1:
        ends = -ends[0], ends[0]
    if len(ends) != 2 or ends[0] > ends[1]:
        raise SettingsError(f"{name} must be a number of 0 or more, or (min, max), not {given!r}.")
    return ends[0], ends[1]


def _shears(given: Any) -> tuple[float, ...]:
    ends = checks.numbers("shear", 0 if given is None else given)
    if len(ends) == 4:
        found = (*_range("shear", ends[:2]), *_range("shear", ends[2:]))
    else:
        found = (*_range("shear", ends if len(ends) > 1 else ends[0]), 0.0, 0.0)
    if max(map(abs, found)) >= 90:
        raise SettingsError(f"shear must stay under 90 degrees, not {given!r}.")
    return found
