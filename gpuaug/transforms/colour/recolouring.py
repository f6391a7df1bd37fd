"""Joins the pixel steps of one view into a `PixelProgram`, and draws its table for each batch."""

from collections.abc import Sequence

import numpy as np

from gpuaug.core import philox
from gpuaug.core.geometry import Size
from gpuaug.core.step import Floats, PixelProgram
from gpuaug.transforms.colour.base import PixelStep, draw_each


class Recolouring:
    """It is false if its steps can change nothing."""

    def __init__(self, steps: Sequence[PixelStep]) -> None:
        self.steps = tuple(steps)
        self._draws = sum(step.draws for step in steps)
        substeps = [substep for step in steps for substep in step.substeps]
        operations = tuple(dict.fromkeys(each for substep in substeps for each in substep))
        codes = tuple(tuple(1 + operations.index(each) for each in substep) for substep in substeps)
        self.program = PixelProgram(operations, codes)
        # What a sample chose in a substep counts from that substep's start in `_codes`.
        self._codes = np.array([code for own in codes for code in (0, *own)], np.float32)
        self._starts = np.flatnonzero(self._codes == 0)

    def __bool__(self) -> bool:
        return bool(self.program.substeps)

    def check_size(self, size: Size) -> None:
        for step in self.steps:
            step.check_size(size)

    def draw(
        self, seed: int, epoch: int, positions: range, view: int, size: Size = (0, 0)
    ) -> Floats:
        """The program's table, for images of this size."""
        samples = len(positions)
        key = philox.RandomKey(seed, epoch, positions.start)
        random = key.uniforms(philox.Purpose.COLOUR, samples, self._draws, view)
        chosen, amounts = draw_each(self.steps, random, len(self.program.substeps))
        table = np.empty((samples, self.program.width), np.float32)
        table[:, 0::2] = self._codes.take(chosen + self._starts)
        table[:, 1::2] = amounts
        return table
