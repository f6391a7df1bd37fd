"""Copies rows of a stored image into a packed, upright region that is black beyond the edges."""

from typing import NamedTuple

from gpuaug.core.geometry import Box, Region, Regions
from gpuaug.core.native import Bytes, Integers, copy, helper, inlined, native
from gpuaug.decode.orientation import turn


class Target(NamedTuple):
    """Where a stored box goes, in bytes: its first pixel, and the steps down and across it."""

    start: int
    down: int
    across: int


@helper
def as_stored(region: Region, height: int, width: int, orientation: int) -> tuple[Box, Target]:
    """An upright region as a box of a stored image of this size, and its way into the region."""
    rows, columns, transpose = turn(orientation)
    top, left, tall, wide = region.top, region.left, region.height, region.width
    start, down, across = 0, 3 * wide, 3
    if transpose:
        top, left, tall, wide, down, across = left, top, wide, tall, across, down
    if rows:
        top, start, down = height - top - tall, start + (tall - 1) * down, -down
    if columns:
        left, start, across = width - left - wide, start + (wide - 1) * across, -across
    return Box(top, left, tall, wide), Target(start, down, across)


@helper
def aim(
    region: Region, height: int, width: int, orientation: int, out: Bytes, offset: int
) -> tuple[Box, Target]:
    """The part of a stored image of this size that an upright region shows, which may be empty."""
    box, whole = as_stored(region, height, width, orientation)
    top, left = max(box.top, 0), max(box.left, 0)
    rows, columns = min(box.top + box.height, height) - top, min(box.left + box.width, width) - left
    if rows < box.height or columns < box.width:
        for at in range(offset, offset + 3 * box.height * box.width):
            out[at] = 0
    start = offset + whole.start + (top - box.top) * whole.down + (left - box.left) * whole.across
    seen = Box(top, left, rows, columns) if rows > 0 and columns > 0 else Box(0, 0, 0, 0)
    return seen, Target(start, whole.down, whole.across)


@inlined
def paste_row(line: Bytes, start: int, pixels: int, out: Bytes, target: Target, row: int) -> None:
    at = target.start + row * target.down
    if target.across == 3:
        copy(line, start, out, at, 3 * pixels)
        return
    for source in range(start, start + 3 * pixels, 3):
        out[at], out[at + 1], out[at + 2] = line[source], line[source + 1], line[source + 2]
        at += target.across


@native
def paste_all(
    pixels: Bytes, images: Integers, regions: Regions, out: Bytes, offsets: Integers
) -> None:
    """`images` holds the height, width and offset of packed, upright images in `pixels`."""
    for i in range(len(images)):
        height, width, offset = images[i, 0], images[i, 1], images[i, 2]
        box, target = aim(regions[i], height, width, 1, out, offsets[i])
        for row in range(box.height):
            start = offset + 3 * ((box.top + row) * width + box.left)
            paste_row(pixels, start, box.width, out, target, row)
