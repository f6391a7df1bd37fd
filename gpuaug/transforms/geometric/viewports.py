"""The part of a photo that a view shows, and what cropping, resizing and flipping do to it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core import philox
from gpuaug.core.native.decorators import helper
from gpuaug.core.values.spans import SPAN, Span

# The fields of a `RandomStream` whose first row is the viewport's photo.
_RANDOM = np.dtype([("seed", np.uint64), ("stream", np.int64), ("first", np.int64)])
# `first_draw` is where the numbers of the step that is being applied begin.
VIEWPORT = np.dtype(
    [("down", SPAN), ("across", SPAN), ("random", _RANDOM), ("first_draw", np.int64)]
)

Viewport = Any  # One record, which native code changes in place.
Viewports = NDArray[Any]


@helper
def uniform(viewport: Viewport, draw: int) -> float:
    """The current step's random number `draw` for this photo, in [0, 1)."""
    word = philox.row_words(viewport.random, 0, viewport.first_draw + draw)[0]
    return float(word / 2.0**32)


@helper
def crop(span: Span, offset: int, size: int) -> None:
    """Keep `size` from `offset` of the output so far, flip included. The rest is padding."""
    if offset < 0 or offset + size > span.size:
        span.late_first = max(span.late_first, span.offset)
        span.late_end = min(span.late_end, span.offset + span.size)
    span.offset = cut_offset(span, offset, size)
    span.size = size


@helper
def cut_offset(span: Span, offset: int, size: int) -> int:
    """Where that crop would begin in the resized image, before any flip."""
    return int(span.offset + (span.size - offset - size if span.flipped else offset))


@helper
def resize(span: Span, size: int) -> None:
    """Resize the output so far to `size`.

    That replaces any earlier resize, and rounds the crop between them to whole pixels of the photo.
    """
    first = _in_photo(span, span.offset)
    end = _in_photo(span, span.offset + span.size)
    if first == end:  # The crop is smaller than a pixel of the photo.
        first = span.start + span.offset * span.length // span.resized
        end = first + 1
    span.early_first = max(span.early_first, _in_photo(span, span.late_first))
    span.early_end = min(span.early_end, _in_photo(span, span.late_end))
    span.start = first
    span.length = end - first
    span.resized = size
    span.offset = 0
    span.size = size
    span.late_first = 0
    span.late_end = size


@helper
def _in_photo(span: Span, position: int) -> int:
    """The edge between the photo's pixels that is nearest to a position of the resized image."""
    if span.length == span.resized:
        return int(span.start + position)
    return int(span.start + (2 * position * span.length + span.resized) // (2 * span.resized))


@helper
def flip(span: Span) -> None:
    span.flipped = 1 - span.flipped
