"""RandomCorner: a toy geometric step, as a model for new ones. It needs no kernel."""

from dataclasses import dataclass

from gpuaug.core.native.decorators import native_with_gil
from gpuaug.core.values.geometry import Size
from gpuaug.transforms.geometric.base import Crop
from gpuaug.transforms.geometric.viewports import Viewports, crop, uniform


@dataclass(frozen=True)
class RandomCorner(Crop):
    """Keep `size` from one of the image's four corners. A smaller image is padded with black."""

    draws = 2  # Top or bottom, and left or right.

    def move(self, viewports: Viewports) -> None:
        _crop_corners(viewports, self.size_after(None))


@native_with_gil
def _crop_corners(viewports: Viewports, size: Size) -> None:
    height, width = size
    for viewport in viewports:
        top = 0 if uniform(viewport, 0) < 0.5 else viewport.down.size - height
        left = 0 if uniform(viewport, 1) < 0.5 else viewport.across.size - width
        crop(viewport.down, top, height)
        crop(viewport.across, left, width)
