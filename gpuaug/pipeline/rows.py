"""A decode thread's work for a few rows: read their samples, draw the views, decode, hand on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from gpuaug.backends.base import Canvas
from gpuaug.core.buffers import Buffers
from gpuaug.core.entries import RUN_BYTES
from gpuaug.core.errors import DataError, Fault
from gpuaug.core.geometry import Layout, Size
from gpuaug.core.members import NO_LABEL, Members
from gpuaug.core.native import Integers
from gpuaug.core.record import Record
from gpuaug.decode.decoding import Decoding
from gpuaug.decode.jpeg.regions import Way
from gpuaug.decode.photos import Photos
from gpuaug.decode.video.clip import Clip, start_shares
from gpuaug.pipeline.reading.bulk_fetch import BulkFetch
from gpuaug.pipeline.reading.fetch import Fetch, Fetched
from gpuaug.sources.base import Source
from gpuaug.transforms.plan import Draw, Misfit, Plan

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

    def total_seconds(self) -> list[float]:
        return [sum(stage) for stage in zip(*self.seconds, strict=True)]


@dataclass(frozen=True)
class RowLoader:
    source: Source
    members: Members
    plan: Plan
    decoding: Decoding
    clip: Clip | None = None
    sizes: Sequence[Size] = ()  # Of each view's images.
    _buffers: Buffers = field(default_factory=lambda: Buffers(2 * RUN_BYTES))

    def load(
        self, canvas: Canvas, rows: Rows, draw: Draw, first: int, numbers: list[int]
    ) -> tuple[int, dict[int, Fault]]:
        """Fill rows from `first` on, with as many of these samples as are read together.

        Returns how many that is, and the faults of those that are bad, by their place in `numbers`.
        """
        began = perf_counter()
        try:
            fetch, hits = self._fetch(numbers, canvas.decodes_jpegs)
        except Fault as fault:
            return 1, {0: fault}
        self._describe(fetch, rows, first)
        read, copying = perf_counter(), 0.0
        for photos in self._open(fetch, numbers, hits, draw, first):
            if canvas.cancelled:
                break
            copying += self._draw(canvas, rows, draw, first, photos, fetch.faults)
        fetch.close()
        rows.seconds.append((read - began, perf_counter() - read - copying, copying))
        return fetch.count, fetch.faults

    def _describe(self, fetch: Fetched, rows: Rows, first: int) -> None:
        """Fill in the keys, the labels and the fields."""
        by_record: Sequence[int] = range(fetch.count)
        if isinstance(fetch, BulkFetch):
            own = slice(first, first + fetch.count)
            rows.keys[own], rows.labels[own] = fetch.keys, fetch.labels
            by_record = fetch.unparsed
        for i in by_record:
            record, row = fetch.record(i), first + i
            try:
                rows.keys[row], rows.labels[row] = record.key, self.members.label(record)
                if self.members.names:
                    rows.fields[row] = self.members.fields(record)
            except Fault as fault:
                fetch.faults.setdefault(i, fault)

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
        reduce = photos.reducible and self.decoding.scaled
        lay_out = partial(self.plan.lay_out, draw=draw, reduce=reduce, sizes=self.sizes)
        try:
            layout = lay_out(photos.shapes, rows=photos.which + first)
        except Misfit as fault:
            faults.setdefault(int(photos.which[fault.photo]), fault)
            others = np.arange(len(photos.which)) != fault.photo
            if not others.any():
                return 0.0
            return self._draw(canvas, rows, draw, first, photos.take(others), faults)
        own, copying = photos.which + first, 0.0
        rows.boxes[own] = layout.boxes
        if canvas.decodes_jpegs and (jpegs := photos.coded(layout.regions)):
            began = perf_counter()
            canvas.put_coded(layout, jpegs)
            copying, rows.ways[own] = perf_counter() - began, Way.DEVICE
            if len(jpegs.photos) == len(own):
                return copying
            photos = photos.take(~jpegs.taken)
            own = photos.which + first
            layout = lay_out(photos.shapes, rows=own)
        return copying + self._decode(canvas, rows, own, photos, layout, faults)

    def _decode(
        self,
        canvas: Canvas,
        rows: Rows,
        own: Integers,
        photos: Photos,
        layout: Layout,
        faults: dict[int, Fault],
    ) -> float:
        """On the host, into the rows `own`. Returns the backend's seconds."""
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
        rows.ways[own] = photos.ways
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

    def _fetch(self, numbers: list[int], always_scratch: bool = False) -> tuple[Fetched, list[int]]:
        """The first few of these samples, and the places of those whose pixels are cached.

        Raises the first sample's fault. A later one's ends the run before it.
        """
        cached = self.decoding.cached
        hits = [i for i, number in enumerate(numbers) if number in cached] if cached else []
        # A shard's entries come from its index, where a folder would open the cached photos' files.
        in_bulk = self.members.plain and (self.source.sharded or not hits)
        fetch: Fetched
        if in_bulk and (entries := self.source.entries(numbers, self.members)):
            if hits:  # Their images need not be read.
                entries.table["image_size"][[i for i in hits if i < len(entries.table)]] = 0
            record = partial(self._record, numbers)
            fetch = BulkFetch(entries, record, self.members, self._buffers, always_scratch)
        else:
            fetch = self._fetch_records(numbers, set(hits), always_scratch)
        return fetch, [i for i in hits if i < fetch.count]

    def _record(self, numbers: list[int], place: int) -> Record:
        return self.source.read(numbers[place])

    def _fetch_records(self, numbers: list[int], hits: set[int], always_scratch: bool) -> Fetch:
        fetch = Fetch(self._buffers, always_scratch)
        for i, number in enumerate(numbers):
            try:
                record = self.source.read(number)
                fetch.add(record, self.members.image(record), i not in hits)
            except Fault:
                if not i:
                    raise
                break
            if fetch.size > RUN_BYTES or self.source.crowded:
                break
        fetch.read()
        return fetch

    def _open(
        self, fetch: Fetched, numbers: list[int], hits: list[int], draw: Draw, first: int
    ) -> Iterator[Photos]:
        if self.clip is None:
            return self.decoding.open(fetch, numbers, hits)
        positions = range(draw.first + first, draw.first + first + fetch.count)
        shares = start_shares(self.clip, draw.seed, draw.epoch, positions)
        return self.decoding.open_clips(fetch, self.clip, shares)


def candidates(first: int, size: int) -> Iterator[int]:
    """Positions from `first` on at which to look for a good sample."""
    offsets = [*range(_NEAR), *(size * i // _FAR for i in range(_FAR))]
    lap = first - first % size
    return iter(dict.fromkeys(lap + (first + offset) % size for offset in offsets))
