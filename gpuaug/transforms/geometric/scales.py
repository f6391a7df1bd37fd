"""RandomShortestSize and ScaleJitter: the resizes with which detectors train at many scales."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import Integers, helper, native_with_gil
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.step import f32
from gpuaug.transforms.geometric.base import MAX_SIDE, ResizingStep, SizeFault, resize_if_fit
from gpuaug.transforms.geometric.viewports import Viewports, uniform


@dataclass(frozen=True)
class RandomShortestSize(ResizingStep):
    """Resize the shorter side to one of some lengths, and keep the proportions.

        gpuaug.RandomShortestSize(range(480, 801, 32), max_size=1333)

    Args:
        min_size: The lengths, which are equally likely, or just one.
        max_size: A limit on the longer side.
        interpolation: As for Resize.
        antialias: As for Resize.
        rounding: Whose sizes to give, "torchvision" or "detr". They can differ by a few pixels, and
            DETR's longer side can exceed `max_size`, since it rounds the shorter one first.
    """

    min_size: int | Sequence[int]
    max_size: int | None = None
    interpolation: Any = "bilinear"
    _: KW_ONLY
    antialias: bool = True
    rounding: str = "torchvision"

    twins = ("RandomShortestSize",)
    examples = ((16,),)
    splits = True
    draws = 1

    def __post_init__(self) -> None:
        self._check_filter()
        sides = checks.items(self.min_size)
        if not sides:
            raise SettingsError("min_size needs at least one length.")
        sides = [checks.integer("min_size", side, 1, MAX_SIDE) for side in sides]
        checks.settle(self, min_size=tuple(sides))
        if self.max_size is not None:
            checks.settle(self, max_size=checks.integer("max_size", self.max_size, 1, 2**31))
        checks.choice("rounding", self.rounding, ("torchvision", "detr"))

    @classmethod
    def _settings_of(cls, twin: Any) -> dict[str, Any]:
        return {name: getattr(twin, name) for name in ("min_size", "max_size", "interpolation")}

    def size_after(self, size: Size | None) -> None:
        return None

    def move(self, viewports: Viewports) -> SizeFault | None:
        sides = np.array(self.min_size, np.int64)
        as_detr = self.rounding == "detr"
        return self._fault(_resize_to_any(viewports, sides, self.max_size or 0, as_detr))


@native_with_gil
def _resize_to_any(viewports: Viewports, sides: Integers, max_size: int, as_detr: bool) -> int:
    """A `max_size` of 0 is no limit."""
    unfit = -1
    for photo, viewport in enumerate(viewports):
        height, width = viewport.down.size, viewport.across.size
        short, long = min(height, width), max(height, width)
        side = sides[int(uniform(viewport, 0) * len(sides))]
        if as_detr:
            short, long = _as_detr(short, long, side, max_size)
        else:
            scale = min(side / short, max_size / long) if max_size else side / short
            short, long = int(short * scale), int(long * scale)
        size = (long, short) if width < height else (short, long)
        unfit = resize_if_fit(viewport, size, photo, unfit)
    return unfit


@helper
def _as_detr(short: int, long: int, side: int, max_size: int) -> tuple[int, int]:
    if max_size and long / short * side > max_size:
        side = round(max_size * short / long)
    return side, int(side * long / short)


@dataclass(frozen=True)
class ScaleJitter(ResizingStep):
    """Resize to fit in `target_size`, times a random factor, and keep the proportions.

        [gpuaug.ScaleJitter((1024, 1024)), gpuaug.RandomCrop(1024, pad_if_needed=True)]

    Args:
        target_size: The side of a square, or, as in torchvision, (width, height).
        scale_range: (min, max) of the factor.
        interpolation: As for Resize.
        antialias: As for Resize.
    """

    target_size: int | Sequence[int]
    scale_range: tuple[float, float] = (0.1, 2.0)
    interpolation: Any = "bilinear"
    _: KW_ONLY
    antialias: bool = True

    twins = ("ScaleJitter",)
    examples = ((16, (1, 1)),)
    splits = True
    draws = 1

    def __post_init__(self) -> None:
        self._check_filter()
        target = checks.size("target_size", self.target_size)
        low, high = checks.interval("scale_range", self.scale_range)
        if max(target) > MAX_SIDE / high or max(target) * low < 1:
            raise SettingsError(
                f"ScaleJitter's target_size times its scale_range must lie from 1 to {MAX_SIDE:,} "
                f"pixels, and they are {checks.shown(target)} and {low, high}."
            )
        checks.settle(self, target_size=target, scale_range=(low, high))

    def size_after(self, size: Size | None) -> None:
        return None

    def move(self, viewports: Viewports) -> SizeFault | None:
        width, height = checks.items(self.target_size)
        return self._fault(_jitter(viewports, (height, width), self.scale_range))


@native_with_gil
def _jitter(viewports: Viewports, target: Size, factors: tuple[float, float]) -> int:
    """It works in float32, as torchvision does, which decides where a side is floored."""
    low, high = factors
    unfit = -1
    for photo, viewport in enumerate(viewports):
        height, width = viewport.down.size, viewport.across.size
        factor = f32(low) + f32(uniform(viewport, 0)) * f32(high - low)
        scale = f32(min(target[0] / height, target[1] / width)) * factor
        size = int(f32(height) * scale), int(f32(width) * scale)
        unfit = resize_if_fit(viewport, size, photo, unfit)
    return unfit
