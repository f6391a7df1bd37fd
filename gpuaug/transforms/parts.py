"""Cuts a view's steps into parts, each of which one fused pass can do. Most views are one part.

The last part runs in the backend. Those before it run on the host, one photo at a time, and each
leaves an 8-bit image for the next.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from gpuaug.core.errors import SettingsError
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.spans import CONSTANT
from gpuaug.core.values.step import Phase
from gpuaug.transforms.colour.base import PixelStep
from gpuaug.transforms.geometric.base import BLACK, Crop, GeometricStep
from gpuaug.transforms.normalize import Normalize
from gpuaug.transforms.per_image import PerImage, Wrapped
from gpuaug.transforms.step import Step
from gpuaug.transforms.unknown_steps import ON_THE_BATCH

_COST = (
    "JPEG decoding and the steps before it then run on the CPU, one image at a time, which can "
    "take several times as many cores."
)


class Part(NamedTuple):
    steps: list[Step]
    incoming: Size | None  # The size of the images that it gets, unless that varies.
    function: PerImage | None = None  # What follows the steps.
    warning: str = ""  # Why it ends, unless the user has asked for that.


def split(steps: Sequence[Step]) -> list[Part]:
    _check_ends(steps)
    parts = [Part([], None)]
    size = None
    for step in steps:
        if isinstance(step, PerImage):
            _check_can_end(parts[-1], step)
            parts[-1] = parts[-1]._replace(function=step, warning=_warning_of(step))
            size = None if step.moves_pixels else size
            parts.append(Part([], size))
            continue
        if isinstance(step, GeometricStep):
            if earlier := _obstacle(parts[-1], step):
                _check_can_end(parts[-1], step)
                pair = f"{step.name} after {earlier.name}"
                parts[-1] = parts[-1]._replace(warning=f"One pass cannot do {pair}. {_COST}")
                parts.append(Part([], size))
            size = step.size_after(size)
        parts[-1].steps.append(step)
    return parts


def _obstacle(part: Part, step: GeometricStep) -> Step | None:
    """A step of the part that must be finished before this one can begin."""
    return _retouching_before(part, step) or _border_before(part, step)


def _retouching_before(part: Part, step: GeometricStep) -> Step | None:
    for earlier in part.steps:
        if isinstance(earlier, PixelStep):
            rounds = any(each.rounds for substep in earlier.substeps for each in substep)
            if not earlier.is_symmetric or (rounds and not step.commutes):
                return earlier
    return None


def _border_before(part: Part, step: GeometricStep) -> Step | None:
    """A pass pads in black before its resize, and in one style around all that the resize gives."""
    size = part.incoming
    paddings: list[GeometricStep] = []  # Both since the resize.
    crops: list[GeometricStep] = []
    for earlier in part.steps:
        if isinstance(earlier, GeometricStep):
            if earlier.filter:
                paddings, crops = [], []
            if earlier.may_pad(size):
                paddings.append(earlier)
            if isinstance(earlier, Crop):
                crops.append(earlier)
            size = earlier.size_after(size)

    if step.filter:
        return next((each for each in paddings if each.padding_style != BLACK), None)
    if not step.may_pad(size):
        return None
    for each in paddings:
        if each.padding_style != step.padding_style or each.padding_style.mode != CONSTANT:
            return each
    return crops[-1] if crops and not isinstance(step, Crop) else None  # A Crop refuses that.


def _warning_of(step: PerImage) -> str:
    if not isinstance(step, Wrapped):
        return ""
    return " ".join(
        [
            f"{step.name} cannot be fused, so it is called for each image, with the GIL. {_COST}",
            *step.remarks,
            "Wrap it in gpuaug.PerImage to accept this.",
        ]
    )


def _check_can_end(part: Part, following: Step) -> None:
    """What a part hands on has three channels of 8 bits."""
    later = following.name
    for step in part.steps:
        drops_channels = isinstance(step, PixelStep) and step.channels_after(3) != 3
        if drops_channels or isinstance(step, Normalize):
            earlier = step.name
            raise SettingsError(
                f"transform has {earlier} before {later}, which takes 8-bit RGB images. Move "
                f"{later} before {earlier}, or {ON_THE_BATCH}."
            )


def _check_ends(steps: Sequence[Step]) -> None:
    """Of the steps that belong before the first part or after the last."""
    for previous, step in pairwise(steps):
        if step.phase is Phase.DECODE and previous.phase is not Phase.DECODE:
            later = step.name
            raise SettingsError(
                f"transform has {previous.name} before {later}, which acts as an image "
                f"is decoded. Move {later} to the start."
            )
    for step in steps:
        if step.phase is Phase.BATCH:
            raise SettingsError(f"{step.name} acts on whole batches. Take it out of transform.")
