"""Scratch memory that the decode threads pass around, because fresh pages are slow to touch."""

from collections import deque
from typing import Any

import numpy as np

from gpuaug.core.native.decorators import Bytes


class Buffers:
    """Keeps a buffer of up to `limit` bytes for each thread that has borrowed at the same time."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._spare: deque[Bytes] = deque()

    def __reduce__(self) -> tuple[Any, ...]:
        return Buffers, (self.limit,)

    def borrow(self, size: int) -> Bytes:
        """A buffer of at least `size` bytes."""
        if size > self.limit:
            return np.empty(size, np.uint8)
        try:
            if len(spare := self._spare.pop()) >= size:
                return spare
        except IndexError:
            pass
        # With room to spare, so that the next run, which may be larger, fits too.
        return np.empty(min(2 * size, self.limit), np.uint8)

    def give_back(self, buffer: Bytes) -> None:
        if len(buffer) <= self.limit:
            self._spare.append(buffer)
