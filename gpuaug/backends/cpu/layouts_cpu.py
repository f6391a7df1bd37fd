"""Where the CPU's pass puts an image: its place in the batch, its padding, and its patches."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.backends.cpu import store_cpu
from gpuaug.backends.cpu.intrinsics import LOAD, move
from gpuaug.backends.cpu.store_cpu import Affine, Encoding, Memory, Surface
from gpuaug.core.native.decorators import address, allocating, copy, helper, inlined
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
            at = first + number * patch
            for plane in range(planes):
                source = address(band) + (plane * rows + y) * pitch + x * run
                _gather(source, pitch, side, run, address(out) + at)
                at += side * run
                for _ in range(1, repeats):
                    at = copy(out, at - side * run, out, at, side * run)
    if top + rows == place.height:
        unused = out[first + place.height // side * across * patch : place.stop * itemsize]
        for i in range(len(unused)):
            unused[i] = 0


@inlined
def _gather(source: int, pitch: int, rows: int, run: int, target: int) -> None:
    """Copy rows of `run` bytes end to end, between addresses. A call for each would take longer."""
    for row in range(rows):
        old, new = source + row * pitch, target + row * run
        if run < LOAD:
            for at in range(run):
                move(old + at, new + at, False)
            continue
        # Four at a time, of which the last may overlap: a patch's row is usually about that long.
        for start in range(0, run, 4 * LOAD):
            for part in range(4):
                at = min(start + part * LOAD, run - LOAD)
                move(old + at, new + at, True)
