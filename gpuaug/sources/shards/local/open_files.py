"""Keeps local shards open for as long as the limit on open files allows."""

import os
import weakref
from typing import Any

from gpuaug.core.lru import Lru
from gpuaug.sources.shards.base import Shard

# More than the window shuffle's lanes. At two files each, well within the usual limit of 1,024.
_MAX_OPEN = 128
_MAX_OPEN_IN_BLEND = 512  # If the process may have 8 times as many files. Reopening takes 75 µs.


class OpenFiles(Lru[Shard]):
    """A shard's files close with its last reference, which may be a record's.

    So a shard counts towards the limit for as long as it lives, even once it has been dropped.
    """

    def __init__(self, at_once: int = 0) -> None:
        """`at_once` is how many shards are read side by side, if that may be many."""
        allowed = min(os.sysconf("SC_OPEN_MAX") // 8, _MAX_OPEN_IN_BLEND)
        self._at_once = at_once
        self._limit = max(min(at_once, allowed), _MAX_OPEN)
        super().__init__(self._limit)
        self._alive: set[weakref.ref[Shard]] = set()  # Also those of earlier passes.
        self._of_this_pass: weakref.WeakValueDictionary[int, Shard] = weakref.WeakValueDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty."""
        return OpenFiles, (self._at_once,)

    @property
    def crowded(self) -> bool:
        return len(self._alive) > self._limit

    def still_open(self, number: int) -> Shard | None:
        """A shard that has been dropped, but that a record holds."""
        return self._of_this_pass.get(number)

    def keep(self, number: int, shard: Shard) -> None:
        """Make it the most recent, and let go of older ones until the limit holds."""
        if self._of_this_pass.get(number) is not shard:
            self._of_this_pass[number] = shard
            self._alive.add(weakref.ref(shard, self._alive.discard))
        self.put(number, shard, 1)
        while self.crowded and len(self):
            self.drop_oldest()

    def clear(self) -> None:
        super().clear()
        self._of_this_pass = weakref.WeakValueDictionary()
