"""The row stage of images. This is a JPEG's way from its shard to its batch:

1. `load` has the reader bring the bytes of a run of samples into one buffer.
2. `Drawing` has the decoder open them, which gives each image's size.
3. The plan draws each image's crops, and finds the region of the photo that they need.
4. That region becomes a payload on the backend's canvas: the JPEG's scan for the device, or pixels.
5. Once all rows are in, `ImageRows.send` starts the upload. `collate` has the canvas finish the
   images, and makes the batch.

If the transform has segments that run on the host, `HostWork` does steps 3 and 4 photo by photo.
With a layout, `LaidOutStage` puts off step 4 until step 3 has sized every image of the batch.
A bad sample's fault is added to `run.faults` at whichever step finds it, and goes back to `Job`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from time import perf_counter
from typing import Any

import numpy as np
import torch

from gpuaug.backends.base import Backend
from gpuaug.core.errors import Fault
from gpuaug.core.values.batch import Batch
from gpuaug.core.values.batch_step import ImageShape
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.layouts import arrange
from gpuaug.core.values.record import Record
from gpuaug.decode.base import Decoder
from gpuaug.decode.decoding import Decoding
from gpuaug.feeds.base import Assignment, Feed, Pass
from gpuaug.pipeline.decode_choice import DecodeChoice
from gpuaug.pipeline.drawing import Drawing
from gpuaug.pipeline.image_rows import Drawn, GeometryNotes, ImageRows
from gpuaug.pipeline.reading import Run, RunReader
from gpuaug.pipeline.rendering import Placement, Rendering
from gpuaug.pipeline.rows import Loaded, RecordStage, Seconds
from gpuaug.pipeline.targets import Targets
from gpuaug.samples.members import Members
from gpuaug.sources.base import Source
from gpuaug.transforms.plan import Plan

_ALWAYS_ON_HOST = DecodeChoice(jpegs_on_device=False)


class ImageStage(RecordStage[ImageRows]):
    has_images = True
    _drawing_kind = Drawing

    def __init__(
        self,
        source: Source,
        members: Members,
        targets: Targets,
        placement: Placement,
        plan: Plan,
        decoding: Decoding,
        rendering: Rendering,
        feed: Feed,
        *,
        decoder: Decoder,
        gives_offsets: bool,
    ) -> None:
        """`feed` tells of the buckets. `gives_offsets` asks for the field crop_offsets."""
        super().__init__(source, members, targets, placement)
        self._reader = RunReader(source, members, snug=self.has_layout)
        self._decoder = decoder
        self._drawing = self._drawing_kind(
            plan, self._decoder, decoding, targets, feed, rendering.layout
        )
        self._decoding = decoding
        self._plan = plan
        self._rendering = rendering
        self._buckets = feed.buckets
        self._gives_offsets = gives_offsets
        self._backend: Backend | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy may live in another process, so it makes its own backend."""
        return vars(self) | {"_backend": None}

    @property
    def decoder(self) -> Decoder:
        return self._decoder

    def image_shapes(self, bucket: Size | None = None) -> list[ImageShape]:
        frames = self._decoder.frames
        return [(frames, *size) if frames else size for size in self._sizes_in(bucket)]

    def _sizes_in(self, bucket: Size | None) -> Sequence[Size]:
        return self._plan.sizes_in(bucket) or () if bucket else self._drawing.sizes

    @property
    def decode_choice(self) -> DecodeChoice:
        """Where JPEGs are decoded. `begin` asks once for each batch, and hands the answer down."""
        if self._decoder.frames:
            return _ALWAYS_ON_HOST
        asked = self._placement.decode_choice  # It raises if the backend cannot do as asked.
        return _ALWAYS_ON_HOST if self._plan.has_host_segments else asked

    def prepare(self, epoch_pass: Pass, read: Callable[[int], Record]) -> None:
        if self._backend is None:
            self._targets.find_stacks(self._members, epoch_pass.first_samples, read)
            if not (self._drawing.sizes or self._buckets or self.has_layout):
                self._drawing.sizes = self._first_sizes(epoch_pass.first_samples(), read)
            buckets: Sequence[Size | None] = self._buckets
            for bucket in buckets or [None]:
                sizes = self._sizes_in(bucket)
                self._rendering.check_room(epoch_pass.schedule.rows, sizes, self._placement)
            self._backend = self._rendering.backend(
                self._plan, self._drawing.sizes, self._placement
            )
        self.decode_choice.begin_pass(epoch_pass.schedule.world_size)

    def begin(self, assignment: Assignment, wake: Callable[[], None]) -> ImageRows:
        assert self._backend is not None
        rows = ImageRows(assignment, **self._row_settings())
        count = len(rows.numbers)
        sizes = self._sizes_in(rows.bucket)
        if rows.bucket:
            rows.arrangements = [
                arrange(None, np.full((count, 2), size), view.channels)
                for size, view in zip(sizes, self._plan.views, strict=True)
            ]
        colours = self._plan.colours(rows.random_key, count, sizes)
        canvas = self._backend.canvas(count, colours, wake, rows.jpegs_on_device, rows.arrangements)
        rows.begin(canvas, self._plan.warps(colours))
        return rows

    def _row_settings(self) -> dict[str, Any]:
        jpegs_on_device = self.decode_choice.jpegs_on_device
        return {
            "views": len(self._plan.views),
            "frames": self._decoder.frames,
            "jpegs_on_device": jpegs_on_device,
            "quick": jpegs_on_device and not self._targets.spatial,
        }

    def load(self, rows: ImageRows, first: int, numbers: list[int]) -> Loaded:
        began = perf_counter()
        cached = self._decoder.cached(numbers)
        run = self._reader.read(numbers, cached, indexed=self._indexed(rows))
        self._fill_run_fields(rows, first, run)
        rows.seconds.append(Seconds(read=perf_counter() - began))
        return self._decode_run(rows, first, run, numbers, cached)

    def fill(self, rows: ImageRows, first: int, records: Iterable[Record | Fault]) -> Loaded:
        began = perf_counter()
        run = self._reader.read_records(records, indexed=self._indexed(rows))
        self._fill_run_fields(rows, first, run)
        rows.seconds.append(Seconds(read=perf_counter() - began))
        return self._decode_run(rows, first, run, numbers=(), cached=())

    def _indexed(self, rows: ImageRows) -> bool:
        """Whether the host may decode many crops of JPEGs, and so gains from seek indexes."""
        return self._decoding.scaled or not rows.jpegs_on_device

    def _fill_run_fields(self, rows: ImageRows, first: int, run: Run) -> None:
        """Fill in the keys, the labels and the fields."""
        described = slice(first, first + len(run.keys))
        rows.sample_keys[described] = run.keys
        rows.labels[described] = run.labels
        self._members.labels.note_labels(run.labels, run.record)
        for place in run.undescribed:
            if place not in run.faults:
                try:
                    self._fill_fields(rows, first + place, run.record(place))
                except Fault as fault:
                    run.faults[place] = fault

    def _decode_run(
        self, rows: ImageRows, first: int, run: Run, numbers: Sequence[int], cached: Sequence[int]
    ) -> Loaded:
        began = perf_counter()
        encoded = run.encoded(numbers, cached)
        groups = self._drawing.draw(rows, first, run, encoded, rows.random_key, rows.geometry)
        self._take(rows, first, run, groups)
        rows.seconds.append(Seconds(decode=perf_counter() - began))
        return Loaded(run.count, run.faults)

    def _take(self, rows: ImageRows, first: int, run: Run, groups: Iterator[Drawn]) -> None:
        """Put a run's images on the canvas, and close the run."""
        for drawn in groups:
            rows.put(first, run, drawn, as_scans=rows.takes_scans(first))
        run.keep_seek_indexes()
        run.close()

    def collate(self, rows: ImageRows) -> Batch:
        images, labels = rows.canvas.finish()
        listed = self._plan.listed  # Without `Views`, the one view comes without a list.
        notes = rows.notes()
        views = [self._view_fields(rows, notes, view, own) for view, own in enumerate(images)]
        by_name = (
            {name: [view[name] for view in views] for name in views[0]} if listed else views[0]
        )
        batch = Batch(images=by_name.pop("images"))
        batch.update(self._collate_fields(rows, labels, listed=listed))
        batch.original_sizes = notes.original_sizes()
        batch.update(by_name)
        if (frame_indices := rows.frame_indices()) is not None:
            batch.frame_indices = frame_indices
        self.decode_choice.note(rows.cost())
        return batch

    def _view_fields(
        self, rows: ImageRows, notes: GeometryNotes, view: int, images: torch.Tensor
    ) -> dict[str, Any]:
        """The fields of which each view has its own."""
        fields: dict[str, Any] = {"images": images}
        corners = None
        if rows.arrangements:
            corners = rows.arrangements[view].corners
            fields["sizes"] = torch.from_numpy(rows.arrangements[view].sizes.copy())
        if self._plan.is_traceable:
            fields |= notes.fields(view, rows.warps[view], corners)
            if self._gives_offsets:
                fields["crop_offsets"] = notes.crop_offsets(view)
        return fields

    def _first_sizes(self, numbers: list[int], read: Callable[[int], Record]) -> list[Size]:
        """Each view's size for the first readable sample, where the transform fixes none."""
        errors = []
        for number in numbers:
            try:
                return self._sizes_of(read(number), number)
            except Fault as fault:
                errors.append(self.blame(fault, number))
        raise errors[0]

    def _sizes_of(self, record: Record, number: int) -> list[Size]:
        run = self._reader.read_records([record], indexed=False)
        return self._drawing.sizes_of(run, number)
