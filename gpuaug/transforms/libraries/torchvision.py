"""Reads torchvision's transforms, v1 or v2. A step reads its own `twins`."""

from collections.abc import Sequence
from functools import partial
from types import FunctionType
from typing import Any

import torch

from gpuaug.core.errors import SettingsError
from gpuaug.core.values.step import Phase
from gpuaug.transforms.box_steps import BoxStep
from gpuaug.transforms.geometric.base import is_antialiased
from gpuaug.transforms.geometric.crops import CenterCrop
from gpuaug.transforms.geometric.resizes import Resize
from gpuaug.transforms.libraries.classes import plain_name
from gpuaug.transforms.libraries.items import FLOATS, TENSORS, Conversion, Twin, optional, to_tensor
from gpuaug.transforms.normalize import Normalize
from gpuaug.transforms.step import TWINS, ImageType, Reader, Step, for_images

_MODULES = "torchvision.transforms.", "torch.nn.modules."
_GROUPS = "Compose", "Sequential"
_CASTS = "ToDtype", "ConvertImageDtype"
_FROM_PILLOW = {"ToTensor": ImageType.FLOATS, "PILToTensor": ImageType.BYTES}
_PRESET = "ImageClassification"  # What a model's weights.transforms() returns.
_UNWRAPPABLE = {*_GROUPS, *_CASTS, *_FROM_PILLOW, _PRESET, "ToImage", "ToPILImage", "Normalize"}
# They change nothing in an RGB image, and a Boxes target always clamps.
_IDLE = "RGB", "ToPureTensor", "Identity", "ClampBoundingBoxes"
_IDENTITY = (lambda image: image).__code__


def is_group(item: Any) -> bool:
    return plain_name(item, *_MODULES, unwrappable=_GROUPS) in _GROUPS


def translate(item: Any) -> Sequence[Any] | None:
    name = plain_name(item, *_MODULES, unwrappable=_UNWRAPPABLE)
    if name in _IDLE:
        return []
    if _is_identity(item.lambd if name == "Lambda" else item):
        return [optional(item)]
    if name in TWINS:
        step = TWINS[name]
        takes = ImageType.FLOATS if name == "Normalize" else None
        may_be_called = step.phase is Phase.PIXEL
        return [
            Twin(item, lambda reader: [step.from_twin(name, item, reader)], takes, may_be_called)
        ]
    if name == _PRESET:
        return [Twin(item, partial(_preset, item), ImageType.UNKNOWN)]
    if name == "ConvertBoundingBoxFormat":
        return [Twin(item, lambda _: [BoxStep(format=item.format)])]
    if name == "SanitizeBoundingBoxes":
        min_area = getattr(item, "min_area", 1.0)  # Since 0.19.
        return [Twin(item, lambda _: [BoxStep(min_size=item.min_size, min_area=min_area)])]
    if name in _FROM_PILLOW:
        return [Conversion(item, partial(_from_pillow, _FROM_PILLOW[name]), ImageType.PILLOW)]
    if name in _CASTS:
        return [Conversion(item, partial(_cast, item), ImageType.BYTES)]
    if name == "ToPILImage":
        return [Conversion(item, partial(_to_pillow, item))]
    return [to_tensor(item)] if name == "ToImage" else None


def mask_fills(item: Any) -> list[Any]:
    """The fills that a step states for a Mask, as v2.Pad(4, fill={tv_tensors.Mask: 0}) does."""
    fill = getattr(item, "fill", None)
    by_type = fill.items() if isinstance(fill, dict) else ()
    return [value for kind, value in by_type if getattr(kind, "__name__", "") == "Mask"]


def _is_identity(function: Any) -> bool:
    """Whether its whole code is to return its one argument."""
    if not isinstance(function, FunctionType):
        return False
    code = function.__code__
    return (code.co_code, code.co_argcount, code.co_kwonlyargcount) == (_IDENTITY.co_code, 1, 0)


def _preset(item: Any, reader: Reader) -> list[Step]:
    if reader.image_type is ImageType.LEVELS:
        raise SettingsError(f"it would get {reader.image_type.value}. Remove the ToDtype.")
    antialias = is_antialiased(item.interpolation, item.antialias, reader.image_type)
    return [
        Resize(item.resize_size, item.interpolation, antialias=antialias),
        CenterCrop(item.crop_size),
        Normalize(item.mean, item.std),
    ]


def _from_pillow(result: ImageType, given: ImageType) -> ImageType:
    if given in TENSORS:
        raise SettingsError(f"it takes Pillow images, and would get {given.value}. Remove it.")
    return result


def _to_pillow(item: Any, given: ImageType) -> ImageType:
    if given in FLOATS or item.mode not in (None, "RGB"):
        raise SettingsError("it would round the values or change their mode. Remove it.")
    return ImageType.PILLOW


def _cast(item: Any, given: ImageType) -> ImageType:
    dtype = for_images(item.dtype)
    if dtype is None or (dtype == torch.uint8 and given is ImageType.BYTES):
        return given
    if dtype != torch.float32 or given not in TENSORS:
        raise SettingsError(
            f"it would turn {given.value} into {dtype}. Convert tensors to torch.float32 here, and "
            "pass dtype= to the Dataset or Augment for float16 or bfloat16."
        )
    if given is ImageType.BYTES:
        return ImageType.FLOATS if getattr(item, "scale", True) else ImageType.LEVELS
    return given
