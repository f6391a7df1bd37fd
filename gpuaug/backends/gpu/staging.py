"""How a batch lies in a slot, on the host and again on the device. The parts, in order:

- the labels, as int64;
- each view's colour parameters, as float32;
- the crops' descriptors, as float64;
- a PHOTO for each JPEG that the device decodes;
- the payloads, of pixels and of lanes, in order of arrival;
- on the device only, the RGB that it decodes.

A batch whose payloads do not fit goes as several chunks, each laid out like this.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.backends.gpu.slots import Slot, SlotSpace, rounded_up
from gpuaug.core import cuda
from gpuaug.core.geometry import CROP_FIELDS, OFFSET, ROW, Crops, Layout
from gpuaug.core.native import Bytes, Integers, copy, native
from gpuaug.core.payloads import (
    MAX_PAYLOADS_END,
    PHOTO,
    DecodeInto,
    LaneChunk,
    LanePayloads,
    cut_into_chunks,
)

_WORD = 8  # The kernels read lane payloads as int64.
_RGB_ALIGNMENT = 256


class StagedJpegs(NamedTuple):
    """The JPEGs of a chunk that the device decodes. Their crops come after all others."""

    payloads: torch.Tensor
    photos: torch.Tensor  # int32 [photos, fields]
    chunks: list[LaneChunk]
    rgb: torch.Tensor  # Where each of `chunks` is decoded to in turn. It is part of `pixels`.


class Chunk(NamedTuple):
    """A slot's contents on the device. Offsets in `crops` count from the start of `pixels`."""

    labels: torch.Tensor
    crops: torch.Tensor  # [views, frames in this chunk, 9]
    colours: torch.Tensor
    pixels: torch.Tensor
    jpegs: StagedJpegs | None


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
        decodes_jpegs: bool = False,
    ) -> None:
        self.decodes_jpegs = decodes_jpegs
        self._slot = slot
        self._views = len(colours)
        self._colours = np.concatenate(colours, axis=None)

        # The parts' bytes. Colours come in pairs, so what follows them is aligned to 8 too.
        most_crops = rows * frames * self._views
        most_jpegs = rows if decodes_jpegs else 0
        self._labels_part = slice(0, 8 * rows)
        self._colours_part = _after(self._labels_part, self._colours.nbytes)
        self._crops_part = _after(self._colours_part, most_crops * 8 * CROP_FIELDS)
        self._photos_part = _after(self._crops_part, most_jpegs * PHOTO.itemsize)
        self._space = SlotSpace(slot, budget=budget, header=self._photos_part.stop, wake=wake)

        # What the slot holds now. These tables are written into it when it is sent.
        self._host_crops: list[Crops] = []
        self._jpeg_crops = np.empty((self._views, most_jpegs, CROP_FIELDS))
        self._photos = np.empty(most_jpegs, PHOTO)
        self._jpeg_count = 0
        self._counting = threading.Lock()

    def add_pixels(self, layout: Layout, first: int, decode: DecodeInto) -> int:
        """Have as many photos from `first` on as fit decoded into the slot. Returns the next."""
        with self._space.reserve(layout.starts, first) as (part, at):
            if part.stop > first:
                offsets, crops = layout.moved(part, at)
                decode(part, layout.regions[part], self._space.memory, offsets)
                self._host_crops.append(crops)
        return int(part.stop)

    def add_lanes(self, layout: Layout, first: int, payloads: LanePayloads) -> int:
        """Copy as many `payloads` from `first` on as fit into the slot. Returns the next."""
        with self._space.reserve(payloads.starts, first, _WORD, MAX_PAYLOADS_END) as (part, at):
            with self._counting:
                entry = self._jpeg_count
                self._jpeg_count += part.stop - first
            _copy_lanes(
                data=payloads.data,
                starts=payloads.starts,
                photos=payloads.photos,
                taken=payloads.taken,
                first=first,
                stop=part.stop,
                crops=layout.crops,
                region_starts=layout.starts,
                memory=self._space.memory,
                at=at,
                all_photos=self._photos,
                all_crops=self._jpeg_crops,
                entry=entry,
            )
        return int(part.stop)

    def flush(self) -> Chunk | None:
        """If a thread waits for room, send what the slot holds and start it afresh."""
        return self._space.flush(self._send_chunk)

    def _send_chunk(self) -> Chunk | None:
        if not (self._host_crops or self._jpeg_count):
            return None
        chunk = self.claim(self._upload())
        self._host_crops = []
        self._jpeg_count = 0
        return chunk

    def send(self, labels: Sequence[int]) -> cuda.Upload:
        """Start the batch's last copy, which usually is its only one."""
        self._space.memory[self._labels_part].view(np.int64)[:] = labels
        return self._upload()

    def cancel(self) -> None:
        self._space.cancel()

    def _upload(self) -> cuda.Upload:
        memory = self._space.memory
        jpeg_crops = self._jpeg_crops[:, : self._jpeg_count]
        rgb_bytes = self._write_photos(jpeg_crops) if self._jpeg_count else 0
        crops = _joined(self._host_crops, jpeg_crops) if self._host_crops else jpeg_crops
        self._sent_crops = _first(self._crops_part, crops.nbytes)
        memory[self._sent_crops].view(np.float64)[:] = crops.ravel()
        memory[self._colours_part].view(np.float32)[:] = self._colours
        return self._slot.upload(self._space.used, rgb_bytes)

    def _write_photos(self, crops: Crops) -> int:
        """Say where the device decodes each JPEG to. Returns the bytes needed after the upload."""
        photos = self._photos[: self._jpeg_count]
        self._lane_chunks, rgb_starts = cut_into_chunks(photos)
        self._sent_photos = _first(self._photos_part, photos.nbytes)
        self._space.memory[self._sent_photos] = photos.view(np.uint8)
        self._rgb_at = rounded_up(self._space.used, _RGB_ALIGNMENT)
        crops[..., OFFSET] += self._rgb_at + rgb_starts
        gap = self._rgb_at - self._space.used
        return gap + max(chunk.rgb_bytes for chunk in self._lane_chunks)

    def claim(self, upload: cuda.Upload) -> Chunk:
        """The parts of the latest upload, for use on the current stream."""
        buffer = upload.claim()
        return Chunk(
            labels=buffer[self._labels_part].view(torch.int64),
            crops=buffer[self._sent_crops].view(torch.float64).view(self._views, -1, CROP_FIELDS),
            colours=buffer[self._colours_part].view(torch.float32),
            pixels=buffer,
            jpegs=self._jpegs(buffer) if self._jpeg_count else None,
        )

    def _jpegs(self, buffer: torch.Tensor) -> StagedJpegs:
        return StagedJpegs(
            payloads=buffer[: self._rgb_at],
            photos=buffer[self._sent_photos].view(torch.int32).view(self._jpeg_count, -1),
            chunks=self._lane_chunks,
            rgb=buffer[self._rgb_at :],
        )


def _after(part: slice, size: int) -> slice:
    return slice(part.stop, part.stop + size)


def _first(part: slice, size: int) -> slice:
    return slice(part.start, part.start + size)


@native
def _copy_lanes(
    data: Bytes,
    starts: Integers,
    photos: NDArray[Any],
    taken: NDArray[np.bool_],
    first: int,
    stop: int,
    crops: Crops,
    region_starts: Integers,
    memory: Bytes,
    at: int,
    all_photos: NDArray[Any],
    all_crops: Crops,
    entry: int,
) -> None:
    """Copy the payloads first:stop to byte `at`, and their photos and crops to `entry` onwards.

    In `all_crops`, the offset of a crop counts from its own region. The arguments are the fields
    of a LanePayloads and a Layout, because numba is slow to take a NamedTuple from Python.
    """
    copy(data, starts[first], memory, at, starts[stop] - starts[first])
    places = np.flatnonzero(taken)  # In the layout.
    for i in range(first, stop):
        all_photos[entry] = photos[i]
        all_photos[entry].payload += (at - starts[first]) // _WORD
        for view in range(len(all_crops)):
            for field in range(CROP_FIELDS):
                all_crops[view, entry, field] = crops[places[i], view, field]
            all_crops[view, entry, OFFSET] -= region_starts[places[i]]
        entry += 1


def _joined(host_crops: list[Crops], jpeg_crops: Crops) -> Crops:
    """One table of all crops. Of a row that was put twice, only the later crop is kept.

    The earlier one is a bad sample's, and those are never left to the device. So the JPEGs' crops
    all stay, and stay last.
    """
    crops = np.concatenate([*host_crops, jpeg_crops], axis=1)
    latest = {row: i for i, row in enumerate(crops[0, :, ROW].tolist())}
    return crops if len(latest) == crops.shape[1] else crops[:, sorted(latest.values())]
