"""How a batch lies in a slot, on the host and again on the device. The parts, in order:

- the labels, as int64;
- each view's colour parameters, as float32;
- the frames' extents, as int64, if a size varies;
- the crops' descriptors, as float64;
- a PHOTO for each JPEG that the device decodes;
- the payloads, of pixels and of scans, in order of arrival;
- on the device only, the RGB that it decodes.

A batch whose payloads do not fit goes as several chunks, each of this form. So does one with
rows that the device hands back to the host.
"""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.backends.gpu.jpegs import DeviceJpegs
from gpuaug.backends.gpu.placing import Placing
from gpuaug.backends.gpu.slots import Slot, SlotSpace, rounded_up
from gpuaug.core.native.decorators import Integers, native_with_gil
from gpuaug.core.system import cuda
from gpuaug.core.values.geometry import CROP_FIELDS, OFFSET, ROW, STRIDE, Crops, Geometry
from gpuaug.core.values.payloads import (
    MAX_PAYLOADS_END,
    PHOTO,
    DecodeInto,
    Photos,
    Scans,
    written_width,
)

_WORD = 8  # The kernels read scan payloads as int64.


class Chunk(NamedTuple):
    """A slot's contents on the device, once the upload is claimed."""

    upload: cuda.Upload  # Offsets in `crops` count from the start of its buffer.
    labels: torch.Tensor
    crops: torch.Tensor  # [views, frames in this chunk, fields]
    host_crops: Crops  # The same.
    colours: torch.Tensor
    extents: torch.Tensor | None
    jpegs: DeviceJpegs | None  # Their crops come after all others.


class StagedBatch:
    """One batch's use of a slot. Decode threads add to it, and the training loop sends it."""

    def __init__(
        self,
        slot: Slot,
        *,
        budget: int,
        rows: int,
        colours: Sequence[NDArray[np.float32]],
        wake: Callable[[], None],
        frames: int = 1,
        jpegs_on_device: bool = False,
        least_room: int = 0,
        placing: Placing | None = None,
        reserved: bool = False,
    ) -> None:
        """The slot has `budget` bytes, or more if that leaves under `least_room` for payloads."""
        self._slot = slot
        self._views = len(colours)
        self._colours = np.concatenate(colours, axis=None)
        self.placing = placing

        # The parts' bytes. Each begins on a multiple of 8, so that it can be viewed as 64-bit.
        images = placing.images if placing else rows
        most_crops = images * frames * self._views
        fields = CROP_FIELDS + 1 if placing else CROP_FIELDS
        most_jpegs = images if jpegs_on_device else 0
        self._labels_part = slice(0, 8 * rows)
        self._colours_part = _after(self._labels_part, self._colours.nbytes)
        self._extents_part = _after(self._colours_part, placing.extents.nbytes if placing else 0)
        self._crops_part = _after(self._extents_part, most_crops * 8 * fields)
        self._photos_part = _after(self._crops_part, most_jpegs * PHOTO.itemsize)
        header = rounded_up(self._photos_part.stop, _WORD)
        budget = max(budget, header + least_room)
        self._space = SlotSpace(slot, budget=budget, header=header, wake=wake, reserved=reserved)

        # What the slot holds now. These tables are written into it when it is sent.
        self._host_crops: list[Crops] = []
        self._jpeg_crops = np.empty((self._views, most_jpegs, CROP_FIELDS))
        self._photos = np.empty(most_jpegs, PHOTO)
        self._jpeg_count = 0
        self._counting = threading.Lock()
        # For each chunk with JPEGs that was sent: their rows, and the device's report on them.
        self._reports: list[tuple[Integers, torch.Tensor]] = []

    def add_pixels(self, geometry: Geometry, first: int, decode: DecodeInto) -> int:
        """Have as many photos from `first` on as fit decoded into the slot. Returns the next."""
        with self._space.reserve(geometry.starts, first) as (part, at):
            if part.stop > first:
                offsets, crops = geometry.moved(part, at)
                decode(part, geometry.regions[part], self._space.memory, offsets)
                self._host_crops.append(crops)
        return int(part.stop)

    def add_scans(self, geometry: Geometry, first: int, scans: Scans) -> int:
        """Have as many `scans` from `first` on as fit written into the slot. Returns the next."""
        with self._space.reserve(scans.starts, first, _WORD, MAX_PAYLOADS_END) as (part, at):
            photos = scans.write(part, self._space.memory, at)
            with self._counting:
                entry = self._jpeg_count
                self._jpeg_count += len(photos)
            places = scans.chosen[part]
            _enter(
                photos,
                places,
                geometry.crops,
                geometry.starts,
                self._photos,
                self._jpeg_crops,
                entry,
            )
        return int(part.stop)

    def flush(self) -> Chunk | None:
        """If a thread waits for room, send what the slot holds and start it afresh."""
        return self._space.flush(
            lambda: self._upload() if self._host_crops or self._jpeg_count else None
        )

    def send(self, labels: Sequence[int]) -> Chunk:
        """Start the batch's last copy, which usually is its only one."""
        self._space.fit_header()
        self._space.memory[self._labels_part].view(np.int64)[:] = labels
        return self._upload()

    def doubtful_rows(self) -> list[int]:
        """After `send`, the rows that the device hands back. The slot is then ready for them."""
        if not self._reports:
            return []
        self._space.start_afresh()  # This waits for the side stream, and so for the reports.
        rows: list[int] = []
        while self._reports:
            sent, report = self._reports.pop()
            rows += sent[report.numpy().view(PHOTO)["doubtful"].ravel() != 0].tolist()
        return sorted(rows)

    def drop_scans(self) -> None:
        """Forget the scans that are not sent yet. The tables have room for each row only once."""
        self._jpeg_count = 0

    def cancel(self) -> None:
        self._space.cancel()

    def _upload(self) -> Chunk:
        memory = self._space.memory
        used = self._space.used
        crops = self._jpeg_crops[:, : self._jpeg_count]
        jpeg_rows = crops[0, :, ROW].astype(np.int64)
        jpegs = None
        if self._jpeg_count:
            photos = self._photos[: self._jpeg_count]
            jpegs = DeviceJpegs(photos, self._photos_part.start, used)
            memory[jpegs.table] = photos.view(np.uint8)
            crops[..., OFFSET] += jpegs.rgb_starts
        if self._host_crops:
            crops = np.concatenate([_latest(self._host_crops), crops], axis=1)
        if self.placing:
            crops = self.placing.with_first_tiles(crops)
            memory[self._extents_part].view(np.int64)[:] = self.placing.extents
        crops_part = slice(self._crops_part.start, self._crops_part.start + crops.nbytes)
        memory[crops_part].view(np.float64)[:] = crops.ravel()
        memory[self._colours_part].view(np.float32)[:] = self._colours
        self._host_crops = []
        self._jpeg_count = 0

        if jpegs:
            upload = self._slot.upload(used, jpegs.spare, jpegs.search)
            self._reports.append((jpeg_rows, jpegs.report))
        else:
            upload = self._slot.upload(used)
        buffer = upload.buffer
        return Chunk(
            upload=upload,
            labels=buffer[self._labels_part].view(torch.int64),
            crops=buffer[crops_part].view(torch.float64).view(crops.shape),
            host_crops=crops,
            colours=buffer[self._colours_part].view(torch.float32),
            extents=buffer[self._extents_part].view(torch.int64) if self.placing else None,
            jpegs=jpegs,
        )


def _after(part: slice, size: int) -> slice:
    start = rounded_up(part.stop, _WORD)
    return slice(start, start + size)


@native_with_gil
def _enter(
    photos: Photos,
    places: Integers,
    crops: Crops,
    region_starts: Integers,
    all_photos: Photos,
    all_crops: Crops,
    entry: int,
) -> None:
    """Copy `photos`, and the crops at their `places` in a geometry, to `entry` onwards.

    In `all_crops`, the offset of a crop counts from the RGB that the device writes for its photo.
    """
    for i in range(len(photos)):
        photo = photos[i]
        all_photos[entry + i] = photo
        for view in range(len(all_crops)):
            crop = all_crops[view, entry + i]
            for field in range(CROP_FIELDS):
                crop[field] = crops[places[i], view, field]
            crop[OFFSET] -= region_starts[places[i]]
            if photo.octets:
                down, across = divmod(int(crop[OFFSET]), 3 * photo.width)
                stride = 3 * written_width(photo)
                crop[OFFSET] = down * stride + 3 * (photo.left % 8) + across
                crop[STRIDE] = stride


def _latest(host_crops: list[Crops]) -> Crops:
    """Join the crops into one table. Of a row that was put twice, only the later crop is kept.

    The earlier one is a bad sample's. The device decodes neither that nor its substitute.
    """
    crops = np.concatenate(host_crops, axis=1)
    latest = {row: i for i, row in enumerate(crops[0, :, ROW].tolist())}
    return crops if len(latest) == crops.shape[1] else crops[:, sorted(latest.values())]
