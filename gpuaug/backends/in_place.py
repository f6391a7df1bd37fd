"""Points the resize kernel at images that lie on its device already, so that none is copied."""

from typing import Any

import numpy as np
import torch

from gpuaug import arrays, machine
from gpuaug.arrays import Pictures
from gpuaug.backends.gpu import MAX_REGION_BYTES
from gpuaug.geometry import OFFSET, STRIDE, Crops, Layout


def readable(pictures: Pictures, layout: Layout, device: torch.device) -> bool:
    """Whether all are packed RGB on `device`, and no region needs black beyond their edges."""
    distinct = [pictures[0]] if isinstance(pictures, torch.Tensor) else pictures
    if not all(_packed(picture, device) for picture in distinct) or any(_reach(pictures, layout)):
        return False
    # Triton gives an AMD kernel 32-bit offsets into a small allocation, and its interpreter brings
    # only the argument's allocation from a GPU. Neither can reach from one image to another.
    confined = device.type == "cuda" and (torch.version.hip is not None or machine.interpreted())
    return not confined or len({p.untyped_storage().data_ptr() for p in distinct}) == 1


def copied(batch: torch.Tensor, layout: Layout) -> tuple[torch.Tensor, Layout]:
    """One packed copy of a whole batch, with the black that its regions need, and their layout."""
    above, before, below, after = _reach(batch, layout)
    if above or before or below or after:
        batch = torch.nn.functional.pad(batch, (0, 0, before, after, above, below))
    regions = layout.regions + np.array([above, before, 0, 0, 0])
    return batch.contiguous(), layout._replace(regions=regions)


def locate(pictures: Pictures, layout: Layout) -> tuple[torch.Tensor, Crops]:
    """The image at the lowest address, and descriptors whose offsets count from there."""
    if isinstance(pictures, torch.Tensor):
        addresses = np.arange(len(pictures)) * pictures.stride(0)
        strides = np.array(pictures.stride(1))
    else:
        addresses = np.array([picture.data_ptr() for picture in pictures], np.uint64)
        strides = np.array([picture.stride(0) for picture in pictures])
    starts, crops = layout.moved(slice(0, len(pictures)), 0)
    down, across = np.divmod(crops[..., OFFSET] - starts, crops[..., STRIDE])
    within = (layout.regions[:, 0] + down) * strides + 3 * layout.regions[:, 1] + across
    crops[..., OFFSET], crops[..., STRIDE] = addresses - addresses.min() + within, strides
    return pictures[int(addresses.argmin())], crops


def _reach(pictures: Pictures, layout: Layout) -> list[int]:
    """How far any region reaches beyond its image: above, before, below and after."""
    top, left, height, width, _ = layout.regions.T
    heights, widths, _, _ = arrays.shapes(pictures).T
    beyond = np.array([-top, -left, top + height - heights, left + width - widths])
    return [max(side, 0) for side in beyond.max(axis=1).tolist()]


def _packed(picture: Any, device: torch.device) -> bool:
    """Rows may be any distance apart, as in a decoder's pitched buffer."""
    if not isinstance(picture, torch.Tensor) or picture.device != device:
        return False
    return picture.stride()[1:] == (3, 1) and len(picture) * picture.stride(0) <= MAX_REGION_BYTES
