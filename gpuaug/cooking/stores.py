"""Auxiliary stores as one sample's cooker sees them, and lazy references into them."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

from gpuaug import members
from gpuaug.cooking.shelves import Shelf
from gpuaug.cooking.trail import Provenance, Trail, Unresolved
from gpuaug.errors import Fault

# A packing buffer may refer to more than memory holds, so larger members wait in the cache:
# gpuaug's for remote shards, and the operating system's for local files.
_HELD_BYTES = 64 << 10


class Store:
    """Members by their whole name, as "photos/0007.json"."""

    def __init__(self, shelf: Shelf, trail: Trail, preload: Callable[["Lazy"], None]) -> None:
        self._shelf, self._trail, self._preload = shelf, trail, preload

    def __contains__(self, name: str) -> bool:
        try:
            return self._shelf.has(_checked(name))
        except Fault as fault:
            raise _needing(name, self._shelf, fault) from fault.__cause__

    def __getitem__(self, name: str) -> Any:
        """Decoded by its extension, like a sample's own members."""
        return Lazy(self._shelf, name, False, self._trail).get()

    def raw(self, name: str) -> Any:
        """The member's bytes."""
        return Lazy(self._shelf, name, True, self._trail).get()

    def lazy(self, name: str, *, raw: bool = False) -> "Lazy":
        """A reference to the member, which begins to load in the background."""
        lazy = Lazy(self._shelf, name, raw, self._trail)
        self._preload(lazy)
        return lazy


class Lazy:
    def __init__(self, shelf: Shelf, name: str, raw: bool, trail: Trail) -> None:
        self.name, self._shelf, self._raw, self._trail = _checked(name), shelf, raw, trail
        self._lock, self._asked = threading.Lock(), False
        self._held: tuple[Any, Provenance] | None = None

    def __repr__(self) -> str:
        return f"Lazy({self.name!r} in {self._shelf})"

    def get(self) -> Any:
        """The member. If it has not been loaded yet, this loads it."""
        try:
            with self._lock:
                self._asked = True
                data, provenance = self._held or self._shelf.read(self.name)
            name = self.name.rpartition("/")[2].partition(".")[2].lower()
            value = data if self._raw else members.decode(name, data)
        except Fault as cause:
            fault = _needing(self.name, self._shelf, cause)
            error = Unresolved(str(self._trail.blame(fault)), self._trail.shard, self._trail.key)
            error.fault, error.trail = fault, self._trail
            raise error from cause.__cause__
        self._trail.note(provenance)
        return value


def preload(lazy: Lazy) -> None:
    """A background thread's task. `get` meets any error again, when its sample is due."""
    with lazy._lock, contextlib.suppress(Exception):
        if not lazy._asked:
            data, _ = found = lazy._shelf.read(lazy.name)
            if isinstance(data, bytes) and len(data) <= _HELD_BYTES:
                lazy._held = found


def _checked(name: Any) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a member's name must be a str, not {name!r:.80}")
    return name


def _needing(name: str, shelf: Shelf, cause: Fault) -> Fault:
    fault = Fault(f"needs {name!r} from {shelf}, which {cause.problem}", cause.advice)
    fault.__cause__ = cause.__cause__
    return fault
