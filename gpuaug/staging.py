"""Pinned slots that decode threads fill with crops, and that go to the device in one copy."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug import cuda
from gpuaug.geometry import CROP_FIELDS, ROW, Crops, Layout
from gpuaug.native import Bytes


class Chunk(NamedTuple):
    """A slot's contents on the device. Offsets in `crops` count from the start of `pixels`."""

    labels: torch.Tensor
    crops: torch.Tensor  # [views, frames in this chunk, 9]
    colours: torch.Tensor
    pixels: torch.Tensor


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

    def upload(self, size: int) -> cuda.Upload:
        assert self._buffer is not None
        upload = self._uploader.upload(self._buffer[:size])
        self._event = upload.event
        return upload


class Load:
    """One batch's use of a slot: int64 labels, float32 colours, float64 descriptors, regions.

    Regions lie in order of arrival. A thread whose next one does not fit wakes the consumer and
    waits until that has sent the slot's contents as a chunk.
    """

    def __init__(
        self,
        slot: Slot,
        budget: int,
        rows: int,
        colours: Sequence[NDArray[np.float32]],
        wake: Callable[[], None],
        frames: int = 1,
    ) -> None:
        self._slot, self._budget, self._wake = slot, budget, wake
        self._rows, self._views = rows, len(colours)
        self._colours = np.concatenate(colours, axis=None)
        self._crops_at = 8 * rows + self._colours.nbytes  # Colours come in pairs.
        self._header = self._crops_at + 8 * rows * frames * self._views * CROP_FIELDS
        self._changed = threading.Condition()
        self._writers = 0
        self._cancelled = False
        self._wanted = 0  # The largest region that is waiting for room, in bytes.
        self._reset()

    def _reset(self) -> None:
        # A slot outgrows its budget only for a region that would not fit otherwise.
        self._bytes = self._slot.reuse(max(self._budget, self._header + self._wanted))
        self._used, self._wanted = self._header, 0
        self._crops: list[Crops] = []

    def add(self, layout: Layout, first: int, fill: Callable[..., None]) -> int:
        """Have as many photos from `first` on as fit written into the slot. Returns the next."""
        with self._changed:
            while True:
                if self._cancelled:
                    return first
                room = len(self._bytes) - self._used
                part, size = layout.fitting(first, room)
                if size <= room:
                    break
                self._wanted = max(self._wanted, size)
                self._wake()
                self._changed.wait()
            offsets, crops = layout.moved(part, self._used)
            self._used += size
            self._writers += 1
        try:
            fill(part, layout.regions[part], self._bytes, offsets)
            self._crops.append(crops)
        finally:
            with self._changed:
                self._writers -= 1
                if self._wanted:
                    self._changed.notify_all()
        return int(part.stop)

    def flush(self) -> Chunk | None:
        """If a thread waits for room, send what the slot holds and start it afresh."""
        with self._changed:
            if not self._wanted:
                return None
            self._changed.wait_for(lambda: not self._writers)
            chunk = self.claim(self._upload()) if self._crops else None
            self._reset()
            self._changed.notify_all()
        return chunk

    def send(self, labels: Sequence[int]) -> cuda.Upload:
        """Start the batch's last copy, which usually is its only one."""
        self._bytes[: 8 * self._rows].view(np.int64)[:] = labels
        return self._upload()

    def _upload(self) -> cuda.Upload:
        crops = np.concatenate(self._crops, axis=1)
        latest = {row: i for i, row in enumerate(crops[0, :, ROW].tolist())}
        if len(latest) < crops.shape[1]:  # Of a row that was put twice, the later one counts.
            crops = crops[:, list(latest.values())]
        self._table = slice(self._crops_at, self._crops_at + crops.nbytes)
        self._bytes[self._table].view(np.float64)[:] = crops.ravel()
        self._bytes[8 * self._rows : self._crops_at].view(np.float32)[:] = self._colours
        return self._slot.upload(self._used)

    def claim(self, upload: cuda.Upload) -> Chunk:
        buffer = upload.claim()
        crops = buffer[self._table].view(torch.float64).view(self._views, -1, CROP_FIELDS)
        colours = buffer[8 * self._rows : self._crops_at].view(torch.float32)
        return Chunk(buffer[: 8 * self._rows].view(torch.int64), crops, colours, buffer)

    def cancel(self) -> None:
        with self._changed:
            self._cancelled = True
            self._changed.notify_all()
