"""Where the CPU's pass puts an image: its place in the batch, its padding, and its patches."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.backends.cpu import store_cpu
from gpuaug.backends.cpu.intrinsics import LOAD, move
from gpuaug.backends.cpu.store_cpu import Affine, Encoding, Memory, Surface
from gpuaug.core.native.decorators import address, allocating, helper, inlined
from gpuaug.core.values.geometry import Size, record_type
from gpuaug.core.values.layouts import Arrangement, Layout, Patches, arrange
from gpuaug.core.values.step import Floats, f32

# An image's size, its corner in its area, that area's size, and the area's values in the batch.
PLACE = record_type("height", "width", "top", "left", "rows", "columns", "start", "stop")
Places = NDArray[Any]
Place = Any

# A patch's side, or 0 for whole images, and the `merge` and `frames` of `Patches`.
Patching = tuple[int, int, int]


def patching_of(layout: Layout) -> Patching:
    return (layout.size, layout.merge, layout.frames) if isinstance(layout, Patches) else (0, 1, 1)


def places_of(arrangement: Arrangement, frames: int = 1) -> Places:
    """Each image's PLACE. `frames` are those of a clip."""
    sizes = arrangement.sizes
    areas = np.broadcast_to(arrangement.padded or sizes, sizes.shape)
    starts = frames * arrangement.starts
    columns = np.column_stack([sizes, arrangement.corners, areas, starts[:-1], starts[1:]])
    return np.ascontiguousarray(columns, np.int64).view(PLACE).ravel()


@lru_cache(maxsize=64)
def equal_places(rows: int, size: Size, channels: int, frames: int) -> Places:
    return places_of(arrange("list", np.full((rows, 2), size), channels), frames)


@helper
def check_place(place: Place, encoding: Encoding, patching: Patching, out: Memory) -> None:
    """Refuse a place whose image would be written outside its area, since stores are unchecked."""
    _, itemsize, per_pixel, planes, frames = encoding
    side, merge, repeats = patching
    values = place.rows * place.columns * per_pixel * planes * frames * repeats
    if (
        min(place.top, place.left, place.start) < 0
        or place.top + place.height > place.rows
        or place.left + place.width > place.columns
        or place.start + values > place.stop
        or place.stop * itemsize > len(out)
        or (side and (place.height % (side * merge) or place.width % (side * merge) or frames > 1))
    ):
        raise IndexError("An image does not fit its place in the batch.")


@helper
def surface_at(place: Place, encoding: Encoding, frame: int, y: int, x: int) -> Surface:
    """The part of a frame's area that begins at this pixel."""
    _, _, per_pixel, _, frames = encoding
    area = place.rows * place.columns
    first = place.start + (frame * area + y * place.columns + x) * per_pixel
    return first, place.columns, frames * area


@allocating
def pad(
    place: Place, frame: int, padding: Affine, encoding: Encoding, spare: Floats, out: Memory
) -> None:
    """Fill what an image leaves of its area with the bias of `padding`."""
    zeros = np.zeros(3 * place.columns, f32)
    right = place.left + place.width
    for y in range(place.rows):
        beside = place.top <= y < place.top + place.height
        for x, stop in (0, place.left if beside else right), (right, place.columns):
            if x < stop:
                surface = surface_at(place, encoding, frame, y, x)
                levels = zeros[: 3 * (stop - x)]
                store_cpu.store(levels, stop - x, padding, encoding, spare, out, surface)


@helper
def cut(
    band: Memory,
    top: int,
    rows: int,
    place: Place,
    encoding: Encoding,
    patching: Patching,
    out: Memory,
) -> None:
    """Copy some stored rows of an image, from `top` on, into its patches. The last pad its area."""
    _, itemsize, per_pixel, planes, _ = encoding
    side, merge, repeats = patching
    across = place.width // side
    run = side * per_pixel * itemsize  # The bytes of a patch's row.
    pitch = across * run
    patch = planes * repeats * side * run
    first = place.start * itemsize
    for y in range(0, rows, side):
        blocks, within = divmod((top + y) // side, merge)
        for x in range(across):
            number = (blocks * across + x - x % merge + within) * merge + x % merge
            target = address(out) + first + number * patch
            for plane in range(planes):
                source = address(band) + (plane * rows + y) * pitch + x * run
                for _ in range(repeats):
                    for line in range(side):
                        _copy_short(source + line * pitch, target, run)
                        target += run
    if top + rows == place.height:
        unused = out[first + place.height // side * across * patch : place.stop * itemsize]
        for i in range(len(unused)):
            unused[i] = 0


@inlined
def _copy_short(source: int, target: int, count: int) -> None:
    """Copy a few bytes between addresses, for which a call would take longer."""
    if count < LOAD:
        for at in range(count):
            move(source + at, target + at, False)
        return
    at = 0
    while at + LOAD < count:
        move(source + at, target + at, True)
        at += LOAD
    move(source + count - LOAD, target + count - LOAD, True)
