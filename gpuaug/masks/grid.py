"""The grid of patches, and the sizes of blocks on it."""

import math
from numbers import Real
from typing import Any

from gpuaug.core.errors import SettingsError
from gpuaug.masks.base import Masks, Shape

Size = tuple[int, int]  # Rows and columns of patches.

MAX_BLOCKS = 256
_MAX_PATCHES = 128 * 128  # A program holds one image's patches in registers.


def image_grid(settings: Masks, shape: Shape) -> Size:
    if len(shape) != 2:
        raise SettingsError(
            f"{type(settings).__name__} masks images, not clips of {'x'.join(map(str, shape))}. "
            "Use TubeMask."
        )
    (height, width), patch = shape, settings.patch_size
    if height % patch or width % patch:
        raise SettingsError(f"patch_size={patch} does not divide images of {height}x{width}.")
    rows, columns = height // patch, width // patch
    if rows * columns > _MAX_PATCHES:
        raise SettingsError(
            f"{rows}x{columns} patches are more than {_MAX_PATCHES:,}. Raise patch_size."
        )
    return rows, columns


def check_share(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) <= 1:
        raise SettingsError(f"{name} must be a number above 0 and at most 1, not {value!r}.")
    return float(value)


def mix(ends: tuple[float, float], share: float) -> float:
    return ends[0] + (ends[1] - ends[0]) * float(share)


def block_size(area: int, aspect: float, limit: Size) -> Size:
    height, width = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
    return max(min(height, limit[0]), 1), max(min(width, limit[1]), 1)


def largest_blocks(area: int, aspects: tuple[float, float], limit: Size) -> list[Size]:
    """The widest block of each height that `block_size` gives within a range of aspects."""
    (low, wide), (tall, _) = (block_size(area, aspect, limit) for aspect in aspects)
    # Before rounding, the sides multiply to `area`, and a height h was at least h - 0.5.
    taller = [(h, min(wide, round(area / (h - 0.5)) or 1)) for h in range(low + 1, tall + 1)]
    return [(low, wide), *taller]
