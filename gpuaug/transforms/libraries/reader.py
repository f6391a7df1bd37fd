"""Reads torchvision's transforms, v1 or v2, as gpuaug's steps. It never imports torchvision.

An item that no step stands for is wrapped, to be called for each image, or else refused.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import torch

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.values.step import Phase
from gpuaug.transforms.geometric.base import is_antialiased
from gpuaug.transforms.geometric.crops import CenterCrop
from gpuaug.transforms.geometric.resizes import Resize
from gpuaug.transforms.libraries import transformers
from gpuaug.transforms.libraries.classes import library_class, overridden
from gpuaug.transforms.normalize import Normalize
from gpuaug.transforms.per_image import Chain, PerImage, Wrapped, name_of, required_arguments
from gpuaug.transforms.processor import ProcessorStart, joined
from gpuaug.transforms.step import ON_THE_BATCH, TWINS, AmbiguousInput, ImageType, Step, for_images

# Each library's `translate`. For an item of that library it returns the steps, or other items, that
# do the same, or raises SettingsError. For any other item it returns None.
_TRANSLATORS: tuple[Callable[[Any], Sequence[Any] | None], ...] = (transformers.translate,)

_FLOATS = ImageType.LEVELS, ImageType.FLOATS
_TENSORS = ImageType.BYTES, *_FLOATS

# The first of these in a pipeline tells what the steps before it are handed.
_TAKES = {
    "ToTensor": ImageType.PILLOW,
    "PILToTensor": ImageType.PILLOW,
    "ToImage": ImageType.UNKNOWN,
    "ToPILImage": ImageType.UNKNOWN,
    "MaybeToTensor": ImageType.UNKNOWN,
    "MaybePILToTensor": ImageType.UNKNOWN,
    "ImageClassification": ImageType.UNKNOWN,  # What a model's weights.transforms() returns.
    "ToDtype": ImageType.BYTES,
    "ConvertImageDtype": ImageType.BYTES,
    "Normalize": ImageType.FLOATS,
}
_FOR_BOXES = "ConvertBoundingBoxFormat", "SanitizeBoundingBoxes", "ClampBoundingBoxes"
_IDLE = "RGB", "ToPureTensor", "Identity", *_FOR_BOXES  # They change nothing in an RGB image.
_GROUPS = "Compose", "Sequential"
_KNOWN = {*_TAKES, *_IDLE, *_GROUPS}  # Beside these, each step names its own twins.

_MODULES = "torchvision.transforms.", "torch.nn.modules.", "timm.data."

# Advice for transforms that do not return one image, by a pattern of their class's name. MoCo,
# SimCLR and DINO bring classes of their own, which only their names give away.
_REFUSED = {
    "^(FiveCrop|TenCrop)$": "Make several crops of an image with gpuaug.Views",
    "^(list|tuple)$": "For several views, wrap the lists in gpuaug.Views. Otherwise join them",
    "^(MixUp|CutMix|FastCollateMixup)$": "Take it out, and pass it to the Dataset as mix=",
    "(?-i:Crops|View|Pair)|multicrop|dino|simclr": (
        "If it makes several images, use gpuaug.Views. Otherwise wrap it in gpuaug.PerImage"
    ),
}
# Advice for transforms that are called for each image, though a fused step may do.
_FASTER = {
    "blur": "gpuaug.GaussianBlur is fused, also in a RandomApply.",
    "solariz": "gpuaug.RandomSolarize is fused.",
    "lambda|rgb": "Images are decoded and RGB already, if that is all it does.",
}


def is_group(item: Any) -> bool:
    return _name(item) in _GROUPS


def is_for_boxes(item: Any) -> bool:
    """Whether it does to boxes what a Boxes target does, if their settings agree."""
    return any(kind.__name__ in _FOR_BOXES for kind in type(item).__mro__)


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
    if isinstance(item, Step) or _translation(item) is not None or _name(item):
        return
    if alone:
        _refuse_alone(item)
    _check_wrappable(item)


def convert(items: Sequence[Any], as_levels: bool) -> tuple[Step, ...]:
    """gpuaug's steps for a flat list that may mix them with torchvision's."""
    items = _translated(items)
    inputs = (_TAKES[name] for name in map(_name, items) if name in _TAKES)
    reader = _PipelineReader(next(inputs, ImageType.UNKNOWN))
    converted = reader.read(items)
    if reader.image_type is ImageType.BYTES and not as_levels:
        raise SettingsError(
            "transform ends in uint8 tensors, and dtype asks for floats. Pass dtype=torch.uint8, "
            "or end it with ToDtype(torch.float32, scale=True)."
        )
    return joined([*converted, *reader.scaling()])


def _translation(item: Any) -> Sequence[Any] | None:
    translations = (translate(item) for translate in _TRANSLATORS)
    return next((found for found in translations if found is not None), None)


def _translated(items: Iterable[Any]) -> list[Any]:
    """The items, flat, with each that a library claims replaced by its translation."""
    translated: list[Any] = []
    for item in flatten(items):
        translation = _translation(item)
        translated += [item] if translation is None else _translated(translation)
    return translated


def _name(item: Any) -> str:
    """The library class that `item` behaves as, or "". A subclass may only set arguments."""
    base = library_class(item, *_MODULES) or object
    if base.__name__ not in _KNOWN and base.__name__ not in TWINS:
        return ""
    changed = overridden(item, base)
    if changed and base.__name__ in (*_TAKES, *_GROUPS):  # It may well give floats.
        raise SettingsError(
            f"transform holds a {type(item).__qualname__} that overrides {changed}, and such "
            f"code cannot be fused. Use the plain {base.__name__}, with the rest in a "
            f"gpuaug.PerImage, or {ON_THE_BATCH}."
        )
    return "" if changed else base.__name__


def _runs_by_itself(item: Any) -> bool:
    """Whether `item` can be called on an 8-bit image, and returns one. gpuaug's steps cannot."""
    inner = flatten(getattr(item, "transforms", ()))
    names = {_name(each) for each in inner} | {type(each).__name__ for each in inner}
    if names & {*_TAKES, "MixUp", "CutMix"}:
        return False
    return callable(item) and all(map(_runs_by_itself, inner))


class _PipelineReader:
    """Converts a pipeline, and tracks the type of image that torchvision would hand each step."""

    def __init__(self, image_type: ImageType) -> None:
        self.image_type = image_type
        self.range_is_assumed = image_type is ImageType.FLOATS
        self._tensors_are_assumed = image_type in _TENSORS  # Only from what a later step takes.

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
        inner = _translated(items)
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
                _refuse_unclear(item)
            return [_wrap(item, self.image_type)]
        try:
            return self._fused(item)
        except AmbiguousInput:
            raise
        except SettingsError as error:
            changes_pixels = name in TWINS and TWINS[name].phase is Phase.PIXEL
            if not changes_pixels or self.image_type in _FLOATS or not _runs_by_itself(item):
                raise
            return [_wrap(item, self.image_type, str(error))]

    def _fused(self, item: Any) -> list[Step]:
        try:
            found = [item] if isinstance(item, Step) else self._named_steps(item)
            return [placed for step in found for placed in self._place(step)]
        except SettingsError as error:
            name = item.name if isinstance(item, Step) else type(item).__name__
            raise type(error)(f"{name} cannot be fused: {error}") from None

    def scaling(self) -> list[Step]:
        """A Normalize that takes gpuaug's values from 1 to 255, if the pipeline's are unscaled."""
        return [Normalize([0], [1 / 255])] if self.image_type is ImageType.LEVELS else []

    def _place(self, step: Step) -> list[Step]:
        """The step, after any scaling that it needs."""
        if isinstance(step, PerImage) and self.image_type in _FLOATS and not self.range_is_assumed:
            raise SettingsError(
                "it takes 8-bit images. Move it before ToTensor, ToDtype and Normalize, or "
                f"{ON_THE_BATCH}."
            )
        if isinstance(step, ProcessorStart):
            if self.image_type in _FLOATS and not self.range_is_assumed:
                raise SettingsError(
                    "it takes 8-bit images, and scales them itself. Remove the ToTensor or ToDtype "
                    "before it, and leave its do_rescale on."
                )
            self.image_type = ImageType.FLOATS
        if step.phase is Phase.PIXEL and self.image_type is ImageType.LEVELS:
            raise SettingsError(
                f"it would get {self.image_type.value}, and takes 1 for white. Move it before "
                "ToDtype."
            )
        if step.phase is not Phase.NORMALIZED:
            return [step]
        if self.image_type is not ImageType.LEVELS and not isinstance(step, Normalize):
            return [step]
        scaling = self.scaling()
        self.image_type = ImageType.FLOATS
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
            self.image_type = self._after(name, item)
        return []

    def _preset(self, item: Any) -> list[Step]:
        if self.image_type is ImageType.LEVELS:
            raise SettingsError(f"it would get {self.image_type.value}. Remove the ToDtype.")
        antialias = is_antialiased(item.interpolation, item.antialias, self.image_type)
        return [
            Resize(item.resize_size, item.interpolation, antialias=antialias),
            CenterCrop(item.crop_size),
            Normalize(item.mean, item.std),
        ]

    def _after(self, name: str, item: Any) -> ImageType:
        """The type of image after a step that only converts it."""
        image_type = self.image_type
        tensor = image_type in _TENSORS
        if name in ("ToDtype", "ConvertImageDtype"):
            return self._cast(for_images(item.dtype), getattr(item, "scale", True))
        if name == "ToPILImage":
            if image_type in _FLOATS or item.mode not in (None, "RGB"):
                raise SettingsError("it would round the values or change their mode. Remove it.")
            return ImageType.PILLOW
        if tensor and name in ("ToTensor", "PILToTensor"):
            raise SettingsError(
                f"it takes Pillow images, and would get {image_type.value}. Remove it."
            )
        if tensor:
            return image_type
        return ImageType.FLOATS if name in ("ToTensor", "MaybeToTensor") else ImageType.BYTES

    def _cast(self, dtype: Any, scale: bool) -> ImageType:
        if dtype is None or (dtype == torch.uint8 and self.image_type is ImageType.BYTES):
            return self.image_type
        if dtype != torch.float32 or self.image_type not in _TENSORS:
            raise SettingsError(
                f"it would turn {self.image_type.value} into {dtype}. Convert tensors to "
                "torch.float32 here, and pass dtype= to the Dataset or Augment for float16 or "
                "bfloat16."
            )
        if self.image_type is ImageType.BYTES:
            return ImageType.FLOATS if scale else ImageType.LEVELS
        return self.image_type


def _check_wrappable(item: Any) -> None:
    if advice := _look_up(_REFUSED, type(item).__name__):
        _refuse(item, advice)
    if not callable(item):
        _refuse(item, "Give steps, such as gpuaug.RandomResizedCrop(224), or functions of an image")
    if len(arguments := required_arguments(item)) > 1:
        _refuse(
            item,
            f"It needs ({', '.join(arguments)}). Pass masks and boxes as targets=, or for a random "
            "generator, wrap it in gpuaug.PerImage",
        )


def _refuse_alone(item: Any) -> NoReturn:
    """Refuse a whole transform that is one callable. Most end in floats, or make several views."""
    _check_wrappable(item)
    _refuse(item, "Give its steps as a list, or if it returns one 8-bit image, use gpuaug.PerImage")


def _refuse_unclear(item: Any) -> NoReturn:
    _refuse(
        item,
        "A later step takes tensors, and nothing says whether this one makes them. If it does, use "
        "torchvision's ToTensor or PILToTensor in its place. Otherwise wrap it in gpuaug.PerImage",
    )


def _wrap(item: Any, image_type: ImageType, reason: str = "") -> Wrapped:
    """A step that calls `item` for each image. `reason` says why a known one cannot be fused."""
    if image_type in (ImageType.LEVELS, ImageType.FLOATS):
        _refuse(
            item,
            f"It would get {image_type.value}. If it can take 8-bit images, move it before "
            f"ToTensor, ToDtype and Normalize. Otherwise {ON_THE_BATCH}",
        )
    remark = reason or _look_up(_FASTER, name_of(item))
    takes = "tensor" if image_type is ImageType.BYTES else "pil"
    return Wrapped(Chain((item,)), takes, remarks=(remark,) if remark else ())


def _look_up(table: dict[str, str], name: str) -> str:
    return next((text for pattern, text in table.items() if re.search(pattern, name, re.I)), "")


def _refuse(item: Any, advice: str) -> NoReturn:
    kind = type(item)
    what = f"a {kind.__module__}.{kind.__qualname__}"
    if kind.__name__ == "function":
        what = f"{item.__name__}, a function"
    raise SettingsError(f"transform holds {what}, which cannot be fused. {advice}.")
