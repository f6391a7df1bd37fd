"""The row stage of images. This is a JPEG's way from its shard to its batch:

1. `load` has the reader bring the bytes of a run of samples into one buffer.
2. The decoder opens them, which gives each image's size.
3. The plan lays them out: it draws their views, and finds the region that those need.
4. That region becomes a payload on the backend's canvas: the JPEG's scan for the device, or pixels.
5. Once all rows are in, `ImageRows.send` starts the upload. `collate` has the canvas finish the
   images, and makes the batch.

If the transform has segments that run on the host, `HostWork` does steps 3 and 4 photo by photo.
A bad sample's fault is added to `run.faults` at whichever step finds it, and goes back to `Job`.
"""

from collections.abc import Callable, Iterable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from gpuaug.backends.base import Backend
from gpuaug.core.errors import Fault
from gpuaug.core.native.decorators import Integers
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.batch import Batch
from gpuaug.core.values.batch_step import ImageShape
from gpuaug.core.values.geometry import Geometry, Size
from gpuaug.core.values.record import Record
from gpuaug.decode.base import Images
from gpuaug.decode.decoding import Decoding
from gpuaug.feeds.base import Pass
from gpuaug.pipeline.decode_choice import DecodeChoice
from gpuaug.pipeline.host_work import HostWork, check_buffers, check_result
from gpuaug.pipeline.image_rows import GEOMETRY_FIELDS, ImageRows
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
    ) -> None:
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
        self._sizes: Sequence[Size] = plan.sizes or ()  # Of each view's images.
        self._backend: Backend | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy may live in another process, so it makes its own backend."""
        return vars(self) | {"_backend": None}

    @property
    def image_shapes(self) -> list[ImageShape]:
        frames = self._decoder.frames
        return [(frames, *size) if frames else size for size in self._sizes]

    @property
    def decode_choice(self) -> DecodeChoice:
        """Where JPEGs are decoded. `begin` asks once for each batch, and hands the answer down."""
        if self._decoder.frames:
            return _ALWAYS_ON_HOST
        asked = self._placement.decode_choice  # It raises if the backend cannot do as asked.
        return _ALWAYS_ON_HOST if self._host_work else asked

    def prepare(self, epoch_pass: Pass, read: Callable[[int], Record]) -> None:
        if self._backend is None:
            self._sizes = self._sizes or self._first_sizes(epoch_pass.first_samples(), read)
            self._rendering.check_room(epoch_pass.schedule.rows, self._sizes, self._placement)
            self._backend = self._rendering.backend(self._plan, self._sizes, self._placement)
        self.decode_choice.begin_pass(epoch_pass.schedule.world_size)

    def begin(self, count: int, key: RandomKey, wake: Callable[[], None]) -> ImageRows:
        assert self._backend is not None
        colours = self._plan.colours(key, count, self._sizes)
        jpegs_on_device = self.decode_choice.jpegs_on_device
        return ImageRows(
            count,
            key,
            self._backend.canvas(count, colours, wake, jpegs_on_device),
            warps=self._plan.warps(colours),
            frames=self._decoder.frames,
            jpegs_on_device=jpegs_on_device,
            quick=jpegs_on_device and not self._targets.spatial,
        )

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
        for found in self._decoder.open(
            run.encoded(numbers, cached), rows.random_key.from_row(first)
        ):
            if not isinstance(found, Images):
                run.take_faults(found)
            elif self._host_work:
                self._put_worked(rows, first, run, found, self._host_work)
            else:
                self._put(rows, first, run, found)
            if rows.cancelled:
                break
        run.keep_seek_indexes()
        run.close()
        rows.seconds.append(Seconds(decode=perf_counter() - began))
        return Loaded(run.count, run.faults)

    def _put(self, rows: ImageRows, first: int, run: Run, images: Images) -> None:
        """Draw the images' views, and put the regions that those need on the canvas."""
        row_numbers = first + images.places
        try:
            geometry = self._draw_geometry(images, rows.random_key, row_numbers)
        except SizeFault as size_fault:
            run.faults[int(images.places[size_fault.photo])] = size_fault
            others = np.arange(len(row_numbers)) != size_fault.photo
            if others.any():
                self._put(rows, first, run, images.take(others))
            return
        self._note(rows, first, run, images, geometry)

        # A bad sample's row is put again in the same upload, which only the host's pixels allow.
        if rows.takes_scans(first) and (scans := images.scans(geometry.regions, run.faults)):
            rows.put_scans(row_numbers, geometry, scans)
            if len(scans.chosen) == len(row_numbers):
                return
            # The rest are left to the host. Their rows draw the same views again.
            left = np.ones(len(row_numbers), np.bool_)
            left[scans.chosen] = False
            images = images.take(left)
            row_numbers = first + images.places
            geometry = self._draw_geometry(images, rows.random_key, row_numbers)
        run.take_faults(rows.put_pixels(row_numbers, geometry, images))

    def _put_worked(
        self, rows: ImageRows, first: int, run: Run, images: Images, work: HostWork
    ) -> None:
        for photo, place in enumerate(images.places.tolist()):
            if place in run.faults or rows.cancelled:
                continue
            try:
                geometry, worked = work.run(images, photo, rows.random_key, first + place)
                check_sizes(geometry, self._sizes)
            except Fault as fault:
                run.faults[place] = fault
                continue
            rows.geometry.earlier[first + place] = worked.earlier
            self._note(rows, first, run, worked, geometry)
            rows.put_pixels(first + worked.places, geometry, worked)

    def _note(
        self, rows: ImageRows, first: int, run: Run, images: Images, geometry: Geometry
    ) -> None:
        """Keep where the views lie, and take the targets there."""
        notes = rows.geometry
        notes.note(first + images.places, images.shapes, geometry)
        if not self._targets.spatial:
            return
        for place in images.places.tolist():
            if place in run.faults:
                continue
            row = first + place
            try:
                self._targets.follow(
                    rows.targets[row],
                    notes.size(row),
                    notes.moves_by_view(row),
                    notes.orientation(row),
                    rows.random_key.from_row(row),
                )
            except Fault as fault:
                run.faults[place] = fault

    def _draw_geometry(self, images: Images, key: RandomKey, row_numbers: Integers) -> Geometry:
        reduce = self._decoding.scaled and images.reducible
        geometry = self._plan.draw_geometry(images.shapes, key, row_numbers, reduce, self._sizes)
        check_buffers(geometry, self._decoding.max_pixels)
        return geometry

    def collate(self, rows: ImageRows) -> Batch:
        images, labels = rows.canvas.finish()
        listed = self._plan.listed  # Without `Views`, the one view comes without a list.
        batch = Batch(images=images if listed else images[0])
        batch.update(self._collate_fields(rows, labels, listed=listed))
        batch.original_sizes = rows.geometry.original_sizes()
        if self._plan.is_traceable:
            views = [rows.geometry.fields(view) for view in range(len(images))]
            for name in GEOMETRY_FIELDS:
                batch[name] = [view[name] for view in views] if listed else views[0][name]
        if (frame_indices := rows.frame_indices()) is not None:
            batch.frame_indices = frame_indices
        self.decode_choice.note(rows.cost())
        return batch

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
