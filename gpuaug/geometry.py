"""The values that say which pixels of a photo become which pixels of the output."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]  # [height, width, 3]


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def within(self, outer: "Box") -> "Box":
        """This box, measured from the corner of another."""
        return Box(self.top - outer.top, self.left - outer.left, self.height, self.width)

    def clip(self, height: int, width: int) -> "Box":
        """The part that lies inside an image of this size, which may be empty."""
        top, left = max(self.top, 0), max(self.left, 0)
        bottom, right = min(self.top + self.height, height), min(self.left + self.width, width)
        return Box(top, left, max(bottom - top, 0), max(right - left, 0))


class Filter(NamedTuple):
    cubic: bool = False
    antialias: bool = True

    def support(self, scale: float) -> float:
        """How far from an output pixel's centre a source pixel still counts, in source pixels."""
        return (2.0 if self.cubic else 1.0) * (max(scale, 1.0) if self.antialias else 1.0)


class Span(NamedTuple):
    """One axis of a view: cut `length` pixels from `start`, resize them to `resized`, then keep
    `size` from `offset`. What either cut takes from beyond an edge is black.
    """

    start: int
    length: int
    resized: int
    offset: int
    size: int

    @property
    def scale(self) -> float:
        return self.length / self.resized

    @property
    def origin(self) -> float:
        """Where the output begins in the photo. Fractional when a crop follows a resize."""
        return self.start + self.offset * self.scale

    def crop(self, offset: int, size: int) -> "Span":
        return Span(self.start, self.length, self.resized, self.offset + offset, size)

    def resize(self, size: int) -> "Span":
        """Only for a span that has not been resized yet."""
        return Span(self.start + self.offset, self.size, size, 0, size)

    def footprint(self, filter: Filter) -> tuple[int, int]:
        """The start and length of the source pixels that the output depends on."""
        margin = 0.0 if self.length == self.resized else filter.support(self.scale)
        first = max(math.floor(self.origin - margin), self.start)
        end = math.ceil(self.origin + self.size * self.scale + margin)
        return first, min(end, self.start + self.length) - first


class View(NamedTuple):
    """One output image. The spans describe it before the flip."""

    rows: Span
    columns: Span
    flipped: bool = False

    @staticmethod
    def whole(height: int, width: int) -> "View":
        return View(Span(0, height, height, 0, height), Span(0, width, width, 0, width))

    @property
    def size(self) -> tuple[int, int]:
        return self.rows.size, self.columns.size

    @property
    def source(self) -> Box:
        """The part of the photo that is resized."""
        return Box(self.rows.start, self.columns.start, self.rows.length, self.columns.length)

    @property
    def box(self) -> Box:
        """The part of the photo that is seen, rounded to whole pixels."""
        height, width = (max(round(span.size * span.scale), 1) for span in self[:2])
        return Box(round(self.rows.origin), round(self.columns.origin), height, width)

    def footprint(self, filter: Filter) -> Box:
        """The part of the photo that is seen, with the filter's margin."""
        top, height = self.rows.footprint(filter)
        left, width = self.columns.footprint(filter)
        return Box(top, left, height, width)

    def crop(self, box: Box) -> "View":
        """`box` is measured on the output so far, flip included."""
        left = self.columns.size - box.left - box.width if self.flipped else box.left
        rows, columns = self.rows.crop(box.top, box.height), self.columns.crop(left, box.width)
        return View(rows, columns, self.flipped)

    def resize(self, height: int, width: int) -> "View":
        return View(self.rows.resize(height), self.columns.resize(width), self.flipped)


def cut(pixels: Pixels, box: Box) -> Pixels:
    """The pixels of `box`, black beyond the edges. No copy is made of a box that lies inside."""
    inside = box.clip(*pixels.shape[:2])
    if inside == box:
        return pixels[box.slices]
    padded = np.zeros((box.height, box.width, 3), np.uint8)
    padded[inside.within(box).slices] = pixels[inside.slices]
    return padded
