"""Copies rows of a stored image into a packed, upright region that is black beyond the edges."""

from typing import NamedTuple

from gpuaug.decode.orientation import turn
from gpuaug.geometry import Box
from gpuaug.native import Bytes, Integers, copy, helper, inlined, native


class Target(NamedTuple):
    """Where a stored box goes, in bytes: its first pixel, and the steps down and across it."""

    start: int
    down: int
    across: int


@helper
def aim(
    region: Integers, height: int, width: int, orientation: int, out: Bytes, offset: int
) -> tuple[Box, Target]:
    """The part of a stored image of this size that an upright region shows, which may be empty."""
    rows, columns, transpose = turn(orientation)
    top, left, tall, wide = region[0], region[1], region[2], region[3]
    down, across, size = 3 * wide, 3, 3 * tall * wide
    if transpose:
        top, left, tall, wide, down, across = left, top, wide, tall, across, down
    top, seen_rows, skipped_rows, down = _axis(top, tall, height, rows, down)
    left, seen_columns, skipped_columns, across = _axis(left, wide, width, columns, across)
    if seen_rows < tall or seen_columns < wide:
        for at in range(offset, offset + size):
            out[at] = 0
    if not (seen_rows and seen_columns):
        top = left = seen_rows = seen_columns = 0
    target = Target(offset + skipped_rows + skipped_columns, down, across)
    return Box(top, left, seen_rows, seen_columns), target


@inlined
def _axis(start: int, length: int, size: int, reverse: bool, step: int) -> tuple[int, ...]:
    first = max(start, 0)
    count = max(min(start + length, size) - first, 0)
    if reverse:
        return size - first - count, count, (first - start + count - 1) * step, -step
    return first, count, (first - start) * step, step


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
    pixels: Bytes, images: Integers, regions: Integers, out: Bytes, offsets: Integers
) -> None:
    """`images` holds the height, width and offset of packed, upright images in `pixels`."""
    for i in range(len(images)):
        height, width, offset = images[i, 0], images[i, 1], images[i, 2]
        box, target = aim(regions[i], height, width, 1, out, offsets[i])
        for row in range(box.height):
            start = offset + 3 * ((box.top + row) * width + box.left)
            paste_row(pixels, start, box.width, out, target, row)
