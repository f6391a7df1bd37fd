"""A cache that threads can share, from which the least recently used values go first."""

import threading
from collections import OrderedDict
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Lru(Generic[T]):
    """Its values' costs add up to at most the budget, unless it has only one value."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.lookups = 0
        self._total = 0
        self._entries: OrderedDict[int, tuple[T, int]] = OrderedDict()
        self._lock = threading.RLock()  # The garbage collector may call `clear` at any point.

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty."""
        return Lru, (self.budget,)

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: int) -> T | None:
        with self._lock:
            self.lookups += 1
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            value, _ = self._entries[key]
            return value

    def put(self, key: int, value: T, cost: int) -> None:
        with self._lock:
            if key in self._entries:
                _, old_cost = self._entries.pop(key)
                self._total -= old_cost
            self._entries[key] = value, cost
            self._total += cost
            while self._total > self.budget and len(self._entries) > 1:
                self.drop_oldest()

    def drop_oldest(self) -> None:
        with self._lock:
            if self._entries:
                _, (_, cost) = self._entries.popitem(last=False)
                self._total -= cost

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._total = 0
