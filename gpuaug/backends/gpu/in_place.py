"""Transforms images that lie on a device already. The kernel reads them in place where it can."""

import math
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np
import torch

from gpuaug.backends.gpu.backend import MAX_REGION_BYTES, GpuPass, check_reach
from gpuaug.backends.gpu.placing import Placing
from gpuaug.backends.output import Colours, Output
from gpuaug.core.native.decorators import Integers, native_with_gil
from gpuaug.core.system import cuda, machine
from gpuaug.core.values.geometry import (
    CROP_FIELDS,
    OFFSET,
    STRIDE,
    Box,
    Crops,
    Geometry,
    Regions,
    Shapes,
)
from gpuaug.core.values.layouts import Arrangement
from gpuaug.pixels import arrays
from gpuaug.pixels.arrays import Pictures


def need_upload(pictures: Pictures, device: torch.device) -> bool:
    """Whether all are in the host's memory, and none is a tensor on `device`."""
    return all(
        not isinstance(each, torch.Tensor) or (each.is_cpu and each.device != device)
        for each in ([pictures] if isinstance(pictures, torch.Tensor) else pictures)
    )


def transform(
    pictures: Pictures,
    geometry: Geometry,
    colours: Colours,
    outputs: list[Output],
    arrangements: Sequence[Arrangement] | None = None,
) -> list[torch.Tensor]:
    """Each view's images."""
    check_reach(geometry)
    device = outputs[0].device
    if _is_dense(pictures, device):
        pixels, crops = locate(*_made_readable(pictures, geometry))
    elif isinstance(pictures, list) and _readable(pictures, geometry, device):
        pixels, crops = locate(pictures, geometry)
    else:
        pixels = _gather(pictures, geometry, device)
        _, crops = geometry.moved(slice(0, len(pictures)), 0)
    drawn = torch.from_numpy(np.concatenate(colours, axis=None))
    tables = cuda.send(drawn, device) if len(drawn) else drawn
    placing = extents = None
    if arrangements:
        placing = Placing(outputs, arrangements)
        extents = cuda.send(torch.from_numpy(placing.extents), device)
        crops = placing.with_first_tiles(crops)
    launches = GpuPass(outputs, len(pictures), tables, placing, extents)
    launches.resize(pixels, cuda.send(torch.from_numpy(crops), device), crops)
    return launches.finish()


def _gather(pictures: Pictures, geometry: Geometry, device: torch.device) -> torch.Tensor:
    """Copy the regions end to end on the device. Staging would take them through the host."""
    regions = [Box(*box) for box in geometry.regions[list(Box._fields)].tolist()]
    offsets = geometry.starts.tolist()
    packed = torch.empty((offsets[-1],), dtype=torch.uint8, device=device)
    for picture, region, start, end in zip(pictures, regions, offsets, offsets[1:], strict=False):
        own = packed[start:end].view(region.height, region.width, 3)
        inside = region.clip(*picture.shape[:2])
        if inside != region:
            own.zero_()
        shown = picture[inside.slices]
        source = shown if isinstance(shown, torch.Tensor) else torch.from_numpy(shown.copy())
        own[inside.within(region).slices] = source
    return packed


def _readable(pictures: list[Any], geometry: Geometry, device: torch.device) -> bool:
    """Whether all are packed RGB on `device`, and no region needs black beyond their edges."""
    if not all(_packed(picture, device) for picture in pictures):
        return False
    if any(_reach(geometry.regions, arrays.shapes(pictures))):
        return False
    # Triton gives an AMD kernel 32-bit offsets into a small allocation, and its interpreter brings
    # only the argument's allocation from a GPU. Neither can reach from one image to another.
    confined = device.type == "cuda" and (torch.version.hip is not None or machine.interpreted())
    return not confined or len({p.untyped_storage().data_ptr() for p in pictures}) == 1


def _made_readable(batch: torch.Tensor, geometry: Geometry) -> tuple[torch.Tensor, Geometry]:
    """A batch as it is if it can be read in place, and else one packed copy of it.

    The copy is padded with the black that the regions reach into, which moves them in the geometry.
    """
    above, before, below, after = _reach(geometry.regions, arrays.shapes(batch))
    if above or before or below or after:
        batch = torch.nn.functional.pad(batch, (0, 0, before, after, above, below))
        regions = geometry.regions.copy()
        regions["top"] += above
        regions["left"] += before
        geometry = geometry._replace(regions=regions)
    return batch if _has_packed_rows(batch) else batch.contiguous(), geometry


def locate(pictures: Pictures, geometry: Geometry) -> tuple[torch.Tensor, Crops]:
    """The image at the lowest address, and descriptors whose offsets count from there."""
    if isinstance(pictures, torch.Tensor):
        lowest = 0
        offsets = np.arange(len(pictures)) * pictures.stride(0)
        strides = np.full(len(offsets), pictures.stride(1))
    else:
        addresses = np.array([picture.data_ptr() for picture in pictures], np.uint64)
        lowest = int(addresses.argmin())
        offsets = (addresses - addresses.min()).astype(np.int64)
        strides = np.array([picture.stride(0) for picture in pictures])
    return pictures[lowest], _moved(
        geometry.crops, geometry.starts, geometry.regions, offsets, strides
    )


@native_with_gil
def _moved(
    crops: Crops, starts: Integers, regions: Regions, offsets: Integers, strides: Integers
) -> Crops:
    """A geometry's crops as [views, photos, 9], moved from the packed regions into the images."""
    moved = np.empty((crops.shape[1], len(crops), CROP_FIELDS))
    for photo in range(len(crops)):
        for view in range(len(moved)):
            for field in range(CROP_FIELDS):
                moved[view, photo, field] = crops[photo, view, field]
            packed = int(crops[photo, view, OFFSET]) - starts[photo]
            down, across = divmod(packed, 3 * regions[photo].width)
            within = (regions[photo].top + down) * strides[photo] + 3 * regions[photo].left + across
            moved[view, photo, OFFSET] = offsets[photo] + within
            moved[view, photo, STRIDE] = strides[photo]
    return moved


@native_with_gil
def _reach(regions: Regions, shapes: Shapes) -> tuple[int, int, int, int]:
    """How far any region reaches beyond its image: above, before, below and after."""
    above = before = below = after = 0
    for i in range(len(regions)):
        region = regions[i]
        above = max(above, -region.top)
        before = max(before, -region.left)
        below = max(below, region.top + region.height - shapes[i].height)
        after = max(after, region.left + region.width - shapes[i].width)
    return above, before, below, after


def _packed(picture: Any, device: torch.device) -> bool:
    on_device = isinstance(picture, torch.Tensor) and picture.device == device
    return on_device and _has_packed_rows(picture)


def _has_packed_rows(images: torch.Tensor) -> bool:
    """Whether each row is packed RGB. Rows may be any distance apart, as in a pitched buffer."""
    down, across, channel = images.stride()[-3:]
    return (across, channel) == (3, 1) and images.shape[-3] * down <= MAX_REGION_BYTES


def _is_dense(pictures: Pictures, device: torch.device) -> TypeGuard[torch.Tensor]:
    """Whether they are one tensor on `device`, of images that the kernel can reach across."""
    if not isinstance(pictures, torch.Tensor) or pictures.device != device:
        return False
    return 3 * math.prod(pictures.shape[1:3]) <= MAX_REGION_BYTES
