"""Refuses an assignment to a loader that would look like a new setting, and change no batch."""

import traceback
from collections.abc import Mapping
from typing import Any, ClassVar

from gpuaug.core.errors import SettingsError

# A DataLoader's, and a torchvision dataset's.
_OTHERS = frozenset({"collate_fn", "batch_sampler", "generator", "target_transform", "transforms"})
_PLAIN = str, int, float, type(None)


class FixedSettingError(SettingsError, AttributeError):
    """An AttributeError too, as Python raises for any other attribute that is read-only."""


class FixedSettings:
    """Only `transform` may be assigned. A subclass may also keep what it passed to its base."""

    _setting_names: ClassVar[frozenset[str]]
    _given: Mapping[str, Any] | None = None  # Once the loader is built.
    _transform: Any

    def _fix_settings(self, given: Mapping[str, Any]) -> None:
        """The last thing that a constructor does."""
        transform = given.get("transform")
        if vars(self).get("_transform", transform) is not transform:
            raise _transform_of_its_own(self)
        self._transform = transform
        self._given = given

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._setting_names or name in _OTHERS:
            self._check_assignment(name, value)
        super().__setattr__(name, value)

    def _check_assignment(self, name: str, value: Any) -> None:
        if self._given is None:
            return
        if name == "transform":
            # There it may be meant for the subclass's own use, and not to replace the steps.
            if value is not self._transform and _is_in_constructor(self):
                raise _transform_of_its_own(self)
        elif not _is_same(value, vars(self).get(name, self._given.get(name))):
            kind = type(self).__name__
            raise FixedSettingError(
                f"Assigning {name} would change no batch. Build a new {kind}, and to go on from "
                "the same place, load this one's state_dict() into it. Keep anything of your own "
                "under another name."
            )


def _is_same(value: Any, other: Any) -> bool:
    is_plain = isinstance(value, _PLAIN) and isinstance(other, _PLAIN)
    return value is other or (is_plain and value == other)


def _is_in_constructor(loader: object) -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return any(f.f_code.co_name == "__init__" and f.f_locals.get("self") is loader for f in frames)


def _transform_of_its_own(loader: object) -> FixedSettingError:
    return FixedSettingError(
        f"{type(loader).__name__} sets self.transform to something that it does not pass to "
        "super().__init__ as transform=. Pass it there, or keep it under another name."
    )
