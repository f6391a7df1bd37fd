"""Copies rows of a stored image into a packed, upright region that is black beyond the edges."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from gpuaug.core.native.decorators import Bytes, Integers, copy, helper, inlined, native
from gpuaug.core.values.geometry import Box, Pixels, Region, Regions, box_of, cut, record_type
from gpuaug.decode.orientation import UPRIGHT, turn

# An upright image whose rows lie end to end in a buffer, from `offset` on. `orientation` is
# the one by EXIF that its file has.
PACKED = record_type("height", "width", "offset", "orientation")


class Destination(NamedTuple):
    """Where a stored box goes, in bytes: its first pixel, and the steps down and across it."""

    start: int
    down: int
    across: int


def paste(image: Pixels, region: Region, out: Bytes, offset: int) -> None:
    """Write a region of an upright image at `offset`."""
    pixels = cut(image, box_of(region))
    out[offset : offset + pixels.size].reshape(pixels.shape)[...] = pixels


@helper
def as_stored(region: Region, height: int, width: int, orientation: int) -> tuple[Box, Destination]:
    """An upright region as a box of a stored image of this size, and where that box's pixels go."""
    rows_reversed, columns_reversed, transposed = turn(orientation)
    top = region.top
    left = region.left
    tall = region.height
    wide = region.width
    start = 0
    down = 3 * wide
    across = 3
    if transposed:
        top, left = left, top
        tall, wide = wide, tall
        down, across = across, down
    if rows_reversed:
        top = height - top - tall
        start += (tall - 1) * down
        down = -down
    if columns_reversed:
        left = width - left - wide
        start += (wide - 1) * across
        across = -across
    return Box(top, left, tall, wide), Destination(start, down, across)


@helper
def aim(
    region: Region, height: int, width: int, orientation: int, out: Bytes, offset: int
) -> tuple[Box, Destination]:
    """The part of a stored image of this size that an upright region shows, which may be empty,
    and where it goes in `out`. A region that reaches beyond the image is first made black.
    """
    box, whole = as_stored(region, height, width, orientation)
    top = max(box.top, 0)
    left = max(box.left, 0)
    rows = min(box.top + box.height, height) - top
    columns = min(box.left + box.width, width) - left
    if rows < box.height or columns < box.width:
        for at in range(offset, offset + 3 * box.height * box.width):
            out[at] = 0
    start = offset + whole.start + (top - box.top) * whole.down + (left - box.left) * whole.across
    seen = Box(top, left, rows, columns) if rows > 0 and columns > 0 else Box(0, 0, 0, 0)
    return seen, Destination(start, whole.down, whole.across)


@inlined
def paste_row(
    line: Bytes, start: int, pixels: int, out: Bytes, destination: Destination, row: int
) -> None:
    at = destination.start + row * destination.down
    if destination.across == 3:
        copy(line, start, out, at, 3 * pixels)
        return
    for source in range(start, start + 3 * pixels, 3):
        out[at] = line[source]
        out[at + 1] = line[source + 1]
        out[at + 2] = line[source + 2]
        at += destination.across


@native
def paste_all(
    pixels: Bytes, images: NDArray[Any], regions: Regions, out: Bytes, offsets: Integers
) -> None:
    """Write a region of each of the PACKED `images` in `pixels`, at its offset in `out`."""
    for i in range(len(images)):
        image = images[i]
        box, destination = aim(regions[i], image.height, image.width, UPRIGHT, out, offsets[i])
        for row in range(box.height):
            start = image.offset + 3 * ((box.top + row) * image.width + box.left)
            paste_row(pixels, start, box.width, out, destination, row)
