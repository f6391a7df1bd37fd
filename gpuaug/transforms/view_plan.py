"""Sorts the steps of one fused pass by phase, and refuses an order that the pass cannot keep."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from gpuaug.core.errors import SettingsError
from gpuaug.core.philox import Purpose, RandomKey
from gpuaug.core.values.geometry import BICUBIC, BILINEAR, Size
from gpuaug.core.values.step import Floats, Phase
from gpuaug.transforms.colour.base import PixelStep
from gpuaug.transforms.colour.recolouring import Recolouring
from gpuaug.transforms.ending import Ending
from gpuaug.transforms.geometric.base import GeometricStep
from gpuaug.transforms.geometric.framing import Framing
from gpuaug.transforms.normalize import NormalizedStep
from gpuaug.transforms.step import Step


class ViewPlan:
    def __init__(
        self, steps: Sequence[Step], as_levels: bool, incoming: Size | None = None
    ) -> None:
        """`as_levels` is for a batch of uint8. `incoming` is its images' size, if that is fixed."""
        self.steps = steps
        self.framing = Framing([step for step in steps if isinstance(step, GeometricStep)])
        _check_order(steps)
        self.size = self.framing.size_after(incoming)  # None if it depends on the photo.

        pixel_steps = [step for step in steps if isinstance(step, PixelStep)]
        self.colour = Recolouring(pixel_steps)
        if self.size:
            self.colour.check_size(self.size)

        self.channels = 3
        for step in pixel_steps:
            self.channels = step.channels_after(self.channels)
        scalings = [step for step in steps if isinstance(step, NormalizedStep)]
        self.ending = Ending(scalings, channels=self.channels, as_levels=as_levels)

    def check_size(self, size: Size) -> None:
        """For a size that is known only with the data."""
        if size != self.size:
            self.colour.check_size(size)

    def table(self, key: RandomKey, rows: int, view: int, size: Size) -> Floats:
        """What each row has drawn: for the program, the filter and the boxes to erase."""
        table = np.empty((rows, 0), np.float32)
        if self.colour:
            table = self.colour.draw(key, rows, view, size)
        if self.framing.filter.random:
            coins = key.uniforms(Purpose.INTERPOLATION, rows, 1, view)
            lobes = np.where(coins < 0.5, BILINEAR, BICUBIC).astype(np.float32)
            table = np.concatenate([table, lobes], axis=1)
        if self.ending.boxes:
            table = np.concatenate([table, self.ending.draw(key, rows, view, size)], axis=1)
        return table


def _check_order(steps: Sequence[Step]) -> None:
    for first, second in pairwise(step for step in steps if not step.commutes):
        earlier = first.name
        later = second.name
        if first.phase is Phase.PIXEL and second.phase is Phase.GEOMETRY:
            raise SettingsError(
                f"transform has {earlier} before {later}, and a fused pass changes colours after "
                f"it crops and resizes, which can give other pixels. Move {earlier} after {later}."
            )
        if first.phase > second.phase:
            raise SettingsError(f"transform has {earlier} before {later}. Move it to the end.")
        second.check_after(first)
