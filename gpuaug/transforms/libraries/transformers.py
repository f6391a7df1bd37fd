"""Reads Hugging Face's image processors as gpuaug's steps. It never imports transformers.

A processor becomes a `ProcessorStart`, which holds all that is no step, and then its steps.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.layouts import Layout, Padded, Patches
from gpuaug.transforms.geometric.base import GeometricStep
from gpuaug.transforms.geometric.budgets import ResizeToArea, ResizeToPatches
from gpuaug.transforms.geometric.crops import CenterCrop
from gpuaug.transforms.geometric.resizes import Resize, ResizeByRule
from gpuaug.transforms.libraries.classes import library_class, overridden
from gpuaug.transforms.normalize import Normalize
from gpuaug.transforms.processor import ProcessorStart
from gpuaug.transforms.step import Step

_LIBRARY = "transformers."
_CLASS_NAME = re.compile(r"(\w+)ImageProcessor(?:Pil|Fast)?")

_COMMON_SETTINGS = """
    do_convert_rgb do_resize size default_to_square resample do_center_crop crop_size do_rescale
    rescale_factor do_normalize image_mean image_std do_pad pad_size data_format
"""
# Attributes that change nothing in the result, or only before the processor is built.
_IDLE_SETTINGS = """
    auto_map device disable_grouping image_processor_type image_seq_length input_data_format
    model_input_names processor_class return_tensors use_square_size
"""
# Qwen's Omni models keep these in the same file, so their image processor has them too.
_AUDIO_SETTINGS = """
    chunk_length dither feature_size hop_length n_fft n_samples nb_max_frames padding_side
    padding_value return_attention_mask sampling_rate
"""
# What AutoProcessor returns: the classes that only pass images on to their image processor.
_HOLDERS = """
    CLIPProcessor SiglipProcessor Siglip2Processor Qwen2VLProcessor Qwen2_5_VLProcessor
    Qwen3VLProcessor Qwen2_5OmniProcessor Qwen3OmniMoeProcessor
"""
_GIVE_STEPS = "give its steps as a list, as [gpuaug.Resize((224, 224)), gpuaug.Normalize()]"
_FILTERS = "nearest", "nearest-exact", "bilinear", "bicubic", "lanczos", "box"
_CONVNEXT_STRETCHES_FROM = 384


@dataclass(frozen=True)
class ResizeToEdges(ResizeByRule):
    """transformers' resize to a shortest_edge and a longest_edge."""

    shortest_edge: int
    longest_edge: int
    interpolation: Any

    def size_for(self, height: int, width: int) -> Size:
        short, long = sorted((height, width))
        side: float = self.shortest_edge
        if long / short * side > self.longest_edge:
            side = self.longest_edge * short / long
        if round(side) != short:
            short, long = round(side), int(side * long / short)
        return (long, short) if width < height else (short, long)


@dataclass(frozen=True)
class ResizeWithin(ResizeByRule):
    """transformers' resize to a max_height and a max_width."""

    max_height: int
    max_width: int
    interpolation: Any

    def size_for(self, height: int, width: int) -> Size:
        scale = min(self.max_height / height, self.max_width / width)
        return int(height * scale), int(width * scale)


def translate(item: Any) -> list[Step] | None:
    """The steps of an image processor, or of an object that holds one. None for anything else."""
    if not (kind := library_class(item, _LIBRARY)):
        return None
    try:
        steps = _steps(_held_by(item, kind) if hasattr(item, "image_processor") else item)
    except SettingsError as error:
        raise SettingsError(f"{type(item).__name__} cannot be fused: {error}") from None
    for step in steps:
        checks.settle(step, _written_as=type(item).__name__)
        if isinstance(step, GeometricStep):  # Users cannot move their steps into a processor.
            checks.settle(step, splits=True)
    return steps


def _held_by(holder: Any, kind: type) -> Any:
    processor = holder.image_processor
    advice = "If that is all that it does to images, give its image_processor as the transform."
    if kind.__name__ not in _HOLDERS.split() or overridden(holder, kind):
        raise SettingsError(f"it holds a {type(processor).__name__}, and is not known. {advice}")
    for name, value in getattr(holder, "images_kwargs", {}).items():
        if (own := getattr(processor, name, None)) != value:
            raise SettingsError(
                f"it uses {name}={value!r}, and its image_processor has {own!r}. Set that to the "
                "one you mean, and give the image_processor as the transform."
            )
    return processor


def _steps(processor: Any) -> list[Step]:
    model = _model_of(processor)
    family = _FAMILIES[model]
    _check_settings(processor, family.settings)
    geometry, layout = family.read(processor)
    start = ProcessorStart(layout, _lays_on_white(processor), detects=model == "Detr")
    return [start, *geometry, *_scaling(processor)]


def _model_of(processor: Any) -> str:
    """The start of the name of the known class that it behaves as."""
    for kind in type(processor).__mro__:
        match = kind.__module__.startswith(_LIBRARY) and _CLASS_NAME.fullmatch(kind.__name__)
        if match and match[1] in _FAMILIES:
            if changed := overridden(processor, kind):
                raise SettingsError(
                    f"it overrides {changed}. Use the plain {kind.__name__}, after a "
                    "gpuaug.PerImage with your own code."
                )
            return match[1]
    raise SettingsError(
        f"the known image processors are those of {', '.join(_FAMILIES)}. For any other, "
        f"{_GIVE_STEPS}."
    )


def _check_settings(processor: Any, own_settings: str) -> None:
    # Until processors got a backend, their crops, sizes and padding changed between releases.
    if not hasattr(processor, "backend"):
        raise SettingsError(f"it is too old. Upgrade transformers to 5.27, or {_GIVE_STEPS}.")
    known = f"{_COMMON_SETTINGS} {_IDLE_SETTINGS} {_AUDIO_SETTINGS} {own_settings}".split()
    for name, value in vars(processor).items():
        if name not in known and not name.startswith("_") and value is not None:
            raise SettingsError(
                f"its setting {name}={checks.shown(value)} is not known. If the images do not "
                f"depend on it, `del` the image processor's {name}."
            )
    if processor.data_format not in (None, "channels_first"):
        raise SettingsError('its data_format is not "channels_first". Set it to that.')


def _lays_on_white(processor: Any) -> bool:
    """Some releases drop the alpha instead, so the processor is shown a transparent pixel."""
    if not processor.do_convert_rgb:
        return False
    converted = processor.process_image(Image.new("RGBA", (2, 2)), do_convert_rgb=True)
    return bool(np.asarray(converted).any())


def _scaling(processor: Any) -> list[Step]:
    white = 255.0  # What the processor makes of level 255, before it normalizes.
    if processor.do_rescale:
        factor = processor.rescale_factor
        if not (checks.is_finite(factor) and factor > 0):
            raise SettingsError(f"rescale_factor must be above 0, not {factor!r}.")
        white *= factor
    if not processor.do_normalize:
        return [] if white == 1 else [Normalize([0], [1 / white])]
    mean, std = (
        [value / white for value in checks.numbers(name, getattr(processor, name))]
        for name in ("image_mean", "image_std")
    )
    return [Normalize(mean, std)]


def _size(processor: Any, name: str, *forms: str) -> dict[str, int]:
    """A size setting as a dict, whose keys must be those of one of the `forms`."""
    given: Any = getattr(processor, name)
    size = {}
    if hasattr(given, "get"):  # A dict, or the library's SizeDict.
        given = size = {key: value for key, value in dict(given).items() if value is not None}
    elif isinstance(given, int):
        is_square = name != "size" or processor.default_to_square
        size = {"height": given, "width": given} if is_square else {"shortest_edge": given}
    elif isinstance(given, list | tuple):
        size = dict(zip(("height", "width"), given, strict=False))
    if set(size) not in [set(form.split()) for form in forms]:
        wanted = ", or ".join(form.replace(" ", " and ") for form in forms)
        raise SettingsError(f"its {name} is {checks.shown(given)}, and must have {wanted}.")
    return {key: checks.integer(f"{name}'s {key}", value) for key, value in size.items()}


def _sides(processor: Any, name: str) -> Size:
    size = _size(processor, name, "height width")
    return size["height"], size["width"]


def _filter(processor: Any) -> str:
    resample = Image.Resampling.BILINEAR if processor.resample is None else processor.resample
    name = checks.filter_name(resample)
    # torchvision's InterpolationMode will do too, but its NEAREST is not Pillow's.
    is_mode = isinstance(resample, Enum) and name != "nearest"
    if not (isinstance(resample, int) or is_mode) or name not in _FILTERS:
        raise SettingsError(
            f"its resample is {name!r}. Set it to NEAREST, BILINEAR, BICUBIC, LANCZOS or BOX of "
            "PIL.Image.Resampling."
        )
    return str(name)


def _resize(processor: Any, *more_forms: str) -> list[Step]:
    if not processor.do_resize:
        return []
    forms = "height width", "shortest_edge longest_edge", "max_height max_width", *more_forms
    size = _size(processor, "size", *forms)
    interpolation = _filter(processor)
    if "longest_edge" in size:
        return [ResizeToEdges(**size, interpolation=interpolation)]
    if "max_height" in size:
        return [ResizeWithin(**size, interpolation=interpolation)]
    return [Resize(size.get("shortest_edge") or _sides(processor, "size"), interpolation)]


def _center_crop(processor: Any, size: Size) -> Step:
    """The two forms put the odd pixel of any padding on opposite sides."""
    return CenterCrop(size, rounding="trunc" if processor.backend == "torchvision" else "floor")


def _crop(processor: Any) -> list[Step]:
    if not processor.do_center_crop:
        return []
    return [_center_crop(processor, _sides(processor, "crop_size"))]


def _padding(processor: Any) -> Layout:
    if not processor.do_pad:
        return None
    return Padded(_sides(processor, "pad_size") if processor.pad_size else None)


def _plain(processor: Any) -> tuple[list[Step], Layout]:
    return [*_resize(processor, "shortest_edge"), *_crop(processor)], _padding(processor)


def _convnext(processor: Any) -> tuple[list[Step], Layout]:
    crops = _crop(processor)
    if not processor.do_resize:
        return crops, None
    side = _size(processor, "size", "shortest_edge")["shortest_edge"]
    if side >= _CONVNEXT_STRETCHES_FROM:
        return [Resize((side, side), _filter(processor)), *crops], None
    share = processor.crop_pct
    if not (checks.is_finite(share) and share > 0):
        raise SettingsError(f"crop_pct must be above 0, not {share!r}.")
    if crops and _sides(processor, "crop_size") != (side, side):
        raise SettingsError("do_center_crop crops again after crop_pct. Set it to False.")
    resize = Resize(int(side / share), _filter(processor))
    return [resize, _center_crop(processor, (side, side))], None


def _siglip2(processor: Any) -> tuple[list[Step], Layout]:
    side = checks.integer("patch_size", processor.patch_size)
    count = checks.integer("max_num_patches", processor.max_num_patches)
    layout = Patches(side, length=count)
    return [ResizeToPatches(side, count, _filter(processor))] if processor.do_resize else [], layout


def _qwen(processor: Any) -> tuple[list[Step], Layout]:
    layout = Patches(
        checks.integer("patch_size", processor.patch_size),
        merge=checks.integer("merge_size", processor.merge_size),
        frames=checks.integer("temporal_patch_size", processor.temporal_patch_size),
        channels_first=True,
    )
    if not processor.do_resize:
        return [], layout
    areas = _size(processor, "size", "shortest_edge longest_edge")
    resize = ResizeToArea(
        getattr(processor, "max_pixels", None) or areas["longest_edge"],
        min_pixels=getattr(processor, "min_pixels", None) or areas["shortest_edge"],
        multiple=layout.size * layout.merge,
        interpolation=_filter(processor),
    )
    return [resize], layout


def _detr(processor: Any) -> tuple[list[Step], Layout]:
    if processor.format != "coco_detection":
        raise SettingsError('its format is not "coco_detection". Set it to that.')
    if not processor.do_convert_annotations:
        raise SettingsError("its do_convert_annotations is off, and DETR needs that. Set it True.")
    return _resize(processor), _padding(processor)


class _Family(NamedTuple):
    read: Callable[[Any], tuple[list[Step], Layout]]  # Its geometric steps, and its layout.
    settings: str = ""  # Beside the common ones.


_FAMILIES = {
    "ViT": _Family(_plain),
    "CLIP": _Family(_plain),
    "Siglip": _Family(_plain),
    "Bit": _Family(_plain),  # DINOv2's
    "ConvNext": _Family(_convnext, "crop_pct"),
    "Siglip2": _Family(_siglip2, "patch_size max_num_patches"),
    "Qwen2VL": _Family(_qwen, "patch_size merge_size temporal_patch_size min_pixels max_pixels"),
    "Detr": _Family(_detr, "format do_convert_annotations"),
}
