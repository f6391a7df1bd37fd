"""What a pixel step provides: the operations that it may do, and how a sample draws among them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuaug.core.geometry import Size
from gpuaug.core.step import Operation, Phase
from gpuaug.transforms.step import Step

Substep = tuple[Operation, ...]  # A sample undergoes one of these, or none.
Uniforms = NDArray[np.float64]  # [samples, draws], in [0, 1).


class Drawn(NamedTuple):
    """What the samples do. Each field is broadcast to [samples, substeps]."""

    chosen: ArrayLike  # 0 or False for nothing, 1 or True for the substep's first operation, ...
    amounts: ArrayLike


class PixelStep(Step, ABC):
    phase = Phase.PIXEL

    @property
    @abstractmethod
    def substeps(self) -> Sequence[Substep]:
        """In the order in which they are applied. A step that can change nothing has none."""

    @abstractmethod
    def draw(self, random: Uniforms) -> Drawn:
        """Called once for each batch and view, if there are substeps."""

    def check_size(self, size: Size) -> None:
        """Raise SettingsError if it cannot take images of this size."""

    def channels_after(self, channels: int) -> int:
        """How many of them the batch keeps. An operation always works on three."""
        return channels


def draw_each(
    steps: Sequence[PixelStep], random: Uniforms, substeps: int
) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """The steps' `Drawn` side by side, over all their `substeps`. Each takes the next numbers."""
    chosen = np.empty((len(random), substeps), np.intp)
    amounts = np.empty((len(random), substeps), np.float32)
    first_draw = first_substep = 0
    for step in steps:
        draws = slice(first_draw, first_draw + step.draws)
        own = slice(first_substep, first_substep + len(step.substeps))
        if own.stop > own.start:
            chosen[:, own], amounts[:, own] = step.draw(random[:, draws])
        first_draw = draws.stop
        first_substep = own.stop
    return chosen, amounts
