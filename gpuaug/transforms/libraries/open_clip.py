"""Reads the transforms of open_clip's image_transform that are neither torchvision's nor timm's."""

from collections.abc import Sequence
from typing import Any

from gpuaug.core.errors import SettingsError
from gpuaug.transforms.colour.containers import RandomApply
from gpuaug.transforms.libraries import timm
from gpuaug.transforms.libraries.classes import plain_name
from gpuaug.transforms.libraries.items import optional, to_floats

_MODULE = "open_clip.transform"


def translate(item: Any) -> Sequence[Any] | None:
    name = plain_name(item, _MODULE, unwrappable=("MaybeToTensor",))
    if (name == "MaybeConvertMode" and item.mode == "RGB") or _converts_to_rgb(item):
        return [optional(item)]
    if name == "MaybeToTensor":
        return [to_floats(item, scale=True)]
    if name in ("color_jitter", "gray_scale"):
        return [optional(item, lambda r: [RandomApply(r.read_nested([item.transf]), item.p)])]
    if name in ("NaFlexTransformFactory", "NaFlexEvalTransformFactory"):
        first = ".transforms[0]" if "Eval" in name else ""  # The second is Patchify.
        raise SettingsError(
            f"transform holds open_clip's {name}, which makes transforms. Pass factory(max_seq_len,"
            f" patch_size){first}, with layout=gpuaug.Patches(patch_size, length=max_seq_len)."
        )
    return timm.translate_fitting(name, item)


def _converts_to_rgb(item: Any) -> bool:
    """Whether it is the function that older releases have in the place of MaybeConvertMode."""
    found = getattr(item, "__module__", None), getattr(item, "__name__", None)
    return found == (_MODULE, "_convert_to_rgb")
