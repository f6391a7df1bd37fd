"""CenterCrop: keep the middle."""

from dataclasses import dataclass

from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import helper, native_with_gil
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.spans import Span
from gpuaug.transforms.geometric.base import Crop
from gpuaug.transforms.geometric.viewports import Viewports, crop
from gpuaug.transforms.step import Step


@dataclass(frozen=True)
class CenterCrop(Crop):
    """Keep the middle of the image. A smaller image is padded with black.

        [gpuaug.Resize(256), gpuaug.CenterCrop(224)]

    Args:
        size: (height, width), or the side of a square.
    """

    twins = ("CenterCrop",)
    examples = ((16,),)

    def check_after(self, previous: Step) -> None:
        if isinstance(previous, CenterCrop):
            raise SettingsError("transform has two CenterCrops in a row. Keep one.")
        super().check_after(previous)

    def move(self, viewports: Viewports) -> None:
        _crop_centers(viewports, self.size_after(None))


@native_with_gil
def _crop_centers(viewports: Viewports, size: Size) -> None:
    height, width = size
    for viewport in viewports:
        _center(viewport.down, height)
        _center(viewport.across, width)


@helper
def _center(span: Span, size: int) -> None:
    """Like torchvision, round a margin half to even, and put odd padding's extra pixel last."""
    spare = span.size - size
    crop(span, round(spare / 2) if spare >= 0 else -(-spare // 2), size)
