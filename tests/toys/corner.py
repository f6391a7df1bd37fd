"""RandomCorner: a toy geometric step, as a model for new ones. It needs no kernel."""

from dataclasses import dataclass

from gpuaug.core.geometry import Size
from gpuaug.core.native import brief
from gpuaug.transforms.geometric.base import Crop
from gpuaug.transforms.geometric.windows import Windows, crop, roll


@dataclass(frozen=True)
class RandomCorner(Crop):
    """Keep `size` from one of the image's four corners. A smaller image is padded with black."""

    draws = 2  # Top or bottom, and left or right.

    def move(self, windows: Windows) -> None:
        _crop_corners(windows, self.size_after(None))


@brief
def _crop_corners(windows: Windows, size: Size) -> None:
    height, width = size
    for window in windows:
        top = 0 if roll(window.dice, 0) < 0.5 else window.down.size - height
        left = 0 if roll(window.dice, 1) < 0.5 else window.across.size - width
        crop(window.down, top, height)
        crop(window.across, left, width)
