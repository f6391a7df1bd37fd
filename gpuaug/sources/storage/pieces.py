"""The byte ranges of one remote shard that the cache holds, each in a file named after it."""

import contextlib
import os
import re
import threading
from bisect import bisect_right
from pathlib import Path

from gpuaug.sources.shards.tar import BLOCK
from gpuaug.sources.storage.store import PIECE, Partial, Store

Span = tuple[int, int]  # A start and an end.

GAP = 8 * BLOCK  # Bytes between members that are fetched along: padding and long headers.

_NAME = re.compile(rf"(\d+)-(\d+)\{PIECE}")


class Pieces:
    """Another process may remove a piece at any time, which then counts as missing."""

    def __init__(self, store: Store, folder: Path) -> None:
        self._store, self.folder = store, folder
        self._lock = threading.Lock()
        self._spans: list[Span] = []  # None lies within another, so the ends are in order too.
        self.refresh()

    def refresh(self) -> None:
        """Learn of the pieces that other processes have added."""
        with contextlib.suppress(OSError):
            for path in self.folder.iterdir():
                if match := _NAME.fullmatch(path.name):
                    self._add((int(match[1]), int(match[2])))

    def path(self, piece: Span) -> str:
        return f"{self.folder}/{piece[0]}-{piece[1]}{PIECE}"

    def holding(self, start: int, end: int) -> Span | None:
        spans = self._spans
        place = bisect_right(spans, (start, 1 << 63)) - 1
        return spans[place] if place >= 0 and spans[place][1] >= end else None

    def touch(self, piece: Span) -> bool:
        """Mark a piece as just used. False if it is gone, or was cut short by a power failure."""
        path = Path(self.path(piece))
        with contextlib.suppress(OSError):
            if path.stat().st_size == piece[1] - piece[0]:
                os.utime(path)
                return True
        self._forget(piece)
        return False

    def read(self, start: int, end: int) -> bytes | None:
        if not (piece := self.holding(start, end)):
            return None
        with contextlib.suppress(OSError):
            file = os.open(self.path(piece), os.O_RDONLY)
            try:
                if len(data := os.pread(file, end - start, start - piece[0])) == end - start:
                    return data
            finally:
                os.close(file)
        self._forget(piece)
        return None

    def publish(self, partial: Partial, start: int) -> Path:
        piece = start, start + partial.tell()
        path = self._store.publish(partial, Path(self.path(piece)).name)
        self._add(piece)
        return path

    def _add(self, piece: Span) -> None:
        with self._lock:  # The list is replaced, never changed, so that readers need no lock.
            if not self.holding(*piece):
                spans = self._spans
                first = last = bisect_right(spans, (piece[0], -1))
                while last < len(spans) and spans[last][1] <= piece[1]:
                    last += 1
                self._spans = [*spans[:first], piece, *spans[last:]]

    def _forget(self, piece: Span) -> None:
        with self._lock:
            self._spans = [span for span in self._spans if span != piece]


def merged(spans: list[Span], gap: int) -> list[Span]:
    """Join those that lie at most `gap` bytes apart."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1] + gap:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    return joined
