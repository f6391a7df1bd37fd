"""Resize: to a fixed size, or by the shorter side."""

import sys
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import helper, native_with_gil
from gpuaug.core.values.geometry import Size
from gpuaug.transforms.geometric.base import Resampling
from gpuaug.transforms.geometric.viewports import Viewports, resize


@dataclass(frozen=True)
class Resize(Resampling):
    """Resize the image. A view can resize once.

        [gpuaug.Resize(256), gpuaug.CenterCrop(224)]

    Args:
        size: (height, width), or the length of the shorter side, which keeps the proportions.
        interpolation: "nearest", "bilinear", "bicubic" or "lanczos", or torchvision's or Pillow's
            name for one. "random" draws bilinear or bicubic for each sample, as timm's does.
        max_size: With one number as `size`, a limit on the longer side.
        antialias: Whether to smooth when shrinking, as Pillow does. Bicubic always does.
    """

    size: int | Sequence[int]
    interpolation: Any = "bilinear"
    _: KW_ONLY
    max_size: int | None = None
    antialias: bool = True

    twins = ("Resize",)
    examples = ((16,), ((16, 16),))

    def __post_init__(self) -> None:
        self._check_filter()
        size = checks.size("size", self.size)
        one_side = len(checks.items(self.size)) == 1
        checks.settle(self, size=size[0] if one_side else size)
        if self.max_size is not None:
            if not one_side:
                raise SettingsError("max_size needs a single number as size, not (height, width).")
            max_size = checks.integer("max_size", self.max_size, size[0] + 1, sys.maxsize)
            checks.settle(self, max_size=max_size)

    def size_after(self, size: Size | None) -> Size | None:
        if isinstance(self.size, int):
            return size and by_shorter_side(size, self.size, self.max_size or 0)
        return cast(Size, self.size)

    def move(self, viewports: Viewports) -> None:
        if isinstance(self.size, int):
            _resize_shorter(viewports, self.size, self.max_size or 0)
        else:
            _resize_both(viewports, cast(Size, self.size))


@native_with_gil
def _resize_both(viewports: Viewports, size: Size) -> None:
    height, width = size
    for viewport in viewports:
        resize(viewport.down, height)
        resize(viewport.across, width)


@native_with_gil
def _resize_shorter(viewports: Viewports, side: int, max_size: int) -> None:
    for viewport in viewports:
        height, width = by_shorter_side((viewport.down.size, viewport.across.size), side, max_size)
        resize(viewport.down, height)
        resize(viewport.across, width)


@helper
def by_shorter_side(size: Size, side: int, max_size: int) -> Size:
    """A `max_size` of 0 is no limit."""
    height, width = size
    short = side
    long = int(side * max(height, width) / min(height, width))
    if max_size and long > max_size:
        short = max(int(max_size * short / long), 1)
        long = max_size
    return (long, short) if width <= height else (short, long)
