"""Reads a pipeline of other libraries' transforms as gpuaug's steps.

Each library's file translates its own items. An item that none knows is wrapped, to be called for
each image, or else refused.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.values.step import Phase
from gpuaug.transforms.box_steps import BoxStep
from gpuaug.transforms.libraries import albumentations, open_clip, timm, torchvision, transformers
from gpuaug.transforms.libraries.items import FLOATS, TENSORS, Conversion, Twin
from gpuaug.transforms.normalize import Normalize
from gpuaug.transforms.per_image import Chain, PerImage, Wrapped, name_of, required_arguments
from gpuaug.transforms.processor import ProcessorStart, joined
from gpuaug.transforms.segments import split
from gpuaug.transforms.step import ON_THE_BATCH, AmbiguousInput, ImageType, Step
from gpuaug.transforms.to_rgb import ToRGB
from gpuaug.transforms.view_plan import ViewPlan

# For an item of its library, each returns the steps, Twins and Conversions that do the same, or
# raises SettingsError. For any other item it returns None. torchvision comes last, since the others
# derive classes from its own.
_TRANSLATORS: tuple[Callable[[Any], Sequence[Any] | None], ...] = (
    albumentations.translate,
    open_clip.translate,
    timm.translate,
    transformers.translate,
    torchvision.translate,
)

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
    return torchvision.is_group(item) or albumentations.is_group(item)


def flatten(items: Iterable[Any]) -> tuple[Any, ...]:
    """The items, with each nn.Sequential and torchvision Compose replaced by what it holds."""
    flat: list[Any] = []
    for item in items:
        is_open = torchvision.is_group(item)
        flat += flatten(getattr(item, "transforms", item)) if is_open else [item]
    return tuple(flat)


def check(item: Any, *, alone: bool = False) -> None:
    """Refuse what can be no step, wherever it stands. If `alone`, it is in no list or Compose."""
    if isinstance(item, type):
        raise SettingsError(f"transform holds the class {item.__name__}. Call it: add (...).")
    if isinstance(item, Step) or _translation(item) is not None:
        return
    if alone:
        _refuse_alone(item)
    _check_wrappable(item)


def convert(items: Sequence[Any], as_levels: bool) -> tuple[Step, ...]:
    """gpuaug's steps for a flat list that may mix them with other libraries'.

    A call ends a pass, so [ColorJitter, Lambda, RandomCrop] works only if its Lambda is called,
    even one that does nothing. A pipeline that is refused is therefore read again, with such calls.
    """
    items = _translated(items)
    try:
        return _checked_steps(items, as_levels)
    except SettingsError as error:
        with suppress(SettingsError):
            return _checked_steps(items, as_levels, refusal=str(error))
        raise


def _checked_steps(items: Sequence[Any], as_levels: bool, refusal: str = "") -> tuple[Step, ...]:
    # The first conversion tells what the steps before it are handed.
    reader = _PipelineReader(next(filter(None, map(_takes, items)), ImageType.UNKNOWN), refusal)
    converted = reader.read(items)
    if reader.image_type is ImageType.BYTES and not as_levels:
        raise SettingsError(
            "transform ends in uint8 tensors, and dtype asks for floats. Pass dtype=torch.uint8, "
            "or end it with ToDtype(torch.float32, scale=True). In albumentations, put ToFloat() "
            "before ToTensorV2."
        )
    steps = joined([*converted, *reader.scaling()])
    for segment in split(steps):
        ViewPlan(segment.steps, as_levels=False, incoming=segment.incoming)  # It checks the order.
    return steps


def _translation(item: Any) -> Sequence[Any] | None:
    translations = (translate(item) for translate in _TRANSLATORS)
    return next((found for found in translations if found is not None), None)


def _translated(items: Iterable[Any]) -> list[Any]:
    """The items, flat, with each that a library claims replaced by its translation."""
    translated: list[Any] = []
    for item in flatten(items):
        translation = _translation(item)
        translated += [item] if translation is None else translation
    return translated


def _takes(item: Any) -> ImageType | None:
    return item.takes if isinstance(item, Twin | Conversion) else None


def _runs_by_itself(item: Any) -> bool:
    """Whether `item` can be called on an 8-bit image, and returns one. gpuaug's steps cannot."""
    inner = flatten(getattr(item, "transforms", ()))
    if any(map(_takes, _translated(inner))) or {"MixUp", "CutMix"} & set(map(name_of, inner)):
        return False
    takes_image = callable(item) and albumentations.translate(item) is None
    return takes_image and all(map(_runs_by_itself, inner))


class _PipelineReader:
    """Converts a pipeline, and tracks the type of image that torchvision would hand each step."""

    def __init__(self, image_type: ImageType, refusal: str) -> None:
        """With a `refusal`, which says why they cannot be fused, optional Twins are called."""
        self._refusal = refusal
        self._box_steps: list[Step] = []  # Those inside the item that is being read.
        self.image_type = image_type
        self.range_is_assumed = image_type is ImageType.FLOATS
        self._tensors_are_assumed = image_type in TENSORS  # Only from what a later step takes.

    def read(self, items: Sequence[Any]) -> list[Step]:
        converted: list[Step] = []
        for item in items:
            self._box_steps = []
            steps = self._fused_or_wrapped(item)
            for step in *self._box_steps, *steps:
                converted = _followed_by(converted, step)
        return converted

    def read_nested(self, items: Iterable[Any]) -> list[Step]:
        inner = _translated(items)
        for item in inner:
            if _takes(item):
                raise SettingsError(f"it holds {name_of(item.item)}. Move that out of it.")
            if self._is_called(item):
                raise SettingsError(self._refusal)
            if not isinstance(item, Step | Twin):
                check(item)
                raise SettingsError(f"it holds {name_of(item)}.")
        steps = [step for item in inner for step in self._fused(item)]
        for step in steps:
            if isinstance(step, BoxStep):
                checks.settle(step, is_nested=True)
                self._box_steps.append(step)
        return [step for step in steps if not isinstance(step, BoxStep)]

    def _is_called(self, item: Any) -> bool:
        return bool(self._refusal) and isinstance(item, Twin) and item.is_optional

    def _fused_or_wrapped(self, item: Any) -> list[Step]:
        if self._is_called(item):
            return [_wrap(item.item, self.image_type, f"Without that call, {self._refusal}")]
        if not isinstance(item, Step | Twin | Conversion):
            if self._tensors_are_assumed:
                _refuse_unclear(item)
            return [_wrap(item, self.image_type)]
        try:
            return self._fused(item)
        except AmbiguousInput:
            raise
        except SettingsError as error:
            if not (isinstance(item, Twin) and item.may_be_called):
                raise
            if self.image_type in FLOATS or not _runs_by_itself(item.item):
                raise
            return [_wrap(item.item, self.image_type, str(error))]

    def _fused(self, item: Step | Twin | Conversion) -> list[Step]:
        written_as = item.name if isinstance(item, Step) else type(item.item).__name__
        try:
            found = [item] if isinstance(item, Step) else self._steps(item, written_as)
            return [placed for step in found for placed in self._place(step)]
        except SettingsError as error:
            raise type(error)(f"{written_as} cannot be fused: {error}") from None

    def _steps(self, item: Twin | Conversion, written_as: str) -> Sequence[Step]:
        if isinstance(item, Conversion):
            self._tensors_are_assumed = False
            self.image_type = item.gives(self.image_type)
            return []
        steps = item.read(self)
        for step in steps:
            if step.name != written_as:
                checks.settle(step, _written_as=written_as)
        return steps

    def scaling(self) -> list[Step]:
        """A Normalize that takes gpuaug's values from 1 to 255, if the pipeline's are unscaled."""
        return [Normalize([0], [1 / 255])] if self.image_type is ImageType.LEVELS else []

    def _place(self, step: Step) -> list[Step]:
        """The step, after any scaling that it needs."""
        if isinstance(step, PerImage) and self.image_type in FLOATS and not self.range_is_assumed:
            raise SettingsError(
                "it takes 8-bit images. Move it before ToTensor, ToDtype and Normalize, or "
                f"{ON_THE_BATCH}."
            )
        if isinstance(step, ProcessorStart):
            if self.image_type in FLOATS and not self.range_is_assumed:
                raise SettingsError(
                    "it takes 8-bit images, and scales them itself. Remove any ToTensor, ToDtype, "
                    "Normalize or processor before it, and leave its do_rescale on."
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


def _followed_by(steps: list[Step], step: Step) -> list[Step]:
    """The steps and one more. Neighbours share a call if they can, and no BoxStep parts them."""
    if not steps:
        return [step]
    *earlier, last = steps
    if isinstance(last, BoxStep) and isinstance(step, PerImage | ToRGB):
        return [*_followed_by(earlier, step), last]
    if isinstance(last, PerImage) and (both := last.joined(step)):
        return [*earlier, both]
    return [*steps, step]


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
    if image_type in FLOATS:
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
