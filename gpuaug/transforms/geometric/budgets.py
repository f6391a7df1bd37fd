"""ResizeToPatches and ResizeToArea: resizes that keep the proportions and fill a budget."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import helper, native_with_gil
from gpuaug.core.values.geometry import Size
from gpuaug.transforms.geometric.base import MAX_SIDE, ResizingStep, SizeFault, resize_if_fit
from gpuaug.transforms.geometric.viewports import Viewports

# NaFlex's bisection. Its sizes depend on these.
_LEAST_SCALE = 1e-5 / 10
_GREATEST_SCALE = 100.0
_PRECISION = 1e-5

_MAX_RATIO = 200  # Qwen-VL's


@dataclass(frozen=True)
class ResizeToPatches(ResizingStep):
    """Resize to the largest size that has at most so many whole patches, as NaFlex models want.

        steps = [gpuaug.ResizeToPatches(16, 256), gpuaug.Normalize(0.5, 0.5)]
        data = gpuaug.Dataset(shards, 64, transform=steps, layout=gpuaug.Patches(16, length=256))

    The sizes are those of SigLIP2's processor and of timm. Small images are enlarged.

    Args:
        patch_size: A patch's side.
        max_patches: The most patches that an image may have.
        interpolation: As for Resize.
        max_scale: The most that an image is enlarged by, before its sides are rounded up to whole
            patches. It is timm's `max_ratio`.
    """

    patch_size: int
    max_patches: int
    interpolation: Any = "bilinear"
    _: KW_ONLY
    max_scale: float | None = None

    antialias = True
    examples = ((4, 16),)

    def __post_init__(self) -> None:
        self._check_filter()
        side = checks.integer("patch_size", self.patch_size, 1, MAX_SIDE)
        count = checks.integer("max_patches", self.max_patches, 1, (MAX_SIDE // side) ** 2)
        checks.settle(self, patch_size=side, max_patches=count)
        if self.max_scale is not None:
            if not (checks.is_finite(self.max_scale) and self.max_scale > 0):
                raise SettingsError(f"max_scale must be above 0, not {self.max_scale!r}.")
            checks.settle(self, max_scale=float(self.max_scale))

    def size_after(self, size: Size | None) -> None:
        return None

    def move(self, viewports: Viewports) -> SizeFault | None:
        limit = self.max_scale or math.inf
        return self._fault(_resize_to_patches(viewports, self.patch_size, self.max_patches, limit))


@native_with_gil
def _resize_to_patches(viewports: Viewports, side: int, most: int, max_scale: float) -> int:
    unfit = -1
    for photo, viewport in enumerate(viewports):
        height, width = viewport.down.size, viewport.across.size
        low, high = _LEAST_SCALE, _GREATEST_SCALE
        while high - low >= _PRECISION:
            scale = (low + high) / 2
            if _patches(height, scale, side) * _patches(width, scale, side) <= most:
                low = scale
            else:
                high = scale
        scale = min(low, max_scale)
        size = side * _patches(height, scale, side), side * _patches(width, scale, side)
        unfit = resize_if_fit(viewport, size, photo, unfit)
    return unfit


@helper
def _patches(length: int, scale: float, side: int) -> int:
    return max(math.ceil(length * scale / side), 1)


@dataclass(frozen=True)
class ResizeToArea(ResizingStep):
    """Resize to the nearest size whose area lies within limits, as Qwen-VL's processor does.

        gpuaug.ResizeToArea(1_003_520, min_pixels=3136, multiple=28)

    An image with one side over 200 times the other is a bad sample. No side is left shorter than
    `multiple`, so as in Qwen-VL, a thin image can exceed a small `max_pixels`.

    Args:
        max_pixels: A larger image is shrunk to this area, and its sides are rounded down.
        min_pixels: A smaller image is enlarged to this area, and its sides are rounded up. By
            default it is the square of `multiple`.
        multiple: Both sides are multiples of this.
        interpolation: As for Resize.
    """

    max_pixels: int
    _: KW_ONLY
    min_pixels: int | None = None
    multiple: int = 1
    interpolation: Any = "bicubic"

    antialias = True
    examples = ((256,),)

    def __post_init__(self) -> None:
        self._check_filter()
        multiple = checks.integer("multiple", self.multiple, 1, MAX_SIDE)
        most = checks.integer("max_pixels", self.max_pixels, multiple**2, MAX_SIDE**2)
        least = multiple**2 if self.min_pixels is None else self.min_pixels
        least = checks.integer("min_pixels", least, 1, most)
        checks.settle(self, max_pixels=most, min_pixels=least, multiple=multiple)

    def size_after(self, size: Size | None) -> None:
        return None

    def move(self, viewports: Viewports) -> SizeFault | None:
        thin = _first_too_thin(viewports)
        unfit = _resize_to_area(viewports, self.min_pixels or 1, self.max_pixels, self.multiple)
        if thin < 0 or 0 <= unfit < thin:
            return self._fault(unfit)
        problem = (
            f"too long and thin for {self.name}: one side is over {_MAX_RATIO} times the other"
        )
        return SizeFault(thin, problem, "Crop it or remove it")


@native_with_gil
def _first_too_thin(viewports: Viewports) -> int:
    for photo, viewport in enumerate(viewports):
        height, width = viewport.down.size, viewport.across.size
        if max(height, width) > _MAX_RATIO * min(height, width):
            return photo
    return -1


@native_with_gil
def _resize_to_area(viewports: Viewports, least: int, most: int, multiple: int) -> int:
    unfit = -1
    for photo, viewport in enumerate(viewports):
        height, width = viewport.down.size, viewport.across.size
        down, across = round(height / multiple), round(width / multiple)
        area = down * across * multiple**2
        if area > most:
            excess = math.sqrt(height * width / most)
            down = max(math.floor(height / excess / multiple), 1)
            across = max(math.floor(width / excess / multiple), 1)
        elif area < least:
            scale = math.sqrt(least / (height * width))
            down = math.ceil(height * scale / multiple)
            across = math.ceil(width * scale / multiple)
        unfit = resize_if_fit(viewport, (down * multiple, across * multiple), photo, unfit)
    return unfit
