"""A batch's arrangements as the kernels take them: the tables that kernels/extents.py explains."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.backends.output import Output, equal_neighbours
from gpuaug.core.errors import Error
from gpuaug.core.values.geometry import ROW, Crops, Size
from gpuaug.core.values.layouts import Arrangement, Padded, Patches, arrange

if TYPE_CHECKING:
    from gpuaug.kernels.extents import Form, Placement

_MAX_AREA_VALUES = 2**31 - 2**20  # Offsets are 32-bit, and a tile may reach past its area's end.
# Rows of a multiple of 8 values are stored up to 16 bytes at a time, by a second compilation.
_WIDE = 8


class _Table(NamedTuple):
    """A `Placement` on the host."""

    extents: NDArray[np.int64]  # [frames, EXTENT]
    form: "Form"
    tile: Size
    tiles: NDArray[np.int64]  # [views, frames]: those of each area.
    values: int


class Placing:
    """Where each frame of a batch is written. Any thread may make it: it calls no CUDA function."""

    def __init__(self, outputs: Sequence[Output], arrangements: Sequence[Arrangement]) -> None:
        self.images = len(arrangements[0].sizes)
        self.groups = [
            Group(views, outputs[views.start], arrangements[views])
            for views in equal_neighbours(outputs)
        ]
        tables = [table.extents for group in self.groups for table in group.tables]
        self.extents = np.concatenate(tables, axis=None)

    def with_first_tiles(self, crops: Crops) -> Crops:
        """`crops` of [views, N, 9], and as a last field the tiles of the view's earlier crops."""
        tiles = np.concatenate([group.tiles_of(crops) for group in self.groups])
        return np.dstack([crops, tiles.cumsum(axis=1) - tiles])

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


class Group:
    """Equal neighbouring views. They share their launches, and lie end to end in one tensor."""

    def __init__(self, views: slice, output: Output, arrangements: Sequence[Arrangement]) -> None:
        from gpuaug.kernels import recolour, resize
        from gpuaug.kernels.extents import Form

        self.views = views
        self._output = output
        self._arrangements = arrangements
        operations = tuple(each.load_kernel() for each in output.program.operations)
        sizes = np.concatenate([each.sizes for each in arrangements])
        if len(sizes):
            recolour.check_stencils(operations, *sizes.min(axis=0).tolist())
        rows, columns = resize.fitted_tile(*sizes.max(axis=0, initial=1).tolist())
        # That of the output comes last. The levels between launches are planar, and not padded.
        self.tables = [_table(arrangements, _form(output), (rows, columns))]
        if len(recolour.launches_of(operations, output.program.substeps, output.boxes)) > 1:
            levels = [arrange("list", each.sizes) for each in arrangements]
            self.tables.insert(0, _table(levels, Form(frames=output.frames or 1), (rows, columns)))

    def tiles_of(self, crops: Crops) -> NDArray[np.int64]:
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


def _table(arrangements: Sequence[Arrangement], form: "Form", tile: Size) -> _Table:
    """The extents of these views' frames, when the views lie end to end."""
    sizes = np.concatenate([each.sizes for each in arrangements])
    areas = np.concatenate([_areas(each, form) for each in arrangements])
    corners = np.concatenate([each.corners for each in arrangements])
    values = form.frames * np.concatenate([np.diff(each.starts) for each in arrangements])
    if values.max(initial=0) > _MAX_AREA_VALUES:
        raise Error(
            f"An image of {values.max():,} values is over the kernel's {_MAX_AREA_VALUES:,}. "
            'Use backend="cpu".'
        )
    starts = values.cumsum() - values
    planes = form.channels if form.planar and not form.patch else 1
    # Tiles begin at the frame's corner, so those before it and from it on are counted apart.
    grids = -(-corners // tile) - (corners - areas) // tile
    columns = [sizes, areas, corners, starts, values // planes, grids.prod(axis=1), grids[:, 1]]
    extents = np.column_stack(columns).repeat(form.frames, axis=0)

    *_, area_width, _, left, start, length, first_tile, _ = extents.T
    start += np.tile(np.arange(form.frames), len(sizes)) * (length // form.frames)
    tiles = first_tile.copy()
    first_tile[:] = tiles.cumsum() - tiles
    multiple = math.gcd(form.patch, _WIDE)  # Patches always have theirs.
    if not ((area_width | left | start | length) % multiple).any():
        form = form._replace(multiple=multiple)
    by_view = tiles.reshape(len(arrangements), len(tiles) // len(arrangements))
    return _Table(extents, form, tile, by_view, int(values.sum()))


def _areas(arrangement: Arrangement, form: "Form") -> NDArray[np.int64]:
    """Each area's height and width. Patches that pad an image are further rows below it."""
    areas = arrangement.sizes.copy()
    if arrangement.padded:
        areas[:] = arrangement.padded
    elif form.patch and form.padding:
        block = form.patch * form.merge
        pixels = arrangement.shape[1] * form.patch**2
        areas[:, 0] = -(-pixels // (block * areas[:, 1])) * block
    return areas
