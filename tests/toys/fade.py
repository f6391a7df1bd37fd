"""RandomFade: a toy pixel step, as a model for new ones. fade_kernel.py has its Triton code."""

from dataclasses import dataclass
from typing import Any

from gpuaug.core import checks
from gpuaug.core.native.decorators import native
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.step import Operation, Planes, Radii, f32
from gpuaug.transforms.colour.base import Drawn, PixelStep, Substep, Uniforms


@dataclass(frozen=True)
class RandomFade(PixelStep):
    """With probability `p`, move every value a random share of the way to white."""

    p: float = 0.5

    draws = 2  # Whether to fade, and how far.

    def __post_init__(self) -> None:
        checks.settle(self, p=checks.probability(self.p))

    @property
    def substeps(self) -> list[Substep]:
        return [(FADE,)]

    def draw(self, random: Uniforms, size: Size) -> Drawn:
        return Drawn(chosen=random[:, :1] < self.p, amounts=random[:, 1:])


@native
def _fade(planes: Planes, share: f32, radii: Radii) -> None:
    levels = planes.ravel()
    for i in range(len(levels)):
        levels[i] += share * (f32(255) - levels[i])


def _fade_kernel() -> Any:
    from gpuaug.kernels import colour
    from tests.toys import fade_kernel

    return colour.Pointwise(fade_kernel.fade)


FADE = Operation(_fade, _fade_kernel)
