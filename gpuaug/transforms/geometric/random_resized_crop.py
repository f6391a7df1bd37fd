"""RandomResizedCrop: resize a random box."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import helper, native_with_gil
from gpuaug.core.values.geometry import Size
from gpuaug.transforms.geometric.base import Resampling, is_antialiased
from gpuaug.transforms.geometric.viewports import Viewport, Viewports, crop, resize, uniform
from gpuaug.transforms.reading import Reader
from gpuaug.transforms.step import Step

_ATTEMPTS = 10  # torchvision's
_TIMM_TWIN = "RandomResizedCropAndInterpolation"

Bounds = tuple[float, float]  # (min, max)


@dataclass(frozen=True)
class RandomResizedCrop(Resampling):
    """Cut out a random box, and resize it. Only that box of a photo is decoded.

        gpuaug.RandomResizedCrop(224, scale=(0.3, 1.0), interpolation="bicubic")

    Args:
        size: The output's (height, width), or the side of a square.
        scale: (min, max) of the box's share of the image's area.
        ratio: (min, max) of the box's width / height.
        interpolation: "nearest", "bilinear", "bicubic" or "lanczos", or torchvision's or Pillow's
            name for one. "random" draws bilinear or bicubic for each sample, as timm's does.
        antialias: Whether to smooth when shrinking, as Pillow does. Bicubic always does.
    """

    size: int | Sequence[int]
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    _: KW_ONLY
    antialias: bool = True

    twins = ("RandomResizedCrop", _TIMM_TWIN)
    examples = ((16,),)
    draws = 2 + 2 * _ATTEMPTS  # The corner, then an area and a ratio for each attempt.

    def __post_init__(self) -> None:
        self._check_filter()
        checks.settle(
            self,
            size=checks.size("size", self.size),
            scale=checks.interval("scale", self.scale),
            ratio=checks.interval("ratio", self.ratio),
        )
        if self.scale[0] > 1:
            raise SettingsError(f"scale is a share of the area, from 0 to 1, not {self.scale}.")

    @classmethod
    def from_twin(cls, name: str, twin: Any, reader: Reader) -> Step:
        if name != _TIMM_TWIN:
            return super().from_twin(name, twin, reader)
        antialias = is_antialiased(twin.interpolation, True, reader.held)
        return cls(twin.size, twin.scale, twin.ratio, twin.interpolation, antialias=antialias)

    def size_after(self, size: Size | None) -> Size:
        return cast(Size, self.size)

    def move(self, viewports: Viewports) -> None:
        _resize_random_boxes(viewports, cast(Size, self.size), self.scale, self.ratio)


@native_with_gil
def _resize_random_boxes(viewports: Viewports, size: Size, scale: Bounds, ratio: Bounds) -> None:
    height, width = size
    for viewport in viewports:
        _crop_random_box(viewport, scale, ratio)
        resize(viewport.down, height)
        resize(viewport.across, width)


@helper
def _crop_random_box(viewport: Viewport, scale: Bounds, ratio: Bounds) -> None:
    height = viewport.down.size
    width = viewport.across.size
    least, most = scale
    narrowest, widest = ratio
    for draw in range(2, 2 + 2 * _ATTEMPTS, 2):
        area = height * width * (least + (most - least) * uniform(viewport, draw))
        aspect = narrowest * (widest / narrowest) ** uniform(viewport, draw + 1)
        tall = round(math.sqrt(area / aspect))
        wide = round(math.sqrt(area * aspect))
        if 0 < tall <= height and 0 < wide <= width:
            crop(viewport.down, int(uniform(viewport, 0) * (height - tall + 1)), tall)
            crop(viewport.across, int(uniform(viewport, 1) * (width - wide + 1)), wide)
            return
    # No attempt fitted: take the largest central box of an allowed ratio.
    tall = max(round(width / narrowest), 1) if width / height < narrowest else height
    wide = max(round(height * widest), 1) if width / height > widest else width
    crop(viewport.down, (height - tall) // 2, tall)
    crop(viewport.across, (width - wide) // 2, wide)
