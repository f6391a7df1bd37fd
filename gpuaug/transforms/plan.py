"""Fuses each view's steps into one crop, resize and flip, then its colour, then one affine map."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from gpuaug.core import philox
from gpuaug.core.errors import SettingsError
from gpuaug.core.geometry import Filter, Layout, Shapes, Size
from gpuaug.core.native import Integers
from gpuaug.core.philox import RandomKey
from gpuaug.core.step import Floats, Phase, PixelProgram
from gpuaug.transforms.colour.base import PixelStep
from gpuaug.transforms.colour.recolouring import Recolouring
from gpuaug.transforms.geometric.base import GeometricStep, Misfit
from gpuaug.transforms.geometric.layout import FILTER, describe, open_windows
from gpuaug.transforms.geometric.windows import Windows
from gpuaug.transforms.normalize import NormalizedStep
from gpuaug.transforms.step import Step
from gpuaug.transforms.to_rgb import converter_for
from gpuaug.transforms.views import Transform, Views, as_views

__all__ = ["Misfit", "Plan", "Transform"]


class ViewPlan:
    """One view's steps, by phase. An output value is level * gain + bias, for each channel."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps
        self.geometry = [step for step in steps if isinstance(step, GeometricStep)]
        for step in self.geometry:
            step.check_limit()
        self.filter = _only_filter(self.geometry)
        _check_order(steps)

        self.size: Size | None = None  # It stays None if it depends on the photo.
        for step in self.geometry:
            self.size = step.size_after(self.size)

        self.colour = Recolouring([step for step in steps if isinstance(step, PixelStep)])
        if self.size:
            self.colour.check_size(self.size)

        self.gain = [1 / 255] * 3
        self.bias = [0.0] * 3
        scalings = [step for step in steps if isinstance(step, NormalizedStep)]
        for scaling in scalings:
            for i in range(3):
                self.gain[i], self.bias[i] = scaling.fold(i, self.gain[i], self.bias[i])

    def program(self, size: Size) -> PixelProgram:
        """What the backends run after the resize, for images of this size."""
        if size != self.size:
            self.colour.check_size(size)
        return self.colour.program


class Plan:
    """A checked transform: what to decode of each photo, and each view's random choices."""

    def __init__(self, transform: Transform) -> None:
        self.listed, views = as_views(transform)  # Whether a batch holds a list of views.
        self.views = [ViewPlan(steps) for steps in views]
        self.converter = converter_for(views)  # For the decoder.
        self._filters = np.array([view.filter for view in self.views], FILTER)
        sizes = [view.size for view in self.views if view.size]
        self.sizes = sizes if len(sizes) == len(views) else None  # If none depends on the photo.

    def __reduce__(self) -> tuple[Any, ...]:
        """A plan holds compiled functions, so a copy is made anew from the steps."""
        return Plan, (self.description,)

    @property
    def description(self) -> Any:
        """A transform of gpuaug's own steps that gives the same plan."""
        views = [list(view.steps) for view in self.views]
        return Views(*views) if self.listed else views[0]

    def colours(self, key: RandomKey, rows: int) -> list[Floats]:
        """The table of each view's `PixelProgram`, for a whole batch."""
        positions = range(key.first, key.first + rows)
        none = np.empty((rows, 0), np.float32)
        return [
            view.colour.draw(key.seed, key.epoch, positions, number) if view.colour else none
            for number, view in enumerate(self.views)
        ]

    def lay_out(
        self,
        shapes: Shapes,
        key: RandomKey,
        rows: Integers,
        reduce: bool = False,
        sizes: Sequence[Size] = (),
    ) -> Layout:
        """Draw every view of the photos in these rows of a batch, or raise `Misfit`.

        With `reduce`, a region is measured at the smallest size that enlarges no view. `sizes` are
        those that the views must come out in, if that depends on the photo.
        """
        stream = philox.stream(key.epoch, philox.Purpose.TRANSFORM)
        windows = open_windows(
            shapes, len(self.views), np.uint64(key.seed), stream, key.first, rows
        )
        if misfit := self._move(windows):
            shape = shapes[misfit.photo]
            problem = f"is {shape['height']} high and {shape['width']} wide, which is "
            raise Misfit(misfit.photo, problem + misfit.problem, misfit.advice)
        regions, starts, crops, seen, found = describe(windows, self._filters, shapes, rows, reduce)
        layout = Layout(regions, starts, crops, seen, found)
        if sizes and not self.sizes:
            _check_sizes(layout, sizes)
        return layout

    def _move(self, windows: Windows) -> Misfit | None:
        """Apply every geometric step. Returns the first photo that one of them cannot take."""
        first_draws = windows["dice"]["first"]
        draws = 0  # The views take their random numbers one after another.
        earliest = None
        for number, view in enumerate(self.views):
            own = windows[number]
            for step in view.geometry:
                first_draws[number] = draws
                draws += step.draws
                misfit = step.move(own)
                if misfit and (not earliest or misfit.photo <= earliest.photo):
                    earliest = misfit
        return earliest


def _check_sizes(layout: Layout, sizes: Sequence[Size]) -> None:
    for photo, found in enumerate(layout.sizes.tolist()):
        for size, wanted in zip(map(tuple, found), sizes, strict=True):
            if size != wanted:
                raise Misfit(
                    photo,
                    f"comes out as {size}, and the first sample as {wanted}",
                    "Give the transform a fixed size, as Resize(256) with CenterCrop(224) does",
                )


def _only_filter(steps: Sequence[GeometricStep]) -> Filter:
    resizes = [type(step).__name__ for step in steps if step.filter]
    if len(resizes) > 1:
        raise SettingsError(
            f"transform resizes more than once ({', '.join(resizes)}), and a fused pass resizes "
            f"once. Keep only {resizes[-1]}."
        )
    return next((step.filter for step in steps if step.filter), Filter())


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
