"""Cookers, and the context that they are given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from inspect import isgeneratorfunction, signature
from typing import Any

import numpy as np

from gpuaug.cooking.sample import Provenance, RawSample
from gpuaug.cooking.stores.lazy import StoreView
from gpuaug.cooking.stores.opened import Stores
from gpuaug.core import checks, philox
from gpuaug.core.errors import SettingsError
from gpuaug.core.philox import RandomKey
from gpuaug.feeds.base import SourceOrigin


class Context:
    """A cooker's second argument. Most use little of it, so each part is made when asked for."""

    def __init__(
        self, stores: Stores, origin: SourceOrigin, provenance: Provenance, key: RandomKey, row: int
    ) -> None:
        self._stores = stores
        self._origin = origin
        self._provenance = provenance
        self._key = key
        self._row = row
        self._rng: np.random.Generator | None = None

    @property
    def rng(self) -> np.random.Generator:
        """A pure function of the seed, the epoch and the position."""
        if self._rng is None:
            seed, epoch, position = self._key.from_row(self._row)
            stream = philox.stream(epoch, philox.Purpose.COOKING)
            counter = np.array([0, 0, position, stream], np.uint64)
            self._rng = np.random.Generator(np.random.Philox(counter=counter, key=seed))
        return self._rng

    @property
    def primary(self) -> StoreView:
        """The dataset that the sample is from."""
        return self._view(None)

    def aux(self, name: str) -> StoreView:
        """The auxiliary store of this name."""
        if name not in self._origin.aux:
            known = ", ".join(map(repr, self._origin.aux)) or "none"
            sample = self._provenance
            raise SettingsError(
                f"{sample.shard}: the cooker of sample {sample.key!r} asks for the store "
                f"{name!r}, but its dataset has {known}. Give it as gpuaug.Part(..., aux=)."
            )
        return self._view(name)

    def _view(self, name: str | None) -> StoreView:
        store = self._stores.get(self._origin, name)
        return StoreView(store, self._provenance, self._stores.decoder, self._stores.submit)


@dataclass(frozen=True)
class Cooker:
    """Your own function that makes a sample of each record, on the loader's threads.

        def cook(sample, context):
            return {"image": sample["jpg"], "caption": sample["txt"].lower()}

        data = gpuaug.Dataset(shards, 256, cookers=[gpuaug.Cooker(cook)])  # See batch.samples.

    Args:
        cook: Takes the record's decoded members, and a context with `rng`, `primary` and `aux`.
        subflavors: It cooks only the records of a blend that have all of these.
        finish: Takes what `cook` returned, as late as possible, so lazy references can load first.
    """

    cook: Callable[[RawSample, Context], Any]
    _: KW_ONLY
    subflavors: Mapping[str, Any] = field(default_factory=dict)
    finish: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        checks.function("A Cooker's cook", self.cook)
        if self.finish is not None:
            checks.function("A Cooker's finish", self.finish)
        if isgeneratorfunction(self.cook) or isgeneratorfunction(self.finish):
            raise SettingsError("A Cooker's functions must return one sample, and not yield.")
        if not _takes_two(self.cook):
            raise SettingsError(
                "A Cooker's cook must take (sample, context). Stores are in context.aux(name)."
            )
        if not isinstance(self.subflavors, Mapping):
            raise SettingsError(
                f'subflavors must be like {{"kind": "caption"}}, not {self.subflavors!r}.'
            )
        checks.settle(self, subflavors=dict(self.subflavors))


def _takes_two(function: Callable[..., Any]) -> bool:
    try:
        signature(function, follow_wrapped=False).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # Compiled code may not tell.
        pass
    return True


def check_cookers(cookers: Sequence[Cooker]) -> tuple[Cooker, ...]:
    listed = checks.items(cookers)
    if not listed or not all(isinstance(cooker, Cooker) for cooker in listed):
        raise SettingsError(f"cookers must be like [gpuaug.Cooker(function)], not {cookers!r}.")
    for later, cooker in enumerate(listed):
        for earlier, other in enumerate(listed[:later]):
            if other.subflavors.items() <= cooker.subflavors.items():
                raise SettingsError(
                    f"cookers[{later}] would never run, since cookers[{earlier}] comes first and "
                    "takes all its samples. Put the one with more subflavors first."
                )
    return tuple(listed)
