"""Views, and how the forms that a `transform` may take become a list of steps for each view."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from gpuaug.core.errors import SettingsError
from gpuaug.transforms.libraries import reader
from gpuaug.transforms.step import Step
from gpuaug.transforms.to_rgb import ToRGB

_MAX_VIEWS = 256  # Each has a plan of its own. Multi-crop recipes use about ten.


@dataclass(frozen=True, init=False, repr=False)
class Views:
    """Several images from each sample, from one decode. A batch's `images` is then a list.

        large = [gpuaug.RandomResizedCrop(224, scale=(0.4, 1.0))]
        small = [gpuaug.RandomResizedCrop(96, scale=(0.05, 0.4))]
        transform = [gpuaug.Views(large, large, small), gpuaug.Normalize()]

    It comes first in a transform, but for a ToRGB, and the steps after it apply to every view. Each
    view draws its own random numbers.

    Args:
        views: One argument for each view: a step, a list of steps, or a Compose.
    """

    views: tuple[tuple[Any, ...], ...]

    def __init__(self, *views: Any) -> None:
        only = views[0] if len(views) == 1 and isinstance(views[0], Sequence) else ()
        nested = {_several(item) for item in only}
        if len(nested) > 1:
            raise SettingsError(
                "Views got one list that mixes steps with groups of steps, which may be one view "
                "or several. Give each view as an argument: Views(first, second)."
            )
        listed = only if True in nested else views
        if not listed:
            raise SettingsError("Views needs at least one view: Views([steps], [steps]).")
        if len(listed) > _MAX_VIEWS:
            raise SettingsError(
                f"Views got {len(listed):,} views, and the limit is {_MAX_VIEWS}. Give fewer, or "
                "draw each sample several times with gpuaug.Repeated."
            )
        object.__setattr__(self, "views", tuple(_as_steps(view) for view in listed))
        object.__setattr__(self, "_given", tuple(listed))

    def __getstate__(self) -> dict[str, Any]:
        return {"views": tuple(map(_as_steps, self.given))}

    @property
    def given(self) -> tuple[Any, ...]:
        """The user's own lists and pipelines, with any changes that were made to them since."""
        return tuple(vars(self).get("_given", self.views))

    def __repr__(self) -> str:
        return f"Views({', '.join(repr(list(view)) for view in self.views)})"


_Item = Step | Views | Callable[..., Any]  # The last is another library's transform.
Transform = _Item | Sequence[_Item]


def as_views(transform: Transform, as_levels: bool) -> tuple[bool, list[tuple[Step, ...]]]:
    """Whether `transform` has a Views, and each view's steps, those that all share included."""
    items = _listed(transform)
    leading = tuple(takewhile(lambda item: isinstance(item, ToRGB), items))
    rest = items[len(leading) :]
    if rest and isinstance(rest[0], Views):
        shared = _as_steps(rest[1:])
        views = (leading + _as_steps(view) + shared for view in rest[0].given)
        return True, [reader.convert(view, as_levels) for view in views]
    return False, [reader.convert(_as_steps(items), as_levels)]


def _listed(transform: Any) -> tuple[Any, ...]:
    if not (isinstance(transform, Views) or _several(transform)):
        reader.check(transform, alone=True)
    return reader.flatten(transform if isinstance(transform, Sequence) else [transform])


def _several(transform: Any) -> bool:
    return isinstance(transform, Sequence) or reader.is_group(transform)


def _as_steps(transform: Any) -> tuple[Any, ...]:
    """Flatten and check. Other libraries' steps are converted later, once the rest are known."""
    steps = _listed(transform)
    for step in steps:
        if isinstance(step, Views):
            raise SettingsError(
                "Views must come first in transform, and only once. Put earlier steps in each view."
            )
        reader.check(step)
    return steps
