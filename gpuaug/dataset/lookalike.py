"""What scripts expect of a DataLoader: its `dataset`, its `sampler`, and its keywords."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Protocol, TypeVar, cast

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
    transform: Any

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


class Sampler:
    """A loader's `sampler`, whose length is this rank's rows in an epoch, before `drop_last`."""

    __slots__ = ("_loader", "set_epoch")  # An assigned `seed` or `shuffle` would change no batch.

    def __init__(self, loader: _Loader) -> None:
        self._loader = loader
        self.set_epoch = loader.set_epoch

    def __len__(self) -> int:
        return self._loader._own_samples()

    def __bool__(self) -> bool:
        """Also for an endless stream, which has no length."""
        return True
