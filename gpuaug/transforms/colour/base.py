"""What a pixel step provides: the operations that it may do, and how a sample draws among them.

An operation's CPU code should run from 0 over flat arrays and stay in float32, which is what LLVM
vectorizes. The native helpers for it are at the end.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuaug.core.native.decorators import allocating, inlined
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.step import WARP_COLUMNS, Floats, Operation, Phase, Planes, f32
from gpuaug.transforms.step import Step

Substep = tuple[Operation, ...]  # A sample undergoes one of these, or none.
Uniforms = NDArray[np.float64]  # [samples, draws], in [0, 1).
# The images' height and width: two numbers, or where sizes vary, two arrays of [samples].
Sides = tuple[Any, Any]


class Drawn(NamedTuple):
    """What the samples do. Each field is broadcast to [samples, substeps]."""

    chosen: ArrayLike  # 0 or False for nothing, 1 or True for the substep's first operation, ...
    amounts: ArrayLike
    # With a last axis of a warp's columns. It is read only where a warp is chosen.
    warps: ArrayLike | None = None


class PixelStep(Step, ABC):
    phase = Phase.PIXEL

    @property
    @abstractmethod
    def substeps(self) -> Sequence[Substep]:
        """The step's substeps, in order. A step that can change nothing has none."""

    @abstractmethod
    def draw(self, random: Uniforms, size: Sides) -> Drawn:
        """Draw for one batch of one view, whose images have this `size`."""

    @property
    def is_symmetric(self) -> bool:
        """Whether flipping before it gives the same distribution of images as flipping after it."""
        return True

    def check_size(self, size: Size) -> None:
        """Raise SettingsError if it cannot take images of this size."""

    def channels_after(self, channels: int) -> int:
        """How many channels the batch keeps. An operation always works on three."""
        return channels


def sides_of(size: Sides, rows: NDArray[np.intp]) -> Sides:
    """The sides of some of the samples."""
    height, width = size
    return (height[rows], width[rows]) if isinstance(height, np.ndarray) else size


def pick(weights: NDArray[np.float64], random: NDArray[np.float64]) -> NDArray[np.intp]:
    """A place on the last axis of `weights` for each random number, as likely as its weight."""
    ends = weights.cumsum(axis=-1)
    return np.asarray((ends <= random[:, None] * ends[..., -1:]).sum(axis=1), np.intp)


class Draws(NamedTuple):
    """A `Drawn` in its full shape."""

    chosen: NDArray[np.intp]
    amounts: NDArray[np.float32]
    warps: NDArray[np.float32] | None


def draw_each(steps: Sequence[PixelStep], random: Uniforms, size: Sides) -> Draws:
    """The steps' `Drawn` side by side, over all their substeps. Each takes the next numbers."""
    counts = [len(step.substeps) for step in steps]
    shape = len(random), sum(counts)
    chosen = np.empty(shape, np.intp)
    amounts = np.empty(shape, np.float32)
    warps = None
    first_draw = first_substep = 0
    for step, count in zip(steps, counts, strict=True):
        draws = slice(first_draw, first_draw + step.draws)
        own = slice(first_substep, first_substep + count)
        if count:
            chosen[:, own], amounts[:, own], own_warps = step.draw(random[:, draws], size)
            if own_warps is not None:
                warps = np.zeros((*shape, WARP_COLUMNS), np.float32) if warps is None else warps
                warps[:, own] = own_warps
        first_draw = draws.stop
        first_substep = own.stop
    return Draws(chosen, amounts, warps)


@allocating  # The caller releases the views, so their references must be counted.
def channels(planes: Planes) -> tuple[Floats, Floats, Floats]:
    """Red, green and blue, as flat views."""
    flat = planes.reshape(3, planes.size // 3)
    return flat[0], flat[1], flat[2]


@inlined
def clamp(value: f32, most: f32) -> f32:
    value = value if value > f32(0) else f32(0)
    return value if value < most else most


@inlined
def luma(r: f32, g: f32, b: f32) -> f32:
    return f32(0.2989) * r + f32(0.587) * g + f32(0.114) * b
