"""Cuts a view's steps into segments, each of which one fused pass can do. Most views are one.

The last segment runs in the backend. Those before it run on the host, one photo at a time, and each
leaves an 8-bit image for the next.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise, takewhile
from typing import NamedTuple

from gpuaug.core.errors import SettingsError
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.step import Phase
from gpuaug.transforms.colour.base import PixelStep
from gpuaug.transforms.colour.jitter import Grayscale, RandomGrayscale
from gpuaug.transforms.geometric.base import GeometricStep
from gpuaug.transforms.geometric.detection import RandomIoUCrop
from gpuaug.transforms.geometric.obstacles import obstacle
from gpuaug.transforms.normalize import Normalize
from gpuaug.transforms.per_image import PerImage, Wrapped
from gpuaug.transforms.step import ON_THE_BATCH, Step

_GREYS = Grayscale(1), Grayscale(3), RandomGrayscale(1)  # The last is torchvision's Grayscale(3).
_COST = (
    "JPEG decoding and the steps before it then run on the CPU, one image at a time, which can "
    "take several times as many cores."
)


class Segment(NamedTuple):
    steps: list[Step]
    incoming: Size | None  # The size of the images that it gets, unless that varies.
    function: PerImage | None = None  # What follows the steps.
    warning: str = ""  # Why the segment ends, unless a PerImage of the user's ends it.


def split(steps: Sequence[Step]) -> list[Segment]:
    _check_ends(steps)
    segments = [Segment([], None)]
    size = None
    for step in _with_grey_late(steps):
        if isinstance(step, PerImage):
            _check_can_end(segments[-1], step)
            segments[-1] = segments[-1]._replace(function=step, warning=_warning_of(step))
            size = None if step.moves_pixels else size
            segments.append(Segment([], size))
            continue
        if isinstance(step, GeometricStep):
            if earlier := _obstacle(segments[-1], step):
                _check_can_end(segments[-1], step)
                pair = f"{step.name} after {earlier.name}"
                segments[-1] = segments[-1]._replace(warning=f"One pass cannot do {pair}. {_COST}")
                segments.append(Segment([], size))
            size = step.size_after(size)
        segments[-1].steps.append(step)
    _check_boxes_are_known(segments)
    return segments


def _with_grey_late(steps: Sequence[Step]) -> list[Step]:
    """The steps, with a Grayscale that is the first colour step moved after the geometry.

    A luma is a weighted sum, as a resized pixel is, so their order changes only how values are
    rounded, and how a filter's overshoots are clamped.
    """
    first = next((step for step in steps if isinstance(step, PixelStep)), None)
    if first is None or first not in _GREYS:
        return list(steps)
    place = steps.index(first)
    passed = list(takewhile(partial(_may_precede, first), steps[place + 1 :]))
    return [*steps[:place], *passed, first, *steps[place + 1 + len(passed) :]]


def _may_precede(grey: PixelStep, step: Step) -> bool:
    if not isinstance(step, GeometricStep):
        return step.commutes
    begins_a_pass = step.splits and grey.channels_after(3) == 3  # Moving would change its draws.
    return len(set(step.padding_style.fill)) == 1 and not begins_a_pass


def _obstacle(segment: Segment, step: GeometricStep) -> Step | None:
    """A step of the segment that must be finished before this one can begin."""
    earlier = [each for each in segment.steps if isinstance(each, GeometricStep)]
    return _retouching_before(segment, step) or obstacle(earlier, segment.incoming, step)


def _retouching_before(segment: Segment, step: GeometricStep) -> Step | None:
    """An earlier pixel step that would give other pixels if it came after `step`."""
    for earlier in segment.steps:
        if isinstance(earlier, PixelStep):
            rounds = any(each.rounds for substep in earlier.substeps for each in substep)
            if step.splits or not earlier.is_symmetric or (rounds and not step.commutes):
                return earlier
    return None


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


def _check_can_end(segment: Segment, following: Step) -> None:
    """Refuse a segment that would not hand the next one three channels of 8 bits."""
    later = following.name
    for step in segment.steps:
        drops_channels = isinstance(step, PixelStep) and step.channels_after(3) != 3
        if drops_channels or isinstance(step, Normalize):
            earlier = step.name
            raise SettingsError(
                f"transform has {earlier} before {later}, which takes 8-bit RGB images. Move "
                f"{later} before {earlier}, or {ON_THE_BATCH}."
            )


def _check_ends(steps: Sequence[Step]) -> None:
    """Refuse a decoding step that does not come first, and any step for whole batches."""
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


def _check_boxes_are_known(segments: Sequence[Segment]) -> None:
    """Refuse a step before RandomIoUCrop that leaves the boxes other than shifted or flipped."""
    moving: list[str] = []  # The steps so far after which the boxes are not known.
    for segment in segments:
        for step in segment.steps:
            if isinstance(step, RandomIoUCrop) and moving:
                raise SettingsError(
                    f"transform has {moving[0]} before RandomIoUCrop, which must know where the "
                    f"boxes lie before any pixel is made. Move {moving[0]} after it, or remove it."
                )
            if does_more_than_shift(step):
                moving.append(step.name)
        moving += [step.name for step in segment.steps if isinstance(step, GeometricStep)]
        if segment.function and segment.function.moves_pixels:
            moving.append(segment.function.name)


def does_more_than_shift(step: Step) -> bool:
    """Whether a box may have another size after the step."""
    if isinstance(step, GeometricStep):
        return bool(step.filter or step.cuts)
    substeps = step.substeps if isinstance(step, PixelStep) else ()
    return any(operation.warps for substep in substeps for operation in substep)
