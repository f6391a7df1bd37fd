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
from gpuaug.core.values.layouts import Arrangement, Padded, Patches, Sizes

if TYPE_CHECKING:
    from gpuaug.kernels.extents import Form, Placement

_MAX_AREA_VALUES = 2**31 - 2**20  # Offsets are 32-bit, and a tile may reach past its area's end.
_WIDE = 8  # WIDE of kernels/extents.py.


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
        tile = rows, columns
        form = _form(output)
        areas = np.concatenate([_areas(each, form) for each in arrangements])
        corners = np.concatenate([each.corners for each in arrangements])
        values = np.concatenate([each.starts[1:] - each.starts[:-1] for each in arrangements])
        # That of the output comes last. The levels between launches are planar, with wide rows.
        self.tables = [_table(sizes, areas, corners, values, form, tile, len(arrangements))]
        if len(recolour.launches_of(operations, output.program.substeps, output.boxes)) > 1:
            areas = -(-sizes // (1, _WIDE)) * (1, _WIDE)
            values = 3 * areas.prod(axis=1)
            form = Form(frames=form.frames)
            self.tables.insert(
                0, _table(sizes, areas, 0 * corners, values, form, tile, len(arrangements))
            )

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
    corners: NDArray[np.int64],
    values: NDArray[np.int64],
    form: "Form",
    tile: Size,
    views: int,
) -> _Table:
    """The extents of images that lie end to end. An image takes `values` for each of its frames."""
    values = form.frames * values
    if values.max(initial=0) > _MAX_AREA_VALUES:
        raise Error(
            f"An image of {values.max():,} values is over the kernel's {_MAX_AREA_VALUES:,}. "
            'Use backend="cpu".'
        )
    # Tiles begin at the frame's corner, so those before it and from it on are counted apart.
    down, abreast = (-(-corners // tile) - (corners - areas) // tile).T
    tiles = down * abreast
    start = values.cumsum() - values
    length = values // form.channels if form.planar and not form.patch else values
    first_tile = form.frames * (tiles.cumsum() - tiles)
    mask = start // (form.channels * form.frames)
    extents = np.array([*sizes.T, *areas.T, *corners.T, start, length, first_tile, abreast, mask]).T
    multiple = math.gcd(form.patch, _WIDE)  # Patches always have theirs.
    if not np.bitwise_or.reduce(areas[:, 1] | corners[:, 1] | length) % multiple:
        form = form._replace(multiple=multiple)

    if form.frames > 1:
        later = np.tile(np.arange(form.frames), len(sizes))
        extents, tiles = extents.repeat(form.frames, axis=0), tiles.repeat(form.frames)
        *_, start, length, first_tile, _, mask = extents.T
        start += later * (length // form.frames)
        first_tile += later * tiles
        mask[later > 0] = -_WIDE
    return _Table(extents, form, tile, tiles.reshape(views, len(tiles) // views), int(values.sum()))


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
