"""Points the resize kernel at images that lie on its device already, so that none is copied."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from gpuaug import machine
from gpuaug.backends.gpu import MAX_REGION_BYTES
from gpuaug.geometry import OFFSET, STRIDE, Box, Crops, Layout


def readable(pictures: Sequence[Any], layout: Layout, device: torch.device) -> bool:
    """Whether all are packed RGB on `device`, and no region needs black beyond their edges."""
    if not all(_packed(picture, device) for picture in pictures):
        return False
    for picture, region in zip(pictures, layout.regions[:, :4].tolist(), strict=True):
        if Box(*region).clip(*picture.shape[:2]) != Box(*region):
            return False
    # Triton gives an AMD kernel 32-bit offsets into a small allocation, and its interpreter brings
    # only the argument's allocation from a GPU. Neither can reach from one image to another.
    confined = device.type == "cuda" and (torch.version.hip is not None or machine.interpreted())
    return not confined or len({p.untyped_storage().data_ptr() for p in pictures}) == 1


def locate(pictures: Sequence[torch.Tensor], layout: Layout) -> tuple[torch.Tensor, Crops]:
    """The image at the lowest address, and descriptors whose offsets count from there."""
    addresses = np.array([picture.data_ptr() for picture in pictures], np.uint64)
    strides = np.array([picture.stride(0) for picture in pictures])
    starts, crops = layout.moved(slice(0, len(pictures)), 0)
    down, across = np.divmod(crops[..., OFFSET] - starts, crops[..., STRIDE])
    within = (layout.regions[:, 0] + down) * strides + 3 * layout.regions[:, 1] + across
    crops[..., OFFSET], crops[..., STRIDE] = addresses - addresses.min() + within, strides
    return pictures[int(addresses.argmin())], crops


def _packed(picture: Any, device: torch.device) -> bool:
    """Rows may be any distance apart, as in a decoder's pitched buffer."""
    if not isinstance(picture, torch.Tensor) or picture.device != device:
        return False
    return picture.stride()[1:] == (3, 1) and len(picture) * picture.stride(0) <= MAX_REGION_BYTES
