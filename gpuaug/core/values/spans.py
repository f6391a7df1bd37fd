"""Where the pixels of a photo go in a view, for the targets that must follow them.

A span is one axis of a view. A `Geometry`'s `spans` are [photos, views, 2], down and then across.
The functions here take those, or any slice of them that keeps the last axis. All positions are
those of the upright photo at its full size, however it was decoded.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native.decorators import Integers, helper, inlined, native_with_gil
from gpuaug.core.values.geometry import Size, record_type
from gpuaug.core.values.step import NO_WARP, TAPS, Floats, forward_matrices

# Cut `length` pixels from `start`, resize them to `resized`, cut `size` from `offset`, and reverse
# those if `flipped`. A view that does not resize makes only the second cut. Either cut may reach
# beyond the image that it is taken from, and then shows padding.
SPAN = record_type(
    "start",
    "length",
    "resized",
    "offset",
    "size",
    "flipped",
    "early_first",  # The range of the photo's pixels that the first cut's padding surrounds.
    "early_end",  # That padding is always constant.
    "late_first",  # The same for the second cut, in resized pixels.
    "late_end",
    "late_mode",  # How that padding is made.
    "centres_first",  # The range of the photo within which a box's centre must lie,
    "centres_end",  # unless it is empty.
)
Span = Any  # One record of that type.
Spans = NDArray[Any]

# torchvision's padding modes. A span holds a place in this list.
PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
CONSTANT, EDGE, REFLECT, SYMMETRIC = range(4)
FILLED = -1  # In place of a pixel's index, where constant padding shows.

Matrices = NDArray[np.float64]  # [..., 3, 3], which take (x, y, 1) with pixel edges at integers.


def matrices(spans: Spans) -> NDArray[np.float64]:
    """[..., 2, 3]: from the photo's (x, y, 1) to the output's (x, y), with pixel edges at integers.

    Reflected padding shows parts of the photo a second time, and these maps lead to the first.
    """
    return _matrices(spans.reshape(-1, 2)).reshape(*spans.shape[:-1], 2, 3)


def visible_boxes(spans: Spans) -> NDArray[np.float64]:
    """[..., 4]: the (left, top, right, bottom) of the output that shows the photo, and no padding.

    Boxes are clipped to it. It has no area if the output shows only padding.
    """
    return _visible_boxes(spans.reshape(-1, 2)).reshape(*spans.shape[:-1], 4)


def crop_offsets(*passes: Spans) -> Integers:
    """[..., 2]: the output's top and left in the whole photo, once that is resized and flipped.

    SDXL is conditioned on these. Each argument is the spans of one pass, in their order.
    """
    ends = passes[0]["early_end"]
    edges = np.array([np.zeros_like(ends), ends])
    for own in passes:
        edges = (edges - own["start"]) * own["resized"] / own["length"] - own["offset"]
        edges = np.where(own["flipped"], own["size"] - edges, edges)
    offsets: Integers = np.rint(-edges.min(axis=0)).astype(np.int64)
    return offsets


def keeps_centres(spans: Spans, corners: NDArray[np.float64]) -> NDArray[np.bool_]:
    """For one photo and view: which boxes RandomIoUCrop keeps. Without that step, all.

    `corners` is [boxes, 4]: left, top, right and bottom, in the photo.
    """
    first, end = spans["centres_first"][::-1], spans["centres_end"][::-1]
    if first[0] == end[0]:
        return np.ones(len(corners), np.bool_)
    centres = (corners[:, :2] + corners[:, 2:]) / 2
    return np.asarray(((first < centres) & (centres < end)).all(axis=1))


def nearest_sources(spans: Spans) -> tuple[Integers, Integers]:
    """For one photo and view: the photo's row for each output row, and likewise its columns.

    They lie under the output pixels' centres, as in the image's nearest resize, or are FILLED.
    """
    return _nearest_sources(spans, 0), _nearest_sources(spans, 1)


@inlined
def folded(index: int, count: int, mode: int) -> int:
    """Which of `count` pixels shows at `index`, when they are padded without end. Or FILLED."""
    if 0 <= index < count:
        return index
    if mode == CONSTANT:
        return FILLED
    if mode == EDGE or count == 1:
        return min(max(index, 0), count - 1)
    repeated = int(mode == SYMMETRIC)  # Whether the edge's pixel is in its own mirror image.
    period = 2 * (count - 1 + repeated)
    index %= period
    return min(index, period - repeated - index)


@native_with_gil
def _matrices(spans: Spans) -> NDArray[np.float64]:
    found = np.zeros((len(spans), 2, 3))
    for i in range(len(spans)):
        for axis in range(2):  # x and then y, where spans have y first.
            span = spans[i, 1 - axis]
            scale = span.resized / span.length
            found[i, axis, axis] = -scale if span.flipped else scale
            found[i, axis, 2] = _in_output(span, _in_resized(span, 0))
    return found


@native_with_gil
def _visible_boxes(spans: Spans) -> NDArray[np.float64]:
    found = np.empty((len(spans), 4))
    for i in range(len(spans)):
        for axis in range(2):
            span = spans[i, 1 - axis]
            first = max(_in_resized(span, span.early_first), span.late_first)
            end = max(min(_in_resized(span, span.early_end), span.late_end), first)
            one = min(max(_in_output(span, first), 0), span.size)
            other = min(max(_in_output(span, end), 0), span.size)
            found[i, axis] = min(one, other)
            found[i, axis + 2] = max(one, other)
    return found


@helper
def _in_resized(span: Span, position: int) -> float:
    return float((position - span.start) * span.resized / span.length)


@helper
def _in_output(span: Span, position: float) -> float:
    """Where a position of the resized image lies in the output."""
    return float(span.offset + span.size - position if span.flipped else position - span.offset)


@native_with_gil
def _nearest_sources(spans: Spans, axis: int) -> Integers:
    span = spans[axis]
    sources = np.empty(span.size, np.int64)
    for i in range(span.size):
        sources[span.size - 1 - i if span.flipped else i] = _nearest_source(span, span.offset + i)
    return sources


@helper
def _nearest_source(span: Span, index: int) -> int:
    """The photo's pixel under a pixel of the resized image or of its padding. Or FILLED."""
    index = folded(index - span.late_first, span.late_end - span.late_first, span.late_mode)
    if index == FILLED:
        return FILLED
    index += span.late_first
    # A centre that lies between two pixels takes the later one.
    index = span.start + (2 * index + 1) * span.length // (2 * span.resized)
    index = folded(index - span.early_first, span.early_end - span.early_first, CONSTANT)
    return FILLED if index == FILLED else int(index + span.early_first)


class Move(NamedTuple):
    """Where one fused pass takes the pixels of a photo, or with a first axis, of several."""

    spans: Spans  # [..., 2]: the crops, resize and flips.
    warps: Floats  # [..., warps, columns]: the warps that follow.

    @property
    def size(self) -> Size:
        """The output's size, if this is one photo's move."""
        height, width = self.spans["size"].tolist()
        return height, width

    def real_warps(self) -> list[Floats]:
        """The warps that move any pixel, if this is one photo's move."""
        return [warp for warp in self.warps if (warp[:TAPS] != NO_WARP[:TAPS]).any()]

    def crop_matrices(self) -> Matrices:
        """The maps of the crops, resize and flips, without the warps."""
        found = np.zeros((*self.spans.shape[:-1], 3, 3))
        found[..., :2, :] = matrices(self.spans)
        found[..., 2, 2] = 1
        return found

    def matrices(self) -> Matrices:
        found = self.crop_matrices()
        for number in range(self.warps.shape[-2]):
            found = forward_matrices(self.warps[..., number, :]) @ found
        return found


Moves = Sequence[Move]  # The passes that make one view of one photo, in their order.


def product(matrices: Sequence[Matrices]) -> Matrices:
    """The map that applies these matrices one after another."""
    found = np.eye(3)
    for matrix in matrices:
        found = matrix @ found
    return found
