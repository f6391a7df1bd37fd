"""A cooker's context: its random numbers, its views of stores, and lazy references into those."""

import contextlib
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpuaug.cooking.sample import Provenance, ProvenanceEntry, StoreError
from gpuaug.cooking.stores import Store, Stores
from gpuaug.core import philox
from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.philox import RandomKey
from gpuaug.feeds.base import SourceOrigin
from gpuaug.samples.member_decoder import MemberDecoder

# A packing buffer may refer to more than memory holds, so larger members wait in the cache:
# gpuaug's for remote shards, and the operating system's for local files.
_HELD_BYTES = 64 << 10


class Context:
    """A cooker's second argument. Most use little of it, so it makes things on demand."""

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
    def primary(self) -> "StoreView":
        """The dataset that the sample is from."""
        return self._view(None)

    def aux(self, name: str) -> "StoreView":
        """The auxiliary store of this name."""
        if name not in self._origin.aux:
            known = ", ".join(map(repr, self._origin.aux)) or "none"
            sample = self._provenance
            raise SettingsError(
                f"{sample.shard}: the cooker of sample {sample.key!r} asks for the store "
                f"{name!r}, but its dataset has {known}. Give it as gpuaug.Part(..., aux=)."
            )
        return self._view(name)

    def _view(self, name: str | None) -> "StoreView":
        store = self._stores.get(self._origin, name)
        return StoreView(store, self._provenance, self._stores.decoder, self._stores.submit)


class StoreView:
    """A store as one sample sees it: members by their whole name, as "photos/0007.json"."""

    def __init__(
        self,
        store: Store,
        provenance: Provenance,
        decoder: MemberDecoder,
        submit: Callable[[Callable[[], None]], None],
    ) -> None:
        self._lazy = partial(Lazy, store, provenance, decoder)
        self._submit = submit

    def __contains__(self, name: str) -> bool:
        return self._lazy(name, raw=True)._exists()

    def __getitem__(self, name: str) -> Any:
        """Decoded by its extension, like a sample's own members."""
        return self._lazy(name, raw=False).get()

    def raw(self, name: str) -> Any:
        """The member's bytes."""
        return self._lazy(name, raw=True).get()

    def lazy(self, name: str, *, raw: bool = False) -> "Lazy":
        """A reference to the member, which begins to load in the background."""
        lazy = self._lazy(name, raw=raw)
        self._submit(partial(_preload, weakref.ref(lazy)))
        return lazy


class Lazy:
    """A reference to a store's member, which `get` resolves."""

    def __init__(
        self, store: Store, provenance: Provenance, decoder: MemberDecoder, name: str, raw: bool
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a member's name must be a str, not {name!r:.80}")
        self.name = name
        self._store = store
        self._provenance = provenance
        self._decoder = decoder
        self._raw = raw
        self._lock = threading.Lock()
        self._asked = False
        self._held: tuple[Any, ProvenanceEntry] | None = None

    def __repr__(self) -> str:
        return f"Lazy({self.name!r} in {self._store.name})"

    def get(self) -> Any:
        """The member. If it has not been loaded yet, this loads it."""
        try:
            with self._lock:
                self._asked = True
                data, read = self._held or self._store.read(self.name)
            extension = self.name.rpartition("/")[2].partition(".")[2].lower()
            value = data if self._raw else self._decoder.decode(extension, data)
        except Fault as fault:
            raise self._error(fault) from fault.__cause__
        self._provenance.add(read)
        return value

    def _exists(self) -> bool:
        try:
            return self._store.has(self.name)
        except Fault as fault:
            raise self._error(fault) from fault.__cause__

    def _error(self, cause: Fault) -> StoreError:
        problem = f"needs {self.name!r} from {self._store.name}, which {cause.problem}"
        provenance = self._provenance
        fault = Fault(problem, cause.advice, skippable=cause.skippable)
        fault.__cause__ = cause.__cause__
        blamed = provenance.blame(fault)
        error = StoreError(str(blamed), provenance.shard, provenance.key)
        error.problem = blamed.problem
        error.fault = fault
        error.provenance = provenance
        return error


def _preload(reference: "weakref.ref[Lazy]") -> None:
    """Load a member in the background. `get` meets any error again, when its sample is due."""
    if lazy := reference():  # Its sample may be gone by now.
        with lazy._lock, contextlib.suppress(Exception):
            if not lazy._asked:
                data, entry = lazy._store.read(lazy.name)
                if isinstance(data, bytes) and len(data) <= _HELD_BYTES:
                    lazy._held = data, entry
