"""Keeps local shards open for as long as the process's limit on open files allows."""

import os
import weakref
from typing import Any

from gpuaug.core.system.lru import Lru
from gpuaug.sources.shards.base import Shard

_MAX_OPEN = 128  # For one source. It is more than the window shuffle's lanes.
_MAX_OPEN_IN_BLEND = 512  # Reopening takes 75 µs.
_FILES_PER_SHARD = 2  # The tar and its seek file.
_SHARE = 1 / 2  # Of the files that the process may open.


class _Budget:
    """The shards that all sources of the process have open."""

    def __init__(self) -> None:
        self._allowed = 0
        self._alive: set[weakref.ref[Shard]] = set()
        self.sources: set[weakref.ref[OpenFiles]] = set()

    @property
    def exceeded(self) -> bool:
        return len(self._alive) > self._allowed

    @property
    def half_spent(self) -> bool:
        return len(self._alive) > self._allowed // 2

    def add(self, shard: Shard, source: "OpenFiles") -> None:
        """Count a new shard. The limit is read each time, since a program may change it."""
        self._allowed = int(os.sysconf("SC_OPEN_MAX") * _SHARE) // _FILES_PER_SHARD
        self._alive.add(weakref.ref(shard, self._alive.discard))
        self.sources.add(weakref.ref(source, self.sources.discard))

    def enforce(self) -> None:
        """Close shards of the source that has the most, so that an idle one starves no other."""
        while self.exceeded:
            sources = filter(None, (source() for source in self.sources.copy()))
            largest = max(sources, key=lambda source: source.closable, default=None)
            if not (largest and largest.closable):
                return
            largest.drop_oldest()


_BUDGET = _Budget()
# A thread of the parent may have held a source's lock.
os.register_at_fork(after_in_child=_BUDGET.sources.clear)


class OpenFiles(Lru[Shard]):
    """The open shards of one source, by their numbers.

    A shard's files close with its last reference, which may be a record's. So a shard counts
    towards the limits for as long as it lives, even once it has been dropped.
    """

    def __init__(self, at_once: int = 0) -> None:
        """`at_once` is how many shards are read side by side, if that may be many."""
        self._at_once = at_once
        self._usual = max(min(at_once, _MAX_OPEN_IN_BLEND), _MAX_OPEN)
        super().__init__(self._usual)
        self._alive: set[weakref.ref[Shard]] = set()  # Also those of earlier passes.
        self._of_this_pass: weakref.WeakValueDictionary[int, Shard] = weakref.WeakValueDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty."""
        return OpenFiles, (self._at_once,)

    @property
    def crowded(self) -> bool:
        return len(self._alive) > self.budget or _BUDGET.exceeded

    @property
    def closable(self) -> int:
        """An upper bound on how many of the kept shards hold files."""
        return min(len(self), len(self._alive))

    @property
    def wants_files(self) -> bool:
        """Whether one more shard should hold its files. After `keep_more`, only a few do."""
        if self.budget == self._usual:
            return True
        return len(self._alive) < self._usual and not _BUDGET.half_spent

    def keep_more(self, shards: int) -> None:
        self.budget = self._usual + shards

    def still_open(self, number: int) -> Shard | None:
        """A shard that has been dropped, but that a record holds."""
        return self._of_this_pass.get(number)

    def keep(self, number: int, shard: Shard) -> None:
        """Make a shard the most recent, and let go of older ones until the limits hold."""
        if self._of_this_pass.get(number) is not shard:
            self._of_this_pass[number] = shard
            if shard.holds_files:
                self._alive.add(weakref.ref(shard, self._alive.discard))
                _BUDGET.add(shard, self)
        self.put(number, shard, 1)
        while len(self._alive) > self.budget and len(self):
            self.drop_oldest()
        _BUDGET.enforce()

    def clear(self) -> None:
        super().clear()
        self._of_this_pass = weakref.WeakValueDictionary()
