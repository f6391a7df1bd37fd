"""Reads albumentations' pipelines. Their steps are called for each image, and scaling is fused."""

import copy
import random
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.transforms.libraries.classes import library_class, plain_name
from gpuaug.transforms.libraries.items import Twin, to_floats, to_tensor
from gpuaug.transforms.normalize import Normalize
from gpuaug.transforms.per_image import Chain, PerImage, name_of, required_arguments
from gpuaug.transforms.step import ON_THE_BATCH, Step

_MODULE = "albumentations."
_CONVERSIONS = "Normalize", "ToFloat", "ToTensorV2"  # Their results are no 8-bit arrays.
# These look for boxes or a mask, and do not say so in `targets_as_params`.
_NEED_TARGETS = (
    "AtLeastOneBBoxRandomCrop",
    "BBoxSafeRandomCrop",
    "ConstrainedCoarseDropout",
    "CropNonEmptyMaskIfExists",
)
_BOX_FILTERS = "min_area", "min_width", "min_height", "max_accept_ratio"


@dataclass(frozen=True, repr=False)
class Albumented(PerImage):
    """Steps of albumentations. They keep their generators and draws, so each thread has a copy."""

    function: Chain  # A copy of the user's steps, which is never called.

    def __repr__(self) -> str:
        return f"PerImage({', '.join(map(name_of, self.function.steps))})"

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def name(self) -> str:
        """The steps that move pixels, if any do, since errors about targets are for those."""
        steps = [step for each in self.function.steps for step in _leaves(each)]
        named = [step for step in steps if _moves_pixels(step)] or steps
        return f"albumentations' {' and '.join(dict.fromkeys(map(name_of, named)))}"

    def joined(self, later: Step) -> Step | None:
        if not isinstance(later, Albumented):
            return None
        chain = Chain(self.function.steps + later.function.steps)
        return Albumented(chain, "numpy", moves_pixels=self.moves_pixels or later.moves_pixels)

    def _call(self, image: Any, seeds: list[int]) -> Any:
        own = self._by_thread
        if not hasattr(own, "steps"):
            own.steps = copy.deepcopy(self.function.steps)
        generator = np.random.default_rng(seeds)
        python_generator = random.Random(generator.bytes(16))
        for step in own.steps:
            step.set_random_state(generator, python_generator)
            image = step(image=image)["image"]
        return image

    @cached_property
    def _by_thread(self) -> threading.local:
        return threading.local()


def owns(item: Any) -> bool:
    """A subclass that takes its image as an argument, and not by keyword, is a plain function."""
    return library_class(item, _MODULE) is not None and not required_arguments(item)


def is_group(item: Any) -> bool:
    return _is_a(item, "Compose") and owns(item)


def translate(item: Any) -> Sequence[Any] | None:
    is_wrapped = isinstance(item, PerImage)
    pipeline = item.function if is_wrapped else item
    if not owns(pipeline):
        return None
    if not hasattr(pipeline, "set_random_state"):
        _refuse(pipeline, "its release draws from global generators. Install albumentations 2")
    return _items(pipeline, may_move=item.moves_pixels if is_wrapped else True)


def _items(step: Any, may_move: bool) -> list[Any]:
    name = plain_name(step, _MODULE)
    _check_box_filters(step)
    if name in ("Compose", "Sequential") and step.p >= 1:
        return [item for each in step.transforms for item in _items(each, may_move)]
    if name in _CONVERSIONS and step.p >= 1:
        return _conversion(name, step)
    for leaf in _leaves(step):
        _check_callable(leaf)
    moves_pixels = may_move and any(map(_moves_pixels, _leaves(step)))
    return [Twin(step, lambda _: [Albumented(_copied(step), "numpy", moves_pixels=moves_pixels)])]


def _conversion(name: str, step: Any) -> list[Any]:
    if name == "ToTensorV2":
        return [to_tensor(step)]
    if name == "ToFloat":
        if step.max_value in (None, 255):
            return [to_floats(step, scale=True)]
        mean, std = [0.0], [step.max_value]
    elif step.normalization == "standard":
        mean = [step.max_pixel_value * each for each in checks.numbers("mean", step.mean)]
        std = [step.max_pixel_value * each for each in checks.numbers("std", step.std)]
    else:
        problem = f"normalization={step.normalization!r} depends on each image's values"
        _refuse(step, f"{problem}. Give it a mean and std in place of that, or {ON_THE_BATCH}")
    return [to_floats(step, scale=False), Twin(step, lambda _: [Normalize(mean, std)])]


def _copied(step: Any) -> Chain:
    try:
        own = copy.deepcopy(step)
    except TypeError as error:
        raise SettingsError(
            f"each thread needs a copy of it, and copying raised {error!r}. Keep that object "
            "outside the step."
        ) from error
    own.processors = {}  # They would ask for boxes and their labels.
    return Chain((own,))


def _leaves(step: Any) -> Iterator[Any]:
    if not _is_a(step, "BaseCompose"):
        yield step
        return
    for each in step.transforms:
        yield from _leaves(each)


def _is_a(step: Any, name: str) -> bool:
    return any(k.__name__ == name and k.__module__.startswith(_MODULE) for k in type(step).__mro__)


def _moves_pixels(step: Any) -> bool:
    """Whether albumentations might change a mask or a box along with the image."""
    return not _is_a(step, "ImageOnlyTransform") and plain_name(step, _MODULE) != "NoOp"


def _check_callable(step: Any) -> None:
    """Refuse a step that cannot make an 8-bit image of an image alone."""
    if any(_is_a(step, name) for name in _CONVERSIONS):
        _refuse(
            step,
            "it is a subclass, is in a ReplayCompose, or acts on only some images. Put the plain "
            "step at the end, with p=1, in a plain Compose whose p is 1 too",
        )
    if any(_is_a(step, name) for name in _NEED_TARGETS):
        _refuse(step, "it needs boxes or a mask, and gets only the image. Take it out")
    if _is_a(step, "ToGray") and step.num_output_channels != 3:
        remedy = "End the pipeline before it, and pass [pipeline, gpuaug.Grayscale(), later steps]"
        _refuse(step, f"its result must be RGB. {remedy}")
    if needed := [name for name in step.targets_as_params if name != "image"]:
        _refuse(step, f"it needs {needed[0]!r}, and gets only the image. Take it out")


def _check_box_filters(step: Any) -> None:
    if boxes := getattr(step, "processors", {}).get("bboxes"):
        for name in _BOX_FILTERS:
            if getattr(boxes.params, name, None):
                problem = f"it gets no boxes, so its {name} would drop none"
                _refuse(step, f"{problem}. Leave that out, and give Boxes a min_size or min_area")


def _refuse(step: Any, reason: str) -> NoReturn:
    raise SettingsError(f"albumentations' {name_of(step)} cannot be used: {reason}.")
