"""Decides which compressed shards to close, so that a full cache can evict their copies."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gpuaug.core.system.lru import Lru
from gpuaug.sources.shards.base import Shard
from gpuaug.sources.shards.local.unpacked import Copies

# An order that looks up shards fewer times than this for each unpacking reads all over the data.
_MIN_LOOKUPS = 16
_MAX_REPEATS = 8  # Unpackings of a shard that was open before, after which that is judged.
_MAX_SIDE_BY_SIDE = 1 << 20

log = logging.getLogger("gpuaug")


class Turnover:
    """It learns how many shards the order reads side by side from those that it closed too soon."""

    def __init__(self, copies: Copies, opened: Lru[Shard]) -> None:
        self._copies = copies
        self._opened = opened
        self._side_by_side = 1
        self._largest = 0  # Of the copies, in bytes.
        self._has_warned = False
        self._start_pass()

    def __reduce__(self) -> tuple[object, ...]:
        return Turnover, (self._copies, self._opened)

    def note_size(self, size: int | None) -> None:
        """Learn of a copy's size. It is None for a plain shard, which has no copy."""
        self._largest = max(self._largest, size or 0)

    @contextmanager
    def opening(self, number: int) -> Iterator[None]:
        """Around the opening of a shard, which may unpack it."""
        again = number in self._seen
        self._seen.add(number)
        if again:
            self._side_by_side = min(2 * self._side_by_side, _MAX_SIDE_BY_SIDE)
        if self._largest and self._copies.evicting:
            self._close_oldest()
        made = self._copies.made
        yield
        if self._copies.made > made:
            self._unpacked += 1
            self._repeats += again
            self._judge()

    def end_pass(self) -> None:
        """Call it once the shards are closed."""
        self._start_pass()
        if self._largest:
            self._copies.cache.trim()

    def _start_pass(self) -> None:
        self._seen: set[int] = set()
        self._unpacked = 0
        self._repeats = 0
        self._earlier_lookups = self._opened.lookups
        self._copies.evicting = True

    def _close_oldest(self) -> None:
        with suppress(OSError):
            if not self._copies.cache.has_room(self._largest):
                while len(self._opened) > self._side_by_side:
                    self._opened.drop_oldest()

    def _judge(self) -> None:
        """Stop evicting while that would have a shard unpacked for every few samples."""
        lookups = self._opened.lookups - self._earlier_lookups
        thrashing = self._repeats >= _MAX_REPEATS and lookups < _MIN_LOOKUPS * self._unpacked
        self._copies.evicting = not thrashing
        if thrashing and not self._has_warned:
            self._has_warned = True
            log.warning(
                "This order reads more compressed shards at once than cache_size has room for, "
                "so their copies exceed it until the epoch ends. Raise cache_size."
            )
