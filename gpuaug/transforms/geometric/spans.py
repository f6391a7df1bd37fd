"""One axis of a view, and what cropping, resizing and flipping do to it."""

import math
from typing import NamedTuple

from gpuaug.core.native import helper


class Span(NamedTuple):
    """Cut `length` pixels from `start`, resize them to `resized`, keep `size` from `offset`, and
    flip that if `flipped`. What either cut takes from beyond an edge is black.
    """

    start: int
    length: int
    resized: int
    offset: int
    size: int
    flipped: int


@helper
def whole(size: int) -> Span:
    return Span(0, size, size, 0, size, 0)


@helper
def crop(span: Span, offset: int, size: int) -> Span:
    """`offset` is measured on the output so far, flip included."""
    offset = span.size - offset - size if span.flipped else offset
    return Span(span.start, span.length, span.resized, span.offset + offset, size, span.flipped)


@helper
def resize(span: Span, size: int) -> Span:
    """Only for a span that has not been resized yet."""
    return Span(span.start + span.offset, span.size, size, 0, size, span.flipped)


@helper
def flip(span: Span) -> Span:
    return Span(span.start, span.length, span.resized, span.offset, span.size, 1 - span.flipped)


@helper
def scale(span: Span) -> float:
    return span.length / span.resized


@helper
def origin(span: Span) -> float:
    """Where the output begins in the photo. Fractional when a crop follows a resize."""
    return span.start + span.offset * scale(span)


@helper
def pads(span: Span, size: int) -> bool:
    """Whether the output shows anything from beyond the edges of a photo of this size."""
    inside = span.start >= 0 and span.start + span.length <= size
    return not (inside and span.offset >= 0 and span.offset + span.size <= span.resized)


@helper
def footprint(
    span: Span, cubic: bool, antialias: bool, reduction: int, shift: int
) -> tuple[int, int, float, float]:
    """The first pixel and the end of what the output depends on, its origin, and its step.

    All are measured on the photo at 1/`reduction` size, which begins `shift` pixels before it.
    """
    begin, step = (origin(span) + shift) / reduction, scale(span) / reduction
    support = (2.0 if cubic else 1.0) * (max(step, 1.0) if antialias else 1.0)
    margin = 0.0 if span.length == span.resized else support
    low = (span.start + shift) // reduction
    high = -(-(span.start + span.length + shift) // reduction)
    # An output that lies wholly in the padding still gets one pixel, which it does not show.
    first = min(max(math.floor(begin - margin), low), high - 1)
    end = max(min(math.ceil(begin + span.size * step + margin), high), first + 1)
    if span.flipped:
        return first, end, begin + span.size * step, -step
    return first, end, begin, step
