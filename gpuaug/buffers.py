"""Scratch memory that the decode threads pass around, because fresh pages are slow to touch."""

from collections import deque
from typing import Any

import numpy as np

from gpuaug.native import Bytes


class Buffers:
    """Holds at most one buffer of `size` for each thread that has borrowed at the same time."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._spare: deque[Bytes] = deque()

    def __reduce__(self) -> tuple[Any, ...]:
        return Buffers, (self.size,)

    def borrow(self, size: int) -> Bytes:
        try:
            return self._spare.pop() if size <= self.size else np.empty(size, np.uint8)
        except IndexError:
            return np.empty(self.size, np.uint8)

    def give_back(self, buffer: Bytes) -> None:
        if len(buffer) == self.size:
            self._spare.append(buffer)
