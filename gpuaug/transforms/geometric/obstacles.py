"""Which geometric steps one fused pass cannot do together."""

from collections.abc import Sequence

from gpuaug.core.values.geometry import Size
from gpuaug.core.values.spans import CONSTANT
from gpuaug.transforms.geometric.base import BLACK, Crop, GeometricStep, ResizingStep


def obstacle(
    earlier: Sequence[GeometricStep], incoming: Size | None, step: GeometricStep
) -> GeometricStep | None:
    """An earlier step that must be finished before this one can begin.

    Two resizes are none unless a step `splits`: a plan refuses them.
    """
    place = clashing_resize(earlier, step)
    if place is not None and any(each.splits for each in (*earlier[place:], step)):
        return earlier[place]
    return _border_before(earlier, incoming, step)


def clashing_resize(earlier: Sequence[GeometricStep], step: GeometricStep) -> int | None:
    """The place among `earlier` of a resize that one pass cannot do as well as `step`."""
    places = [place for place, each in enumerate(earlier) if each.filter]
    if not (places and step.filter):
        return None
    first, *between = (each for each in earlier[places[-1] :] if not each.commutes)
    is_joined = len(between) == 1 and between[0].joins_resizes and first.filter == step.filter
    return None if is_joined else places[-1]


def _border_before(
    steps: Sequence[GeometricStep], size: Size | None, step: GeometricStep
) -> GeometricStep | None:
    """An earlier padding or crop that one pass cannot combine with `step`.

    A pass pads in black before its resize, and in one style around all that the resize gives.
    """
    paddings: list[GeometricStep] = []  # These two lists start afresh at a resize.
    crops: list[GeometricStep] = []
    for earlier in steps:
        if earlier.filter and isinstance(earlier, ResizingStep):  # A choice may not resize.
            paddings, crops = [], []
        if earlier.may_pad(size):
            paddings.append(earlier)
        if earlier.cuts:
            crops.append(earlier)
        size = earlier.size_after(size)

    coloured = [each for each in paddings if each.padding_style != BLACK]
    if step.filter and coloured:
        return coloured[0]
    if not step.may_pad(size):
        return None
    for each in paddings:
        if each.padding_style != step.padding_style or each.padding_style.mode != CONSTANT:
            return each
    previous = next((each for each in reversed(steps) if not each.commutes), None)
    if isinstance(step, Crop) and isinstance(previous, Crop):
        return None  # The step refuses that itself.
    return crops[-1] if crops else None
