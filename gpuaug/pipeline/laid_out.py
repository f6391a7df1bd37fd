"""The row stage of images with a layout, whose canvas needs the sizes of the whole batch.

Until the rows have a canvas, `load` stops once it has drawn a run's views, and the rows hold the
run if they have room. From then on it goes all the way, for the rows that were not held.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from time import perf_counter
from typing import Any, cast

import numpy as np
import torch

from gpuaug.backends.base import Backend
from gpuaug.core.errors import Fault
from gpuaug.core.system import cuda
from gpuaug.core.values.batch import Batch
from gpuaug.core.values.layouts import MAX_IMAGES, Padded, Patches, arrange
from gpuaug.core.values.record import Record
from gpuaug.feeds.base import Assignment
from gpuaug.pipeline.arranging import check_padding, cut_into_list, masks_of
from gpuaug.pipeline.drawing import NOT_THE_SAME, LaidOutDrawing
from gpuaug.pipeline.host_work import Worked
from gpuaug.pipeline.image_rows import Drawn, GeometryNotes, ImageRows
from gpuaug.pipeline.images import ImageStage
from gpuaug.pipeline.laid_out_rows import HeldRun, LaidOutRows
from gpuaug.pipeline.reading import Run
from gpuaug.pipeline.rows import Loaded, Seconds, read_records
from gpuaug.sources.items import ItemRecord
from gpuaug.sources.limit import MAX_MEMBER_BYTES


class LaidOutStage(ImageStage):
    has_layout = True
    _drawing_kind = LaidOutDrawing

    @property
    def _backend_masks(self) -> bool:
        """Whether pixel_mask comes from the backend, which spares the host a byte a pixel."""
        assert self._backend is not None
        return self._backend.makes_pixel_masks and isinstance(self._rendering.layout, Padded)

    def begin(self, assignment: Assignment, wake: Callable[[], None]) -> LaidOutRows:
        assert self._backend is not None
        begin = partial(self._begin_canvas, self._backend.reserve(), wake)
        several = bool(self._members.several)
        return LaidOutRows(assignment, begin, several=several, **self._row_settings())

    def _begin_canvas(self, backend: Backend, wake: Callable[[], None], rows: LaidOutRows) -> None:
        plan = self._plan
        rendering = self._rendering
        arrangements = [
            arrange(rendering.layout, sizes, view.channels)
            for sizes, view in zip(rows.notes().view_sizes(), plan.views, strict=True)
        ]
        for each in arrangements:
            check_padding(each, rendering.bytes_of(int(each.starts[-1])), rows.sample_keys)
        values = sum(int(each.starts[-1]) for each in arrangements)
        rendering.check_values(f"The batch of {rows.sample_keys[0]!r}", values, self._placement)

        tables = [plan.colours(key, len(own), own.view_sizes()) for key, own in rows.keyed_notes()]
        colours = [np.concatenate(view) for view in zip(*tables, strict=True)]
        canvas = backend.canvas(
            len(rows.numbers), colours, wake, rows.jpegs_on_device, arrangements
        )
        rows.arrangements = arrangements
        rows.masks = [{} if self._backend_masks else masks_of(each) for each in arrangements]
        rows.begin(canvas, plan.warps(colours))

    def load(self, rows: ImageRows, first: int, numbers: list[int]) -> Loaded:
        if self._members.several:
            return self.fill(rows, first, read_records(self._source, numbers))
        return super().load(rows, first, numbers)

    def fill(self, rows: ImageRows, first: int, records: Iterable[Record | Fault]) -> Loaded:
        if not self._members.several:
            return super().fill(rows, first, records)
        began = perf_counter()
        record = next(iter(records))
        if isinstance(record, Fault):
            return Loaded(1, {0: record})
        try:
            self._fill_fields(rows, first, record)
            images = self._images_of(record)
        except Fault as fault:
            return Loaded(1, {0: fault})
        rows.seconds.append(Seconds(read=perf_counter() - began))
        return Loaded(1, self._fill_several(cast(LaidOutRows, rows), first, images))

    def _images_of(self, record: Record) -> list[tuple[Record, int]]:
        """A sample's several images, each as a record's member. A member may hold a list."""
        images: list[tuple[Record, int]] = []
        for member in self._members.images(record):
            value = record.held.get(member, b"")
            if isinstance(value, list | tuple):
                items = ({"image": item} for item in value[: MAX_IMAGES + 1])
                names = record.shard, record.key
                images += [(ItemRecord(*names, item, MAX_MEMBER_BYTES), 0) for item in items]
            elif value is not None:
                images.append((record, member))
        if len(images) > MAX_IMAGES:
            raise Fault(f"has more than the limit of {MAX_IMAGES:,} images", "Split it")
        return images

    def _fill_several(
        self, rows: LaidOutRows, row: int, images: list[tuple[Record, int]]
    ) -> dict[int, Fault]:
        """Load one sample's images as runs of their own. The first bad one's fault is the row's."""
        if not rows.has_canvas:
            rows.sample_notes[row] = GeometryNotes(len(images), len(self._plan.views))
        notes = rows.sample_notes[row]
        if len(notes) != len(images):
            return {0: Fault("has other images when it is loaded again", NOT_THE_SAME)}
        runs = []
        first = 0
        while first < len(images) and not rows.cancelled:
            began = perf_counter()
            run = self._reader.read_images(images[first:], indexed=self._indexed(rows))
            read = perf_counter()
            groups = self._drawing.draw(
                rows, first, run, run.encoded((), ()), rows.key_of(row), notes
            )
            if held := self._put_or_keep(rows, row, first, run, groups):
                runs.append(held)
            rows.seconds.append(Seconds(read=read - began, decode=perf_counter() - read))
            if run.faults:
                faults = {0: run.faults[min(run.faults)]}
                run.faults.clear()  # A fault's traceback holds this dict, which is a cycle.
                return faults
            first += run.count
        if sum(len(held.places()) for held in runs) == len(images) and not rows.has_canvas:
            rows.hold([row], runs, as_scans=rows.takes_scans(row))
        return {}

    def _take(self, rows: ImageRows, first: int, run: Run, groups: Iterator[Drawn]) -> None:
        rows = cast(LaidOutRows, rows)
        if held := self._put_or_keep(rows, first, first, run, groups):
            good = [first + place for place in held.places()]
            rows.hold(good, [held], as_scans=rows.takes_scans(first))

    def _put_or_keep(
        self, rows: LaidOutRows, row: int, first: int, run: Run, groups: Iterator[Drawn]
    ) -> HeldRun | None:
        """Put a run on the canvas. Without one, return the good images that may be held."""
        if rows.has_canvas:
            rows.put_run(row, first, run, groups, as_scans=rows.takes_scans(row))
            return None
        # A run that is held keeps its shards open.
        fits = not self._source.crowded and rows.take_room(len(run.buffer))
        kept = []
        for drawn in groups:
            good = drawn.without(run.faults) if run.faults else drawn
            if fits and good and rows.take_room(self._bytes_of(good)):
                kept.append(good)
        if kept:
            return HeldRun(first, run, kept)
        run.keep_seek_indexes()
        run.close()
        return None

    def _bytes_of(self, drawn: Drawn) -> int:
        """The pixels that are decoded already. Of a JPEG, only the header has been read."""
        images = drawn.images
        if isinstance(images, Worked):
            return sum(region.size for region in images.regions)
        if images.has_scans:
            return 0
        pixels = int((images.shapes["height"] * images.shapes["width"]).sum())
        return 3 * pixels * (self._decoder.frames or 1)

    def collate(self, rows: ImageRows) -> Batch:
        batch = super().collate(rows)
        if isinstance(self._rendering.layout, Patches):
            batch.image_counts = torch.from_numpy(cast(LaidOutRows, rows).image_counts)
        return batch

    def _view_fields(
        self, rows: ImageRows, notes: GeometryNotes, view: int, images: torch.Tensor
    ) -> dict[str, Any]:
        fields = super()._view_fields(rows, notes, view, images)
        if rows.arrangements and self._rendering.layout == "list":
            fields["images"] = cut_into_list(images, rows.arrangements[view])
        if self._backend_masks:
            fields["pixel_mask"] = rows.canvas.pixel_masks()[view]
        masks = cast(LaidOutRows, rows).masks[view]
        return fields | {name: cuda.send(mask, images.device) for name, mask in masks.items()}
