"""Reads timm's own transforms, from 0.4 on. The rest of its pipelines are torchvision's."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import torch

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.transforms.erasing import RandomErasing
from gpuaug.transforms.geometric.base import is_antialiased
from gpuaug.transforms.geometric.budgets import ResizeToPatches
from gpuaug.transforms.geometric.crops import CenterCrop
from gpuaug.transforms.geometric.keep_ratio import ResizeKeepRatio
from gpuaug.transforms.geometric.resizes import RandomResizedCrop
from gpuaug.transforms.libraries.classes import plain_name
from gpuaug.transforms.libraries.items import (
    TENSORS,
    Conversion,
    Twin,
    optional,
    to_floats,
    to_tensor,
)
from gpuaug.transforms.policies.timm import FULL, TimmPolicy
from gpuaug.transforms.retouch.warp import interpolation_of
from gpuaug.transforms.step import ImageType, Reader, Step, fill_of


def translate(item: Any) -> Sequence[Any] | None:
    name = plain_name(item, "timm.data.", unwrappable=("MaybeToTensor", "MaybePILToTensor"))
    if name == "MaybeToTensor":
        return [Conversion(item, lambda given: given if given in TENSORS else ImageType.FLOATS)]
    if name == "ToTensor" and item.dtype == torch.float32:
        return [to_floats(item, scale=False)]  # Unlike torchvision's.
    if name == "MaybePILToTensor":
        return [to_tensor(item)]
    if name == "RandomResizedCropAndInterpolation":
        return [Twin(item, lambda reader: [_resized_crop(item, reader)])]
    if name in ("RandAugment", "AutoAugment"):
        return [Twin(item, lambda _: [_policy(name, item)], may_be_called=True)]
    if name == "RandomErasing":
        return [Twin(item, lambda reader: [_erasing(item).for_type(reader.image_type)])]
    if name in ("ResizeToSequence", "RandomResizedCropToSequence"):
        return [optional(item, lambda reader: _to_sequence(item, reader))]
    if name == "Patchify":
        raise SettingsError(
            "transform holds timm's Patchify, and the Dataset cuts patches itself. Leave it out, "
            f"and pass layout=gpuaug.Patches({item.patch_size[0]}, length=max_seq_len)."
        )
    return translate_fitting(name, item)


def translate_fitting(name: str, item: Any) -> Sequence[Any] | None:
    """The two steps that fit an image into a size, which open_clip has copied."""
    if name == "ResizeKeepRatio" and not (item.random_scale_prob or item.random_aspect_prob):
        return [optional(item, lambda reader: [_resize_keeping_ratio(item, reader)])]
    if name == "CenterCropOrPad" and getattr(item, "padding_mode", "constant") == "constant":
        return [optional(item, lambda reader: [_crop_or_pad(item, reader)])]
    return None


def _resize_keeping_ratio(item: Any, reader: Reader) -> Step:
    is_antialiased(item.interpolation, True, reader.image_type)  # It refuses what would differ.
    return ResizeKeepRatio(item.size, item.longest, item.interpolation)


def _crop_or_pad(item: Any, reader: Reader) -> Step:
    return CenterCrop(item.size, fill=fill_of(item, reader.image_type))


def _resized_crop(item: Any, reader: Reader) -> Step:
    smooth = is_antialiased(item.interpolation, True, reader.image_type)
    return RandomResizedCrop(
        item.size, item.scale, item.ratio, item.interpolation, antialias=smooth
    )


def _to_sequence(item: Any, reader: Reader) -> list[Step]:
    """NaFlex's resize, after its random crop if it has one."""
    crops = hasattr(item, "attempts")
    height, width = (item.patch_h, item.patch_w) if crops else checks.size("patch", item.patch_size)
    if height != width or not item.divisible_by_patch:
        raise SettingsError("its images are not made of whole, square patches.")
    if crops and (item.final_scale_range or item.attempts != 10):
        raise SettingsError("it has a final_scale_range or attempts of its own.")
    is_antialiased(item.interpolation, True, reader.image_type)  # It refuses what would differ.
    resize = ResizeToPatches(height, item.max_seq_len, item.interpolation, max_scale=item.max_ratio)
    return [RandomResizedCrop(None, item.scale, item.ratio), resize] if crops else [resize]


def _erasing(item: Any) -> RandomErasing:
    if item.num_splits > 1:
        raise SettingsError("num_splits spares a part of the batch. Leave it out.")
    return RandomErasing(
        p=item.probability,
        scale=(item.min_area, item.max_area),
        ratio=[math.exp(end) for end in item.log_aspect_ratio],
        value="random" if item.per_pixel else "random_color" if item.rand_color else 0,
        count=(item.min_count, item.max_count),
    )


def _policy(name: str, item: Any) -> Step:
    picking: dict[str, Any]
    if name == "AutoAugment":
        if len({len(group) for group in item.policy}) != 1:
            raise SettingsError("its sub-policies differ in length.")
        operations = [operation for group in item.policy for operation in group]
        picking = {"layers": len(item.policy[0]), "in_groups": True}
    else:
        operations = item.ops
        weights = item.choice_weights
        weights = None if weights is None else checks.numbers("choice_weights", list(weights))
        picking = {"layers": item.num_layers, "weights": weights}
    settings = [_settings_of(operation) for operation in operations]
    if any(own != settings[0] for own in settings):
        raise SettingsError("its operations have different hparams.")
    candidates = tuple((_name_of(each), each.prob, each.magnitude) for each in operations)
    return TimmPolicy(candidates=candidates, **picking, **settings[0])


def _settings_of(operation: Any) -> dict[str, Any]:
    """TimmPolicy's settings, as read from one of timm's AugmentOps."""
    if type(operation).__name__ != "AugmentOp":
        raise SettingsError(f"it holds a {type(operation).__name__}.")
    filters = sorted(
        {interpolation_of(each) for each in checks.items(operation.kwargs["resample"])}
    )
    if len(filters) > 1 and filters != ["bicubic", "bilinear"]:
        raise SettingsError(f"its warps choose among {filters}.")
    return {
        "spread": operation.magnitude_std,
        "most": getattr(operation, "magnitude_max", None) or FULL,  # 0.4 has none.
        "shift_pixels": operation.hparams.get("translate_const", 0),
        "shift_share": operation.hparams.get("translate_pct", 0.45),
        "interpolation": "random" if len(filters) > 1 else filters[0],
        "fill": operation.kwargs["fillcolor"],
    }


def _name_of(operation: Any) -> str:
    """timm 0.4 keeps only the two functions that it has looked up by an operation's name."""
    if hasattr(operation, "name"):
        return str(operation.name)
    module = sys.modules[type(operation).__module__]
    for name, function in module.NAME_TO_OP.items():
        if (function, module.LEVEL_TO_ARG[name]) == (operation.aug_fn, operation.level_fn):
            return str(name)
    raise SettingsError("it holds an operation that is not one of timm's.")
