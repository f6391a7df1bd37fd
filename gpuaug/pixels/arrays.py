"""Reads the decoded images that users hold: tensors, arrays and Pillow images."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import torch
from PIL import Image
from torch.utils.dlpack import from_dlpack

from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.values.geometry import Shapes, shapes_of
from gpuaug.core.values.record import Raster
from gpuaug.pixels.pillow_images import values_of
from gpuaug.pixels.rgb import Converter, blend

# [H, W, 3] images. A batch that is one tensor stays one, which spares Python for each image.
Pictures = list[Any] | torch.Tensor

_CHANNELS = (1, 3, 4)
_DEEP_TYPES = ("float", "bfloat", "int16", "uint16", "int32", "uint32", "int64", "uint64")


def images_of(batch: Any, converter: Converter) -> Pictures:
    """The RGB of each image in a 4-D batch or in a sequence, such as DALI's TensorList."""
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
        first = _channels_last(tensor[0], "images[0]", planar)
        whole = first.as_strided((len(tensor), *first.shape), (tensor.stride(0), *first.stride()))
        if _needs_look_at_alpha(whole, "images", converter):
            for i, image in enumerate(whole):
                _converted(image.permute(2, 0, 1), f"images[{i}]", converter)
        return cast(torch.Tensor, _three_channels(whole, converter.background))
    return [_rgb(tensor[i], f"images[{i}]", planar, converter) for i in range(len(tensor))]


def held_image(image: Any, name: str, *, allow_deep: bool = True) -> Any:
    """What a source keeps of an image: [H, W, 3] on the host, or a Raster if ToRGB has a say.

    Without `allow_deep`, an array must be uint8.
    Raises SettingsError for what is no image, and Fault for one that Pillow misreads.
    """
    if isinstance(image, Image.Image):
        if 0 in image.size:
            raise SettingsError(f"{name} has no pixels: its size is {image.size}.")
        return values_of(image)
    bands = _channels_last(image, name, None, allow_deep=allow_deep)
    if isinstance(bands, torch.Tensor):
        bands = (bands.float() if bands.dtype == torch.bfloat16 else bands).numpy(force=True)
    if bands.dtype != np.uint8:
        if bands.shape[2] == 4:
            raise SettingsError(
                f"{name} has four {bands.dtype} bands, and only in uint8 is the fourth taken for "
                "alpha. Keep three of them, or convert it to uint8."
            )
        return Raster(bands, white=None)
    if bands.shape[2] == 4:
        return Raster(bands[..., :3], bands[..., 3:])
    return _three_channels(bands, None)


def _rgb(image: Any, name: str, planar: bool | None, converter: Converter) -> Any:
    if isinstance(image, Image.Image):
        return _converted(image, name, converter)
    bands = _channels_last(image, name, planar)
    if _needs_look_at_alpha(bands, name, converter):
        _converted(bands.permute(2, 0, 1) if torch.is_tensor(bands) else bands, name, converter)
    return _three_channels(bands, converter.background)


def _needs_look_at_alpha(bands: Any, name: str, converter: Converter) -> bool:
    """Whether there is transparency that ToRGB says nothing of.

    On a GPU, ToRGB must say. To read the alpha there, the host would wait for the training stream.
    """
    if bands.shape[-1] != 4 or converter.background is not None or converter.drop_extras:
        return False
    if isinstance(bands, torch.Tensor) and not bands.is_cpu:
        raise SettingsError(
            f"{name} has an alpha band on {bands.device}. Begin the transform with "
            "gpuaug.ToRGB(background=255), or with ToRGB(drop_extras=True) for the stored colours."
        )
    return bool(bands[..., 3].min() < 255)


def _converted(image: Any, name: str, converter: Converter) -> Any:
    try:
        return converter.pixels(held_image(image, name))
    except Fault as fault:
        raise SettingsError(f"{name} {fault.problem}. {fault.advice}.") from None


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


def _channels_last(image: Any, name: str, planar: bool | None, *, allow_deep: bool = False) -> Any:
    """A [H, W, C] view of a tensor or array.

    Where both readings fit, a tensor is [C, H, W], as in torchvision, and an array is [H, W, C],
    unless `planar` says otherwise. Another library's array becomes a tensor on the same memory.
    """
    if _is_borrowed(image):
        planar = _stated_order(image)
        image = _borrow(image, name)
    if not isinstance(image, np.ndarray | torch.Tensor):
        raise SettingsError(f"{name} must be a tensor, array or Pillow image, not {type(image)}.")
    kind = image.dtype.name if isinstance(image, np.ndarray) else str(image.dtype)
    kind = kind.removeprefix("torch.")
    if kind != "uint8" and not (allow_deep and kind.startswith(_DEEP_TYPES)):
        raise SettingsError(
            f"{name} must be uint8, with values 0 to 255, not {image.dtype}. Convert it, as "
            "(image * 255).round().byte() does a tensor of 0 to 1."
        )
    shape = tuple(image.shape)
    planar = isinstance(image, torch.Tensor) if planar is None else planar
    if len(shape) == 2:
        image = image[..., None]
    elif len(shape) == 3 and _channels_first(shape, planar):
        order = 1, 2, 0
        image = image.permute(order) if isinstance(image, torch.Tensor) else image.transpose(order)
    if image.ndim != 3 or image.shape[2] not in _CHANNELS or 0 in shape:
        raise SettingsError(f"{name} must be [3, H, W], [H, W, 3] or grey, not {list(shape)}.")
    return image


def _three_channels(image: Any, background: tuple[int, int, int] | None) -> Any:
    """The RGB of a channels-last image or batch. It is a view, unless alpha is blended."""
    if image.shape[-1] == 3:
        return image
    if image.shape[-1] == 4 and background is not None:
        return _on_background(image, background)
    rgb = (*image.shape[:-1], 3)
    if isinstance(image, torch.Tensor):
        return image[..., :3].expand(rgb)
    return np.broadcast_to(image[..., :3], rgb)


def _on_background(image: Any, background: tuple[int, int, int]) -> Any:
    """Blend channel by channel, since a background tensor would have to be copied to a GPU."""
    is_tensor = isinstance(image, torch.Tensor)
    alpha = image[..., 3].int() if is_tensor else image[..., 3].astype(np.int32)
    channels = [blend(image[..., i], alpha, level) for i, level in enumerate(background)]
    return torch.stack(channels, -1).byte() if is_tensor else np.stack(channels, -1).astype("u1")


def _borrow(array: Any, name: str) -> torch.Tensor:
    """A tensor on the same memory. By DLPack, the producer makes torch's stream wait for it."""
    try:
        return from_dlpack(array)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise SettingsError(f"{name} cannot be read by DLPack: {error}") from error


def _stated_order(array: Any) -> bool:
    """Whether the array says that channels come first. Only DALI's tensors tell."""
    layout = getattr(array, "layout", None)
    return callable(layout) and str(layout()).endswith("CHW")


def _channels_first(shape: tuple[int, ...], planar: bool) -> bool:
    return shape[0] in _CHANNELS and (planar or shape[2] not in _CHANNELS)
