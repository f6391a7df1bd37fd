"""Points the resize kernel at images that lie on its device already, so that none is copied."""

import math
from typing import Any, TypeGuard

import numpy as np
import torch

from gpuaug.backends.gpu.backend import MAX_REGION_BYTES
from gpuaug.core.native.decorators import Integers, native_with_gil
from gpuaug.core.system import machine
from gpuaug.core.values.geometry import (
    CROP_FIELDS,
    OFFSET,
    STRIDE,
    Crops,
    Geometry,
    Regions,
    Shapes,
)
from gpuaug.pixels import arrays
from gpuaug.pixels.arrays import Pictures


def readable(pictures: list[Any], geometry: Geometry, device: torch.device) -> bool:
    """Whether all are packed RGB on `device`, and no region needs black beyond their edges."""
    if not all(_packed(picture, device) for picture in pictures):
        return False
    if any(_reach(geometry.regions, arrays.shapes(pictures))):
        return False
    # Triton gives an AMD kernel 32-bit offsets into a small allocation, and its interpreter brings
    # only the argument's allocation from a GPU. Neither can reach from one image to another.
    confined = device.type == "cuda" and (torch.version.hip is not None or machine.interpreted())
    return not confined or len({p.untyped_storage().data_ptr() for p in pictures}) == 1


def made_readable(batch: torch.Tensor, geometry: Geometry) -> tuple[torch.Tensor, Geometry]:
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
    """Rows may be any distance apart, as in a decoder's pitched buffer."""
    down, across, channel = images.stride()[-3:]
    return (across, channel) == (3, 1) and images.shape[-3] * down <= MAX_REGION_BYTES


def is_dense(pictures: Pictures, device: torch.device) -> TypeGuard[torch.Tensor]:
    """Whether they are one tensor on `device`, of images that the kernel can reach across."""
    if not isinstance(pictures, torch.Tensor) or pictures.device != device:
        return False
    return 3 * math.prod(pictures.shape[1:3]) <= MAX_REGION_BYTES
