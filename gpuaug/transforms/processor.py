"""What a processor decides beside its own steps: the layout, and how images become RGB.

A processor is another library's object that makes a model's whole input. Its steps follow a
`ProcessorStart`, so a list of gpuaug's own steps says all that it did, and can be pickled.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuaug.core.errors import SettingsError
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.layouts import Layout
from gpuaug.core.values.step import Phase
from gpuaug.transforms.geometric.base import GeometricStep
from gpuaug.transforms.geometric.crops import CenterCrop
from gpuaug.transforms.geometric.resizes import Resize, ResizeByRule
from gpuaug.transforms.per_image import PerImage
from gpuaug.transforms.step import Step
from gpuaug.transforms.to_rgb import ToRGB


@dataclass(frozen=True)
class ProcessorStart(Step):
    """Marks where a processor's steps begin. It changes no pixel."""

    layout: Layout
    on_white: bool  # Whether transparent images are laid on white.
    detects: bool  # Whether its model is a detector, which takes a pixel_mask and no class number.

    phase = Phase.NORMALIZED
    commutes = True


def joined(steps: Sequence[Step]) -> tuple[Step, ...]:
    """A view's steps, with any processor's fitted to those that come before it."""
    starts = processors_in([steps])
    if not starts:
        return tuple(steps)
    kept = _without_idle(steps, steps.index(starts[0]))
    return tuple(_on_white(kept) if starts[0].on_white else kept)


def _without_idle(steps: Sequence[Step], first: int) -> list[Step]:
    """Drop what changes nothing from `first` on, as ViT's resize after RandomResizedCrop(224)."""
    kept = []
    size: Size | None = None
    for place, step in enumerate(steps):
        before = size
        if isinstance(step, GeometricStep):
            size = step.size_after(size)
        elif isinstance(step, PerImage) and step.moves_pixels:
            size = None
        is_idle = isinstance(step, Resize | ResizeByRule | CenterCrop) and size and size == before
        if place < first or not is_idle:
            kept.append(step)
    return kept


def _on_white(steps: list[Step]) -> list[Step]:
    """Give the steps a white background, unless the user's ToRGB has dealt with alpha."""
    first, *rest = steps
    if not isinstance(first, ToRGB):
        return [ToRGB(background=255), *steps]
    if first.background is None and not first.drop_extras:
        return [replace(first, background=255), *rest]
    return steps


def processors_in(views: Sequence[Sequence[Step]]) -> list[ProcessorStart]:
    return [step for steps in views for step in steps if isinstance(step, ProcessorStart)]


def layout_for(views: Sequence[Sequence[Step]], asked: Layout) -> Layout:
    """The layout that the views' processors set, or else the one that the user asked for."""
    starts = processors_in(views)
    first = next((start for start in starts if start.layout), None)
    if first is None:
        return asked
    layout = first.layout
    if asked not in (None, layout):
        raise SettingsError(
            f"{first.name} sets the layout {layout!r}, which cannot go with layout={asked!r}. "
            "Leave that out, or change the processor's settings."
        )
    for other in starts:
        if other.layout != layout:
            raise SettingsError(
                f"{first.name} sets the layout {layout!r} for all views, and {other.name} has "
                "another. Give each its own Dataset, with the same seed."
            )
    return layout
