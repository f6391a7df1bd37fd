"""Reads the layouts in which users hold decoded images."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from gpuaug.decode.pillow import to_rgb
from gpuaug.errors import SettingsError

_CHANNELS = (1, 3, 4)


def channels_last(image: Any, name: str) -> Any:
    """A [H, W, 3] view of a uint8 tensor or array, or the pixels of a Pillow image.

    Where both readings fit, a tensor is [C, H, W], as in torchvision, and an array is [H, W, C].
    """
    if isinstance(image, Image.Image):
        image = to_rgb(image)
    if not isinstance(image, np.ndarray | torch.Tensor):
        raise SettingsError(f"{name} must be a tensor, array or Pillow image, not {type(image)}.")
    if str(image.dtype) not in ("uint8", "torch.uint8"):
        raise SettingsError(f"{name} must be uint8, with values 0 to 255, not {image.dtype}.")
    shape = tuple(image.shape)
    if len(shape) == 2:
        image = image[..., None]
    elif len(shape) == 3 and _channels_first(shape, isinstance(image, torch.Tensor)):
        image = image.swapaxes(0, 1).swapaxes(1, 2)
    if image.ndim != 3 or image.shape[2] not in _CHANNELS or 0 in shape:
        raise SettingsError(f"{name} must be [3, H, W], [H, W, 3] or grey, not {list(shape)}.")
    rgb = (*image.shape[:2], 3)
    if isinstance(image, torch.Tensor):
        return image[..., :3].expand(rgb)
    return np.broadcast_to(image[..., :3], rgb)


def _channels_first(shape: tuple[int, ...], tensor: bool) -> bool:
    return shape[0] in _CHANNELS and (tensor or shape[2] not in _CHANNELS)
