"""The byte ranges of one remote file that the cache holds, each in a file named after it."""

import contextlib
import os
import re
import threading
from bisect import bisect_right
from pathlib import Path

from gpuaug.sources.storage.cache import PIECE, PartialFile, RemoteCache

ByteRange = tuple[int, int]  # A start and an end.

_NAME = re.compile(rf"(\d+)-(\d+)\{PIECE}")


class Pieces:
    """Another process may remove a piece at any time, which then counts as missing."""

    def __init__(self, cache: RemoteCache, folder: Path) -> None:
        self._cache = cache
        self.folder = folder
        self._lock = threading.Lock()
        self._ranges: list[ByteRange] = []  # None lies within another, so ends are in order too.
        self.refresh()

    def refresh(self) -> None:
        """Learn of the pieces that other processes have added."""
        with contextlib.suppress(OSError):
            for path in self.folder.iterdir():
                if match := _NAME.fullmatch(path.name):
                    self._add((int(match[1]), int(match[2])))

    def path(self, piece: ByteRange) -> str:
        start, end = piece
        return f"{self.folder}/{start}-{end}{PIECE}"

    def holding(self, start: int, end: int) -> ByteRange | None:
        """The piece that has all of these bytes, if there is one."""
        ranges = self._ranges
        place = bisect_right(ranges, (start, 1 << 63)) - 1
        if place < 0:
            return None
        _, piece_end = ranges[place]
        return ranges[place] if piece_end >= end else None

    def touch(self, piece: ByteRange) -> bool:
        """Mark a piece as just used. False if it is gone, or was cut short by a power failure."""
        start, end = piece
        path = Path(self.path(piece))
        with contextlib.suppress(OSError):
            if path.stat().st_size == end - start:
                os.utime(path)
                return True
        self._forget(piece)
        return False

    def read(self, start: int, end: int) -> bytes | None:
        if not (piece := self.holding(start, end)):
            return None
        piece_start, _ = piece
        with contextlib.suppress(OSError):
            file = os.open(self.path(piece), os.O_RDONLY)
            try:
                if len(data := os.pread(file, end - start, start - piece_start)) == end - start:
                    return data
            finally:
                os.close(file)
        self._forget(piece)
        return None

    def publish(self, partial: PartialFile, start: int) -> Path:
        piece = start, start + partial.tell()
        path = self._cache.publish(partial, Path(self.path(piece)).name)
        self._add(piece)
        return path

    def _add(self, piece: ByteRange) -> None:
        start, end = piece
        with self._lock:  # The list is replaced, never changed, so that readers need no lock.
            if not self.holding(start, end):
                ranges = self._ranges
                first = last = bisect_right(ranges, (start, -1))
                while last < len(ranges) and ranges[last][1] <= end:
                    last += 1
                self._ranges = [*ranges[:first], piece, *ranges[last:]]

    def _forget(self, piece: ByteRange) -> None:
        with self._lock:
            self._ranges = [other for other in self._ranges if other != piece]


def merged(ranges: list[ByteRange], gap: int) -> list[ByteRange]:
    """Join those that lie at most `gap` bytes apart."""
    joined: list[ByteRange] = []
    for start, end in sorted(ranges):
        if joined:
            last_start, last_end = joined[-1]
            if start <= last_end + gap:
                joined[-1] = (last_start, max(last_end, end))
                continue
        joined.append((start, end))
    return joined
