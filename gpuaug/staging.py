"""Pinned slots that decode threads fill with crops, and that go to the device in one copy."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from gpuaug import cuda
from gpuaug.geometry import Pixels

_FIELDS = 9  # Per crop: its row, its offset, and the rest of the kernel's descriptor.


class Chunk(NamedTuple):
    """A slot's contents on the device. Offsets in `crops` count from the start of `pixels`."""

    labels: torch.Tensor
    crops: torch.Tensor
    pixels: torch.Tensor


class Slot:
    """A pinned buffer, and the event of the last copy that reads it."""

    def __init__(self, uploader: cuda.Uploader) -> None:
        self._uploader = uploader
        self._buffer: torch.Tensor | None = None
        self._event: Any = None

    def reuse(self, size: int) -> Pixels:
        """The buffer at this size, once its last copy is done."""
        cuda.wait(self._event)
        if self._buffer is None or len(self._buffer) != size:
            self._buffer = None  # Frees it before its successor is made.
            self._buffer = cuda.host_empty((size,), torch.uint8, self._uploader.device)
        return self._buffer.numpy()

    def upload(self, size: int) -> cuda.Upload:
        assert self._buffer is not None
        upload = self._uploader.upload(self._buffer[:size])
        self._event = upload.event
        return upload


class Load:
    """One batch's use of a slot: int64 labels, then float64 descriptors, then packed crops.

    Crops lie in order of arrival. A thread whose crop does not fit wakes the consumer and waits
    until that has sent the slot's contents as a chunk.
    """

    def __init__(self, slot: Slot, budget: int, rows: int, wake: Callable[[], None]) -> None:
        self._slot, self._budget, self._rows, self._wake = slot, budget, rows, wake
        self._header = 8 * rows * (1 + _FIELDS)
        self._changed = threading.Condition()
        self._writers = 0
        self._cancelled = False
        self._wanted = 0  # The largest crop that is waiting for room, in bytes.
        self._reset()

    def _reset(self) -> None:
        # A slot outgrows its budget only for a crop that would not fit otherwise.
        self._bytes = self._slot.reuse(max(self._budget, self._header + self._wanted))
        self._table = self._bytes[8 * self._rows : self._header].view(np.float64)
        self._used, self._count, self._wanted = self._header, 0, 0

    def add(self, row: int, descriptor: Sequence[float], pixels: Pixels) -> None:
        with self._changed:
            while not self._cancelled and self._used + pixels.size > len(self._bytes):
                self._wanted = max(self._wanted, pixels.size)
                self._wake()
                self._changed.wait()
            if self._cancelled:
                return
            offset, entry = self._used, self._count * _FIELDS
            self._used += pixels.size
            self._count += 1
            self._writers += 1
        try:
            self._table[entry : entry + _FIELDS] = row, offset, *descriptor
            self._bytes[offset : offset + pixels.size].reshape(pixels.shape)[...] = pixels
        finally:
            with self._changed:
                self._writers -= 1
                if self._wanted:
                    self._changed.notify_all()

    def flush(self) -> Chunk | None:
        """If a thread waits for room, send what the slot holds and start it afresh."""
        with self._changed:
            if not self._wanted:
                return None
            self._changed.wait_for(lambda: not self._writers)
            chunk = self.claim(self._slot.upload(self._used)) if self._count else None
            self._reset()
            self._changed.notify_all()
        return chunk

    def send(self, labels: Sequence[int]) -> cuda.Upload:
        """Start the batch's last copy, which usually is its only one."""
        self._bytes[: 8 * self._rows].view(np.int64)[:] = labels
        return self._slot.upload(self._used)

    def claim(self, upload: cuda.Upload) -> Chunk:
        buffer, start = upload.claim(), 8 * self._rows
        crops = buffer[start : start + 8 * _FIELDS * self._count].view(torch.float64)
        return Chunk(buffer[:start].view(torch.int64), crops.view(-1, _FIELDS), buffer)

    def cancel(self) -> None:
        with self._changed:
            self._cancelled = True
            self._changed.notify_all()
