"""RandomResize: the shorter side to a random length."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from gpuaug.core import checks
from gpuaug.core.native.decorators import native_with_gil
from gpuaug.core.values.geometry import Size
from gpuaug.transforms.geometric.base import MAX_SIDE, Resampling
from gpuaug.transforms.geometric.resize import by_shorter_side
from gpuaug.transforms.geometric.viewports import Viewports, resize, uniform


@dataclass(frozen=True)
class RandomResize(Resampling):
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
        height, width = by_shorter_side((viewport.down.size, viewport.across.size), side, 0)
        resize(viewport.down, height)
        resize(viewport.across, width)
