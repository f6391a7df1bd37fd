"""Draws the views of a few photos in one native call, and finds the region that they share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.geometry import (
    COLUMNS,
    CROP_FIELDS,
    OFFSET,
    REGION,
    ROW,
    ROWS,
    SEEN,
    STRIDE,
    Crops,
    Region,
    Seen,
    Shape,
    Shapes,
)
from gpuaug.core.native import Integers, brief, helper
from gpuaug.transforms.geometric import moves, spans
from gpuaug.transforms.geometric.spans import Span

# [steps, 3 + MAX_ARGUMENTS]: the view, the move, its first draw, and its arguments.
Program = NDArray[np.float64]

MAX_REDUCTION = 8
_FAR = 1 << 62


@brief
def lay_out(
    program: Program,
    filters: NDArray[np.bool_],
    shapes: Shapes,
    reduce: bool,
    seed: np.uint64,
    stream: int,
    first: int,
    rows: Integers,
) -> tuple[Any, ...]:
    """A `Layout`'s fields, for the photos in these rows of a batch that starts at `first`.

    Then a photo that is too small for a move, or -1, and that line of the program.
    """
    photos, views = len(shapes), len(filters)
    regions, starts = np.zeros(photos, REGION), np.zeros(photos + 1, np.int64)
    boxes, sizes = np.zeros((photos, views), SEEN), np.zeros((photos, views, 2), np.int64)
    crops, drawn = np.empty((photos, views, CROP_FIELDS)), np.zeros((views, 2, 6), np.int64)
    corners, misfit = np.zeros((views, 2), np.int64), (-1, -1)
    for i in range(photos):
        dice = moves.Dice(seed, stream, first + rows[i], 0)
        line = _draw(program, shapes[i], dice, drawn, boxes[i], sizes[i])
        if line >= 0 and misfit[0] < 0:
            misfit = i, line
        regions[i].reduction = _reduction(drawn, shapes[i]) if reduce else 1
        _describe(drawn, filters, shapes[i], regions[i], crops[i], corners)
        for view in range(views):
            crops[i, view, ROW] = rows[i]
            crops[i, view, OFFSET] += starts[i]
        starts[i + 1] = starts[i] + 3 * regions[i].height * regions[i].width
    return regions, starts, crops, boxes, sizes, misfit


@helper
def _draw(
    program: Program,
    shape: Shape,
    dice: moves.Dice,
    drawn: Integers,
    boxes: Seen,
    sizes: Integers,
) -> int:
    """Returns a line of the program that the photo is too small for, or -1."""
    at, misfit = 0, -1
    for view in range(len(drawn)):
        both = spans.whole(shape.height), spans.whole(shape.width)
        while at < len(program) and program[at, 0] == view:
            dice = moves.Dice(dice.seed, dice.stream, dice.position, int(program[at, 2]))
            move, arguments = int(program[at, 1]), program[at][3:]
            if not moves.fits(move, arguments, both[0].size, both[1].size):
                misfit = at
            both = moves.apply(move, arguments, dice, both[0], both[1])
            at += 1
        for axis in range(2):
            span = both[axis]
            for field in range(6):
                drawn[view, axis, field] = span[field]
            sizes[view, axis] = span.size
        down, across = both
        seen = boxes[view]
        seen.top = round(spans.origin(down))
        seen.left = round(spans.origin(across))
        seen.height = max(round(down.size * spans.scale(down)), 1)
        seen.width = max(round(across.size * spans.scale(across)), 1)
        seen.flipped = across.flipped
    return misfit


@helper
def _span(fields: Integers) -> Span:
    return Span(fields[0], fields[1], fields[2], fields[3], fields[4], fields[5])


@helper
def _reduction(drawn: Integers, shape: Shape) -> int:
    """The largest at which no view is enlarged. A padded edge would blur, so it rules out any."""
    reduction = MAX_REDUCTION
    for view in range(len(drawn)):
        for axis in range(2):
            span = _span(drawn[view, axis])
            while reduction > 1 and (
                span.length < reduction * span.resized
                or spans.pads(span, (shape.height, shape.width)[axis])
            ):
                reduction //= 2
    return reduction


@helper
def _describe(
    drawn: Integers,
    filters: NDArray[np.bool_],
    shape: Shape,
    region: Region,
    crops: Crops,
    corners: Integers,
) -> None:
    """Fill in the region, and the descriptors with offsets from its first byte.

    `corners` is scratch, for where each view begins in the photo.
    """
    for axis in range(2):
        # A reduced photo is rounded up to whole pixels at the end at which it is stored last.
        shift = (
            -(shape.height, shape.width)[axis] % region.reduction
            if (shape.rows_reversed, shape.columns_reversed)[axis]
            else 0
        )
        low, high, at = _FAR, -_FAR, COLUMNS if axis else ROWS
        for view in range(len(drawn)):
            span, cubic, antialias = _span(drawn[view, axis]), filters[view, 0], filters[view, 1]
            first, end, origin, step = spans.footprint(
                span, cubic, antialias, region.reduction, shift
            )
            crops[view, at], crops[view, at + 1] = end - first, origin - first
            crops[view, at + 2], corners[view, axis] = step, first
            low, high = min(low, first), max(high, end)
        if axis:
            region.left, region.width = low, high - low
        else:
            region.top, region.height = low, high - low
    for view in range(len(drawn)):
        down, across = corners[view, 0] - region.top, corners[view, 1] - region.left
        crops[view, OFFSET], crops[view, STRIDE] = (
            3 * (down * region.width + across),
            3 * region.width,
        )
