"""The grid of patches, and the sizes of blocks on it."""

import math
from typing import Any

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.batch_step import ImageShape
from gpuaug.masks.base import Masks

GridSize = tuple[int, int]  # Rows and columns of patches, of a whole image or of a block.

MAX_BLOCKS = 256
_MAX_ASPECT = 1e6
MAX_PATCHES = 128 * 128  # A kernel's program holds one image's patches in registers.

# Blocks that leave no room for a context are drawn again, up to TRIES times, before a fallback.
# Settings are accepted only if a share of MIN_SUCCESS among TRIALS draws leaves room. So at worst
# 0.9^64 = 0.1% of samples reach the fallback.
TRIES = 64
TRIALS = 1000
TRIAL_KEY = RandomKey(seed=0, epoch=0, first=0)
MIN_SUCCESS = 0.1


def image_grid(settings: Masks, shape: ImageShape) -> GridSize:
    """Raises SettingsError unless `shape` is an image's, and is cut evenly into patches."""
    if len(shape) != 2:
        raise SettingsError(
            f"{type(settings).__name__} masks images, not clips of {'x'.join(map(str, shape))}. "
            "Use TubeMask."
        )
    height, width = shape
    patch = settings.patch_size
    if height % patch or width % patch:
        raise SettingsError(f"patch_size={patch} does not divide images of {height}x{width}.")
    rows = height // patch
    columns = width // patch
    if rows * columns > MAX_PATCHES:
        raise SettingsError(
            f"{rows}x{columns} patches are more than {MAX_PATCHES:,}. Raise patch_size."
        )
    return rows, columns


def check_share(name: str, value: Any) -> float:
    if isinstance(value, bool) or not checks.is_finite(value) or not 0 < value <= 1:
        shown = checks.shown(value)
        raise SettingsError(f"{name} must be a number above 0 and at most 1, not {shown}.")
    return float(value)


def check_aspects(name: str, value: Any) -> tuple[float, float]:
    low, high = checks.interval(name, value, _MAX_ASPECT)
    if low < 1 / _MAX_ASPECT:
        raise SettingsError(f"{name} must be at least {1 / _MAX_ASPECT:g}, not {value!r}.")
    return low, high


def interpolate(interval: tuple[float, float], share: float) -> float:
    low, high = interval
    return low + (high - low) * float(share)


def block_size(area: int, aspect: float, limit: GridSize) -> GridSize:
    """A block of about `area` patches, whose height / width is about `aspect`."""
    max_height, max_width = limit
    height = min(round(math.sqrt(area * aspect)), max_height)
    width = min(round(math.sqrt(area / aspect)), max_width)
    return max(height, 1), max(width, 1)


def largest_blocks(area: int, aspects: tuple[float, float], limit: GridSize) -> list[GridSize]:
    """The widest block of each height that `block_size` gives within a range of aspects."""
    shortest, widest = block_size(area, min(aspects), limit)
    tallest, _ = block_size(area, max(aspects), limit)
    blocks = [(shortest, widest)]
    for height in range(shortest + 1, tallest + 1):
        # Before rounding, the sides multiplied to `area`, and this side was at least height - 0.5.
        width = max(round(area / (height - 0.5)), 1)
        blocks.append((height, min(width, widest)))
    return blocks
