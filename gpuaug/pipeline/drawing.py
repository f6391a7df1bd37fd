"""Opens a run's images, draws their views, checks their sizes, and takes their targets along."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from gpuaug.core.errors import Fault
from gpuaug.core.native.decorators import Integers
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.geometry import Geometry, Shapes, Size
from gpuaug.core.values.layouts import Layout, Sizes
from gpuaug.core.values.runs import Encoded
from gpuaug.core.values.step import Floats
from gpuaug.decode.base import Decoder, Images
from gpuaug.decode.decoding import Decoding
from gpuaug.feeds.base import Feed
from gpuaug.pipeline.arranging import check_fit
from gpuaug.pipeline.host_work import Boxes, HostWork, check_buffers, check_result, check_steps_take
from gpuaug.pipeline.image_rows import Drawn, GeometryNotes, ImageRows
from gpuaug.pipeline.laid_out_rows import LaidOutRows
from gpuaug.pipeline.reading import Run
from gpuaug.pipeline.targets import Targets
from gpuaug.transforms.plan import Plan, SizeFault, check_sizes

NOT_THE_SAME = "Have cookers and functions draw only from the generator that they are given"


class Drawing:
    """Many threads use one. A bad sample's fault is added to its run's `faults`."""

    def __init__(
        self,
        plan: Plan,
        decoder: Decoder,
        decoding: Decoding,
        targets: Targets,
        feed: Feed,
        layout: Layout,
    ) -> None:
        frames = decoder.frames
        if frames:
            plan.check_for_clips()
        self._host_work = (
            HostWork(plan, frames or 1, decoding.max_pixels) if plan.has_host_segments else None
        )
        self._plan = plan
        self._decoder = decoder
        self._decoding = decoding
        self._targets = targets
        self._feed = feed
        self._layout = layout
        # Of each view's images. There are none if they vary, or until the first sample shows them.
        self.sizes: Sequence[Size] = () if layout or feed.buckets else plan.sizes or ()

    def sizes_of(self, run: Run, number: int) -> list[Size]:
        """Each view's size for a run's one sample, or else raise its Fault."""
        key = RandomKey(0, 0, 0)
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

    def draw(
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
                self._check_photos(rows, numbers, images.shapes)
                boxes = self._boxes(rows, numbers, images.shapes)
                geometry = self._plan.draw_geometry(
                    images.shapes, key, numbers, reduce, self.sizes, rows.bucket, boxes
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
                self._check_photos(rows, number, shapes)
                boxes = self._boxes(rows, number, shapes)
                geometry, worked = self._host_work.run(
                    images, photo, key, first + place, rows.bucket, boxes
                )
                if self.sizes:
                    check_sizes(geometry, self.sizes)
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
        if not rows.bucket:
            return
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


class LaidOutDrawing(Drawing):
    """For `LaidOutRows`, whose images each have a size of their own."""

    def _check(
        self, rows: ImageRows, numbers: Integers, geometry: Geometry, notes: GeometryNotes
    ) -> None:
        if cast(LaidOutRows, rows).has_canvas:
            changed = np.stack(notes.view_sizes(), axis=1)[numbers] != geometry.sizes
            if changed.any():
                problem = "comes out in another size when it is loaded again"
                raise SizeFault(int(changed.nonzero()[0][0]), problem, NOT_THE_SAME)
            return
        by_view = geometry.sizes.swapaxes(0, 1).tolist()
        for view, sizes in zip(self._plan.views, by_view, strict=True):
            has_steps = bool(view.colour)
            for photo, (height, width) in enumerate(sizes):
                check_result(height, width, self._decoding.max_pixels, photo)
                check_fit(self._layout, (height, width), photo)
                if has_steps:
                    check_steps_take(view, (height, width), photo)

    def _warps_of(self, rows: ImageRows, row: int, sizes: Sizes) -> list[Floats]:
        """The batch's tables come only with its canvas, so the row's own are drawn for this."""
        own = [(height, width) for height, width in sizes.tolist()]
        colours = self._plan.colours(rows.random_key.from_row(row), 1, own)
        return [warps[0] for warps in self._plan.warps(colours)]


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
        "If you gave Bucketed sizes, give the height first, as it is once EXIF has turned the "
        "photo. If they are a manifest's, run gpuaug index --sizes again",
    )
