"""Resize, RandomResize and RandomResizedCrop: the classic steps that resize."""

import math
import sys
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

import numpy as np

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import helper, native_with_gil
from gpuaug.core.values.geometry import Filter, Size
from gpuaug.core.values.layouts import Sizes
from gpuaug.transforms.geometric.base import (
    MAX_SIDE,
    ResizingStep,
    SizeFault,
    resize_if_fit,
)
from gpuaug.transforms.geometric.viewports import Viewport, Viewports, crop, resize, uniform

_ATTEMPTS = 10  # torchvision's

Bounds = tuple[float, float]  # (min, max)


@dataclass(frozen=True)
class Resize(ResizingStep):
    """Resize the image. A view can resize once.

        [gpuaug.Resize(256), gpuaug.CenterCrop(224)]
        gpuaug.Resize(None, max_size=640)    # The longer side.

    Args:
        size: (height, width), or the length of the shorter side, which keeps the proportions.
        interpolation: "nearest", "bilinear", "bicubic", "lanczos" or "box", or torchvision's or
            Pillow's name for one. "random" draws bilinear or bicubic for each sample, as in timm.
        max_size: With one number as `size`, a limit on the longer side. With None, its length.
        antialias: Whether to smooth when shrinking, as Pillow does. Bicubic always does.
    """

    size: int | Sequence[int] | None
    interpolation: Any = "bilinear"
    _: KW_ONLY
    max_size: int | None = None
    antialias: bool = True

    twins = ("Resize",)
    examples = ((16,), ((16, 16),))

    def __post_init__(self) -> None:
        self._check_filter()
        if self.size is None:
            if self.max_size is None:
                raise SettingsError(
                    "Resize needs a size, or with None, the longer side as max_size."
                )
            checks.settle(self, max_size=checks.integer("max_size", self.max_size, 1, MAX_SIDE))
            return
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
            return size and _by_shorter_side(size, self.size, self.max_size or 0)
        return cast(Size | None, self.size)

    def move(self, viewports: Viewports) -> SizeFault | None:
        if self.size is None:
            return self._fault(_resize_longer(viewports, cast(int, self.max_size)))
        if isinstance(self.size, int):
            _resize_shorter(viewports, self.size, self.max_size or 0)
        else:
            _resize_both(viewports, cast(Size, self.size))
        return None


@native_with_gil
def _resize_both(viewports: Viewports, size: Size) -> None:
    height, width = size
    for viewport in viewports:
        resize(viewport.down, height)
        resize(viewport.across, width)


@native_with_gil
def _resize_shorter(viewports: Viewports, side: int, max_size: int) -> None:
    for viewport in viewports:
        height, width = _by_shorter_side((viewport.down.size, viewport.across.size), side, max_size)
        resize(viewport.down, height)
        resize(viewport.across, width)


@native_with_gil
def _resize_longer(viewports: Viewports, side: int) -> int:
    unfit = -1
    for photo, viewport in enumerate(viewports):
        height, width = viewport.down.size, viewport.across.size
        short = int(side * min(height, width) / max(height, width))
        size = (side, short) if width <= height else (short, side)
        unfit = resize_if_fit(viewport, size, photo, unfit)
    return unfit


@helper
def _by_shorter_side(size: Size, side: int, max_size: int) -> Size:
    """The size with this shorter side and the same proportions. A `max_size` of 0 is no limit."""
    height, width = size
    short = side
    long = int(side * max(height, width) / min(height, width))
    if max_size and long > max_size:
        short = max(int(max_size * short / long), 1)
        long = max_size
    return (long, short) if width <= height else (short, long)


class ResizeByRule(ResizingStep):
    """A resize whose size another library computes in its own way, which `size_for` repeats."""

    antialias = True

    def __post_init__(self) -> None:
        self._check_filter()

    @abstractmethod
    def size_for(self, height: int, width: int) -> Size:
        """The size to which such an image is resized."""

    def size_after(self, size: Size | None) -> Size | None:
        return size and self.size_for(*size)

    def move(self, viewports: Viewports) -> SizeFault | None:
        heights, widths = (viewports[axis]["size"].tolist() for axis in ("down", "across"))
        sizes = np.array(list(map(self.size_for, heights, widths)), np.int64).reshape(-1, 2)
        return self._fault(_resize_each(viewports, sizes))


@native_with_gil
def _resize_each(viewports: Viewports, sizes: Sizes) -> int:
    unfit = -1
    for photo, viewport in enumerate(viewports):
        unfit = resize_if_fit(viewport, (sizes[photo, 0], sizes[photo, 1]), photo, unfit)
    return unfit


@dataclass(frozen=True)
class RandomResize(ResizingStep):
    """Resize the shorter side to a random length, and keep the proportions. A crop must follow.

        [gpuaug.RandomResize(260, 1040), gpuaug.RandomCrop(480, pad_if_needed=True)]

    Args:
        min_size: The least length.
        max_size: The lengths stay below this, as in torchvision.
        interpolation: As for Resize.
        antialias: As for Resize.
    """

    min_size: int
    max_size: int
    interpolation: Any = "bilinear"
    _: KW_ONLY
    antialias: bool = True

    twins = ("RandomResize",)
    examples = ((16, 17),)
    draws = 1

    def __post_init__(self) -> None:
        self._check_filter()
        least = checks.integer("min_size", self.min_size, 1, MAX_SIDE)
        checks.settle(
            self,
            min_size=least,
            max_size=checks.integer("max_size", self.max_size, least + 1, MAX_SIDE + 1),
        )

    def size_after(self, size: Size | None) -> None:
        return None

    def move(self, viewports: Viewports) -> None:
        _resize_randomly(viewports, self.min_size, self.max_size)


@native_with_gil
def _resize_randomly(viewports: Viewports, least: int, end: int) -> None:
    for viewport in viewports:
        side = least + int(uniform(viewport, 0) * (end - least))
        height, width = _by_shorter_side((viewport.down.size, viewport.across.size), side, 0)
        resize(viewport.down, height)
        resize(viewport.across, width)


@dataclass(frozen=True)
class RandomResizedCrop(ResizingStep):
    """Cut out a random box, and resize it. Only that box of a photo is decoded.

        gpuaug.RandomResizedCrop(224, scale=(0.3, 1.0), interpolation="bicubic")

    Args:
        size: The output's (height, width), or the side of a square. With None, the box is left for
            a later step to resize, and `ratio` multiplies the image's own, as in timm's NaFlex.
        scale: (min, max) of the box's share of the image's area.
        ratio: (min, max) of the box's width / height.
        interpolation: As for Resize.
        antialias: Whether to smooth when shrinking, as Pillow does. Bicubic always does.
    """

    size: int | Sequence[int] | None
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    _: KW_ONLY
    antialias: bool = True

    twins = ("RandomResizedCrop",)
    examples = ((16,), (None, (1, 1), (1, 1)))
    draws = 2 + 2 * _ATTEMPTS  # The corner, then an area and a ratio for each attempt.

    def __post_init__(self) -> None:
        self._check_filter()
        checks.settle(
            self,
            size=None if self.size is None else checks.size("size", self.size),
            scale=checks.interval("scale", self.scale),
            ratio=checks.interval("ratio", self.ratio),
        )
        if self.scale[0] > 1:
            raise SettingsError(f"scale is a share of the area, from 0 to 1, not {self.scale}.")
        if self.size is None and (self.interpolation, self.antialias) != ("bilinear", True):
            raise SettingsError(
                "RandomResizedCrop(None) does not resize. Give interpolation and antialias to the "
                "resize that follows it."
            )

    @property
    def filter(self) -> Filter | None:
        return super().filter if self.size else None

    @property
    def cuts(self) -> bool:
        return not self.size

    def size_after(self, size: Size | None) -> Size | None:
        return cast(Size | None, self.size)

    def move(self, viewports: Viewports) -> None:
        if self.size:
            _resize_random_boxes(viewports, cast(Size, self.size), self.scale, self.ratio)
        else:
            _crop_similar_boxes(viewports, self.scale, self.ratio)


@native_with_gil
def _crop_similar_boxes(viewports: Viewports, scale: Bounds, ratio: Bounds) -> None:
    for viewport in viewports:
        own = viewport.across.size / viewport.down.size
        _crop_random_box(viewport, scale, (own * ratio[0], own * ratio[1]))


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
