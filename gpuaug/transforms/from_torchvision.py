"""Reads torchvision's transforms, v1 or v2, as gpuaug's steps. It never imports torchvision."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import fields
from enum import Enum
from types import FunctionType
from typing import Any

import torch

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.transforms import steps
from gpuaug.transforms.colour import steps as colour
from gpuaug.transforms.steps import Step


class _Held(Enum):
    """What torchvision would hand to a step. Some of its steps act differently on each."""

    UNKNOWN = "Pillow images or tensors"
    PILLOW = "Pillow images"
    BYTES = "uint8 tensors"
    LEVELS = "floats from 0 to 255"
    FLOATS = "float tensors"


_TENSORS = _Held.BYTES, _Held.LEVELS, _Held.FLOATS

# Steps that have a namesake here, whose fields are attributes of torchvision's.
_TWINS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(steps.Resize, steps.CenterCrop, steps.RandomCrop, steps.RandomResizedCrop),
        *(steps.RandomHorizontalFlip, steps.RandomVerticalFlip, steps.Normalize),
        *(colour.ColorJitter, colour.RandomGrayscale, colour.GaussianBlur, colour.RandomSolarize),
    )
}
# The first of these in a pipeline tells what the steps before it are handed.
_TAKES = {
    "ToTensor": _Held.PILLOW,
    "PILToTensor": _Held.PILLOW,
    "ToImage": _Held.UNKNOWN,
    "ToPILImage": _Held.UNKNOWN,
    "MaybeToTensor": _Held.UNKNOWN,
    "MaybePILToTensor": _Held.UNKNOWN,
    "ImageClassification": _Held.UNKNOWN,  # What a model's weights.transforms() returns.
    "ToDtype": _Held.BYTES,
    "ConvertImageDtype": _Held.BYTES,
    "Normalize": _Held.FLOATS,
}
_IDLE = "RGB", "ToPureTensor", "Identity"
_GROUPS = "Compose", "Sequential"
_TIMM_CROP = "RandomResizedCropAndInterpolation"
_KNOWN = {*_TWINS, *_TAKES, *_IDLE, *_GROUPS, _TIMM_CROP, "Grayscale", "RandomApply"}

_MODULES = "torchvision.transforms.", "torch.nn.modules.", "timm.data.transforms"
_HARMLESS = "__init__", "__repr__", "__str__", "extra_repr"

# Given a whole batch, one of torchvision's random steps draws once for all of its images.
_ON_THE_BATCH = "Take it out, and apply it to each of the batch's images in the training loop"
_ADVICE = {
    "Lambda": f"Images are RGB already, if that is what it does. {_ON_THE_BATCH}",
    "function": f"Images are decoded and RGB already, if that is what it does. {_ON_THE_BATCH}",
    "Pad": "Give the padding to RandomCrop, or use a CenterCrop that is larger than the image",
    "FiveCrop": "Make several crops of an image with gpuaug.Views",
    "TenCrop": "Make several crops of an image with gpuaug.Views",
    "list": "For several views, wrap the lists in gpuaug.Views. Otherwise join them into one",
}
# MoCo, SimCLR, BYOL and DINO bring classes of their own, which only their names give away.
_LOOKALIKES = {
    "blur": "Use gpuaug.GaussianBlur, in a RandomApply if it has a probability",
    "solariz": "Use gpuaug.RandomSolarize",
    "crops|multicrop|view|pair|dino|simclr": "If it makes several images, use gpuaug.Views",
}


def is_group(item: Any) -> bool:
    return _name(item) in _GROUPS


def flatten(items: Iterable[Any]) -> tuple[Any, ...]:
    """The items, with each Compose and nn.Sequential replaced by what it holds."""
    flat: list[Any] = []
    for item in items:
        flat += flatten(getattr(item, "transforms", item)) if is_group(item) else [item]
    return tuple(flat)


def check(item: Any) -> None:
    """Refuse what is no step that can be fused, wherever it stands."""
    if isinstance(item, type):
        raise SettingsError(f"transform holds the class {item.__name__}. Call it: add (...).")
    if not (isinstance(item, Step) or _name(item) in _KNOWN):
        kind = type(item)
        what = f"a {kind.__module__}.{kind.__qualname__}"
        if isinstance(item, FunctionType):
            what = f"{item.__name__}, a function"
        alike = (tip for word, tip in _LOOKALIKES.items() if re.search(word, kind.__name__, re.I))
        advice = _ADVICE.get(kind.__name__) or next(alike, _ON_THE_BATCH)
        raise SettingsError(f"transform holds {what}, which cannot be fused. {advice}.")


def convert(items: Sequence[Any]) -> tuple[Step, ...]:
    """gpuaug's steps for a flat list that may mix them with torchvision's."""
    reader = _Reader(next((_TAKES[n] for n in map(_name, items) if n in _TAKES), _Held.UNKNOWN))
    converted = reader.read(items)
    if reader.held is _Held.BYTES:
        raise SettingsError(
            "transform ends in uint8 tensors, and a fused pass makes floats. End it with "
            "ToDtype(torch.float32, scale=True) for 0 to 1, or without scale for 0 to 255."
        )
    return (*converted, *reader.scaling())


def _name(item: Any) -> str:
    """The library class that `item` behaves as, or "". A subclass may only set arguments."""
    ancestry = type(item).__mro__
    base = next((kind for kind in ancestry if kind.__module__.startswith(_MODULES)), object)
    if base.__name__ not in _KNOWN:
        return ""
    own = [vars(kind) for kind in ancestry if kind not in base.__mro__]
    changed = [
        name
        for members in (*own, vars(item))
        for name, member in members.items()
        if name not in _HARMLESS and callable(inherited := getattr(base, name, None))
        # v2 copies get_params into every subclass.
        if getattr(member, "__func__", member) is not inherited
    ]
    if getattr(item, "_forward_hooks", None) or getattr(item, "_forward_pre_hooks", None):
        changed.append("its result, with a hook")
    if changed:
        raise SettingsError(
            f"transform holds a {type(item).__qualname__} that overrides {changed[0]}, and such "
            f"code cannot be fused. Use the plain {base.__name__}, and do the rest on the batch."
        )
    return base.__name__


class _Reader:
    """Goes down a pipeline, keeping track of what torchvision would hold at each step."""

    def __init__(self, held: _Held) -> None:
        self.held = held
        self._assumed = held is _Held.FLOATS  # No step makes them, so their range is a guess.

    def read(self, items: Sequence[Any]) -> list[Step]:
        converted: list[Step] = []
        for item in items:
            check(item)
            try:
                found = [item] if isinstance(item, Step) else self._steps(_name(item), item)
                converted += [placed for step in found for placed in self._place(step)]
            except SettingsError as error:
                raise SettingsError(f"{type(item).__name__} cannot be fused: {error}") from None
        return converted

    def scaling(self) -> list[Step]:
        """gpuaug's values run to 1, so unscaled floats are a Normalize that multiplies by 255."""
        return [steps.Normalize([0], [1 / 255])] if self.held is _Held.LEVELS else []

    def _place(self, step: Step) -> list[Step]:
        if isinstance(step, colour.ColourStep) and self.held is _Held.LEVELS:
            raise SettingsError(
                f"it would get {self.held.value}, and takes 1 for white. Move it before ToDtype."
            )
        if not isinstance(step, steps.Normalize):
            return [step]
        scaling, self.held = self.scaling(), _Held.FLOATS
        return [*scaling, step]

    def _steps(self, name: str, item: Any) -> list[Step]:
        if name in _TWINS:
            return [self._twin(_TWINS[name], item)]
        if name == "RandomApply":
            inner = flatten(item.transforms)
            if changes := [found for found in map(_name, inner) if found in _TAKES]:
                raise SettingsError(f"it holds {changes[0]}. Move that out of it.")
            return [colour.RandomApply(self.read(inner), item.p)]  # type: ignore[arg-type]
        if name == "Grayscale":
            if item.num_output_channels != 3:
                raise SettingsError("a batch has three channels. Pass num_output_channels=3.")
            return [colour.RandomGrayscale(1.0)]
        if name == _TIMM_CROP:
            if isinstance(item.interpolation, Sequence):
                raise SettingsError('it draws a filter. Pass interpolation="bicubic".')
            self._smooth(item.interpolation, antialias=True)
            return [steps.RandomResizedCrop(item.size, item.scale, item.ratio, item.interpolation)]
        if name == "ImageClassification":
            if self.held is _Held.LEVELS:
                raise SettingsError(f"it would get {self.held.value}. Remove the ToDtype.")
            smooth = self._smooth(item.interpolation, item.antialias)
            resize = steps.Resize(item.resize_size, item.interpolation, antialias=smooth)
            return [resize, steps.CenterCrop(item.crop_size), steps.Normalize(item.mean, item.std)]
        if name not in _IDLE:
            self.held = self._after(name, item)
        return []

    def _twin(self, kind: Any, item: Any) -> Any:
        settings = {field.name: getattr(item, field.name) for field in fields(kind)}
        if "antialias" in settings:
            settings["antialias"] = self._smooth(item.interpolation, item.antialias)
        if kind is steps.RandomCrop:
            settings["fill"] = _for_images(item.fill)
            if item.padding and any(".v2." in base.__module__ for base in type(item).__mro__):
                left, right, top, bottom = item.padding  # v2 keeps it in an order of its own.
                settings["padding"] = left, top, right, bottom
        if kind is colour.RandomSolarize:
            settings["threshold"] = self._threshold(item.threshold)
        if kind is steps.Normalize and self.held in (_Held.PILLOW, _Held.BYTES):
            raise SettingsError(
                f"it would get {self.held.value}, which torchvision refuses too. Put ToTensor, or "
                "ToDtype(torch.float32, scale=True), before it."
            )
        if kind is steps.Normalize and self._assumed and min(checks.numbers("std", item.std)) > 1:
            raise SettingsError(
                "its std is for values up to 255, and nothing before it makes those. Divide mean "
                "and std by 255, or put ToImage and ToDtype(torch.float32) before it."
            )
        return kind(**settings)

    def _smooth(self, interpolation: Any, antialias: bool | None) -> bool:
        """Whether a resize is antialiased. Pillow's always is, whatever it was asked."""
        bicubic = steps.Resize(1, interpolation).filter.cubic
        if bicubic and self.held in (_Held.LEVELS, _Held.FLOATS):
            raise SettingsError(
                f"on {self.held.value}, bicubic overshoots black and white, and a fused pass "
                "clamps. Resize first, and then convert with ToTensor or ToDtype."
            )
        if not antialias and self.held is _Held.UNKNOWN:
            raise SettingsError(
                f"antialias={antialias} holds for tensors and not for Pillow images, and "
                "nothing says which it gets. Pass antialias=True, or put ToImage before it."
            )
        return bool(antialias) or self.held is _Held.PILLOW

    def _threshold(self, threshold: float) -> float:
        """gpuaug's reads a number below 1 as a share of white, and one above 1 as a level."""
        if self.held is _Held.FLOATS:
            if threshold > 1:
                raise SettingsError(
                    f"threshold={threshold} is above every value of {self.held.value}. Divide it "
                    "by 255, or move the step before ToTensor or ToDtype."
                )
            return 255 if threshold == 1 else threshold
        if 0 < threshold <= 1 and self.held is _Held.UNKNOWN:
            raise SettingsError(
                f"threshold={threshold} depends on whether white is 1 or 255, and nothing says "
                "which. Give it as a level, such as 128, or put ToTensor before it."
            )
        return threshold / 255 if threshold <= 1 else threshold

    def _after(self, name: str, item: Any) -> _Held:
        """What a step that only converts hands on."""
        held, tensor = self.held, self.held in _TENSORS
        if name in ("ToDtype", "ConvertImageDtype"):
            return self._cast(_for_images(item.dtype), getattr(item, "scale", True))
        if name == "ToPILImage":
            if held in (_Held.LEVELS, _Held.FLOATS) or item.mode not in (None, "RGB"):
                raise SettingsError("it would round the values or change their mode. Remove it.")
            return _Held.PILLOW
        if tensor and name in ("ToTensor", "PILToTensor"):
            raise SettingsError(f"it takes Pillow images, and would get {held.value}. Remove it.")
        if tensor:
            return held
        return _Held.FLOATS if name in ("ToTensor", "MaybeToTensor") else _Held.BYTES

    def _cast(self, dtype: Any, scale: bool) -> _Held:
        if dtype is None or (dtype == torch.uint8 and self.held is _Held.BYTES):
            return self.held
        if dtype != torch.float32 or self.held not in _TENSORS:
            raise SettingsError(
                f"it would turn {self.held.value} into {dtype}. Convert tensors to torch.float32 "
                "here, and pass dtype= to the Dataset or Augment for float16 or bfloat16."
            )
        if self.held is _Held.BYTES:
            return _Held.FLOATS if scale else _Held.LEVELS
        return self.held


def _for_images(setting: Any) -> Any:
    """v2 takes some settings as a dict by the type of the input."""
    if not isinstance(setting, dict):
        return setting
    named = [v for k, v in setting.items() if getattr(k, "__name__", "") in ("Image", "Tensor")]
    found = named or [setting.get("others")]
    if any(value != found[0] for value in found):
        raise SettingsError(f"{setting} treats images by their type. Give one value for all.")
    return found[0]
