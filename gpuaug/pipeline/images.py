"""The row stage of images: read a run of samples, draw their views, decode, and hand them on."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import torch

from gpuaug.backends.base import Backend, Canvas
from gpuaug.core.batch import Batch
from gpuaug.core.buffers import Buffers
from gpuaug.core.entries import RUN_BYTES
from gpuaug.core.errors import Fault
from gpuaug.core.geometry import SEEN, Layout, Size
from gpuaug.core.members import Members
from gpuaug.core.native import Integers
from gpuaug.core.philox import RandomKey
from gpuaug.core.record import Record
from gpuaug.decode.decoding import Decoding
from gpuaug.decode.jpeg.regions import DecodePath
from gpuaug.decode.photos import Photos
from gpuaug.decode.video.clip import Clip, start_shares
from gpuaug.feeds.assigning import candidates
from gpuaug.pipeline.device_decoding import Adviser
from gpuaug.pipeline.placement import Placement
from gpuaug.pipeline.reading.bulk_fetch import BulkFetch
from gpuaug.pipeline.reading.fetch import Fetch, Fetched
from gpuaug.pipeline.rendering import Rendering
from gpuaug.pipeline.rows import Loaded, RecordStage, Rows, read_records
from gpuaug.pipeline.stats import Seconds, Stats
from gpuaug.sources.base import FileSource, Source
from gpuaug.transforms.plan import Misfit, Plan

_COUNTED_PATHS = {
    "seek_decodes": (DecodePath.CUT, DecodePath.DEVICE),
    "ordinary_decodes": (DecodePath.ORDINARY, DecodePath.HOST_ONLY),
    "cache_hits": (DecodePath.CACHED,),
    "device_decodes": (DecodePath.DEVICE,),
}


class ImageRows(Rows):
    """The pixels are on the `canvas`."""

    def __init__(self, count: int, key: RandomKey, canvas: Canvas, views: int, frames: int) -> None:
        super().__init__(count, key)
        self.canvas = canvas
        self.quick = canvas.decodes_jpegs
        self.seen = np.zeros((count, views), SEEN)
        self.frame_indices = np.zeros((count, frames), np.int64)
        self.paths = np.zeros(count, np.int64)  # Each row's DecodePath.

    def cancel(self) -> None:
        super().cancel()
        self.canvas.cancel()

    def make_room(self) -> None:
        self.canvas.make_room()

    def send(self) -> None:
        self.canvas.send(self.labels)

    def stats(self) -> Stats:
        taken = np.bincount(self.paths, minlength=len(DecodePath)).tolist()
        counts = {name: sum(taken[p] for p in paths) for name, paths in _COUNTED_PATHS.items()}
        return super().stats() | counts


class ImageStage(RecordStage[ImageRows]):
    has_images = True

    def __init__(
        self,
        source: Source,
        members: Members,
        *,
        plan: Plan,
        decoding: Decoding,
        clip: Clip | None,
        rendering: Rendering,
        placement: Placement,
    ) -> None:
        super().__init__(source, members)
        self._plan = plan
        self._decoding = decoding
        self._clip = clip
        self._rendering = rendering
        self._placement = placement
        self._buffers = Buffers(2 * RUN_BYTES)
        self._sizes: Sequence[Size] = plan.sizes or ()  # Of each view's images.
        self._backend: Backend | None = None
        self._adviser: Adviser | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy may live in another process, so it makes its own backend."""
        return vars(self) | {"_backend": None, "_adviser": None}

    @property
    def image_shapes(self) -> list[tuple[int, ...]]:
        return [(self._clip.frames, *size) if self._clip else size for size in self._sizes]

    def prepare(self, samples: int, read: Callable[[int], Record]) -> None:
        if self._backend is None:
            self._sizes = self._sizes or self._first_sizes(samples, read)
            self._backend = self._rendering.backend(self._plan, self._sizes, self._placement)
            if self._placement.could_decode_on_device and not self._decoding.scaled:
                self._adviser = Adviser()

    def begin(self, count: int, key: RandomKey, wake: Callable[[], None]) -> ImageRows:
        assert self._backend is not None
        canvas = self._backend.canvas(count, self._plan.colours(key, count), wake)
        frames = self._clip.frames if self._clip else 0
        return ImageRows(count, key, canvas, len(self._sizes), frames)

    def load(self, rows: ImageRows, first: int, numbers: list[int]) -> Loaded:
        began = perf_counter()
        cached = self._decoding.cached
        hits = [i for i, number in enumerate(numbers) if number in cached] if cached else []
        always_index = rows.canvas.decodes_jpegs
        fetch = self._fetch_in_bulk(numbers, hits, always_index) or self._fetch_records(
            read_records(self._source, numbers), set(hits), always_index
        )
        hits = [i for i in hits if i < fetch.count]
        return self._fill(rows, first, fetch, numbers, hits, began)

    def fill(self, rows: ImageRows, first: int, records: Iterable[Record | Fault]) -> Loaded:
        began = perf_counter()
        fetch = self._fetch_records(records, set(), rows.canvas.decodes_jpegs)
        return self._fill(rows, first, fetch, [], [], began)

    def collate(self, rows: ImageRows) -> Batch:
        images, labels = rows.canvas.finish()
        views = rows.seen.swapaxes(0, 1)
        sides = "top", "left", "height", "width"
        boxes = [torch.from_numpy(np.stack([view[s] for s in sides], axis=1)) for view in views]
        flipped = [torch.from_numpy(view["flipped"] != 0) for view in views]
        listed = self._plan.listed
        described = self._described(rows, labels)
        batch = Batch(
            images=images if listed else images[0],
            labels=described.labels,
            sample_keys=described.sample_keys,
            boxes=boxes if listed else boxes[0],
            flipped=flipped if listed else flipped[0],
            valid=described.valid,
            fields=described.fields,
        )
        if self._clip:
            batch.frame_indices = torch.from_numpy(rows.frame_indices)
        if self._adviser:
            self._adviser.note(rows.paths, rows.total_seconds(), rows.waited)
        return batch

    def _fill(
        self,
        rows: ImageRows,
        first: int,
        fetch: Fetched,
        numbers: list[int],
        hits: list[int],
        began: float,
    ) -> Loaded:
        self._describe_all(fetch, rows, first)
        read = perf_counter()
        copying = 0.0
        for photos in self._open(fetch, numbers, hits, rows.key.from_row(first)):
            if rows.cancelled:
                break
            copying += self._draw(rows, first, photos, fetch.faults)
        fetch.close()
        rows.seconds.append(Seconds(read - began, perf_counter() - read - copying, copying))
        return Loaded(fetch.count, fetch.faults)

    def _describe_all(self, fetch: Fetched, rows: ImageRows, first: int) -> None:
        by_record: Sequence[int] = range(fetch.count)
        if isinstance(fetch, BulkFetch):
            own = slice(first, first + fetch.count)
            rows.sample_keys[own] = fetch.keys
            rows.labels[own] = fetch.labels
            by_record = fetch.unparsed
        for i in by_record:
            if i not in fetch.faults:
                try:
                    self._describe(rows, first + i, fetch.record(i))
                except Fault as fault:
                    fetch.faults[i] = fault

    def _draw(self, rows: ImageRows, first: int, photos: Photos, faults: dict[int, Fault]) -> float:
        """Returns the seconds that the backend took beside the decoding."""
        reduce = photos.reducible and self._decoding.scaled
        lay_out = partial(self._plan.lay_out, draw=rows.key, reduce=reduce, sizes=self._sizes)
        try:
            layout = lay_out(photos.shapes, rows=photos.which + first)
        except Misfit as fault:
            faults.setdefault(int(photos.which[fault.photo]), fault)
            others = np.arange(len(photos.which)) != fault.photo
            if not others.any():
                return 0.0
            return self._draw(rows, first, photos.take(others), faults)
        own = photos.which + first
        copying = 0.0
        rows.seen[own] = layout.seen
        if rows.canvas.decodes_jpegs and (jpegs := photos.coded(layout.regions)):
            began = perf_counter()
            rows.canvas.put_coded(layout, jpegs)
            copying = perf_counter() - began
            rows.paths[own] = DecodePath.DEVICE
            if len(jpegs.photos) == len(own):
                return copying
            photos = photos.take(~jpegs.taken)
            own = photos.which + first
            layout = lay_out(photos.shapes, rows=own)
        return copying + self._decode(rows, own, photos, layout, faults)

    def _decode(
        self,
        rows: ImageRows,
        own: Integers,
        photos: Photos,
        layout: Layout,
        faults: dict[int, Fault],
    ) -> float:
        """On the host, into the rows `own`. Returns the backend's seconds."""
        if photos.frame_indices is not None:
            layout = layout.of_clips(photos.frame_indices.shape[1])
            rows.frame_indices[own] = photos.frame_indices
        began = perf_counter()
        decoding = []

        def fill(*arguments: Any) -> None:
            start = perf_counter()
            photos.fill(*arguments)
            decoding.append(perf_counter() - start)

        try:
            rows.canvas.put(layout, fill)
        except Fault as fault:  # Several photos note their own. A clip comes alone.
            faults[photos.which.item()] = fault
        rows.paths[own] = photos.ways
        return perf_counter() - began - sum(decoding)

    def _first_sizes(self, samples: int, read: Callable[[int], Record]) -> list[Size]:
        """For a transform with no size of its own: what it makes of the first readable sample."""
        errors = []
        key = RandomKey(0, 0, 0)
        for number in candidates(0, samples):
            try:
                fetch = self._fetch_records([read(number)], set(), False)
                for photos in self._open(fetch, [number], [], key):
                    layout = self._plan.lay_out(photos.shapes, key, photos.which)
                    return [(height, width) for height, width in layout.sizes[0].tolist()]
                raise fetch.faults.pop(0)
            except Fault as fault:
                errors.append(self.blame(fault, number))
        raise errors[0]

    def _fetch_in_bulk(
        self, numbers: list[int], hits: list[int], always_index: bool
    ) -> Fetched | None:
        """The first few of these samples, if they are plain. `hits` are the cached ones' places."""
        source = self._source
        if not (isinstance(source, FileSource) and self._members.plain):
            return None
        if hits and source.opens_each_image:
            return None
        if not (entries := source.entries(numbers, self._members)):
            return None
        if hits:  # Their images need not be read.
            entries.table["image_size"][[i for i in hits if i < len(entries.table)]] = 0

        def record(place: int) -> Record:
            return source.read(numbers[place])

        return BulkFetch(entries, record, self._members, self._buffers, always_index)

    def _fetch_records(
        self, records: Iterable[Record | Fault], hits: set[int], always_index: bool
    ) -> Fetch:
        fetch = Fetch(self._buffers, always_index)
        for i, record in enumerate(records):
            if isinstance(record, Fault):
                fetch.add_fault(record)
                continue
            try:
                fetch.add(record, self._members.image(record), i not in hits)
            except Fault as fault:
                fetch.add_fault(fault)
            if fetch.size > RUN_BYTES:
                break
        fetch.read()
        return fetch

    def _open(
        self, fetch: Fetched, numbers: list[int], hits: list[int], key: RandomKey
    ) -> Iterator[Photos]:
        if self._clip is None:
            return self._decoding.open(fetch, numbers, hits)
        positions = range(key.first, key.first + fetch.count)
        shares = start_shares(self._clip, key.seed, key.epoch, positions)
        return self._decoding.open_clips(fetch, self._clip, shares)
