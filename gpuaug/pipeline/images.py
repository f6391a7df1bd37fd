"""The row stage of images. This is a JPEG's way from its shard to its batch:

1. `load` has the reader bring the bytes of a run of samples into one buffer.
2. The decoder opens them, which gives each image's size.
3. The plan lays them out: it draws their views, and finds the region that those need.
4. That region becomes a payload on the backend's canvas: the JPEG's scan for the device, or pixels.
5. Once all rows are in, `ImageRows.send` starts the upload. `collate` has the canvas finish the
   images, and makes the batch.

If the transform has segments that run on the host, `HostWork` does steps 3 and 4 photo by photo.
With a layout, `laid_out` waits between those two for the sizes of the whole batch.
A bad sample's fault is added to `run.faults` at whichever step finds it, and goes back to `Job`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from time import perf_counter
from typing import Any

import numpy as np
import torch

from gpuaug.backends.base import Backend
from gpuaug.core.errors import Fault
from gpuaug.core.native.decorators import Integers
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.batch import Batch
from gpuaug.core.values.batch_step import ImageShape
from gpuaug.core.values.geometry import Geometry, Shapes, Size
from gpuaug.core.values.layouts import Sizes, arrange
from gpuaug.core.values.record import Record
from gpuaug.core.values.runs import Encoded
from gpuaug.core.values.step import Floats
from gpuaug.decode.base import Images
from gpuaug.decode.decoding import Decoding
from gpuaug.feeds.base import Assignment, Feed, Pass
from gpuaug.pipeline.decode_choice import DecodeChoice
from gpuaug.pipeline.host_work import Boxes, HostWork, check_buffers, check_result
from gpuaug.pipeline.image_rows import Drawn, GeometryNotes, ImageRows
from gpuaug.pipeline.reading import Run, RunReader
from gpuaug.pipeline.rendering import Placement, Rendering
from gpuaug.pipeline.rows import Loaded, RecordStage, Seconds
from gpuaug.pipeline.targets import Targets
from gpuaug.samples.members import Members
from gpuaug.sources.base import Source
from gpuaug.transforms.plan import Plan, SizeFault, check_sizes

_ALWAYS_ON_HOST = DecodeChoice(jpegs_on_device=False)


class ImageStage(RecordStage[ImageRows]):
    has_images = True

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
        gives_offsets: bool,
    ) -> None:
        """`feed` tells of the buckets. `gives_offsets` asks for the field crop_offsets."""
        super().__init__(source, members, targets, placement)
        self._reader = RunReader(source, members)
        self._decoder = decoding.decoder(plan.converter)
        frames = self._decoder.frames
        if frames:
            plan.check_for_clips()
        self._host_work = (
            HostWork(plan, frames or 1, decoding.max_pixels) if plan.has_host_segments else None
        )
        self._decoding = decoding
        self._plan = plan
        self._rendering = rendering
        self._feed = feed
        self._gives_offsets = gives_offsets
        self._varies = self.has_layout or bool(feed.buckets)
        # Of each view's images, unless that varies.
        self._sizes: Sequence[Size] = () if self._varies else plan.sizes or ()
        self._backend: Backend | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy may live in another process, so it makes its own backend."""
        return vars(self) | {"_backend": None}

    def image_shapes(self, bucket: Size | None = None) -> list[ImageShape]:
        frames = self._decoder.frames
        return [(frames, *size) if frames else size for size in self._sizes_in(bucket)]

    def _sizes_in(self, bucket: Size | None) -> Sequence[Size]:
        return self._plan.sizes_in(bucket) or () if bucket else self._sizes

    @property
    def decode_choice(self) -> DecodeChoice:
        """Where JPEGs are decoded. `begin` asks once for each batch, and hands the answer down."""
        if self._decoder.frames:
            return _ALWAYS_ON_HOST
        asked = self._placement.decode_choice  # It raises if the backend cannot do as asked.
        return _ALWAYS_ON_HOST if self._host_work else asked

    def prepare(self, epoch_pass: Pass, read: Callable[[int], Record]) -> None:
        if self._backend is None:
            if not (self._sizes or self._varies):
                self._sizes = self._first_sizes(epoch_pass.first_samples(), read)
            buckets: Sequence[Size | None] = self._feed.buckets
            for bucket in buckets or [None]:
                sizes = self._sizes_in(bucket)
                self._rendering.check_room(epoch_pass.schedule.rows, sizes, self._placement)
            self._backend = self._rendering.backend(self._plan, self._sizes, self._placement)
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
        groups = self._draw(rows, first, run, encoded, rows.random_key, rows.geometry)
        self._take(rows, first, run, groups)
        rows.seconds.append(Seconds(decode=perf_counter() - began))
        return Loaded(run.count, run.faults)

    def _take(self, rows: ImageRows, first: int, run: Run, groups: Iterator[Drawn]) -> None:
        """Put a run's images on the canvas, and close the run."""
        for drawn in groups:
            rows.put(first, run, drawn, as_scans=rows.takes_scans(first))
        run.keep_seek_indexes()
        run.close()

    def _draw(
        self,
        rows: ImageRows,
        first: int,
        run: Run,
        encoded: Encoded,
        key: RandomKey,
        notes: GeometryNotes,
    ) -> Iterator[Drawn]:
        """Open a run's images, and draw and note their views.

        The run begins at the image `first` of `key` and of `notes`.
        """
        for found in self._decoder.open(encoded, key.from_row(first)):
            if not isinstance(found, Images):
                run.take_faults(found)
            elif self._host_work:
                yield from self._work(rows, first, run, found, key, notes)
            elif drawn := self._draw_group(rows, first, run, found, key, notes):
                self._note(rows, first, run, drawn, notes)
                yield drawn
            if rows.cancelled:
                break

    def _draw_group(
        self,
        rows: ImageRows,
        first: int,
        run: Run,
        images: Images,
        key: RandomKey,
        notes: GeometryNotes,
    ) -> Drawn | None:
        """The views of those images that have a fit size, if any has."""
        reduce = self._decoding.scaled and images.reducible
        while True:
            numbers = first + images.places
            try:
                if rows.bucket:
                    self._check_photos(rows, numbers, images.shapes)
                boxes = self._boxes(rows, numbers, images.shapes)
                geometry = self._plan.draw_geometry(
                    images.shapes, key, numbers, reduce, self._sizes, rows.bucket, boxes
                )
                self._check(rows, numbers, geometry, notes)
                check_buffers(geometry, self._decoding.max_pixels)
                return Drawn(images, geometry)
            except SizeFault as size_fault:
                run.faults[int(images.places[size_fault.photo])] = size_fault
                others = np.arange(len(numbers)) != size_fault.photo
            if not others.any():
                return None
            images = images.take(others)

    def _work(
        self,
        rows: ImageRows,
        first: int,
        run: Run,
        images: Images,
        key: RandomKey,
        notes: GeometryNotes,
    ) -> Iterator[Drawn]:
        """Take each image through the segments that run on the host."""
        assert self._host_work is not None
        for photo, place in enumerate(images.places.tolist()):
            if place in run.faults or rows.cancelled:
                continue
            number = np.array([first + place])
            shapes = images.shapes[photo : photo + 1]
            try:
                if rows.bucket:
                    self._check_photos(rows, number, shapes)
                boxes = self._boxes(rows, number, shapes)
                geometry, worked = self._host_work.run(
                    images, photo, key, first + place, rows.bucket, boxes
                )
                if self._sizes:
                    check_sizes(geometry, self._sizes)
                self._check(rows, number, geometry, notes)
            except Fault as fault:
                run.faults[place] = fault
                continue
            notes.earlier[first + place] = worked.earlier
            drawn = Drawn(worked, geometry)
            self._note(rows, first, run, drawn, notes)
            yield drawn

    def _boxes(self, rows: ImageRows, row_numbers: Integers, shapes: Shapes) -> Boxes:
        """Each photo's boxes, if the plan chooses its crops by them."""
        if not self._plan.needs_boxes:
            return None
        sizes = shapes[["height", "width"]].tolist()
        return [
            self._targets.corners(rows.targets[row], size)
            for row, size in zip(row_numbers.tolist(), sizes, strict=True)
        ]

    def _check_photos(self, rows: ImageRows, row_numbers: Integers, shapes: Shapes) -> None:
        """Raise SizeFault for a photo whose size is not the one that chose its bucket."""
        said = self._feed.photo_sizes([rows.numbers[row] for row in row_numbers.tolist()])
        if said is not None:
            _check_as_said(shapes, said)

    def _check(
        self, rows: ImageRows, numbers: Integers, geometry: Geometry, notes: GeometryNotes
    ) -> None:
        """Raise SizeFault for an image that comes out in a size which the batch cannot hold."""

    def _note(
        self, rows: ImageRows, first: int, run: Run, drawn: Drawn, notes: GeometryNotes
    ) -> None:
        """Keep where the views lie, and take the targets there."""
        images, geometry = drawn
        notes.note(first + images.places, images.shapes, geometry)
        if not self._targets.spatial:
            return
        for photo, place in enumerate(images.places.tolist()):
            if place in run.faults:
                continue
            row = first + place
            moves = notes.moves_by_view(row, self._warps_of(rows, row, geometry.sizes[photo]))
            try:
                self._targets.follow(
                    rows.targets[row],
                    notes.size(row),
                    moves,
                    notes.orientation(row),
                    rows.random_key.from_row(row),
                )
            except Fault as fault:
                run.faults[place] = fault

    def _warps_of(self, rows: ImageRows, row: int, sizes: Sizes) -> list[Floats]:
        """The warps of one row, whose views have these sizes."""
        return [warps[row] for warps in rows.warps]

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
        key = RandomKey(0, 0, 0)
        run = self._reader.read_records([record], indexed=False)
        for found in self._decoder.open(run.encoded([number], cached=()), key):
            if isinstance(found, Images):
                if self._host_work:
                    geometry, _ = self._host_work.run(found, 0, key, 0)
                else:
                    geometry = self._plan.draw_geometry(found.shapes, key, found.places)
                sizes = [(height, width) for height, width in geometry.sizes[0].tolist()]
                for size in sizes:
                    check_result(*size, self._decoding.max_pixels)
                return sizes
            run.take_faults(found)
        raise run.faults.pop(0)


def _check_as_said(shapes: Shapes, said: Sizes) -> None:
    wrong = (shapes["height"] != said[:, 0]) | (shapes["width"] != said[:, 1])
    if not wrong.any():
        return
    photo = int(wrong.argmax())
    height, width, *_ = shapes[photo].item()
    raise SizeFault(
        photo,
        f"is {height} high and {width} wide, and got its bucket for (height, width) = "
        f"{tuple(said[photo].tolist())}",
        "Give Bucketed the upright sizes, or sizes=None to have them read",
    )
