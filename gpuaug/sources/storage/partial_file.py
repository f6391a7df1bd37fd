"""A file of the cache while it is being written."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO


class PartialFile:
    """Is written from front to back, and takes more room as it needs it."""

    def __init__(
        self,
        path: Path,
        file: BinaryIO,
        room: int,
        grow: Callable[[int, int], int],
        check: Callable[[], None],
    ) -> None:
        """`grow` takes the room that it has and the room that it needs, and gives the new room."""
        self.path = path
        self.file = file
        self._room = room
        self._grow = grow
        self._check = check
        self._end = 0

    def write(self, data: bytes) -> None:
        self._check()
        if self._end + len(data) > self._room:
            self._room = self._grow(self._room, self._end + len(data))
        left = memoryview(data)
        while left:
            done = os.pwrite(self.file.fileno(), left, self._end)
            left = left[done:]
            self._end += done

    def tell(self) -> int:
        return self._end

    def truncate(self, end: int) -> None:
        self._end = end

    def finish(self) -> int:
        """Cut the file to what was written, and return its size."""
        if self._room != self._end:
            self._room = self.file.truncate(self._end)
        return self._end
