"""A decode thread's work for a few rows: read their samples, draw the views, decode, hand on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np

from gpuaug.backends import Canvas
from gpuaug.buffers import Buffers
from gpuaug.clip import Clip, start_shares
from gpuaug.decode import Decoding, Photos
from gpuaug.errors import DataError, Fault
from gpuaug.fetch import Fetch
from gpuaug.geometry import Layout, Size
from gpuaug.members import NO_LABEL, Members
from gpuaug.sources import Source
from gpuaug.transforms import Draw, Plan

_READ_BYTES = 8 << 20  # Samples are read together until they have half of this.

# A stand-in is sought among the next positions, which are cheap to read, then all over the epoch.
_NEAR, _FAR = 16, 48


class Rows:
    """All of a batch but its pixels. Each thread writes rows of its own."""

    def __init__(self, count: int, views: int, clip: Clip | None) -> None:
        self.keys = [""] * count
        self.labels = [NO_LABEL] * count
        self.fields: list[Sequence[Any]] = [()] * count
        self.boxes = np.zeros((count, views, 5), np.int64)  # As in a Layout.
        self.frame_indices = np.zeros((count, clip.frames if clip else 0), np.int64)
        self.ways = np.zeros(count, np.int64)
        self.valid = np.ones(count, np.bool_)
        self.errors: dict[int, DataError] = {}  # Why a row's own sample is not in it.
        self.seconds: list[tuple[float, float, float]] = []  # Reading, decoding, and the backend.


@dataclass(frozen=True)
class RowLoader:
    source: Source
    members: Members
    plan: Plan
    decoding: Decoding
    clip: Clip | None = None
    sizes: Sequence[Size] = ()  # Of each view's images.
    _buffers: Buffers = field(default_factory=lambda: Buffers(_READ_BYTES))

    def load(self, canvas: Canvas, rows: Rows, draw: Draw, first: int, numbers: list[int]) -> int:
        """Fill rows from `first` on, with as many of these samples as are read together.

        Returns how many that is. Raises a Fault, which does not say of which sample.
        """
        began = perf_counter()
        fetch, hits = self._fetch(numbers)
        for row, record in enumerate(fetch.records, first):
            rows.keys[row], rows.labels[row] = record.key, self.members.label(record)
            if self.members.names:
                rows.fields[row] = self.members.fields(record)
        read, copying = perf_counter(), 0.0
        for photos in self._open(fetch, numbers, hits, draw, first):
            if canvas.cancelled:
                break
            own = photos.which + first
            reduce = photos.reducible and self.decoding.scaled
            layout = self.plan.lay_out(photos.shapes, draw, own, reduce)
            self._check_sizes(layout)
            if photos.frame_indices is not None:
                layout = layout.of_clips(photos.frame_indices.shape[1])
                rows.frame_indices[own] = photos.frame_indices
            copying += _put(canvas, layout, photos)
            rows.boxes[own], rows.ways[own] = layout.boxes, photos.ways
        fetch.close()
        rows.seconds.append((read - began, perf_counter() - read - copying, copying))
        return len(fetch.records)

    def blame(self, fault: Fault, number: int) -> DataError:
        return fault.at(*self.source.locate(number))

    def first_sizes(self, samples: int) -> list[Size]:
        """For a transform with no size of its own: what it makes of the first readable sample."""
        errors = []
        for number in candidates(0, samples):
            try:
                fetch, hits = self._fetch([number])
                (photos,) = self._open(fetch, [number], hits, Draw(0, 0, 0), 0)
                layout = self.plan.lay_out(photos.shapes, Draw(0, 0, 0), photos.which)
                return [(height, width) for height, width in layout.sizes[0].tolist()]
            except Fault as fault:
                errors.append(self.blame(fault, number))
        raise errors[0]

    def _fetch(self, numbers: list[int]) -> tuple[Fetch, list[int]]:
        """The records, and the places of those whose pixels are cached."""
        fetch, hits, cached = Fetch(self._buffers), [], self.decoding.cached
        for i, number in enumerate(numbers):
            record = self.source.read(number)
            if hit := number in cached:
                hits.append(i)
            fetch.add(record, self.members.image(record), not hit)
            if 2 * fetch.size > _READ_BYTES or self.source.crowded:
                break
        fetch.read()
        return fetch, hits

    def _open(
        self, fetch: Fetch, numbers: list[int], hits: list[int], draw: Draw, first: int
    ) -> Iterator[Photos]:
        if self.clip is None:
            return self.decoding.open(fetch, numbers, hits)
        positions = range(draw.first + first, draw.first + first + len(fetch.records))
        shares = start_shares(self.clip, draw.seed, draw.epoch, positions)
        return self.decoding.open_clips(fetch, self.clip, shares)

    def _check_sizes(self, layout: Layout) -> None:
        if self.plan.sizes:
            return
        for sizes in layout.sizes.tolist():
            for size, wanted in zip(map(tuple, sizes), self.sizes, strict=True):
                if size != wanted:
                    raise Fault(
                        f"comes out as {size}, and the first sample as {wanted}",
                        "Give the transform a fixed size, as Resize(256) with CenterCrop(224) does",
                    )


def _put(canvas: Canvas, layout: Layout, photos: Photos) -> float:
    """Returns the seconds that the backend took beside the decoding."""
    began = perf_counter()

    def fill(*arguments: Any) -> None:
        nonlocal began
        began -= perf_counter()
        photos.fill(*arguments)
        began += perf_counter()

    canvas.put(layout, fill)
    return perf_counter() - began


def candidates(first: int, size: int) -> Iterator[int]:
    """Positions from `first` on at which to look for a good sample."""
    offsets = [*range(_NEAR), *(size * i // _FAR for i in range(_FAR))]
    lap = first - first % size
    return iter(dict.fromkeys(lap + (first + offset) % size for offset in offsets))
