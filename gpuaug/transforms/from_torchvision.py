"""Reads torchvision's transforms, v1 or v2, as gpuaug's steps. It never imports torchvision."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.values.step import Phase
from gpuaug.transforms import unknown_steps
from gpuaug.transforms.geometric.base import is_antialiased
from gpuaug.transforms.geometric.center_crop import CenterCrop
from gpuaug.transforms.geometric.resize import Resize
from gpuaug.transforms.normalize import Normalize
from gpuaug.transforms.per_image import PerImage, Wrapped, name_of
from gpuaug.transforms.reading import Held, Unclear, for_images
from gpuaug.transforms.step import TWINS, Step

_FLOATS = Held.LEVELS, Held.FLOATS
_TENSORS = Held.BYTES, *_FLOATS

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


def is_group(item: Any) -> bool:
    return _name(item) in _GROUPS


def flatten(items: Iterable[Any]) -> tuple[Any, ...]:
    """The items, with each Compose and nn.Sequential replaced by what it holds."""
    flat: list[Any] = []
    for item in items:
        flat += flatten(getattr(item, "transforms", item)) if is_group(item) else [item]
    return tuple(flat)


def check(item: Any, *, alone: bool = False) -> None:
    """Refuse what can be no step, wherever it stands. If `alone`, it is in no list or Compose."""
    if isinstance(item, type):
        raise SettingsError(f"transform holds the class {item.__name__}. Call it: add (...).")
    if isinstance(item, Step) or _name(item):
        return
    if alone:
        unknown_steps.refuse_alone(item)
    unknown_steps.check_wrappable(item)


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
    if changed and base.__name__ in (*_TAKES, *_GROUPS):  # It may well give floats.
        raise SettingsError(
            f"transform holds a {type(item).__qualname__} that overrides {changed[0]}, and such "
            f"code cannot be fused. Use the plain {base.__name__}, with the rest in a "
            f"gpuaug.PerImage, or {unknown_steps.ON_THE_BATCH}."
        )
    return "" if changed else base.__name__


def _runs_by_itself(item: Any) -> bool:
    """Whether calling it makes one 8-bit image of another. gpuaug's steps cannot be called."""
    inner = flatten(getattr(item, "transforms", ()))
    names = {_name(each) for each in inner} | {type(each).__name__ for each in inner}
    if names & {*_TAKES, "MixUp", "CutMix"}:
        return False
    return callable(item) and all(map(_runs_by_itself, inner))


class _Reader:
    """Goes down a pipeline, keeping track of what torchvision would hold at each step."""

    def __init__(self, held: Held) -> None:
        self.held = held
        self.range_is_assumed = held is Held.FLOATS
        self._tensors_are_assumed = held in _TENSORS  # Only from what a later step takes.

    def read(self, items: Sequence[Any]) -> list[Step]:
        converted: list[Step] = []
        for item in items:
            for step in self._fused_or_wrapped(item):
                last = converted[-1] if converted else None
                if (
                    isinstance(step, Wrapped)
                    and isinstance(last, Wrapped)
                    and step.takes == last.takes
                ):
                    converted[-1] = last.followed_by(step)
                else:
                    converted.append(step)
        return converted

    def read_nested(self, items: Iterable[Any]) -> list[Step]:
        inner = flatten(items)
        for item in inner:
            check(item)
            if _name(item) in _TAKES:
                raise SettingsError(f"it holds {_name(item)}. Move that out of it.")
            if not (isinstance(item, Step) or _name(item)):
                raise SettingsError(f"it holds {name_of(item)}.")
        return [step for item in inner for step in self._fused(item)]

    def _fused_or_wrapped(self, item: Any) -> list[Step]:
        name = _name(item)
        if not (name or isinstance(item, Step)):
            if self._tensors_are_assumed:
                unknown_steps.refuse_unclear(item)
            return [unknown_steps.wrap(item, self.held)]
        try:
            return self._fused(item)
        except Unclear:
            raise
        except SettingsError as error:
            changes_pixels = name in TWINS and TWINS[name].phase is Phase.PIXEL
            if not changes_pixels or self.held in _FLOATS or not _runs_by_itself(item):
                raise
            return [unknown_steps.wrap(item, self.held, str(error))]

    def _fused(self, item: Any) -> list[Step]:
        try:
            found = [item] if isinstance(item, Step) else self._named_steps(item)
            return [placed for step in found for placed in self._place(step)]
        except SettingsError as error:
            raise type(error)(f"{type(item).__name__} cannot be fused: {error}") from None

    def scaling(self) -> list[Step]:
        """gpuaug's values run to 1, so unscaled floats are a Normalize that multiplies by 255."""
        return [Normalize([0], [1 / 255])] if self.held is Held.LEVELS else []

    def _place(self, step: Step) -> list[Step]:
        """The step, after any scaling that it needs."""
        if isinstance(step, PerImage) and self.held in _FLOATS and not self.range_is_assumed:
            raise SettingsError(
                "it takes 8-bit images. Move it before ToTensor, ToDtype and Normalize, or "
                f"{unknown_steps.ON_THE_BATCH}."
            )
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

    def _named_steps(self, item: Any) -> list[Step]:
        steps = self._steps(_name(item), item)
        for step in steps:
            if step.name != type(item).__name__:
                checks.settle(step, _written_as=type(item).__name__)
        return steps

    def _steps(self, name: str, item: Any) -> list[Step]:
        if name in TWINS:
            return [TWINS[name].from_twin(name, item, self)]
        if name == "ImageClassification":
            return self._preset(item)
        if name not in _IDLE:
            self._tensors_are_assumed = False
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
            if held in _FLOATS or item.mode not in (None, "RGB"):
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
