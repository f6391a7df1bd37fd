"""Pinned buffers that go to the device in one copy, and how decode threads share one."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

from gpuaug.core.native.decorators import Bytes, Integers
from gpuaug.core.system import cuda
from gpuaug.core.values.geometry import fitting

T = TypeVar("T")


class Slot:
    """A pinned buffer, and the event of the last copy that reads it."""

    def __init__(self, uploader: cuda.Uploader) -> None:
        self._uploader = uploader
        self._buffer: torch.Tensor | None = None
        self._event: Any = None

    def reuse(self, size: int) -> Bytes:
        """The buffer at this size, once its last copy is done."""
        cuda.wait(self._event, self._uploader.device)
        if self._buffer is None or len(self._buffer) != size:
            self._buffer = None  # Frees it before its successor is made.
            self._buffer = cuda.host_empty((size,), torch.uint8, self._uploader.device)
        return self._buffer.numpy()

    @property
    def memory(self) -> Bytes:
        """The buffer as `reuse` left it."""
        assert self._buffer is not None
        return self._buffer.numpy()

    def upload(
        self, size: int, spare: int = 0, then: cuda.AfterUpload | None = None
    ) -> cuda.Upload:
        """Copy the first `size` bytes, into a device buffer that has `spare` more after them."""
        assert self._buffer is not None
        upload = self._uploader.upload(self._buffer[:size], spare, then)
        self._event = upload.event
        return upload


class SlotSpace:
    """Hands out a slot's bytes after its `header` to decode threads, in order of arrival.

    A thread whose next item does not fit wakes the training loop, and waits for it to `flush`.
    """

    def __init__(
        self,
        slot: Slot,
        *,
        budget: int,
        header: int,
        wake: Callable[[], None],
        reserved: bool = False,
    ) -> None:
        """A `reserved` slot is free already, and is taken as it is, with no CUDA call."""
        self._slot = slot
        self._budget = budget
        self._header = header
        self._wake = wake
        self._changed = threading.Condition()
        self._writers = 0
        self._cancelled = False
        self._wanted = 0  # The bytes of the largest item that is waiting for room.
        if reserved:  # If even the header does not fit, the first item waits for room.
            self.memory = slot.memory
            self.used = header
        else:
            self.start_afresh()

    def start_afresh(self) -> None:
        """Empty the slot, once its last copy is done. No thread may be writing."""
        # A slot outgrows its budget only for an item that would not fit otherwise.
        self.memory = self._slot.reuse(max(self._budget, self._header + self._wanted))
        self.used = self._header
        self._wanted = 0

    def fit_header(self) -> None:
        """Grow a reserved slot that is too small for the header, and that no item has grown."""
        if len(self.memory) < self._header:
            self.start_afresh()

    @contextmanager
    def reserve(
        self, starts: Integers, first: int, alignment: int = 1, limit: int | None = None
    ) -> Iterator[tuple[slice, int]]:
        """Room before byte `limit` for some of the items that `starts` measures, from `first` on.

        Gives the items that may be written, which after `cancel` are none, and at which byte.
        """
        with self._changed:
            part = slice(first, first)
            at = 0
            while not self._cancelled:
                start = rounded_up(self.used, alignment)
                end = len(self.memory) if limit is None else min(len(self.memory), limit)
                items, size = fitting(starts, first, end - start)
                if start + size <= end:
                    part = items
                    at = start
                    self.used = start + size
                    break
                self._wanted = max(self._wanted, size, 1)
                self._wake()
                self._changed.wait()
            self._writers += 1
        try:
            yield part, at
        finally:
            with self._changed:
                self._writers -= 1
                if self._wanted:
                    self._changed.notify_all()

    def flush(self, send: Callable[[], T]) -> T | None:
        """If a thread waits for room: call `send` once none writes, and then empty the slot."""
        with self._changed:
            if not self._wanted:
                return None
            self._changed.wait_for(lambda: not self._writers)
            sent = send()
            self.start_afresh()
            self._changed.notify_all()
        return sent

    def cancel(self) -> None:
        with self._changed:
            self._cancelled = True
            self._changed.notify_all()


def rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
