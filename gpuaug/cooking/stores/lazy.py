"""A store as one sample's cooker sees it, and lazy references into it."""

import contextlib
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from gpuaug.cooking.sample import Provenance, ProvenanceEntry, StoreError
from gpuaug.cooking.stores.store import Store
from gpuaug.core.errors import Fault
from gpuaug.samples.member_decoder import MemberDecoder

# A packing buffer may refer to more than memory holds, so larger members wait in the cache:
# gpuaug's for remote shards, and the operating system's for local files.
_HELD_BYTES = 64 << 10


class StoreView:
    """Members by their whole name, as "photos/0007.json"."""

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
        error = StoreError(str(provenance.blame(fault)), provenance.shard, provenance.key)
        error.fault = fault
        error.provenance = provenance
        return error


def _preload(reference: "weakref.ref[Lazy]") -> None:
    """A background thread's task. `get` meets any error again, when its sample is due."""
    if lazy := reference():  # Its sample may be gone by now.
        with lazy._lock, contextlib.suppress(Exception):
            if not lazy._asked:
                data, entry = lazy._store.read(lazy.name)
                if isinstance(data, bytes) and len(data) <= _HELD_BYTES:
                    lazy._held = data, entry
