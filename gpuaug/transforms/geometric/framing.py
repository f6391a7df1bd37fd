"""Joins the geometric steps of each view, and lays photos out for all views together."""

from collections.abc import Sequence

import numpy as np

from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import Integers
from gpuaug.core.philox import Purpose, RandomKey
from gpuaug.core.values.geometry import Filter, Geometry, Shapes, Size
from gpuaug.transforms.geometric.base import BLACK, GeometricStep, Misfit, PaddingStyle
from gpuaug.transforms.geometric.describing import FILTER, describe, open_viewports
from gpuaug.transforms.geometric.viewports import Viewports


class Framing:
    """One view's crops, resize and flips."""

    def __init__(self, steps: Sequence[GeometricStep]) -> None:
        self.steps = steps
        for step in steps:
            step.check_limit()
        mode, fill = _padding_after_resize(steps)
        self.filter = _only_filter(steps)._replace(padding_mode=mode, fill=fill)

    def size_after(self, size: Size | None) -> Size | None:
        """None stands for a size that depends on the photo."""
        for step in self.steps:
            size = step.size_after(size)
        return size


class Framer:
    """Finds what to decode of each photo, and where each view samples that."""

    def __init__(self, views: Sequence[Framing], _old_purpose: object = None) -> None:
        self._views = views
        self._filters = np.array(
            [(v.filter.lobes, v.filter.antialias, v.filter.padding_mode) for v in views], FILTER
        )

    def draw_geometry(
        self, shapes: Shapes, key: RandomKey, rows: Integers, reduce: bool
    ) -> Geometry:
        """As `Plan.draw_geometry`."""
        viewports = open_viewports(shapes, len(self._views), key.bind(Purpose.TRANSFORM), rows)
        if misfit := self._move(viewports):
            shape = shapes[misfit.photo]
            problem = f"is {shape['height']} high and {shape['width']} wide, which is "
            raise Misfit(misfit.photo, problem + misfit.problem, misfit.advice)
        return Geometry(*describe(viewports, self._filters, shapes, rows, reduce))

    def _move(self, viewports: Viewports) -> Misfit | None:
        """Apply every geometric step. Returns the first photo that one of them cannot take."""
        first_draws = viewports["first_draw"]
        draws = 0  # The views take their random numbers one after another.
        earliest = None
        for number, view in enumerate(self._views):
            own = viewports[number]
            for step in view.steps:
                first_draws[number] = draws
                draws += step.draws
                misfit = step.move(own)
                if misfit and (not earliest or misfit.photo <= earliest.photo):
                    earliest = misfit
        return earliest


def _only_filter(steps: Sequence[GeometricStep]) -> Filter:
    resizes = [step.name for step in steps if step.filter]
    if len(resizes) > 1:
        raise SettingsError(
            f"transform resizes more than once ({', '.join(resizes)}), and a fused pass resizes "
            f"once. Keep only {resizes[-1]}."
        )
    return next((step.filter for step in steps if step.filter), Filter())


def _padding_after_resize(steps: Sequence[GeometricStep]) -> PaddingStyle:
    """A view has been cut into parts in which such paddings agree, and any other is black."""
    return next((step.padding_style for step in steps if step.padding_style != BLACK), BLACK)
