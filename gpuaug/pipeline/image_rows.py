"""The rows of a batch of images: their canvas, and what is recorded about each."""

from collections.abc import Sequence
from time import perf_counter

import numpy as np
import torch

from gpuaug.backends.base import Canvas
from gpuaug.core.native.decorators import Bytes, Integers
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.geometry import Geometry, Regions
from gpuaug.core.values.payloads import Scans
from gpuaug.core.values.step import Floats
from gpuaug.decode.base import DecodePath, Faults, Images
from gpuaug.pipeline.decode_choice import Delivery
from gpuaug.pipeline.geometry_notes import GeometryNotes
from gpuaug.pipeline.rows import Rows
from gpuaug.pipeline.stats import Seconds, Stats

_COUNTED_PATHS = {
    "seek_decodes": (DecodePath.CUT, DecodePath.DEVICE),
    "ordinary_decodes": (DecodePath.ORDINARY, DecodePath.HOST_ONLY),
    "cache_hits": (DecodePath.CACHED,),
    "device_decodes": (DecodePath.DEVICE,),
}


class ImageRows(Rows):
    """The pixels are on the `canvas`."""

    def __init__(
        self,
        count: int,
        key: RandomKey,
        canvas: Canvas,
        *,
        warps: Sequence[Floats],
        frames: int | None,
    ) -> None:
        super().__init__(count, key)
        self.canvas = canvas
        self.quick = canvas.decodes_jpegs
        self.paths = np.zeros(count, np.int64)  # Each row's DecodePath.
        self.geometry = GeometryNotes(count, warps)
        self._frame_indices = np.zeros((count, frames or 0), np.int64)
        self._copy_seconds: list[float] = []
        self._movable = np.zeros(count, np.bool_)  # Whether the device could be offered the row.
        self._on_host: set[int] = set()
        self._handed_back = 0

    def takes_scans(self, first: int) -> bool:
        """Whether the run that begins at this row may be left to the device."""
        return self.canvas.decodes_jpegs and first not in self._on_host

    def put_scans(self, row_numbers: Integers, geometry: Geometry, scans: Scans) -> None:
        """Stage JPEGs for the device. The rows that are not `chosen` still need `put_pixels`."""
        began = perf_counter()
        self.canvas.put_scans(geometry, scans)
        self._copy_seconds.append(perf_counter() - began)
        self.paths[row_numbers[scans.chosen]] = DecodePath.DEVICE.value

    def put_pixels(self, row_numbers: Integers, geometry: Geometry, images: Images) -> Faults:
        """Decode on the host, straight into the canvas's memory."""
        if images.frame_indices is not None:
            self._frame_indices[row_numbers] = images.frame_indices
            geometry = geometry.of_clips(images.frame_indices.shape[1])
        if images.has_scans:
            self._movable[row_numbers] = geometry.regions["reduction"] == 1
        faults: Faults = {}
        decode_seconds = 0.0

        def decode(part: slice, regions: Regions, out: Bytes, offsets: Integers) -> None:
            nonlocal decode_seconds
            began = perf_counter()
            outcome = images.fill(part, regions, out, offsets)
            decode_seconds += perf_counter() - began
            self.paths[row_numbers[part]] = outcome.paths
            faults.update(outcome.faults)
            outcome.faults.clear()  # A fault's traceback holds this dict, which is a cycle.

        began = perf_counter()
        self.canvas.put(geometry, decode)
        self._copy_seconds.append(perf_counter() - began - decode_seconds)
        return faults

    def frame_indices(self) -> torch.Tensor | None:
        """[rows, frames], if the images are clips."""
        return torch.from_numpy(self._frame_indices) if self._frame_indices.shape[1] else None

    def cancel(self) -> None:
        super().cancel()
        self.canvas.cancel()

    def make_room(self) -> None:
        self.canvas.make_room()

    def send(self) -> None:
        self.canvas.send(self.labels)

    def keep_on_host(self, row: int) -> None:
        self._on_host.add(row)

    def withdraw_from_device(self) -> list[int]:
        self.canvas.drop_scans()
        return np.flatnonzero(self.paths == DecodePath.DEVICE).tolist()

    def doubtful(self) -> list[int]:
        rows = self.canvas.doubtful_rows()
        self._handed_back += len(rows)
        return rows

    def total_seconds(self) -> Seconds:
        """A run reports the canvas's time as part of its decoding, and here it is taken out."""
        runs = super().total_seconds()
        copy = sum(self._copy_seconds)
        return Seconds(read=runs.read, decode=runs.decode - copy, copy=copy)

    def stats(self) -> Stats:
        taken = np.bincount(self.paths, minlength=len(DecodePath)).tolist()
        counts = {name: sum(taken[p] for p in paths) for name, paths in _COUNTED_PATHS.items()}
        of_device = {
            "device_batches": int(self.canvas.decodes_jpegs),
            "handed_back": self._handed_back,
        }
        return super().stats() | counts | of_device

    def delivery(self) -> Delivery:
        jpegs = self._movable & (self.paths != DecodePath.HOST_ONLY)
        return Delivery(
            on_device=self.canvas.decodes_jpegs,
            rows=len(self.paths),
            jpegs=int(np.count_nonzero(jpegs)),
            threads=self.total_seconds(),
            waited=self.waited,
        )
