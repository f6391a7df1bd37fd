"""Paired: a second picture of a sample, which gets the image's geometry and none of its colours."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.geometry import NEAREST, Filter, Size
from gpuaug.core.values.layouts import Arrangement, Padded
from gpuaug.core.values.spans import REFLECT, Moves
from gpuaug.core.values.step import Floats
from gpuaug.decode.base import MAX_PIXELS, Images
from gpuaug.pipeline import replay
from gpuaug.pixels.rgb import Converter
from gpuaug.targets.base import SpatialTarget, collate_planes
from gpuaug.transforms.geometric.resizes import Resize
from gpuaug.transforms.normalize import Normalize
from gpuaug.transforms.plan import Plan
from gpuaug.transforms.to_rgb import ToRGB
from gpuaug.transforms.view_plan import ViewPlan

_MAX_SCALE = 64


class Pair(NamedTuple):
    """One sample's pair as it is stored: an 8-bit picture, or a map of values [C, H, W]."""

    content: Images | NDArray[Any]
    shape: Size

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class _PairRow(NamedTuple):
    values: Floats  # [C, H, W]
    is_picture: bool


@dataclass(frozen=True)
class Paired(SpatialTarget):
    """A second image that is cropped, resized, flipped, padded and warped with the first.

        targets = {"hint.png": gpuaug.Paired(), "large.png": gpuaug.Paired(scale=4)}

    The batch has float32 [B, C, H, W]. An 8-bit picture is RGB from 0 to 1. A map of floats or of
    deeper integers keeps its values and its channels, and is padded with 0.

    Args:
        steps: What it gets in place of the image's colour steps and Normalize. They may not move
            pixels. A map takes only Normalize, unless a ToRGB makes a picture of it.
        scale: It is this many times as high and as wide as the image, in the data and the batch.
        interpolation: How it is resized. By default a picture is resized as the image is, and a
            map by "nearest", which blends no holes or edges. Where the image draws a "random"
            filter, its pair draws none, and always takes bicubic.
    """

    steps: Any = ()
    _: KW_ONLY
    scale: int = 1
    interpolation: str | None = None

    is_picture = True

    def __post_init__(self) -> None:
        checks.settle(self, scale=checks.integer("scale", self.scale, 1, _MAX_SCALE))
        if self.interpolation is not None:
            name = Resize(1, interpolation=self.interpolation).interpolation
            checks.settle(self, interpolation=name)
        if isinstance(self.steps, int):
            raise SettingsError(f"Paired takes steps first. Write Paired(scale={self.steps}).")
        plan = Plan(self.steps, warns=False)
        if plan.listed or plan.has_host_segments or plan.views[0].geometric.steps:
            raise SettingsError(
                "Paired's steps can be ToRGB, colour steps, Normalize and RandomErasing, not "
                f"{self.steps!r}. Its crops, resizes and flips are those of the transform."
            )
        if plan.views[0].colour.program.warping:
            raise SettingsError(
                "Paired's steps hold a warp, which would move it off its image. Put that step in "
                "the Dataset's transform, and both get it."
            )
        checks.settle(self, steps=tuple(plan.steps[0]))

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _own(self) -> ViewPlan:
        return Plan(self.steps, warns=False).views[0]

    @cached_property
    def _filter(self) -> Filter | None:
        return Resize(1, interpolation=self.interpolation).filter if self.interpolation else None

    @cached_property
    def converter(self) -> Converter | None:
        """What its own ToRGB says, if it has one."""
        has_one = any(isinstance(step, ToRGB) for step in self.steps)
        return Plan(self.steps, warns=False).converter if has_one else None

    def check_filters(self, filters: Sequence[Filter]) -> None:
        """Refuse a transform whose padding would differ on a finer grid."""
        if self.scale > 1 and any(own.padding_mode == REFLECT for own in filters):
            raise SettingsError(
                f'"reflect" mirrors about the centre of a pixel, which lies elsewhere in a '
                f'Paired(scale={self.scale}). Pass padding_mode="symmetric".'
            )

    def read(self, content: Images | NDArray[Any], name: str) -> Pair:
        if isinstance(content, Images):
            height, width, *_ = content.shapes[0].item()
            return Pair(content, (height, width))
        if others := [step.name for step in self.steps if not isinstance(step, Normalize | ToRGB)]:
            raise Fault(
                f"has {content.dtype.name} values in its {name!r}, and {others[0]} takes pictures",
                "Begin Paired's steps with gpuaug.ToRGB(value_range=(black, white))",
                skippable=False,
            )
        scaling = self._own.normalization
        if len(content) != 3 and len(set(zip(scaling.gain, scaling.bias, strict=True))) > 1:
            problem = f"has a {name!r} of shape {content.shape}, and Normalize is for 3 channels"
            raise Fault(problem, "Give it one mean and one std", skippable=False)
        return Pair(content, (content.shape[1], content.shape[2]))

    def size_fault(self, value: Pair, size: Size, name: str) -> Fault | None:
        height, width = size
        wanted = self.scale * height, self.scale * width
        if value.shape == wanted:
            return None
        problem = f"has an image of {size} pixels, and a {name!r} of {value.shape}, not {wanted}"
        ratio = value.shape[0] // height
        if value.shape == (ratio * height, ratio * width):
            return Fault(problem, f"If all pairs are so, pass Paired(scale={ratio})")
        if value.shape == wanted[::-1]:
            return Fault(problem, "Turn it to match")
        if value.size < height * width:
            return Fault(problem, "Resize it, or make the smaller one the image= and give a scale")
        return Fault(problem, "Crop or resize it to match")

    def follow(
        self,
        value: Pair,
        size: Size,
        moves: Moves,
        name: str,
        filters: Sequence[Filter] = (),
        key: RandomKey | None = None,
    ) -> _PairRow:
        """`filters` are those of the image's passes, and `key` is for its own steps' draws."""
        moves = [replay.scaled(move, self.scale) for move in moves]
        pixels = max(math.prod(move.size) for move in moves)
        if self.scale > 1 and pixels > max(MAX_PIXELS, value.size):
            problem = f"has a {name!r} that would grow to {pixels:,} pixels, over {MAX_PIXELS:,}"
            raise Fault(problem, "Crop to a smaller size")
        if not isinstance(value.content, Images):
            lobes = self._filter.lobes if self._filter else NEAREST
            moved = replay.replay_values(value.content, moves, lobes)
            return _PairRow(self._normalized(moved.astype(np.float32, copy=False)), False)
        try:
            self._own.check_size(moves[-1].size)
        except SettingsError as error:
            problem = f"has a {name!r} that is too small: {str(error).removesuffix('.')}"
            raise Fault(problem, "Resize first") from None
        filters = [self._sampling(own) for own in filters]
        assert key
        try:
            moved = replay.replay_picture(value.content, moves, filters, self._own, key)
        except Fault as fault:
            raise Fault(f"has a {name!r} that {fault.problem}", fault.advice) from fault.__cause__
        return _PairRow(moved, True)

    def form_of(self, row: _PairRow) -> str:
        return "an 8-bit picture" if row.is_picture else f"a {len(row.values)}-channel map"

    def blank(self, row: _PairRow) -> _PairRow:
        """No value tells a loss to ignore a pixel, so it stays the pair of the filler's image."""
        return row

    def collate(
        self, rows: Sequence[_PairRow], device: torch.device, arrangement: Arrangement | None = None
    ) -> torch.Tensor | list[torch.Tensor]:
        layout = arrangement.layout if arrangement else None
        fill: Any = 0.0
        if isinstance(layout, Padded) and layout.fill is not None and rows[0].is_picture:
            scaling = self._own.normalization
            values = np.multiply(layout.fill, scaling.gain) + scaling.bias
            fill = values[: self._own.channels, None, None]
        planes = [row.values for row in rows]
        return collate_planes(planes, fill, torch.float32, device, arrangement, scale=self.scale)

    def made_up(self, size: Size) -> _PairRow:
        shape = self._own.channels, self.scale * size[0], self.scale * size[1]
        return _PairRow(np.zeros(shape, np.float32), True)

    def _sampling(self, of_image: Filter) -> Filter:
        """The filter of one pass. Of a "random" one it takes bicubic, so that it draws nothing."""
        own = self._filter or of_image
        return of_image._replace(lobes=own.lobes, antialias=own.antialias, random=False)

    def _normalized(self, values: Floats) -> Floats:
        for step in self.steps:
            if isinstance(step, Normalize):
                channels = 3 if len(values) == 3 else 1
                mean, std = np.array([step.mean, step.std], np.float32)[:, :channels, None, None]
                values = (values - mean) / std
        return values
