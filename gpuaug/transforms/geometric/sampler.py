"""Draws a `Geometry`: opens a viewport for each photo and view, moves it, and describes it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import Integers, helper, native_with_gil
from gpuaug.core.philox import Purpose, RandomKey, RandomStream
from gpuaug.core.values.geometry import (
    ACROSS,
    AXIS_ORIGIN,
    AXIS_SIZE,
    AXIS_STEP,
    BOX,
    CROP_FIELDS,
    DOWN,
    OFFSET,
    REGION,
    ROW,
    SEEN,
    STRIDE,
    Crops,
    Filter,
    Geometry,
    Region,
    Regions,
    Seen,
    Shape,
    Shapes,
    Size,
    record_type,
)
from gpuaug.core.values.spans import SPAN, Span, Spans
from gpuaug.transforms.geometric.base import (
    BLACK,
    GeometricStep,
    Given,
    PaddingStyle,
    SizeFault,
)
from gpuaug.transforms.geometric.obstacles import clashing_resize
from gpuaug.transforms.geometric.viewports import VIEWPORT, Viewport, Viewports

FILTER = record_type("lobes", "antialias", "padding_mode")
Filters = NDArray[np.void]  # One for each view.

MAX_REDUCTION = 8
_FAR = 1 << 62
_CORNER = record_type("top", "left")


class GeometricPlan:
    """One view's crops, resize and flips."""

    def __init__(self, steps: Sequence[GeometricStep]) -> None:
        self.steps = steps
        for step in steps:
            step.check_limit()
        mode, fill = _padding_after_resize(steps)
        self.filter = _only_filter(steps)._replace(padding_mode=mode, fill=fill)

    def size_after(self, size: Size | None) -> Size | None:
        """The output's size. None stands for a size that depends on the photo."""
        for step in self.steps:
            size = step.size_after(size)
        return size


class GeometrySampler:
    """Finds what to decode of each photo, and where each view samples that."""

    def __init__(self, views: Sequence[GeometricPlan]) -> None:
        self._views = views
        self._filters = np.array(
            [(v.filter.lobes, v.filter.antialias, v.filter.padding_mode) for v in views], FILTER
        )

    def draw_geometry(
        self,
        shapes: Shapes,
        key: RandomKey,
        rows: Integers,
        reduce: bool,
        bucket: Size | None = None,
        boxes: Sequence[NDArray[np.float64]] | None = None,
    ) -> Geometry:
        """As `Plan.draw_geometry`."""
        viewports = _open_viewports(shapes, len(self._views), key.bind(Purpose.TRANSFORM), rows)
        given = None if bucket is None and boxes is None else Given(bucket, boxes)
        if fault := self._move(viewports, given):
            shape = shapes[fault.photo]
            problem = f"is {shape['height']} high and {shape['width']} wide, which is "
            raise SizeFault(fault.photo, problem + fault.problem, fault.advice)
        return Geometry(*_describe(viewports, self._filters, shapes, rows, reduce))

    def _move(self, viewports: Viewports, given: Given | None) -> SizeFault | None:
        """Apply every geometric step. Returns the fault of the first photo that is unfit."""
        first_draws = viewports["first_draw"]
        draws = 0  # The views take their random numbers one after another.
        earliest = None
        for number, view in enumerate(self._views):
            own = viewports[number]
            for step in view.steps:
                first_draws[number] = draws
                draws += step.draws
                fault = step.move_with(own, given) if given else step.move(own)
                if fault and (not earliest or fault.photo <= earliest.photo):
                    earliest = fault
        return earliest


def _only_filter(steps: Sequence[GeometricStep]) -> Filter:
    resizes = [step.name for step in steps if step.filter]
    if any(clashing_resize(steps[:place], step) is not None for place, step in enumerate(steps)):
        raise SettingsError(
            f"transform resizes more than once ({', '.join(resizes)}), and a fused pass resizes "
            f"once. Keep only {resizes[-1]}."
        )
    return next((step.filter for step in steps if step.filter), Filter())


def _padding_after_resize(steps: Sequence[GeometricStep]) -> PaddingStyle:
    """The one style that is not black, if any. `segments.split` lets no two others meet."""
    return next((step.padding_style for step in steps if step.padding_style != BLACK), BLACK)


class _Footprint(NamedTuple):
    """The pixels of one axis that an output depends on, and how it samples them."""

    first: int
    end: int
    origin: float  # Output pixel i is centred at origin + (i + 0.5) * step.
    step: float


@native_with_gil
def _open_viewports(shapes: Shapes, views: int, random: RandomStream, rows: Integers) -> Viewports:
    """[views, photos], each showing its whole photo. `rows` are the photos' in their batch."""
    viewports = np.zeros((views, len(shapes)), VIEWPORT)
    for view in range(views):
        for photo in range(len(shapes)):
            viewport = viewports[view, photo]
            _open(viewport.down, shapes[photo].height)
            _open(viewport.across, shapes[photo].width)
            viewport.random.seed = random.seed
            viewport.random.stream = random.stream
            viewport.random.first = random.first + rows[photo]
    return viewports


@helper
def _open(span: Span, size: int) -> None:
    span.length = span.resized = span.size = span.early_end = span.late_end = size


@native_with_gil
def _describe(
    viewports: Viewports, filters: Filters, shapes: Shapes, rows: Integers, reduce: bool
) -> tuple[Regions, Integers, Crops, Seen, Integers, Spans]:
    """A `Geometry`'s fields, for photos in these rows of a batch."""
    views, photos = viewports.shape
    regions = np.zeros(photos, REGION)
    starts = np.zeros(photos + 1, np.int64)
    crops = np.empty((photos, views, CROP_FIELDS))
    seen = np.zeros((photos, views), SEEN)
    sizes = np.zeros((photos, views, 2), np.int64)
    spans = np.empty((photos, views, 2), SPAN)
    corners = np.zeros(views, _CORNER)
    for photo in range(photos):
        own = viewports[:, photo]
        region = regions[photo]
        region.reduction = _reduction(own, shapes[photo]) if reduce else 1
        _find_region(own, filters, shapes[photo], region, crops[photo], corners)
        starts[photo + 1] = starts[photo] + 3 * region.height * region.width
        for view in range(views):
            down = corners[view].top - region.top
            across = corners[view].left - region.left
            crops[photo, view, ROW] = rows[photo]
            crops[photo, view, OFFSET] = starts[photo] + 3 * (down * region.width + across)
            crops[photo, view, STRIDE] = 3 * region.width
            sizes[photo, view, 0] = own[view].down.size
            sizes[photo, view, 1] = own[view].across.size
            _note_seen(own[view], seen[photo, view])
            own[view].down.late_mode = own[view].across.late_mode = filters[view].padding_mode
            spans[photo, view, 0] = own[view].down
            spans[photo, view, 1] = own[view].across
    return regions, starts, crops, seen, sizes, spans


@helper
def _find_region(
    viewports: Viewports,
    filters: Filters,
    shape: Shape,
    region: Region,
    crops: Crops,
    corners: NDArray[Any],
) -> None:
    """Fill in the box that covers all views of a photo, and each view's axes and top left pixel."""
    reduction = region.reduction
    # A reduced photo is rounded up to whole pixels at the end at which it is stored last.
    above = -shape.height % reduction if shape.rows_reversed else 0
    before = -shape.width % reduction if shape.columns_reversed else 0
    top = left = _FAR
    bottom = right = -_FAR
    for view in range(len(viewports)):
        down = _footprint(viewports[view].down, filters[view], reduction, above)
        across = _footprint(viewports[view].across, filters[view], reduction, before)
        _note_axis(down, crops[view], DOWN)
        _note_axis(across, crops[view], ACROSS)
        corners[view].top = down.first
        corners[view].left = across.first
        top = min(top, down.first)
        left = min(left, across.first)
        bottom = max(bottom, down.end)
        right = max(right, across.end)
    region.top = top
    region.left = left
    region.height = bottom - top
    region.width = right - left


@helper
def _note_axis(footprint: _Footprint, crop: Crops, axis: int) -> None:
    crop[axis + AXIS_SIZE] = footprint.end - footprint.first
    crop[axis + AXIS_ORIGIN] = footprint.origin - footprint.first
    crop[axis + AXIS_STEP] = footprint.step


@helper
def _note_seen(viewport: Viewport, seen: Any) -> None:
    """Fill in a SEEN record with the box of the photo that a viewport shows."""
    seen.top = round(_origin(viewport.down))
    seen.left = round(_origin(viewport.across))
    seen.height = max(round(viewport.down.size * _scale(viewport.down)), 1)
    seen.width = max(round(viewport.across.size * _scale(viewport.across)), 1)
    seen.flipped = viewport.across.flipped


@helper
def _reduction(viewports: Viewports, shape: Shape) -> int:
    """The largest reduction of a photo that all its views allow."""
    reduction = MAX_REDUCTION
    for view in range(len(viewports)):
        while reduction > 1 and not (
            _allows(viewports[view].down, shape.height, reduction)
            and _allows(viewports[view].across, shape.width, reduction)
        ):
            reduction //= 2
    return reduction


@helper
def _allows(span: Span, size: int, reduction: int) -> bool:
    """Whether a reduction neither enlarges the output nor blurs the edge of any padding."""
    first_cut_inside = span.start >= 0 and span.start + span.length <= size
    second_cut_inside = span.offset >= 0 and span.offset + span.size <= span.resized
    return bool(first_cut_inside and second_cut_inside and span.length >= reduction * span.resized)


@helper
def _scale(span: Span) -> float:
    return float(span.length / span.resized)


@helper
def _origin(span: Span) -> float:
    """Where the output begins in the photo. Fractional when a crop follows a resize."""
    return float(span.start + span.offset * _scale(span))


@helper
def _footprint(span: Span, filter: Any, reduction: int, shift: int) -> _Footprint:
    """A span's footprint on the photo at 1/`reduction` size, which starts `shift` pixels early."""
    begin = (_origin(span) + shift) / reduction
    step = _scale(span) / reduction
    reach = 0.5 if filter.lobes == BOX else max(filter.lobes, 1)
    support = reach * (max(step, 1.0) if filter.antialias else 1.0)
    margin = 0.0 if span.length == span.resized else support
    low = (span.start + shift) // reduction
    high = -(-(span.start + span.length + shift) // reduction)
    # An output that lies wholly in the padding still gets one pixel, which it does not show.
    first = min(max(math.floor(begin - margin), low), high - 1)
    end = max(min(math.ceil(begin + span.size * step + margin), high), first + 1)
    if filter.lobes == BOX:
        first = low  # Ties between boxes fall as in Pillow only if counted from the same pixel.
    if filter.padding_mode and (span.offset < 0 or span.offset + span.size > span.resized):
        first, end = low, high  # The padding repeats pixels from anywhere on the axis.
    if span.flipped:
        return _Footprint(first, end, begin + span.size * step, -step)
    return _Footprint(first, end, begin, step)
