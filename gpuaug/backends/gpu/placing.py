"""A batch's arrangements as the kernels take them: the tables that kernels/extents.py explains."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from gpuaug.backends.output import Output, equal_neighbours
from gpuaug.core.errors import Error
from gpuaug.core.native.decorators import Integers, native_with_gil
from gpuaug.core.system import machine
from gpuaug.core.values.geometry import ROW, Crops, Size
from gpuaug.core.values.layouts import Arrangement, Padded, Patches, Sizes

if TYPE_CHECKING:
    from gpuaug.kernels.extents import Form, Placement

_MAX_AREA_VALUES = 2**31 - 2**20  # Offsets are 32-bit, and a tile may reach past its area's end.
# As in kernels/extents.py.
_EXTENT = 11
_WIDE = 8


class _Table(NamedTuple):
    """A `Placement` on the host."""

    extents: Integers  # [frames, EXTENT]
    form: "Form"
    tile: Size
    tiles: Integers  # [views, frames]: those of each area.
    values: int


class Placing:
    """Where each frame of a batch is written. Any thread may make it: it calls no CUDA function."""

    def __init__(self, outputs: Sequence[Output], arrangements: Sequence[Arrangement]) -> None:
        self.images = len(arrangements[0].sizes)
        self.groups = [
            ViewGroup(views, outputs[views.start], arrangements[views])
            for views in equal_neighbours(outputs)
        ]
        tables = [table.extents for group in self.groups for table in group.tables]
        self.extents = np.concatenate(tables, axis=None)

    def with_first_tiles(self, crops: Crops) -> Crops:
        """`crops` of [views, N, 9], and as a last field the tiles of the view's earlier crops."""
        tiles = np.concatenate([group.tiles_of(crops) for group in self.groups])
        return np.concatenate([crops, (tiles.cumsum(axis=1) - tiles)[..., None]], axis=2)

    def placements(self, extents: torch.Tensor) -> list[list["Placement"]]:
        """Each group's, in the device's copy of `self.extents`."""
        from gpuaug.kernels.extents import Placement

        sizes = [table.extents.size for group in self.groups for table in group.tables]
        parts = iter(extents.split_with_sizes(sizes))
        return [
            [
                Placement(next(parts).view(rows.shape), form, tile, int(tiles.sum()), values)
                for rows, form, tile, tiles, values in group.tables
            ]
            for group in self.groups
        ]


class ViewGroup:
    """Equal neighbouring views. They share their launches, and lie end to end in one tensor."""

    def __init__(self, views: slice, output: Output, arrangements: Sequence[Arrangement]) -> None:
        from gpuaug.kernels import recolour, resize
        from gpuaug.kernels.extents import Form

        self.views = views
        self._output = output
        self._arrangements = arrangements
        operations = tuple(each.load_kernel() for each in output.program.operations)
        sizes = np.concatenate([each.sizes for each in arrangements])
        if operations and len(sizes):
            recolour.check_stencils(operations, *sizes.min(axis=0).tolist())
        rows, columns, _ = resize.TILE
        if machine.interpreted():
            rows, columns = resize.fitted_tile(*sizes.max(axis=0, initial=1).tolist())
        tile = rows, columns
        form = _form(output)
        areas = np.concatenate([_areas(each, form) for each in arrangements])
        corners = np.concatenate([each.corners for each in arrangements])
        values = np.concatenate([each.starts[1:] - each.starts[:-1] for each in arrangements])
        # That of the output comes last. The levels between launches are planar, with wide rows.
        self.tables = [_table(sizes, areas, corners, values, form, tile, len(arrangements))]
        if len(recolour.launches_of(operations, output.program.substeps, output.boxes)) > 1:
            areas = sizes.copy()
            areas[:, 1] += -sizes[:, 1] % _WIDE
            values = 3 * areas.prod(axis=1)
            form = Form(frames=form.frames)
            self.tables.insert(
                0, _table(sizes, areas, 0 * corners, values, form, tile, len(arrangements))
            )

    def tiles_of(self, crops: Crops) -> Integers:
        """[its views, N]: the tiles that the resize writes for each of the batch's `crops`."""
        return self.tables[0].tiles[:, crops[0, :, ROW].astype(np.intp)]

    def allocate(self) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """The flat tensor, and each view's images in it, which to autograd are separate tensors."""
        output = self._output
        sizes = [int(each.starts[-1]) * (output.frames or 1) for each in self._arrangements]
        flat = torch.empty((sum(sizes),), dtype=output.dtype, device=output.device)
        parts = iter(flat.unsafe_split_with_sizes(sizes))

        def next_part(shape: Sequence[int], **_: Any) -> torch.Tensor:
            return next(parts).view(shape)

        return flat, [output.allocate_for(each, next_part) for each in self._arrangements]

    def allocate_masks(self) -> tuple[torch.Tensor | None, list[torch.Tensor]]:
        """The same for the pixel masks, which only `Padded` has."""
        if not isinstance(self._output.layout, Padded):
            return None, []
        shapes = [(len(each.sizes), *each.shape[-2:]) for each in self._arrangements]
        sizes = [math.prod(shape) for shape in shapes]
        flat = torch.empty((sum(sizes),), dtype=torch.bool, device=self._output.device)
        parts = flat.unsafe_split_with_sizes(sizes)
        return flat, [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]


def _form(output: Output) -> "Form":
    from gpuaug.kernels.extents import Form

    layout = output.layout
    form = Form(output.channels, output.frames or 1, output.planar)
    if isinstance(layout, Patches):
        planar = bool(layout.channels_first) or output.channels == 1
        form = form._replace(
            planar=planar, patch=layout.size, merge=layout.merge, copies=layout.frames
        )
    pads = isinstance(layout, Padded) or (isinstance(layout, Patches) and layout.length)
    return form._replace(padding=output.padding) if pads else form


def _table(
    sizes: Sizes,
    areas: Sizes,
    corners: Integers,
    values: Integers,
    form: "Form",
    tile: Size,
    views: int,
) -> _Table:
    """The extents of images that lie end to end. An image takes `values` for each of its frames."""
    planes = form.channels if form.planar and not form.patch else 1
    extents, tiles, total, largest, lengths = _extents(
        sizes, areas, corners, values, form.frames, form.channels, planes, *tile
    )
    if largest > _MAX_AREA_VALUES:
        raise Error(
            f"An image of {largest:,} values is over the kernel's {_MAX_AREA_VALUES:,}. "
            'Use backend="cpu".'
        )
    multiple = math.gcd(form.patch, _WIDE)  # Patches always have theirs.
    if not lengths % multiple:
        form = form._replace(multiple=multiple)
    return _Table(extents, form, tile, tiles.reshape(views, len(tiles) // views), total)


@native_with_gil
def _extents(
    sizes: Sizes,
    areas: Sizes,
    corners: Integers,
    values: Integers,
    frames: int,
    channels: int,
    planes: int,
    rows: int,
    columns: int,
) -> tuple[Integers, Integers, int, int, int]:
    """Each frame's extent and tiles, the values of all images and of the largest, and the bitwise
    or of the lengths that decide whether stores are aligned.
    """
    extents = np.empty((len(sizes) * frames, _EXTENT), np.int64)
    tiles = np.empty(len(extents), np.int64)
    start = first_tile = largest = lengths = 0
    for image in range(len(sizes)):
        height, width = areas[image, 0], areas[image, 1]
        top, left = corners[image, 0], corners[image, 1]
        # Tiles begin at the frame's corner, so those before it and from it on are counted apart.
        down = -(-top // rows) - (top - height) // rows
        abreast = -(-left // columns) - (left - width) // columns
        length = values[image] // planes
        for frame in range(frames):
            mask = -_WIDE if frame else start // (channels * frames)
            sides = sizes[image, 0], sizes[image, 1], height, width, top, left
            fields = start + frame * length, frames * length, first_tile, abreast, mask
            for column, field in enumerate(sides + fields):
                extents[image * frames + frame, column] = field
            tiles[image * frames + frame] = down * abreast
            first_tile += down * abreast
        start += frames * values[image]
        largest = max(largest, frames * values[image])
        lengths |= width | left | length
    return extents, tiles, start, largest, lengths


def _areas(arrangement: Arrangement, form: "Form") -> Sizes:
    """Each area's height and width. Patches that pad an image are further rows below it."""
    areas = arrangement.sizes.copy()
    if arrangement.padded:
        areas[:] = arrangement.padded
    elif form.patch and form.padding:
        block = form.patch * form.merge
        pixels = arrangement.shape[1] * form.patch**2
        areas[:, 0] = -(-pixels // (block * areas[:, 1])) * block
    return areas
