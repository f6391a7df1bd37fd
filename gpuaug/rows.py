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
from gpuaug.geometry import Size
from gpuaug.members import NO_LABEL, Members
from gpuaug.sources import Source
from gpuaug.transforms import Draw, Misfit, Plan

_READ_BYTES = 32 << 20  # Samples are read together until they have half of this.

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
        self.samples: dict[int, Any] = {}  # By row, with cookers or provenance.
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

    def load(
        self, canvas: Canvas, rows: Rows, draw: Draw, first: int, numbers: list[int]
    ) -> tuple[int, dict[int, Fault]]:
        """Fill rows from `first` on, with as many of these samples as are read together.

        Returns how many that is, and the faults of those that are bad, by their place in `numbers`.
        """
        began = perf_counter()
        try:
            fetch, hits = self._fetch(numbers)
        except Fault as fault:
            return 1, {0: fault}
        for i, record in enumerate(fetch.records):
            try:
                rows.keys[first + i], rows.labels[first + i] = (
                    record.key,
                    self.members.label(record),
                )
                if self.members.names:
                    rows.fields[first + i] = self.members.fields(record)
            except Fault as fault:
                fetch.faults.setdefault(i, fault)
        read, copying = perf_counter(), 0.0
        for photos in self._open(fetch, numbers, hits, draw, first):
            if canvas.cancelled:
                break
            copying += self._draw(canvas, rows, draw, first, photos, fetch.faults)
        fetch.close()
        rows.seconds.append((read - began, perf_counter() - read - copying, copying))
        return len(fetch.records), fetch.faults

    def _draw(
        self,
        canvas: Canvas,
        rows: Rows,
        draw: Draw,
        first: int,
        photos: Photos,
        faults: dict[int, Fault],
    ) -> float:
        """Returns the seconds that the backend took beside the decoding."""
        own, reduce = photos.which + first, photos.reducible and self.decoding.scaled
        try:
            layout = self.plan.lay_out(photos.shapes, draw, own, reduce, self.sizes)
        except Misfit as fault:
            faults.setdefault(int(photos.which[fault.photo]), fault)
            others = np.arange(len(own)) != fault.photo
            if not others.any():
                return 0.0
            return self._draw(canvas, rows, draw, first, photos.take(others), faults)
        if photos.frame_indices is not None:
            layout = layout.of_clips(photos.frame_indices.shape[1])
            rows.frame_indices[own] = photos.frame_indices
        began, decoding = perf_counter(), []

        def fill(*arguments: Any) -> None:
            start = perf_counter()
            photos.fill(*arguments)
            decoding.append(perf_counter() - start)

        try:
            canvas.put(layout, fill)
        except Fault as fault:  # Several photos note their own. A clip comes alone.
            faults[photos.which.item()] = fault
        rows.boxes[own], rows.ways[own] = layout.boxes, photos.ways
        return perf_counter() - began - sum(decoding)

    def blame(self, fault: Fault, number: int) -> DataError:
        return fault.at(*self.source.locate(number))

    def first_sizes(self, samples: int) -> list[Size]:
        """For a transform with no size of its own: what it makes of the first readable sample."""
        errors = []
        for number in candidates(0, samples):
            try:
                fetch, hits = self._fetch([number])
                for photos in self._open(fetch, [number], hits, Draw(0, 0, 0), 0):
                    layout = self.plan.lay_out(photos.shapes, Draw(0, 0, 0), photos.which)
                    return [(height, width) for height, width in layout.sizes[0].tolist()]
                raise fetch.faults.pop(0)
            except Fault as fault:
                errors.append(self.blame(fault, number))
        raise errors[0]

    def _fetch(self, numbers: list[int]) -> tuple[Fetch, list[int]]:
        """The records, and the places of those whose pixels are cached.

        Raises the first sample's fault. A later one's ends the run before it.
        """
        fetch, hits, cached = Fetch(self._buffers), [], self.decoding.cached
        for i, number in enumerate(numbers):
            hit = number in cached
            try:
                record = self.source.read(number)
                fetch.add(record, self.members.image(record), not hit)
            except Fault:
                if not i:
                    raise
                break
            if hit:
                hits.append(i)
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


def candidates(first: int, size: int) -> Iterator[int]:
    """Positions from `first` on at which to look for a good sample."""
    offsets = [*range(_NEAR), *(size * i // _FAR for i in range(_FAR))]
    lap = first - first % size
    return iter(dict.fromkeys(lap + (first + offset) % size for offset in offsets))
