"""The rows of a batch of images: their canvas, and where each row's views lie in its photo."""

from collections.abc import Iterable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.backends.base import Canvas
from gpuaug.core.native.decorators import Bytes, Integers
from gpuaug.core.values.geometry import OFFSET, SEEN, SHAPE, Box, Geometry, Regions, Shapes
from gpuaug.core.values.layouts import Sizes
from gpuaug.core.values.payloads import Scans
from gpuaug.core.values.spans import SPAN, Move, Moves, Spans, crop_offsets, product
from gpuaug.core.values.step import Floats
from gpuaug.decode.base import DecodePath, Faults, Images
from gpuaug.feeds.base import Assignment
from gpuaug.pipeline.decode_choice import BatchCost
from gpuaug.pipeline.reading import Run
from gpuaug.pipeline.rows import Rows, Seconds, Stats

GEOMETRY_FIELDS = "boxes", "flipped", "matrices"  # With `Views`, each is a list by view.
_COUNTED_PATHS = {
    "seek_decodes": (DecodePath.CUT, DecodePath.DEVICE),
    "ordinary_decodes": (DecodePath.ORDINARY, DecodePath.HOST_ONLY),
    "cache_hits": (DecodePath.CACHED,),
    "device_decodes": (DecodePath.DEVICE,),
}


class Drawn(NamedTuple):
    """Some images of a run, and their views."""

    images: Images
    geometry: Geometry

    def take(self, chosen: NDArray[np.bool_]) -> "Drawn":
        regions, before, crops, seen, sizes, spans, _ = self.geometry
        starts = np.concatenate([[0], np.diff(before)[chosen].cumsum()])
        crops = crops[chosen]
        crops[..., OFFSET] += (starts[:-1] - before[:-1][chosen])[:, None]
        taken = Geometry(regions[chosen], starts, crops, seen[chosen], sizes[chosen], spans[chosen])
        return Drawn(self.images.take(chosen), taken)

    def without(self, places: Iterable[int]) -> "Drawn | None":
        chosen = ~np.isin(self.images.places, list(places))
        return self.take(chosen) if chosen.any() else None


class ImageRows(Rows):
    """Rows whose pixels are on a backend's `canvas`, which has one image for each."""

    # These come with `begin`.
    canvas: Canvas
    warps: Sequence[Floats]  # Each view's warps in its last pass, for all images.
    paths: Integers  # Each image's DecodePath.
    _movable: NDArray[np.bool_]  # Whether the device could be offered the image.

    def __init__(
        self,
        assignment: Assignment,
        *,
        views: int,
        frames: int | None,
        jpegs_on_device: bool,
        quick: bool,
    ) -> None:
        super().__init__(assignment, quick=quick)
        count = len(self.numbers)
        self.jpegs_on_device = jpegs_on_device
        self.geometry = GeometryNotes(count, views)
        self._frame_indices = np.zeros((count, frames or 0), np.int64)
        self._copy_seconds: list[float] = []
        self._on_host: set[int] = set()
        self._handed_back = 0

    def begin(self, canvas: Canvas, warps: Sequence[Floats]) -> None:
        self.canvas = canvas
        self.warps = warps
        self.paths = np.zeros(len(warps[0]), np.int64)
        self._movable = np.zeros(len(self.paths), np.bool_)

    def takes_scans(self, first: int) -> bool:
        """Whether the run that begins at this row may be left to the device.

        A bad sample's row is put again in the same upload, which only the host's pixels allow.
        """
        return self.jpegs_on_device and first not in self._on_host

    def put(self, first: int, run: Run, drawn: Drawn, *, as_scans: bool) -> None:
        """Put the regions that the views need on the canvas, whose image `first` begins the run."""
        images, geometry = drawn
        if as_scans and (scans := images.scans(geometry.regions, run.faults)):
            self.put_scans(first + images.places, geometry, scans)
            if len(scans.chosen) == len(images.places):
                return
            left = np.ones(len(images.places), np.bool_)
            left[scans.chosen] = False
            images, geometry = drawn.take(left)
        run.take_faults(self.put_pixels(first + images.places, geometry, images))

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

    def notes(self) -> "GeometryNotes":
        """The notes on all images of the canvas."""
        return self.geometry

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
        """The threads' time, with the canvas's share moved from decoding to copying."""
        runs = super().total_seconds()
        copy = sum(self._copy_seconds)
        return Seconds(read=runs.read, decode=runs.decode - copy, copy=copy)

    def stats(self) -> Stats:
        taken = np.bincount(self.paths, minlength=len(DecodePath)).tolist()
        counts = {name: sum(taken[p] for p in paths) for name, paths in _COUNTED_PATHS.items()}
        of_device = {
            "device_batches": int(self.jpegs_on_device),
            "handed_back": self._handed_back,
        }
        return super().stats() | counts | of_device

    def cost(self) -> BatchCost:
        jpegs = self._movable & (self.paths != DecodePath.HOST_ONLY)
        threads = self.total_seconds()
        return BatchCost(
            jpegs_on_device=self.jpegs_on_device,
            rows=len(self.numbers),
            jpegs=int(np.count_nonzero(jpegs)),
            decoding=threads.decode,
            working=sum(threads),
            waited=self.waited,
        )


class GeometryNotes:
    """Where each image's views lie in its photo, for its targets and for the batch's fields.

    Records are kept as plain integers, which numpy assigns several times as fast.
    """

    def __init__(self, count: int, views: int) -> None:
        self._shapes = np.zeros((count, _columns(SHAPE)), np.int64)
        self._seen = np.zeros((count, views, _columns(SEEN)), np.int64)
        self._spans = np.zeros((count, views, 2, _columns(SPAN)), np.int64)
        self.earlier: dict[int, Sequence[Moves]] = {}  # By image and view, the passes on the host.

    def __len__(self) -> int:
        return len(self._shapes)

    @classmethod
    def joined(cls, parts: Sequence["GeometryNotes"]) -> "GeometryNotes":
        whole = cls(0, 0)
        whole._shapes = np.concatenate([part._shapes for part in parts])
        whole._seen = np.concatenate([part._seen for part in parts])
        whole._spans = np.concatenate([part._spans for part in parts])
        first = 0
        for part in parts:
            whole.earlier |= {first + image: moves for image, moves in part.earlier.items()}
            first += len(part)
        return whole

    def note(self, row_numbers: Integers, shapes: Shapes, geometry: Geometry) -> None:
        self._shapes[row_numbers] = shapes[..., None].view(np.int64)
        self._seen[row_numbers] = geometry.seen[..., None].view(np.int64)
        self._spans[row_numbers] = geometry.spans[..., None].view(np.int64)

    def size(self, row: int) -> tuple[int, int]:
        height, width, *_ = self._shapes[row].tolist()
        return height, width

    def orientation(self, row: int) -> int:
        """The photo's EXIF orientation."""
        return int(self._shapes[row].view(SHAPE)["orientation"][0])

    def moves_by_view(self, row: int, warps: Sequence[Floats]) -> list[Moves]:
        """The moves that took the photo into each view. `warps` are its own, by view."""
        spans = self._spans[row].view(SPAN)[..., 0]
        earlier = self.earlier.get(row) or [()] * len(spans)
        return [[*earlier[view], Move(spans[view], own)] for view, own in enumerate(warps)]

    def view_sizes(self) -> list[Sizes]:
        """The sizes in which the images come out, by view."""
        sizes = self._spans.view(SPAN)["size"][..., 0]
        return list(sizes.swapaxes(0, 1).copy())

    def original_sizes(self) -> torch.Tensor:
        return torch.from_numpy(self._shapes[:, :2].copy())

    def fields(self, view: int, warps: Floats, corners: Integers | None) -> dict[str, torch.Tensor]:
        """One view's GEOMETRY_FIELDS. `corners` are the images' in a layout, if there is one."""
        seen = self._seen[:, view]  # Each row is a box, and then whether it is flipped.
        matrices = Move(self._spans_of(view), warps).matrices()
        for row, earlier in self.earlier.items():
            matrices[row] = matrices[row] @ product([move.matrices() for move in earlier[view]])
        if corners is not None:
            matrices[:, :2, 2] += corners[:, ::-1]
        return {
            "boxes": torch.from_numpy(seen[:, : len(Box._fields)].copy()),
            "flipped": torch.from_numpy(seen[:, len(Box._fields)] != 0),
            "matrices": torch.from_numpy(matrices[:, :2].astype(np.float32)),
        }

    def crop_offsets(self, view: int) -> torch.Tensor:
        spans = self._spans_of(view)
        offsets = crop_offsets(spans)
        for row, earlier in self.earlier.items():
            offsets[row] = crop_offsets(*(move.spans for move in earlier[view]), spans[row])
        return torch.from_numpy(offsets)

    def _spans_of(self, view: int) -> Spans:
        return np.ascontiguousarray(self._spans[:, view]).view(SPAN)[..., 0]


def _columns(record: np.dtype[Any]) -> int:
    return len(record.names or ())
