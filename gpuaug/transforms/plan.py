"""Fuses each view's steps into one crop, resize and flip, then its colour, then one affine map."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import Integers
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.geometry import Geometry, Shapes, Size
from gpuaug.core.values.layouts import Sizes
from gpuaug.core.values.step import Floats
from gpuaug.transforms.geometric.base import GeometricStep, SizeFault
from gpuaug.transforms.geometric.bucket import CropToBucket
from gpuaug.transforms.geometric.detection import RandomIoUCrop
from gpuaug.transforms.geometric.sampler import GeometrySampler
from gpuaug.transforms.libraries.torchvision import mask_fills
from gpuaug.transforms.per_image import PerImage, Wrapped
from gpuaug.transforms.segments import split
from gpuaug.transforms.step import Step
from gpuaug.transforms.to_rgb import converter_for
from gpuaug.transforms.view_plan import ViewPlan
from gpuaug.transforms.views import Transform, Views, as_views

__all__ = ["Plan", "SizeFault", "Transform", "check_sizes"]

log = logging.getLogger("gpuaug")


class Plan:
    """A checked transform: what to decode of each photo, and each view's random choices."""

    def __init__(self, transform: Transform, as_levels: bool = False, warns: bool = True) -> None:
        """`as_levels` says that the batch is uint8, whose values run to 255 and not to 1."""
        # Whether a batch holds a list of views, and all the steps of each.
        self.listed, self.steps = as_views(transform, as_levels)
        self.segments = [split(steps) for steps in self.steps]
        # What the backend does: the last segment of each view.
        self.views = [ViewPlan(last.steps, as_levels, last.incoming) for *_, last in self.segments]
        self.converter = converter_for(self.steps)  # For the decoder.
        # A LabelMap must agree with these.
        self.mask_fills = [fill for item in _items(transform) for fill in mask_fills(item)]
        self._as_levels = as_levels
        self._sampler = GeometrySampler([view.geometric for view in self.views])
        sizes = [view.size for view in self.views if view.size]
        # Each view's size, or None if any depends on the photo.
        self.sizes = sizes if len(sizes) == len(self.views) else None
        every_step = [step for steps in self.steps for step in steps]
        self.uses_bucket = any(isinstance(step, CropToBucket) for step in every_step)
        self.needs_boxes = any(isinstance(step, RandomIoUCrop) for step in every_step)

        segments = [segment for own in self.segments for segment in own]
        self.has_host_segments = len(segments) > len(self.views)
        self.functions = [segment.function for segment in segments if segment.function]
        # Whether it is known where each pixel of a photo goes.
        self.is_traceable = not any(function.moves_pixels for function in self.functions)
        if warns:
            for warning in dict.fromkeys(
                segment.warning for segment in segments if segment.warning
            ):
                log.warning("%s", warning)

    def __reduce__(self) -> tuple[Any, ...]:
        """A plan holds compiled functions, so a copy is made anew from the steps."""
        return Plan, (self.description, self._as_levels, False)

    @property
    def description(self) -> Any:
        """A transform of gpuaug's own steps that gives the same plan."""
        views = [list(steps) for steps in self.steps]
        return Views(*views) if self.listed else views[0]

    def sizes_in(self, bucket: Size) -> list[Size] | None:
        """Each view's size in the batches of a bucket, or None if any depends on the photo."""
        sizes = [size for steps in self.steps if (size := _size_in(bucket, steps))]
        return sizes if len(sizes) == len(self.steps) else None

    def check_for_clips(self) -> None:
        for function in self.functions:
            if isinstance(function, Wrapped):
                raise SettingsError(
                    f"{function.name} cannot be fused, and may draw anew for each frame of a "
                    "clip. Wrap it in gpuaug.PerImage, where torch's draws and those of its `rng` "
                    "are the same for all frames."
                )

    def colours(self, key: RandomKey, rows: int, sizes: Sequence[Size | Sizes]) -> list[Floats]:
        """Each view's table, for a whole batch."""
        return [
            view.table(key, rows, number, sizes[number]) for number, view in enumerate(self.views)
        ]

    def warps(self, colours: Sequence[Floats]) -> list[Floats]:
        """The warps in each view's table, as [rows, warps, columns]."""
        return [view.colour.warps(table) for view, table in zip(self.views, colours, strict=True)]

    def draw_geometry(
        self,
        shapes: Shapes,
        key: RandomKey,
        rows: Integers,
        reduce: bool = False,
        sizes: Sequence[Size] = (),
        bucket: Size | None = None,
        boxes: Sequence[NDArray[np.float64]] | None = None,
    ) -> Geometry:
        """Draw every view of the photos in these rows of a batch, or raise `SizeFault`.

        With `reduce`, a region is measured at the smallest size that enlarges no view. `sizes` are
        those that the views must come out in, if that depends on the photo. `bucket` is for a plan
        that `uses_bucket`. One that `needs_boxes` takes each photo's, as [boxes, 4]: left, top,
        right and bottom, in its pixels.
        """
        geometry = self._sampler.draw_geometry(shapes, key, rows, reduce, bucket, boxes)
        if sizes and not self.sizes:
            check_sizes(geometry, sizes)
        return geometry


def check_sizes(geometry: Geometry, sizes: Sequence[Size]) -> None:
    for photo, found in enumerate(geometry.sizes.tolist()):
        for size, wanted in zip(map(tuple, found), sizes, strict=True):
            if size != wanted:
                raise SizeFault(
                    photo,
                    f"comes out as {size}, and the first sample as {wanted}",
                    "Give the transform a fixed size, as Resize(256) with CenterCrop(224) does, or "
                    'pass layout="list" or layout=gpuaug.Padded() to the Dataset',
                    skippable=False,
                )


def _size_in(bucket: Size, steps: Sequence[Step]) -> Size | None:
    size = None
    for step in steps:
        if isinstance(step, CropToBucket):
            size = bucket
        elif isinstance(step, GeometricStep):
            size = step.size_after(size)
        elif isinstance(step, PerImage) and step.moves_pixels:
            size = None
    return size


def _items(transform: Any) -> list[Any]:
    """A transform as it was given, and all that it holds, at any depth."""
    held = getattr(transform, "transforms", getattr(transform, "views", transform))
    if isinstance(held, str) or not isinstance(held, Sequence):
        return [transform]
    return [transform, *(item for step in held for item in _items(step))]
