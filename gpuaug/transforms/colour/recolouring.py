"""Joins the pixel steps of one view into a `PixelProgram`, and draws its table for each batch."""

from collections.abc import Sequence

import numpy as np

from gpuaug.core.philox import Purpose, RandomKey
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.step import NO_WARP, WARP_COLUMNS, Floats, PixelProgram
from gpuaug.transforms.colour.base import PixelStep, Sides, draw_each


class Recolouring:
    """The pixel steps of one view. It is false if they can change nothing."""

    def __init__(self, steps: Sequence[PixelStep]) -> None:
        self.steps = tuple(steps)
        self._draws = sum(step.draws for step in steps)
        substeps = [substep for step in steps for substep in step.substeps]
        operations = tuple(dict.fromkeys(each for substep in substeps for each in substep))
        codes = tuple(tuple(1 + operations.index(each) for each in substep) for substep in substeps)
        self.program = PixelProgram(operations, codes)
        # All substeps' codes end to end, each led by 0. A choice counts from its substep's start.
        self._codes = np.array([code for own in codes for code in (0, *own)], np.float32)
        self._starts = np.flatnonzero(self._codes == 0)
        self._warping = self.program.warping
        self._warp_codes = [code for code, each in enumerate(operations, 1) if each.warps]

    def __bool__(self) -> bool:
        return bool(self.program.substeps)

    def check_size(self, size: Size) -> None:
        for step in self.steps:
            step.check_size(size)

    def draw(self, key: RandomKey, samples: int, view: int, size: Sides) -> Floats:
        """The program's table, for images of this size."""
        random = key.uniforms(Purpose.COLOUR, samples, self._draws, view)
        chosen, amounts, warps = draw_each(self.steps, random, size)
        codes = self._codes.take(chosen + self._starts)
        pairs = 2 * len(self.program.substeps)
        table = np.empty((samples, pairs + WARP_COLUMNS * len(self._warping)), np.float32)
        for number, substep in enumerate(self._warping):
            assert warps is not None
            column = pairs + number * WARP_COLUMNS
            warped = np.isin(codes[:, substep], self._warp_codes)
            amounts[warped, substep] = column
            own = np.where(warped[:, None], warps[:, substep], NO_WARP)
            table[:, column : column + WARP_COLUMNS] = own
        table[:, 0:pairs:2] = codes
        table[:, 1:pairs:2] = amounts
        return table

    def warps(self, table: Floats) -> Floats:
        """The warps in a view's table, as [samples, warps, columns].

        A sample that drew no warp in a substep has NO_WARP there.
        """
        columns = table[:, 2 * len(self.program.substeps) : self.program.width]
        return columns.reshape(len(table), len(self._warping), WARP_COLUMNS)
