"""What becomes of an item of a transform that no step of gpuaug's can stand for."""

import re
from typing import Any, NoReturn

from gpuaug.core.errors import SettingsError
from gpuaug.transforms.per_image import Chain, Wrapped, name_of, required_arguments
from gpuaug.transforms.reading import Held

# Given a whole batch, one of torchvision's random steps draws once for all of its images.
ON_THE_BATCH = (
    "end the transform before it, and apply it and any later Normalize to each of the batch's "
    "images in the training loop"
)

# What does not make one image of one image, by its class's name. MoCo, SimCLR and DINO bring
# classes of their own, which only their names give away.
_REFUSED = {
    "^(FiveCrop|TenCrop)$": "Make several crops of an image with gpuaug.Views",
    "^(list|tuple)$": "For several views, wrap the lists in gpuaug.Views. Otherwise join them",
    "^(MixUp|CutMix|FastCollateMixup)$": "Take it out, and pass it to the Dataset as mix=",
    "(?-i:Crops|View|Pair)|multicrop|dino|simclr": (
        "If it makes several images, use gpuaug.Views. Otherwise wrap it in gpuaug.PerImage"
    ),
}
_FASTER = {
    "blur": "gpuaug.GaussianBlur is fused, also in a RandomApply.",
    "solariz": "gpuaug.RandomSolarize is fused.",
    "lambda|rgb": "Images are decoded and RGB already, if that is all it does.",
}


def check_wrappable(item: Any) -> None:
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


def refuse_alone(item: Any) -> NoReturn:
    """A whole transform that is one callable mostly ends in floats, or makes several views."""
    check_wrappable(item)
    _refuse(item, "Give its steps as a list, or if it returns one 8-bit image, use gpuaug.PerImage")


def refuse_unclear(item: Any) -> NoReturn:
    _refuse(
        item,
        "A later step takes tensors, and nothing says whether this one makes them. If it does, use "
        "torchvision's ToTensor or PILToTensor in its place. Otherwise wrap it in gpuaug.PerImage",
    )


def wrap(item: Any, held: Held, reason: str = "") -> Wrapped:
    """`reason` says why a step that is known cannot be fused."""
    if held in (Held.LEVELS, Held.FLOATS):
        _refuse(
            item,
            f"It would get {held.value}. If it can take 8-bit images, move it before ToTensor, "
            f"ToDtype and Normalize. Otherwise {ON_THE_BATCH}",
        )
    remark = reason or _look_up(_FASTER, name_of(item))
    takes = "tensor" if held is Held.BYTES else "pil"
    return Wrapped(Chain((item,)), takes, remarks=(remark,) if remark else ())


def _look_up(table: dict[str, str], name: str) -> str:
    return next((text for pattern, text in table.items() if re.search(pattern, name, re.I)), "")


def _refuse(item: Any, advice: str) -> NoReturn:
    kind = type(item)
    what = f"a {kind.__module__}.{kind.__qualname__}"
    if kind.__name__ == "function":
        what = f"{item.__name__}, a function"
    raise SettingsError(f"transform holds {what}, which cannot be fused. {advice}.")
