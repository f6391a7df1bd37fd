"""RandomSizeCrop, RandomZoomOut and RandomIoUCrop: detectors' crops and padding of random size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import Integers, helper, native_with_gil
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.spans import CONSTANT, Span
from gpuaug.core.values.step import f32
from gpuaug.transforms.geometric.base import MAX_SIDE, GeometricStep, Given, PaddingStyle
from gpuaug.transforms.geometric.resizes import Bounds
from gpuaug.transforms.geometric.viewports import Viewport, Viewports, crop, cut_offset, uniform
from gpuaug.transforms.step import Reader, Step, fill_of

Numbers = NDArray[np.float64]

_MAX_ZOOM = 100
_MAX_TRIALS = 1000
# How many least overlaps a photo draws before it is left whole. torchvision has no limit, and with
# its options one photo in 5 million would draw more.
_ROUNDS = 100


@dataclass(frozen=True)
class RandomSizeCrop(GeometricStep):
    """Cut out a box whose height and width are each drawn from a range, as DETR does.

        resize = gpuaug.RandomShortestSize(range(480, 801, 32), 1333, rounding="detr")
        first = gpuaug.RandomShortestSize([400, 500, 600], rounding="detr")
        gpuaug.RandomChoice([resize, [first, gpuaug.RandomSizeCrop(384, 600), resize]])

    It never pads: a side is at most the image's own. Between two resizes with one interpolation,
    all three are one fused pass. That resamples the photo once, and rounds the box's edges to the
    photo's own pixels.

    Args:
        min_size: The least length of a side.
        max_size: The greatest.
    """

    min_size: int
    max_size: int

    cuts = True
    joins_resizes = True
    examples = ((4, 4),)
    draws = 4

    def __post_init__(self) -> None:
        least = checks.integer("min_size", self.min_size, 1, MAX_SIDE)
        most = checks.integer("max_size", self.max_size, least, MAX_SIDE)
        checks.settle(self, min_size=least, max_size=most)

    def size_after(self, size: Size | None) -> None:
        return None

    def move(self, viewports: Viewports) -> None:
        _crop_any_size(viewports, self.min_size, self.max_size)


@native_with_gil
def _crop_any_size(viewports: Viewports, least: int, most: int) -> None:
    for viewport in viewports:
        _any_length(viewport.down, least, most, uniform(viewport, 0), uniform(viewport, 1))
        _any_length(viewport.across, least, most, uniform(viewport, 2), uniform(viewport, 3))


@helper
def _any_length(span: Span, least: int, most: int, length_share: float, place: float) -> None:
    least, most = min(least, span.size), min(most, span.size)
    size = least + int(length_share * (most - least + 1))
    crop(span, int(place * (span.size - size + 1)), size)


@dataclass(frozen=True)
class RandomZoomOut(GeometricStep):
    """Put the image anywhere on a larger canvas of the same proportions, at random.

        [gpuaug.RandomZoomOut(fill=(123, 117, 104)), gpuaug.RandomIoUCrop()]

    Args:
        fill: The canvas's level, or (r, g, b).
        side_range: (min, max) of the canvas's sides, as multiples of the image's.
        p: The probability, for each sample.
    """

    fill: Any = 0
    side_range: tuple[float, float] = (1.0, 4.0)
    p: float = 0.5

    twins = ("RandomZoomOut",)
    examples = ((0, (1, 1)),)
    splits = True
    draws = 4

    def __post_init__(self) -> None:
        sides = checks.interval("side_range", self.side_range, _MAX_ZOOM)
        if sides[0] < 1:
            raise SettingsError(f"side_range must begin at 1 or more, not {self.side_range!r}.")
        fill = checks.colour("fill", self.fill)
        checks.settle(self, fill=fill, side_range=sides, p=checks.probability(self.p))

    @classmethod
    def from_twin(cls, name: str, twin: Any, reader: Reader) -> Step:
        return cls(fill_of(twin, reader.image_type), twin.side_range, twin.p)

    @property
    def padding_style(self) -> PaddingStyle:
        return PaddingStyle(CONSTANT, self.fill)

    def may_pad(self, size: Size | None) -> bool:
        return True

    def size_after(self, size: Size | None) -> None:
        return None

    def move(self, viewports: Viewports) -> None:
        _zoom_out(viewports, self.side_range, self.p)


@native_with_gil
def _zoom_out(viewports: Viewports, factors: Bounds, p: float) -> None:
    low, high = factors
    for viewport in viewports:
        if uniform(viewport, 0) < p:
            factor = f32(low) + f32(uniform(viewport, 1)) * f32(high - low)
            _widen(viewport.down, factor, uniform(viewport, 2))
            _widen(viewport.across, factor, uniform(viewport, 3))


@helper
def _widen(span: Span, factor: np.float32, share: float) -> None:
    size = max(int(f32(span.size) * factor), span.size)  # In float32, as torchvision floors it.
    crop(span, -int((size - span.size) * share), size)


@dataclass(frozen=True)
class RandomIoUCrop(GeometricStep):
    """Cut out a random box that overlaps one of the sample's boxes, as SSD does.

        targets = {"json:boxes": gpuaug.Boxes("xywh")}
        gpuaug.Dataset(shards, 16, transform=gpuaug.RandomIoUCrop(), targets=targets, layout="list")

    It reads the first Boxes target. Boxes whose centres lie outside the crop are dropped, and an
    image without boxes stays whole. It comes before any resize, warp or other crop.

    Args:
        min_scale, max_scale: The range of each side, as a share of the image's.
        min_aspect_ratio, max_aspect_ratio: The range of the crop's width / height.
        sampler_options: Least overlaps (intersection over union), of which each sample draws one.
            1 keeps the whole image. By default 0, 0.1, 0.3, 0.5, 0.7, 0.9 and 1.
        trials: How many crops are tried before another overlap is drawn.
    """

    min_scale: float = 0.3
    max_scale: float = 1.0
    min_aspect_ratio: float = 0.5
    max_aspect_ratio: float = 2.0
    sampler_options: Sequence[float] | None = None
    trials: int = 40

    twins = ("RandomIoUCrop",)
    examples = ()  # It needs a Boxes target.
    cuts = True
    splits = True

    def __post_init__(self) -> None:
        scales = checks.interval("(min_scale, max_scale)", (self.min_scale, self.max_scale), 1)
        ratios = self.min_aspect_ratio, self.max_aspect_ratio
        ratios = checks.interval("(min_aspect_ratio, max_aspect_ratio)", ratios)
        given = self.sampler_options
        options = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1) if given is None else given
        if not checks.items(options):
            raise SettingsError("sampler_options needs at least one overlap, from 0 to 1.")
        checks.settle(
            self,
            min_scale=scales[0],
            max_scale=scales[1],
            min_aspect_ratio=ratios[0],
            max_aspect_ratio=ratios[1],
            sampler_options=checks.numbers("sampler_options", options),
            trials=checks.integer("trials", self.trials, 1, _MAX_TRIALS),
        )

    @classmethod
    def from_twin(cls, name: str, twin: Any, reader: Reader) -> Step:
        ratios = twin.min_aspect_ratio, twin.max_aspect_ratio
        return cls(twin.min_scale, twin.max_scale, *ratios, twin.options, twin.trials)

    @property
    def draws(self) -> int:
        return _ROUNDS * (1 + 4 * self.trials)

    def size_after(self, size: Size | None) -> None:
        return None

    def move(self, viewports: Viewports) -> NoReturn:
        raise SettingsError(
            "RandomIoUCrop chooses its crop by the sample's boxes. Give it to a Dataset with "
            "gpuaug.Boxes in its targets, or use RandomResizedCrop."
        )

    def move_with(self, viewports: Viewports, given: Given) -> None:
        if given.boxes is None:
            self.move(viewports)
        _crop_by_overlap(
            viewports,
            np.concatenate([np.empty((0, 4)), *given.boxes]),
            np.cumsum([0, *map(len, given.boxes)]),
            (self.min_scale, self.max_scale),
            (self.min_aspect_ratio, self.max_aspect_ratio),
            np.array(self.sampler_options),
            self.trials,
        )


@native_with_gil
def _crop_by_overlap(
    viewports: Viewports,
    boxes: Numbers,
    starts: Integers,
    scales: Bounds,
    ratios: Bounds,
    overlaps: Numbers,
    trials: int,
) -> None:
    """The photos' boxes lie end to end, and begin at `starts`."""
    if len(starts) != len(viewports) + 1:
        raise IndexError("Each photo needs its boxes.")
    for photo, viewport in enumerate(viewports):
        own = boxes[starts[photo] : starts[photo + 1]]
        for number in range(_ROUNDS if len(own) else 0):
            draw = number * (1 + 4 * trials)
            least = overlaps[int(uniform(viewport, draw) * len(overlaps))]
            if least >= 1 or _try_crops(viewport, own, scales, ratios, least, draw + 1, trials):
                break


@helper
def _try_crops(
    viewport: Viewport,
    boxes: Numbers,
    scales: Bounds,
    ratios: Bounds,
    least: float,
    first_draw: int,
    trials: int,
) -> bool:
    """Take the first crop that overlaps a box enough. Returns whether there was one."""
    down, across = viewport.down, viewport.across
    low, high = scales
    for draw in range(first_draw, first_draw + 4 * trials, 4):
        height = int(down.size * (low + (high - low) * uniform(viewport, draw)))
        width = int(across.size * (low + (high - low) * uniform(viewport, draw + 1)))
        if not (height and ratios[0] <= width / height <= ratios[1]):
            continue
        top = int((down.size - height) * uniform(viewport, draw + 2))
        left = int((across.size - width) * uniform(viewport, draw + 3))
        y, x = cut_offset(down, top, height), cut_offset(across, left, width)  # In the photo.
        if _best_overlap(boxes, x, y, x + width, y + height) >= max(least, 0.0):
            crop(down, top, height)
            crop(across, left, width)
            down.centres_first, down.centres_end = y, y + height
            across.centres_first, across.centres_end = x, x + width
            return True
    return False


@helper
def _best_overlap(boxes: Numbers, left: int, top: int, right: int, bottom: int) -> float:
    """The crop's greatest overlap with a box whose centre it holds, or -1 if it holds none."""
    best = -1.0
    for i in range(len(boxes)):
        x0, y0, x1, y1 = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        has_area = x0 < x1 and y0 < y1  # Lists are padded with rows such as [-1] * 4.
        if has_area and left < (x0 + x1) / 2 < right and top < (y0 + y1) / 2 < bottom:
            shared = (min(x1, right) - max(x0, left)) * (min(y1, bottom) - max(y0, top))
            both = (x1 - x0) * (y1 - y0) + (right - left) * (bottom - top)
            best = max(best, shared / (both - shared))
    return best
