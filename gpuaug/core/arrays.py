"""Reads the layouts in which users hold decoded images."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.dlpack import from_dlpack

from gpuaug.core.errors import SettingsError
from gpuaug.core.geometry import Shapes, shapes_of
from gpuaug.core.rgb import to_rgb

# [H, W, 3] images. A batch that is one tensor stays one, which spares Python for each image.
Pictures = list[Any] | torch.Tensor

_CHANNELS = (1, 3, 4)


def images_of(batch: Any) -> Pictures:
    """`channels_last` of each image in a 4-D batch or in a sequence, such as DALI's TensorList."""
    if _is_borrowed(batch):
        tensor = _borrow(batch, "The batch")
        planar = _stated_order(batch)
    else:
        tensor = batch
        planar = None
    if hasattr(tensor, "__dlpack__"):
        fits = tensor.ndim == 4
    else:
        indexed = hasattr(batch, "__len__") and hasattr(batch, "__getitem__")
        fits = indexed and not isinstance(batch, str | bytes | Mapping)
    if not fits or not len(tensor):
        found = list(tensor.shape) if hasattr(tensor, "__dlpack__") else f"{batch!r:.40}"
        raise SettingsError(f"Augment takes [B, 3, H, W] or a list of images, not {found}.")
    if isinstance(tensor, torch.Tensor) and not tensor.is_nested:
        first: torch.Tensor = channels_last(tensor[0], "images[0]", planar)
        return first.as_strided((len(tensor), *first.shape), (tensor.stride(0), *first.stride()))
    return [channels_last(tensor[i], f"images[{i}]", planar) for i in range(len(tensor))]


def shapes(pictures: Pictures) -> Shapes:
    if isinstance(pictures, torch.Tensor):
        return shapes_of([(pictures.shape[1], pictures.shape[2])]).repeat(len(pictures), axis=0)
    return shapes_of([picture.shape[:2] for picture in pictures])


def any_borrowed(batch: Any) -> bool:
    """Whether what `images_of` took may hold memory of another library."""
    if isinstance(batch, list | tuple):
        return any(map(_is_borrowed, batch))
    return not isinstance(batch, np.ndarray | torch.Tensor)


def _is_borrowed(image: Any) -> bool:
    """Whether it is another library's array, which is read by DLPack."""
    return hasattr(image, "__dlpack__") and not isinstance(image, np.ndarray | torch.Tensor)


def channels_last(image: Any, name: str, planar: bool | None = None) -> Any:
    """A [H, W, 3] view of a uint8 tensor or array, or the pixels of a Pillow image.

    Where both readings fit, a tensor is [C, H, W], as in torchvision, and an array is [H, W, C],
    unless `planar` says otherwise. Another library's array becomes a tensor on the same memory.
    """
    if isinstance(image, Image.Image):
        image = to_rgb(image)
    elif _is_borrowed(image):
        planar = _stated_order(image)
        image = _borrow(image, name)
    if not isinstance(image, np.ndarray | torch.Tensor):
        raise SettingsError(f"{name} must be a tensor, array or Pillow image, not {type(image)}.")
    if str(image.dtype) not in ("uint8", "torch.uint8"):
        raise SettingsError(f"{name} must be uint8, with values 0 to 255, not {image.dtype}.")
    shape = tuple(image.shape)
    planar = isinstance(image, torch.Tensor) if planar is None else planar
    if len(shape) == 2:
        image = image[..., None]
    elif len(shape) == 3 and _channels_first(shape, planar):
        order = 1, 2, 0
        image = image.permute(order) if isinstance(image, torch.Tensor) else image.transpose(order)
    if image.ndim != 3 or image.shape[2] not in _CHANNELS or 0 in shape:
        raise SettingsError(f"{name} must be [3, H, W], [H, W, 3] or grey, not {list(shape)}.")
    if image.shape[2] == 3:
        return image
    rgb = (*image.shape[:2], 3)
    if isinstance(image, torch.Tensor):
        return image[..., :3].expand(rgb)
    return np.broadcast_to(image[..., :3], rgb)


def _borrow(array: Any, name: str) -> torch.Tensor:
    """By DLPack's protocol, the producer makes torch's current stream wait for the pixels."""
    try:
        return from_dlpack(array)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise SettingsError(f"{name} cannot be read by DLPack: {error}") from error


def _stated_order(array: Any) -> bool:
    """Whether it says that channels come first. DLPack does not tell, but DALI's tensors do."""
    layout = getattr(array, "layout", None)
    return callable(layout) and str(layout()).endswith("CHW")


def _channels_first(shape: tuple[int, ...], planar: bool) -> bool:
    return shape[0] in _CHANNELS and (planar or shape[2] not in _CHANNELS)
