"""Runs the segments of a transform that come before its last fused pass, one photo at a time.

To a backend, what they leave is one photo whose views' regions lie end to end. What a pass makes is
held to `max_pixels` before its memory is taken: a file of a few hundred bytes can be 1 x 60,000
pixels, which Resize(256) turns into 11 GiB.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.backends.cpu.backend import CpuPass
from gpuaug.backends.cpu.resize_cpu import OVERREAD
from gpuaug.backends.cpu.store_cpu import memory_of
from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.native.decorators import Bytes, Integers
from gpuaug.core.philox import Purpose, RandomKey
from gpuaug.core.values.geometry import (
    OFFSET,
    ROW,
    Box,
    Geometry,
    Pixels,
    Regions,
    Shapes,
    Size,
    box_of,
    regions_of,
    shapes_of,
)
from gpuaug.core.values.spans import Move, product
from gpuaug.decode.base import MAX_PIXELS, DecodePath, Images, Outcome
from gpuaug.decode.pasting import paste
from gpuaug.pipeline.rendering import output_of
from gpuaug.transforms.geometric.sampler import GeometrySampler
from gpuaug.transforms.plan import Plan, SizeFault
from gpuaug.transforms.segments import Segment
from gpuaug.transforms.view_plan import ViewPlan

Boxes = Sequence[NDArray[np.float64]] | None  # Each photo's, for a plan that needs them.

_ONE_ROW = np.zeros(1, np.int64)
_SEED_STEP = 0x9E3779B97F4A7C15  # Odd, and far from the small seeds that people choose.
_SEGMENTS_PER_VIEW = 1 << 16
_GROWTH_ADVICE = "Crop it before it is resized or padded, or raise the Dataset's max_pixels"


class _Picture(NamedTuple):
    """A photo or a clip, which may not be decoded yet."""

    shapes: Shapes  # Its own, as an array of one.
    fill: Callable[[Regions, Bytes], None]  # Writes its one region of each frame, end to end.


class Worked(Images):
    """One photo, of which only the backend's pass is left to do."""

    def __init__(self, images: Images, photo: int) -> None:
        own = slice(photo, photo + 1)
        super().__init__(images.places[own], images.shapes[own])
        if images.frame_indices is not None:
            self.frame_indices = images.frame_indices[own]
        self.path = DecodePath.HOST_ONLY.value
        self.earlier: list[list[Move]] = []  # For each view, the passes that are done.
        self.regions: list[Bytes] = []  # For each view, [frames, bytes].

    def take(self, chosen: NDArray[np.bool_]) -> Images:
        return self

    def fill(self, part: slice, regions: Regions, out: Bytes, offsets: Integers) -> Outcome:
        frames = len(self.regions[0])
        size = sum(region.size for region in self.regions)
        target = out[offsets[0] : offsets[0] + size].reshape(frames, -1)
        np.concatenate(self.regions, axis=1, out=target)
        return Outcome([self.path], {})


class HostWork:
    """The host's share of a transform. Many threads use one."""

    def __init__(self, plan: Plan, frames: int = 1, max_pixels: int = MAX_PIXELS) -> None:
        self._plan = plan
        self._frames = frames
        self._max_pixels = max_pixels
        self._passes = [
            [_HostPass(segment, frames, max_pixels) for segment in own[:-1]]
            for own in plan.segments
        ]
        self._last = [GeometrySampler([view.geometric]) for view in plan.views]

    def __reduce__(self) -> tuple[object, ...]:
        return HostWork, (self._plan, self._frames, self._max_pixels)

    def run(
        self,
        images: Images,
        photo: int,
        key: RandomKey,
        row: int,
        bucket: Size | None = None,
        boxes: Boxes = None,
    ) -> tuple[Geometry, Worked]:
        """Transform one photo for this row of the batch of `key`, or raise its Fault."""
        worked = Worked(images, photo)
        original = _Picture(worked.shapes, partial(_decode, images, photo, worked))
        if len(self._last) > 1:  # The views share one decode.
            original = _held(_whole(original, self._frames))

        geometries = []
        own_key = key.from_row(row)
        for view, passes in enumerate(self._passes):
            picture = original
            moves = []
            for number, each in enumerate(passes):
                picture, move = each.run(picture, _key_of(own_key, view, number), bucket, boxes)
                moves.append(move)
            last_key = _key_of(own_key, view, len(passes))
            geometry = self._last[view].draw_geometry(
                picture.shapes, last_key, _ONE_ROW, reduce=False, bucket=bucket, boxes=boxes
            )
            check_buffers(geometry, self._max_pixels)
            if self._plan.is_traceable:
                _trace_back(geometry, moves)
            geometries.append(geometry)
            pixels = _fetch(picture, geometry.regions, self._frames)
            worked.regions.append(pixels[:-OVERREAD].reshape(self._frames, -1))
            worked.earlier.append(moves)
        return _joined(geometries, row), worked


class _HostPass:
    """One segment of one view: a fused pass on the CPU that gives 8 bits, then any function."""

    def __init__(self, segment: Segment, frames: int, max_pixels: int) -> None:
        self._function = segment.function
        self._max_pixels = max_pixels
        self._frames = frames
        self._view = ViewPlan(segment.steps, as_levels=True, incoming=segment.incoming)
        self._sampler = GeometrySampler([self._view.geometric])
        output = output_of(
            self._view,
            size=(0, 0),  # Each photo has its own.
            dtype=torch.uint8,
            memory_format=torch.channels_last,
            device=torch.device("cpu"),
        )
        self._cpu_pass = CpuPass(output)

    def run(
        self, picture: _Picture, key: RandomKey, bucket: Size | None, boxes: Boxes
    ) -> tuple[_Picture, Move]:
        geometry = self._sampler.draw_geometry(
            picture.shapes, key, _ONE_ROW, reduce=False, bucket=bucket, boxes=boxes
        )
        height, width = geometry.sizes[0, 0].tolist()
        height_before, width_before, *_ = picture.shapes[0].item()
        limit = max(self._max_pixels, height_before * width_before)  # Augment takes any size.
        check_result(height, width, limit)
        check_buffers(geometry, limit)
        check_steps_take(self._view, (height, width))
        table = self._view.table(key, 1, 0, (height, width))

        if self._view.steps:
            pixels = _fetch(picture, geometry.regions, self._frames)
            _, crops = geometry.of_clips(self._frames).moved(slice(0, 1), 0)
            painted = np.empty((self._frames, height, width, 3), np.uint8)
            out = memory_of(torch.from_numpy(painted).movedim(-1, 1), planar=False)
            tables = table.repeat(self._frames, axis=0)
            self._cpu_pass.run(pixels, crops[0], tables, out, (height, width))
            frames = list(painted)
        else:
            frames = _whole(picture, self._frames)

        if self._function:
            seeds = [key.seed, key.epoch, key.first, Purpose.PER_IMAGE.value]
            frames = [self._function.apply(frame, seeds, limit) for frame in frames]
            if len({frame.shape for frame in frames}) > 1:
                problem = f"got frames of several sizes from {self._function.name}"
                raise Fault(
                    problem, "Draw only from the generator that it can take", skippable=False
                )
        return _held(frames), Move(geometry.spans[0, 0], self._view.colour.warps(table)[0])


def _key_of(key: RandomKey, view: int, segment: int) -> RandomKey:
    """The key of one segment of one view, which draws as a transform with a seed of its own."""
    return key._replace(
        seed=(key.seed + _SEED_STEP * (1 + view * _SEGMENTS_PER_VIEW + segment)) % 2**64
    )


def _decode(images: Images, photo: int, worked: Worked, regions: Regions, out: Bytes) -> None:
    outcome = images.fill(slice(photo, photo + 1), regions, out, _ONE_ROW)
    if outcome.faults:
        raise outcome.faults.popitem()[1]
    worked.path = outcome.paths[0]


def _held(frames: Sequence[Pixels]) -> _Picture:
    def fill(regions: Regions, out: Bytes) -> None:
        frame_bytes = _bytes_of(regions)
        for number, frame in enumerate(frames):
            paste(frame, regions[0], out, number * frame_bytes)

    height, width, _ = frames[0].shape
    return _Picture(shapes_of([(height, width)]), fill)


def _bytes_of(regions: Regions) -> int:
    """The size of one frame of the only region."""
    box = box_of(regions[0])
    return 3 * box.height * box.width


def _fetch(picture: _Picture, regions: Regions, frames: int) -> Bytes:
    pixels = np.empty(frames * _bytes_of(regions) + OVERREAD, np.uint8)
    picture.fill(regions, pixels)
    return pixels


def _whole(picture: _Picture, frames: int) -> list[Pixels]:
    height, width, *_ = picture.shapes[0].item()
    pixels = _fetch(picture, regions_of([Box(0, 0, height, width)]), frames)
    return list(pixels[:-OVERREAD].reshape(frames, height, width, 3))


def _trace_back(geometry: Geometry, moves: Sequence[Move]) -> None:
    """Make the last pass's `seen` tell what it shows of the photo, and not of the pass before."""
    earlier = product([move.crop_matrices() for move in moves])
    top, left, height, width, flipped = geometry.seen[0, 0].item()
    corners = np.linalg.solve(earlier, [[left, left + width], [top, top + height], [1, 1]])
    (left, right), (top, bottom) = np.sort(corners[:2]).tolist()
    size = max(round(bottom - top), 1), max(round(right - left), 1)
    geometry.seen[0, 0] = round(top), round(left), *size, flipped != (earlier[0, 0] < 0)


def _joined(geometries: Sequence[Geometry], row: int) -> Geometry:
    """Each view's geometry of its own image, as the views of one photo."""
    starts = np.cumsum([0, *(geometry.starts[1] for geometry in geometries)])
    crops = np.concatenate([geometry.crops for geometry in geometries], axis=1)
    crops[..., OFFSET] += starts[:-1]
    crops[..., ROW] = row
    regions = [geometry.regions for geometry in geometries]
    return Geometry(
        regions=max(regions, key=lambda own: own["height"] * own["width"]),  # For its limits only.
        starts=starts[[0, -1]],
        crops=crops,
        seen=np.concatenate([geometry.seen for geometry in geometries], axis=1),
        sizes=np.concatenate([geometry.sizes for geometry in geometries], axis=1),
        spans=np.concatenate([geometry.spans for geometry in geometries], axis=1),
    )


def check_steps_take(view: ViewPlan, size: Size, photo: int = 0) -> None:
    """Refuse a photo that comes out too small for a pass's pixel steps."""
    try:
        view.colour.check_size(size)
    except SettingsError as error:
        problem = f"is too small: {str(error).removesuffix('.')}"
        raise SizeFault(photo, problem, "Resize first") from None


def check_result(height: int, width: int, max_pixels: int, photo: int = 0) -> None:
    """Refuse a photo that a pass would make too large."""
    if height * width > max_pixels:
        raise _too_large(photo, height, width, max_pixels)


def check_buffers(geometry: Geometry, max_pixels: int) -> None:
    """Refuse a photo whose padded region, or its rows at the output's width, would be too large.

    A low `max_pixels` does not lower this limit, since these are no images that the user sees.
    """
    limit = max(max_pixels, MAX_PIXELS)
    heights = geometry.regions["height"].astype(np.int64)
    widths = np.maximum(geometry.regions["width"], geometry.sizes[..., 1].max(axis=1))
    for photo in np.flatnonzero(heights * widths > limit).tolist():
        height = int(heights[photo])
        width = int(widths[photo])
        if height * width > geometry.sizes[photo].prod(axis=1).max():
            raise _too_large(photo, height, width, limit)


def _too_large(photo: int, height: int, width: int, limit: int) -> SizeFault:
    problem = f"would grow to {width:,}x{height:,} pixels, over the limit of {limit:,}"
    return SizeFault(photo, problem, _GROWTH_ADVICE)
