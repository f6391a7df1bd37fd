"""Reads torchvision's transforms, v1 or v2, as gpuaug's steps. It never imports torchvision."""

import re
from collections.abc import Iterable, Sequence
from types import FunctionType
from typing import Any

import torch

from gpuaug.core.errors import SettingsError
from gpuaug.core.step import Phase
from gpuaug.transforms.geometric.base import is_antialiased
from gpuaug.transforms.geometric.center_crop import CenterCrop
from gpuaug.transforms.geometric.resize import Resize
from gpuaug.transforms.normalize import Normalize
from gpuaug.transforms.reading import Held, for_images
from gpuaug.transforms.step import TWINS, Step

_TENSORS = Held.BYTES, Held.LEVELS, Held.FLOATS

# The first of these in a pipeline tells what the steps before it are handed.
_TAKES = {
    "ToTensor": Held.PILLOW,
    "PILToTensor": Held.PILLOW,
    "ToImage": Held.UNKNOWN,
    "ToPILImage": Held.UNKNOWN,
    "MaybeToTensor": Held.UNKNOWN,
    "MaybePILToTensor": Held.UNKNOWN,
    "ImageClassification": Held.UNKNOWN,  # What a model's weights.transforms() returns.
    "ToDtype": Held.BYTES,
    "ConvertImageDtype": Held.BYTES,
    "Normalize": Held.FLOATS,
}
_IDLE = "RGB", "ToPureTensor", "Identity"  # They change nothing in an RGB image.
_GROUPS = "Compose", "Sequential"
_KNOWN = {*_TAKES, *_IDLE, *_GROUPS}  # Beside these, each step names its own twins.

_MODULES = "torchvision.transforms.", "torch.nn.modules.", "timm.data."
# What a subclass may override and still behave as its base.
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
    if not (isinstance(item, Step) or _name(item)):
        kind = type(item)
        what = f"a {kind.__module__}.{kind.__qualname__}"
        if isinstance(item, FunctionType):
            what = f"{item.__name__}, a function"
        alike = (tip for word, tip in _LOOKALIKES.items() if re.search(word, kind.__name__, re.I))
        advice = _ADVICE.get(kind.__name__) or next(alike, _ON_THE_BATCH)
        raise SettingsError(f"transform holds {what}, which cannot be fused. {advice}.")


def convert(items: Sequence[Any], as_levels: bool) -> tuple[Step, ...]:
    """gpuaug's steps for a flat list that may mix them with torchvision's."""
    inputs = (_TAKES[name] for name in map(_name, items) if name in _TAKES)
    reader = _Reader(next(inputs, Held.UNKNOWN))
    converted = reader.read(items)
    if reader.held is Held.BYTES and not as_levels:
        raise SettingsError(
            "transform ends in uint8 tensors, and dtype asks for floats. Pass dtype=torch.uint8, "
            "or end it with ToDtype(torch.float32, scale=True)."
        )
    return (*converted, *reader.scaling())


def _name(item: Any) -> str:
    """The library class that `item` behaves as, or "". A subclass may only set arguments."""
    ancestry = type(item).__mro__
    base = next((kind for kind in ancestry if kind.__module__.startswith(_MODULES)), object)
    if base.__name__ not in _KNOWN and base.__name__ not in TWINS:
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

    def __init__(self, held: Held) -> None:
        self.held = held
        self.range_is_assumed = held is Held.FLOATS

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

    def read_nested(self, items: Iterable[Any]) -> list[Step]:
        inner = flatten(items)
        if conversions := [name for name in map(_name, inner) if name in _TAKES]:
            raise SettingsError(f"it holds {conversions[0]}. Move that out of it.")
        return self.read(inner)

    def scaling(self) -> list[Step]:
        """gpuaug's values run to 1, so unscaled floats are a Normalize that multiplies by 255."""
        return [Normalize([0], [1 / 255])] if self.held is Held.LEVELS else []

    def _place(self, step: Step) -> list[Step]:
        """The step, after any scaling that it needs."""
        if step.phase is Phase.PIXEL and self.held is Held.LEVELS:
            raise SettingsError(
                f"it would get {self.held.value}, and takes 1 for white. Move it before ToDtype."
            )
        if step.phase is not Phase.NORMALIZED:
            return [step]
        if self.held is not Held.LEVELS and not isinstance(step, Normalize):
            return [step]
        scaling = self.scaling()
        self.held = Held.FLOATS
        return [*scaling, step]

    def _steps(self, name: str, item: Any) -> list[Step]:
        if name in TWINS:
            return [TWINS[name].from_twin(name, item, self)]
        if name == "ImageClassification":
            return self._preset(item)
        if name not in _IDLE:
            self.held = self._after(name, item)
        return []

    def _preset(self, item: Any) -> list[Step]:
        if self.held is Held.LEVELS:
            raise SettingsError(f"it would get {self.held.value}. Remove the ToDtype.")
        antialias = is_antialiased(item.interpolation, item.antialias, self.held)
        return [
            Resize(item.resize_size, item.interpolation, antialias=antialias),
            CenterCrop(item.crop_size),
            Normalize(item.mean, item.std),
        ]

    def _after(self, name: str, item: Any) -> Held:
        """What a step that only converts hands on."""
        held = self.held
        tensor = held in _TENSORS
        if name in ("ToDtype", "ConvertImageDtype"):
            return self._cast(for_images(item.dtype), getattr(item, "scale", True))
        if name == "ToPILImage":
            if held in (Held.LEVELS, Held.FLOATS) or item.mode not in (None, "RGB"):
                raise SettingsError("it would round the values or change their mode. Remove it.")
            return Held.PILLOW
        if tensor and name in ("ToTensor", "PILToTensor"):
            raise SettingsError(f"it takes Pillow images, and would get {held.value}. Remove it.")
        if tensor:
            return held
        return Held.FLOATS if name in ("ToTensor", "MaybeToTensor") else Held.BYTES

    def _cast(self, dtype: Any, scale: bool) -> Held:
        if dtype is None or (dtype == torch.uint8 and self.held is Held.BYTES):
            return self.held
        if dtype != torch.float32 or self.held not in _TENSORS:
            raise SettingsError(
                f"it would turn {self.held.value} into {dtype}. Convert tensors to torch.float32 "
                "here, and pass dtype= to the Dataset or Augment for float16 or bfloat16."
            )
        if self.held is Held.BYTES:
            return Held.FLOATS if scale else Held.LEVELS
        return self.held
