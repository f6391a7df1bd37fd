"""Fuses each view's steps into one crop, resize and flip, then its colour, then one affine map."""

from collections.abc import Sequence
from typing import Any

from gpuaug.core.geometry import Layout, Shapes, Size
from gpuaug.core.native import Integers
from gpuaug.core.philox import Purpose, RandomKey
from gpuaug.core.step import Floats
from gpuaug.transforms.geometric.base import Misfit
from gpuaug.transforms.geometric.framing import Framer
from gpuaug.transforms.to_rgb import converter_for
from gpuaug.transforms.view_plan import ViewPlan
from gpuaug.transforms.views import Transform, Views, as_views

__all__ = ["Misfit", "Plan", "Transform"]


class Plan:
    """A checked transform: what to decode of each photo, and each view's random choices."""

    def __init__(self, transform: Transform, as_levels: bool = False) -> None:
        """`as_levels` is for a batch of uint8."""
        # Whether a batch holds a list of views.
        self.listed, views = as_views(transform, as_levels)
        self.views = [ViewPlan(steps, as_levels) for steps in views]
        self.converter = converter_for(views)  # For the decoder.
        self._as_levels = as_levels
        self._framer = Framer([view.framing for view in self.views], Purpose.TRANSFORM)
        sizes = [view.size for view in self.views if view.size]
        self.sizes = sizes if len(sizes) == len(views) else None  # If none depends on the photo.

    def __reduce__(self) -> tuple[Any, ...]:
        """A plan holds compiled functions, so a copy is made anew from the steps."""
        return Plan, (self.description, self._as_levels)

    @property
    def description(self) -> Any:
        """A transform of gpuaug's own steps that gives the same plan."""
        views = [list(view.steps) for view in self.views]
        return Views(*views) if self.listed else views[0]

    def colours(self, key: RandomKey, rows: int, sizes: Sequence[Size]) -> list[Floats]:
        """Each view's table, for a whole batch."""
        return [
            view.table(key, rows, number, sizes[number]) for number, view in enumerate(self.views)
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
        layout = self._framer.lay_out(shapes, key, rows, reduce)
        if sizes and not self.sizes:
            _check_sizes(layout, sizes)
        return layout


def _check_sizes(layout: Layout, sizes: Sequence[Size]) -> None:
    for photo, found in enumerate(layout.sizes.tolist()):
        for size, wanted in zip(map(tuple, found), sizes, strict=True):
            if size != wanted:
                raise Misfit(
                    photo,
                    f"comes out as {size}, and the first sample as {wanted}",
                    "Give the transform a fixed size, as Resize(256) with CenterCrop(224) does",
                )
