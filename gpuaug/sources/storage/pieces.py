"""The byte ranges of one remote file that the cache holds, each in a file named after it."""

import contextlib
import logging
import os
import re
import threading
from bisect import bisect_right
from pathlib import Path

from gpuaug.sources.storage import checksum
from gpuaug.sources.storage.cache import PIECE, BoundedCache, PartialFile

ByteRange = tuple[int, int]  # A start and an end.

_NAME = re.compile(rf"(\d+)-(\d+)(?:-([0-9a-f]{{16}}))?\{PIECE}")
_HEADER_BYTES = 512

log = logging.getLogger("gpuaug")


class Pieces:
    """Finds, reads and adds the pieces of one file. Another process may remove one at any time.

    A piece's name ends in its checksum, which is checked before the piece is given out.
    """

    def __init__(self, cache: BoundedCache, folder: Path) -> None:
        self._cache = cache
        self.folder = folder
        self._lock = threading.Lock()
        self._checking = threading.Lock()  # So that threads do not all read the same piece.
        self._ranges: list[ByteRange] = []  # None lies within another, so ends are in order too.
        self._checksums: dict[ByteRange, str | None] = {}  # None for a piece that has none.
        self._sound: set[ByteRange] = set()
        self.refresh()

    def refresh(self) -> None:
        """Learn of the pieces that other processes have added."""
        with contextlib.suppress(OSError):
            for path in self.folder.iterdir():
                if match := _NAME.fullmatch(path.name):
                    self._add((int(match[1]), int(match[2])), match[3])

    def path(self, piece: ByteRange) -> str:
        return f"{self.folder}/{_name(piece, self._checksums[piece])}"

    def holding(self, start: int, end: int) -> ByteRange | None:
        """The sound piece that has all of these bytes, if there is one."""
        ranges = self._ranges
        place = bisect_right(ranges, (start, 1 << 63)) - 1
        if place < 0:
            return None
        _, piece_end = piece = ranges[place]
        if piece_end < end:
            return None
        return piece if piece in self._sound or self._check(piece) else self.holding(start, end)

    def touch(self, piece: ByteRange) -> bool:
        """Mark a piece as just used. False if it is gone, or has been cut short."""
        start, end = piece
        with contextlib.suppress(OSError):
            if checksum.mark_used(self.path(piece)).st_size == end - start:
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

    def publish(self, partial: PartialFile, start: int) -> None:
        piece = start, start + partial.finish()
        summed = checksum.compute(partial.file)
        self._cache.publish(partial, _name(piece, summed))
        self._forget(piece)
        self._add(piece, summed, sound=True)

    def _check(self, piece: ByteRange) -> bool:
        """Whether a piece is sound. One that is not is removed and forgotten."""
        with self._checking:
            if piece in self._sound:
                return True
            with contextlib.suppress(OSError):
                path = Path(self.path(piece))
                if self._is_sound(piece, path):
                    self._sound.add(piece)
                    return True
                path.unlink()
                log.warning(checksum.DAMAGED, path)
            self._forget(piece)
            return False

    def _is_sound(self, piece: ByteRange, path: Path) -> bool:
        """Compare the checksum. A piece without one gets one, unless a power failure zeroed it."""
        start, end = piece
        with path.open("rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size != end - start:
                return False
            if summed := self._checksums[piece]:
                return checksum.matches(file, summed)
            if not any(file.read(_HEADER_BYTES)):  # Every piece begins with a tar header.
                return False
            summed = checksum.compute(file)
        with contextlib.suppress(FileNotFoundError):  # Another process was quicker.
            path.replace(path.with_name(_name(piece, summed)))
        self._checksums[piece] = summed
        return True

    def _add(self, piece: ByteRange, summed: str | None, sound: bool = False) -> None:
        start, end = piece
        with self._lock:  # The list is replaced, never changed, so that readers need no lock.
            ranges = self._ranges
            before = bisect_right(ranges, (start, 1 << 63))
            if before and ranges[before - 1][1] >= end:
                return
            first = last = bisect_right(ranges, (start, -1))
            while last < len(ranges) and ranges[last][1] <= end:
                last += 1
            self._checksums[piece] = summed
            if sound:
                self._sound.add(piece)
            else:
                self._sound.discard(piece)
            self._ranges = [*ranges[:first], piece, *ranges[last:]]

    def _forget(self, piece: ByteRange) -> None:
        with self._lock:
            if piece in self._checksums:
                self._ranges = [other for other in self._ranges if other != piece]


def _name(piece: ByteRange, summed: str | None) -> str:
    start, end = piece
    return f"{start}-{end}-{summed}{PIECE}" if summed else f"{start}-{end}{PIECE}"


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
