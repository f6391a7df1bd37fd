"""Sorts one view's steps by phase, and refuses an order that a fused pass cannot keep."""

from collections.abc import Sequence
from itertools import combinations, pairwise

import numpy as np

from gpuaug.core.errors import SettingsError
from gpuaug.core.geometry import BICUBIC, BILINEAR, Size
from gpuaug.core.philox import Purpose, RandomKey
from gpuaug.core.step import Floats, Phase, PixelProgram
from gpuaug.transforms.colour.base import PixelStep
from gpuaug.transforms.colour.recolouring import Recolouring
from gpuaug.transforms.ending import Ending
from gpuaug.transforms.geometric.base import GeometricStep
from gpuaug.transforms.geometric.framing import Framing
from gpuaug.transforms.normalize import NormalizedStep
from gpuaug.transforms.step import Step


class ViewPlan:
    def __init__(self, steps: Sequence[Step], as_levels: bool) -> None:
        """`as_levels` is for a batch of uint8."""
        self.steps = steps
        self.framing = Framing([step for step in steps if isinstance(step, GeometricStep)])
        _check_order(steps)
        self.size = self.framing.size_after(None)  # None if it depends on the photo.

        pixel_steps = [step for step in steps if isinstance(step, PixelStep)]
        self.colour = Recolouring(pixel_steps)
        if self.size:
            self.colour.check_size(self.size)

        self.channels = 3
        for step in pixel_steps:
            self.channels = step.channels_after(self.channels)
        scalings = [step for step in steps if isinstance(step, NormalizedStep)]
        self.ending = Ending(scalings, channels=self.channels, as_levels=as_levels)

    def program(self, size: Size) -> PixelProgram:
        """What the backends run after the resize, for images of this size."""
        if size != self.size:
            self.colour.check_size(size)
        return self.colour.program

    def table(self, key: RandomKey, rows: int, view: int, size: Size) -> Floats:
        """What each row of a batch has drawn: for the program, the filter, and the boxes to erase."""
        table = np.empty((rows, 0), np.float32)
        if self.colour:
            positions = range(key.first, key.first + rows)
            table = self.colour.draw(key.seed, key.epoch, positions, view, size)
        if self.framing.filter.random:
            coins = key.uniforms(Purpose.INTERPOLATION, rows, 1, view)
            lobes = np.where(coins < 0.5, BILINEAR, BICUBIC).astype(np.float32)
            table = np.concatenate([table, lobes], axis=1)
        if self.ending.boxes:
            table = np.concatenate([table, self.ending.draw(key, rows, view, size)], axis=1)
        return table


def _check_order(steps: Sequence[Step]) -> None:
    for previous, step in pairwise(steps):
        if step.phase is Phase.DECODE and previous.phase is not Phase.DECODE:
            later = type(step).__name__
            raise SettingsError(
                f"transform has {type(previous).__name__} before {later}, which acts as an image "
                f"is decoded. Move {later} to the start."
            )
    for step in steps:
        if step.phase is Phase.BATCH:
            raise SettingsError(
                f"{type(step).__name__} acts on whole batches. Take it out of transform."
            )
    for first, second in combinations(steps, 2):
        flips = second.commutes and second.phase is Phase.GEOMETRY
        if flips and isinstance(first, PixelStep) and not first.is_symmetric:
            earlier = type(first).__name__
            later = type(second).__name__
            raise SettingsError(
                f"transform has {earlier} before {later}, and a fused pass flips before it warps, "
                f"which gives other images. Move {later} before {earlier}."
            )
    for first, second in pairwise(step for step in steps if not step.commutes):
        earlier = type(first).__name__
        later = type(second).__name__
        if first.phase is Phase.PIXEL and second.phase is Phase.GEOMETRY:
            raise SettingsError(
                f"transform has {earlier} before {later}, and a fused pass changes colours after "
                f"it crops and resizes, which can give other pixels. Move {earlier} after {later}."
            )
        if first.phase > second.phase:
            raise SettingsError(f"transform has {earlier} before {later}. Move it to the end.")
        second.check_after(first)
