"""Pinned slots that decode threads fill with crops, and that go to the device in one copy."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import coded, cuda
from gpuaug.core.coded import MAX_PAYLOADS_END, PHOTO, Coded, CodedChunk
from gpuaug.core.geometry import CROP_FIELDS, OFFSET, ROW, Crops, Layout, fitting
from gpuaug.core.native import Bytes, Integers, copy, native

_ALIGNMENT = 256  # Of the RGB that the device decodes.


class CodedPhotos(NamedTuple):
    """The JPEGs among a slot's contents. Their crops come after all others."""

    payloads: torch.Tensor
    photos: torch.Tensor  # int32 [photos, fields]
    chunks: list[CodedChunk]
    rgb: torch.Tensor  # Where each of `chunks` is decoded to in turn. It is part of `pixels`.


class Chunk(NamedTuple):
    """A slot's contents on the device. Offsets in `crops` count from the start of `pixels`."""

    labels: torch.Tensor
    crops: torch.Tensor  # [views, frames in this chunk, 9]
    colours: torch.Tensor
    pixels: torch.Tensor
    coded: CodedPhotos | None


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

    def upload(self, size: int, spare: int) -> cuda.Upload:
        assert self._buffer is not None
        upload = self._uploader.upload(self._buffer[:size], spare)
        self._event = upload.event
        return upload


class StagedBatch:
    """One batch's use of a slot: int64 labels, float32 colours, float64 descriptors, the table
    of any JPEGs that the device decodes, and then regions and payloads.

    Those lie in order of arrival. A thread whose next one does not fit wakes the consumer and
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
        jpegs: bool = False,
    ) -> None:
        self._slot, self._budget, self._wake = slot, budget, wake
        self._rows, self._views = rows, len(colours)
        self._colours = np.concatenate(colours, axis=None)
        self._crops_at = 8 * rows + self._colours.nbytes  # Colours come in pairs.
        self._photos_at = self._crops_at + 8 * rows * frames * self._views * CROP_FIELDS
        self._header = self._photos_at + (rows * PHOTO.itemsize if jpegs else 0)
        self._coded_crops = np.empty((self._views, rows if jpegs else 0, CROP_FIELDS))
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
        self._photo_table = np.frombuffer(self._bytes[self._photos_at : self._header], PHOTO)
        self._coded = 0  # How many JPEGs the slot holds.

    def add(self, layout: Layout, first: int, fill: Callable[..., None]) -> int:
        """Have as many photos from `first` on as fit written into the slot. Returns the next."""
        with self._room(layout.starts, first) as (part, at):
            if part.stop > first:
                offsets, crops = layout.moved(part, at)
                fill(part, layout.regions[part], self._bytes, offsets)
                self._crops.append(crops)
        return int(part.stop)

    def add_coded(self, layout: Layout, jpegs: Coded, first: int) -> int:
        """The same for payloads. `first` and the result count among `jpegs` alone."""
        with self._room(jpegs.starts, first, payloads=True) as (part, at):
            with self._changed:
                row = self._coded
                self._coded += part.stop - first
            target = self._bytes, at, self._photo_table, self._coded_crops, row
            _copy_coded(tuple(jpegs), first, part.stop, layout.crops, layout.starts, target)
        return int(part.stop)

    @contextmanager
    def _room(
        self, starts: Integers, first: int, payloads: bool = False
    ) -> Iterator[tuple[slice, int]]:
        """The photos that may be written, which after `cancel` are none, and at which byte."""
        with self._changed:
            part, at = slice(first, first), 0
            while not self._cancelled:
                start, end = self._used, len(self._bytes)
                if payloads:
                    start, end = _rounded_up(start, 8), min(end, MAX_PAYLOADS_END)
                fit, size = fitting(starts, first, end - start)
                if size <= end - start:
                    part, at, self._used = fit, start, start + size
                    break
                self._wanted = max(self._wanted, size)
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

    def flush(self) -> Chunk | None:
        """If a thread waits for room, send what the slot holds and start it afresh."""
        with self._changed:
            if not self._wanted:
                return None
            self._changed.wait_for(lambda: not self._writers)
            chunk = self.claim(self._upload()) if self._crops or self._coded else None
            self._reset()
            self._changed.notify_all()
        return chunk

    def send(self, labels: Sequence[int]) -> cuda.Upload:
        """Start the batch's last copy, which usually is its only one."""
        self._bytes[: 8 * self._rows].view(np.int64)[:] = labels
        return self._upload()

    def _upload(self) -> cuda.Upload:
        jpegs = self._coded_crops[:, : self._coded]
        spare = self._place_jpegs(jpegs) if self._coded else 0
        crops = _joined(self._crops, jpegs) if self._crops else jpegs
        self._table = slice(self._crops_at, self._crops_at + crops.nbytes)
        self._bytes[self._table].view(np.float64)[:] = crops.ravel()
        self._bytes[8 * self._rows : self._crops_at].view(np.float32)[:] = self._colours
        return self._slot.upload(self._used, spare)

    def _place_jpegs(self, crops: Crops) -> int:
        """Give each its place on the device. Returns the bytes that they need after the upload."""
        self._photos = slice(self._photos_at, self._photos_at + self._coded * PHOTO.itemsize)
        self._chunks, starts = coded.place(self._photo_table[: self._coded])
        self._rgb_at = _rounded_up(self._used, _ALIGNMENT)
        crops[..., OFFSET] += self._rgb_at + starts
        return self._rgb_at - self._used + max(chunk.rgb_bytes for chunk in self._chunks)

    def claim(self, upload: cuda.Upload) -> Chunk:
        buffer = upload.claim()
        labels = buffer[: 8 * self._rows].view(torch.int64)
        crops = buffer[self._table].view(torch.float64).view(self._views, -1, CROP_FIELDS)
        colours = buffer[8 * self._rows : self._crops_at].view(torch.float32)
        return Chunk(labels, crops, colours, buffer, self._jpegs(buffer) if self._coded else None)

    def _jpegs(self, buffer: torch.Tensor) -> CodedPhotos:
        photos = buffer[self._photos].view(torch.int32).view(self._coded, -1)
        return CodedPhotos(buffer[: self._rgb_at], photos, self._chunks, buffer[self._rgb_at :])

    def cancel(self) -> None:
        with self._changed:
            self._cancelled = True
            self._changed.notify_all()


@native
def _copy_coded(
    jpegs: tuple[Any, ...],
    first: int,
    stop: int,
    crops: Crops,
    region_starts: Integers,
    target: tuple[Bytes, int, NDArray[Any], Crops, int],
) -> None:
    """Payloads go to byte `at` of the slot, and photos and crops to its tables from `row` on.

    There, the offset of a crop counts from its own region.
    """
    taken, photos, starts, payloads = jpegs
    slot, at, slot_photos, slot_crops, row = target
    copy(payloads, starts[first], slot, at, starts[stop] - starts[first])
    places = np.flatnonzero(taken)
    for i in range(first, stop):
        slot_photos[row] = photos[i]
        slot_photos[row].payload += (at - starts[first]) // 8
        for view in range(len(slot_crops)):
            for field in range(CROP_FIELDS):
                slot_crops[view, row, field] = crops[places[i], view, field]
            slot_crops[view, row, OFFSET] -= region_starts[places[i]]
        row += 1


def _joined(from_host: list[Crops], jpegs: Crops) -> Crops:
    """Of a row that was put twice the later one counts. Only one that the host decodes can fail."""
    crops = np.concatenate([*from_host, jpegs], axis=1)
    latest = {row: i for i, row in enumerate(crops[0, :, ROW].tolist())}
    return crops if len(latest) == crops.shape[1] else crops[:, sorted(latest.values())]


def _rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
