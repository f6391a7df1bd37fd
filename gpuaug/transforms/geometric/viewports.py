"""The part of a photo that a view shows, and what cropping, resizing and flipping do to it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core import philox
from gpuaug.core.native.decorators import helper
from gpuaug.core.values.spans import SPAN, Span

# What keys the random numbers of one step for one photo. `first` is the step's first draw.
DICE = np.dtype(
    [("seed", np.uint64), ("stream", np.int64), ("position", np.int64), ("first", np.int64)]
)
VIEWPORT = np.dtype([("down", SPAN), ("across", SPAN), ("dice", DICE)])

# Single records, which native code changes in place, and an array of them.
Dice = Any
Viewport = Any
Viewports = NDArray[Any]


@helper
def roll(dice: Dice, draw: int) -> float:
    """The step's random number `draw`, in [0, 1)."""
    word = philox.words(dice.seed, dice.stream, dice.position, dice.first + draw)[0]
    return float(word / 2.0**32)


@helper
def crop(span: Span, offset: int, size: int) -> None:
    """`offset` is measured on the output so far, flip included. Beyond that lies padding."""
    if offset < 0 or offset + size > span.size:
        span.late_first = max(span.late_first, span.offset)
        span.late_end = min(span.late_end, span.offset + span.size)
    span.offset += span.size - offset - size if span.flipped else offset
    span.size = size


@helper
def resize(span: Span, size: int) -> None:
    """Only for a span that has not been resized yet."""
    span.start += span.offset
    span.length = span.size
    span.resized = size
    span.offset = 0
    span.size = size
    span.early_first = span.late_first
    span.early_end = span.late_end
    span.late_first = 0
    span.late_end = size


@helper
def flip(span: Span) -> None:
    span.flipped = 1 - span.flipped
