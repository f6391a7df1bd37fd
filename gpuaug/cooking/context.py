"""A cooker's two arguments: the raw sample, and what else it may draw on."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gpuaug import members, philox
from gpuaug.cooking.pantry import Pantry
from gpuaug.cooking.stores import Store
from gpuaug.cooking.trail import Trail
from gpuaug.errors import SettingsError
from gpuaug.record import Origin, Record
from gpuaug.transforms import Draw


class RawSample(Mapping[str, Any]):
    """A record's members, decoded by their extension when asked for. Images stay bytes."""

    def __init__(self, record: Record) -> None:
        self.key, self.shard, self.subflavors = record.key, record.shard, record.subflavors
        self._record = record

    def __getitem__(self, name: str) -> Any:
        return members.decode(name, self.raw(name))

    def raw(self, name: str) -> Any:
        """The member's bytes."""
        record = self._record
        if name not in record.names:
            raise KeyError(f"no member {name!r}, only {', '.join(record)}")
        # Held, so that an image which is passed on is known again as the shard's own.
        value = record.held[record.place(name)] = record[name]
        return value

    def __contains__(self, name: object) -> bool:
        return name in self._record

    def __iter__(self) -> Iterator[str]:
        return iter(self._record)

    def __len__(self) -> int:
        return len(self._record)


class Context:
    """Most cookers use little of this, so each part is made when it is asked for."""

    def __init__(self, pantry: Pantry, origin: Origin, trail: Trail, draw: Draw) -> None:
        self._pantry, self._origin, self._trail, self._draw = pantry, origin, trail, draw
        self._rng: np.random.Generator | None = None

    @property
    def rng(self) -> np.random.Generator:
        """A pure function of the seed, the epoch and the position."""
        if self._rng is None:
            seed, epoch, position = self._draw
            stream = philox.stream(epoch, philox.Purpose.COOKING)
            counter = np.array([0, 0, position, stream], np.uint64)
            self._rng = np.random.Generator(np.random.Philox(counter=counter, key=seed))
        return self._rng

    @property
    def primary(self) -> Store:
        """The dataset that the sample is from."""
        return self._store(self._origin.source, self._origin.dataset)

    def aux(self, name: str) -> Store:
        """The auxiliary store of this name."""
        if name not in self._origin.aux:
            known = ", ".join(map(repr, self._origin.aux)) or "none"
            raise SettingsError(
                f"{self._trail.shard}: the cooker of sample {self._trail.key!r} asks for the store "
                f"{name!r}, but its dataset has {known}. Give it as gpuaug.Part(..., aux=)."
            )
        return self._store(self._origin.aux[name])

    def _store(self, given: Any, primary: str | None = None) -> Store:
        return Store(self._pantry.shelf(given, primary), self._trail, self._pantry.preload)
