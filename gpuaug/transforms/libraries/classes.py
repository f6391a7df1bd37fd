"""Tells which of a library's classes an object behaves as, without importing that library."""

from collections.abc import Container
from typing import Any

from gpuaug.core.errors import SettingsError
from gpuaug.transforms.step import ON_THE_BATCH

# What a subclass may override and still behave as its base.
_HARMLESS = "__init__", "__repr__", "__str__", "extra_repr"


def library_class(item: Any, *modules: str) -> type | None:
    """The item's nearest class from a module whose name starts with one of `modules`."""
    return next((kind for kind in type(item).__mro__ if kind.__module__.startswith(modules)), None)


def overridden(item: Any, base: type) -> str:
    """What of `base` the item, or a subclass, has replaced. "" if it only sets arguments."""
    own = [vars(kind) for kind in type(item).__mro__ if kind not in base.__mro__]
    for members in (*own, vars(item)):
        for name, member in members.items():
            inherited = getattr(base, name, None)
            # torchvision's v2 copies get_params into every subclass.
            is_same = getattr(member, "__func__", member) is inherited
            if callable(inherited) and not is_same and name not in _HARMLESS:
                return str(name)
    if getattr(item, "_forward_hooks", None) or getattr(item, "_forward_pre_hooks", None):
        return "its result, with a hook"
    return ""


def plain_name(item: Any, *modules: str, unwrappable: Container[str] = ()) -> str:
    """The name of the library class that `item` behaves as, or "".

    A change to one of the `unwrappable` classes is refused, since it may well give floats.
    """
    base = library_class(item, *modules)
    if base is None:
        return ""
    changed = overridden(item, base)
    if changed and base.__name__ in unwrappable:
        raise SettingsError(
            f"transform holds a {type(item).__qualname__} that overrides {changed}, and such code "
            f"cannot be fused. Use the plain {base.__name__}, with the rest in a gpuaug.PerImage, "
            f"or {ON_THE_BATCH}."
        )
    return "" if changed else base.__name__
