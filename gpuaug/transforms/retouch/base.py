"""What the 8-bit operations share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpuaug.core import checks
from gpuaug.core.native.decorators import inlined
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.step import Operation, f32
from gpuaug.transforms.colour.base import Drawn, PixelStep, Substep, Uniforms
from gpuaug.transforms.colour.levels import clamp


class Retouch(PixelStep):
    """A step that does one operation by a fixed amount, with the probability `p`."""

    p: float

    def __post_init__(self) -> None:
        checks.settle(self, p=checks.probability(self.p))

    @abstractmethod
    def _effect(self) -> tuple[Operation, float]:
        """The operation and its amount."""

    @property
    def substeps(self) -> Sequence[Substep]:
        operation, _ = self._effect()
        return [(operation,)] if self.p else []

    @property
    def draws(self) -> int:
        return 1

    def draw(self, random: Uniforms, size: Size) -> Drawn:
        _, amount = self._effect()
        return Drawn(chosen=random < self.p, amounts=amount)


def kernel(name: str) -> Callable[[], Any]:
    """An operation's `load_kernel`, for the constant of this name in kernels/retouch.py."""
    return partial(_load_kernel, name)


def _load_kernel(name: str) -> Any:
    from gpuaug.kernels import retouch

    return getattr(retouch, name)


@inlined
def whole(level: f32) -> f32:
    return f32(np.floor(level + f32(0.5)))


@inlined
def blend(base: f32, level: f32, factor: f32) -> f32:
    """Pillow's, which truncates."""
    return f32(np.floor(clamp(base + factor * (level - base), f32(255))))


@inlined
def grey(r: f32, g: f32, b: f32) -> f32:
    """Pillow's mode L, of whole levels. The sum stays below 2**24, so float32 is exact."""
    return f32(
        np.floor((f32(19595) * r + f32(38470) * g + f32(7471) * b + f32(2**15)) * f32(2**-16))
    )
