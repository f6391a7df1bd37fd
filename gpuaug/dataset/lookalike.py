"""What scripts expect of a DataLoader: its `dataset`, its `sampler`, its keywords and attributes.

An assignment that looks like a new setting, and would change no batch, is refused.
"""

import traceback
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, ClassVar, Protocol, TypeVar, cast

from gpuaug.core.errors import SettingsError

F = TypeVar("F", bound=Callable[..., None])

_SAMPLING = (
    "The Dataset shuffles and splits among ranks itself. To choose samples, wrap the source in "
    "gpuaug.Subset, Weighted or Repeated, or give shuffle= a function"
)
_ON_THREADS = "It has threads, and no worker processes. Leave it out"
_IN_PLACE_OF = {
    "num_workers": "It has threads in place of workers. Leave it out, or pass threads=",
    "sampler": _SAMPLING,
    "batch_sampler": _SAMPLING,
    "collate_fn": "Pass output= for the batch's form, mix= for MixUp, or collate= with cookers",
    "pin_memory": "Batches come pinned, and then on the device. Leave it out",
    "pin_memory_device": "Pass device=",
    "prefetch_factor": "Pass prefetch=, which counts batches",
    "generator": "Pass seed=, which keys the order and every augmentation",
    "worker_init_fn": _ON_THREADS,
    "persistent_workers": _ON_THREADS,
    "multiprocessing_context": _ON_THREADS,
    "in_order": "Batches always come in order. Leave it out",
    "target_transform": "Pass label= a function of the record",
}
# The settings of a DataLoader and of a torchvision dataset that a Dataset has no keyword for.
_OTHERS = frozenset({"collate_fn", "batch_sampler", "generator", "target_transform", "transforms"})
_PLAIN = str, int, float, type(None)


class KeywordError(SettingsError, TypeError):
    """A TypeError too, as Python raises for any other keyword that is unknown."""


def advising_on_keywords(constructor: F) -> F:
    """Says what takes the place of a DataLoader's keyword. The signature stays as it is."""

    @wraps(constructor)
    def advising(*arguments: Any, **options: Any) -> None:
        for name in options:
            if name in _IN_PLACE_OF:
                raise KeywordError(f"gpuaug's Dataset takes no {name}. {_IN_PLACE_OF[name]}.")
        constructor(*arguments, **options)

    return cast(F, advising)


class _Loader(Protocol):
    @property
    def transform(self) -> Any: ...

    def set_epoch(self, epoch: int) -> None: ...

    def _replace_transform(self, transform: Any) -> None: ...

    def _all_samples(self) -> int: ...

    def _own_samples(self) -> int: ...

    def _class_names(self) -> list[str] | None: ...


class Samples:
    """A loader's `dataset`: what is known of all its samples. They cannot be indexed."""

    __slots__ = ("_loader",)

    def __init__(self, loader: _Loader) -> None:
        self._loader = loader

    def __len__(self) -> int:
        return self._loader._all_samples()

    def __getitem__(self, index: Any) -> Any:
        raise TypeError("gpuaug makes whole batches. For a look at one, use next(iter(loader)).")

    @property
    def classes(self) -> list[str]:
        names = self._loader._class_names()
        if names is None:
            raise AttributeError(
                "The source has no class names. Local shards take theirs from a classes.json "
                "beside them, which must be a list of the names in the order of their labels."
            )
        return names

    @property
    def transform(self) -> Any:
        return self._loader.transform

    @transform.setter
    def transform(self, transform: Any) -> None:
        self._loader._replace_transform(transform)


class EpochSampler:
    """A loader's `sampler`, whose length is this rank's rows in an epoch, before `drop_last`."""

    __slots__ = ("_loader", "set_epoch")  # An assigned `seed` or `shuffle` would change no batch.

    def __init__(self, loader: _Loader) -> None:
        self._loader = loader
        self.set_epoch = loader.set_epoch

    def __len__(self) -> int:
        return self._loader._own_samples()

    def __bool__(self) -> bool:
        """True without asking for a length, which an endless stream does not have."""
        return True


class FixedSettingError(SettingsError, AttributeError):
    """An AttributeError too, as Python raises for any other attribute that is read-only."""


class FixedSettings:
    """Lets only `transform` be assigned. A subclass may also keep what it passed to its base."""

    _setting_names: ClassVar[frozenset[str]]
    _given: Mapping[str, Any] | None = None  # Once the loader is built.
    _transform: Any

    def _fix_settings(self, given: Mapping[str, Any]) -> None:
        """Refuse other values for these options from now on. A constructor calls this last."""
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
