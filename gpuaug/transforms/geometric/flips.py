"""RandomHorizontalFlip and RandomVerticalFlip."""

from dataclasses import dataclass

from gpuaug.core import checks
from gpuaug.core.native.decorators import native_with_gil
from gpuaug.transforms.geometric.base import GeometricStep
from gpuaug.transforms.geometric.viewports import Viewports, flip, uniform


@dataclass(frozen=True)
class Flip(GeometricStep):
    p: float = 0.5

    commutes = True
    draws = 1

    def __post_init__(self) -> None:
        checks.settle(self, p=checks.probability(self.p))


@dataclass(frozen=True)
class RandomHorizontalFlip(Flip):
    """Mirror left and right, at random. It may stand anywhere in a transform.

        [gpuaug.RandomResizedCrop(224), gpuaug.RandomHorizontalFlip()]

    Args:
        p: The probability, for each sample.
    """

    twins = ("RandomHorizontalFlip",)

    def move(self, viewports: Viewports) -> None:
        _flip_some(viewports, self.p, vertical=False)


@dataclass(frozen=True)
class RandomVerticalFlip(Flip):
    """Mirror top and bottom, at random. It may stand anywhere in a transform.

        [gpuaug.RandomResizedCrop(224), gpuaug.RandomVerticalFlip()]

    Args:
        p: The probability, for each sample.
    """

    twins = ("RandomVerticalFlip",)

    def move(self, viewports: Viewports) -> None:
        _flip_some(viewports, self.p, vertical=True)


@native_with_gil
def _flip_some(viewports: Viewports, p: float, vertical: bool) -> None:
    for viewport in viewports:
        if uniform(viewport, 0) < p:
            flip(viewport.down if vertical else viewport.across)
