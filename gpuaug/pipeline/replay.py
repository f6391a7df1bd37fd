"""Takes a second picture through the passes that its photo has made, in the CPU's native code."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from gpuaug.backends.cpu.backend import CpuPass
from gpuaug.backends.cpu.resize_cpu import OVERREAD
from gpuaug.backends.cpu.store_cpu import memory_of
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.geometry import (
    BICUBIC,
    BILINEAR,
    BOX,
    LANCZOS,
    NEAREST,
    Filter,
    Pixels,
    Size,
)
from gpuaug.core.values.spans import SPAN, Move, Moves, Spans
from gpuaug.core.values.step import WARP_COLUMNS, Floats
from gpuaug.decode.base import Images
from gpuaug.decode.photos import Arrays
from gpuaug.pipeline.rendering import output_of
from gpuaug.targets import nearest
from gpuaug.transforms.geometric.base import GeometricStep, PaddingStyle
from gpuaug.transforms.geometric.sampler import GeometricPlan, GeometrySampler
from gpuaug.transforms.geometric.viewports import Viewports
from gpuaug.transforms.retouch.warp import WARP
from gpuaug.transforms.view_plan import ViewPlan

_ONE_ROW = np.zeros(1, np.int64)
_NO_WARPS = np.zeros((0, WARP_COLUMNS), np.float32)
_LEVELS = ViewPlan([], as_levels=True)
_LENGTHS = (
    "start", "length", "resized", "offset", "size",
    "early_first", "early_end", "late_first", "late_end",
)  # fmt: skip
_PILLOW_FILTERS = {
    BILINEAR: Image.Resampling.BILINEAR,
    BICUBIC: Image.Resampling.BICUBIC,
    LANCZOS: Image.Resampling.LANCZOS,
    BOX: Image.Resampling.BOX,
}


def scaled(move: Move, scale: int) -> Move:
    """The same move on a grid that is `scale` times as fine."""
    if scale == 1:
        return move
    spans = move.spans.copy()
    for name in _LENGTHS:
        spans[name] *= scale
    warps = move.warps.copy()
    for row in warps[:, 0:3], warps[:, 3:6]:  # A warp's shift includes that to a pixel's centre.
        row[:, 2] = scale * row[:, 2] - (scale - 1) * (row[:, 0] + row[:, 1]) / 2
    return move._replace(spans=spans, warps=warps)


def replay_picture(
    picture: Images, moves: Moves, filters: Sequence[Filter], own: ViewPlan, key: RandomKey
) -> Floats:
    """[C, H, W] of an 8-bit picture after the moves, and then its `own` steps. Raises its Fault."""
    passes = list(zip(moves, filters, strict=True))
    if moves[-1].real_warps():
        passes.append((Move(_whole(moves[-1].size), _NO_WARPS), Filter()))
    for move, filter in passes[:-1]:
        levels = _run(picture, move, filter, _LEVELS, key)
        for warp in move.real_warps():
            WARP.on_cpu(levels, np.ascontiguousarray(warp), WARP.radii)
        pixels: Pixels = np.rint(levels).astype(np.uint8).transpose(1, 2, 0)
        picture = Arrays(_ONE_ROW, [pixels])
    return _run(picture, *passes[-1], own, key)


def replay_values(values: NDArray[Any], moves: Moves, lobes: int) -> NDArray[Any]:
    """[C, H, W] of any numbers after the moves, with 0 in the padding."""
    for move in moves:
        resized = move.spans["resized"]
        if lobes != NEAREST and (resized != move.spans["length"]).any():
            cut = _whole(move.spans["length"])
            for name in "start", "early_first", "early_end":
                cut[name] = move.spans[name]
            values, _ = nearest.moved(values, Move(cut, _NO_WARPS), 0)
            values = np.stack([_resized(plane, resized, lobes) for plane in values])
            rest = move.spans.copy()
            rest["start"] = rest["early_first"] = 0
            rest["length"] = rest["early_end"] = resized
            move = move._replace(spans=rest)
        values, _ = nearest.moved(values, move, 0)
    return values


def _resized(plane: NDArray[Any], size: NDArray[np.int64], lobes: int) -> Floats:
    height, width = size.tolist()
    image = Image.fromarray(plane.astype(np.float32))
    return np.asarray(image.resize((width, height), _PILLOW_FILTERS[lobes]))


def _whole(size: Size | NDArray[np.int64]) -> Spans:
    """The spans that leave an image of this size as it is."""
    spans = np.zeros(2, SPAN)
    for name in "length", "resized", "size", "early_end", "late_end":
        spans[name] = size
    return spans


@dataclass(frozen=True)
class _Drawn(GeometricStep):
    """Stands for all geometric steps of a pass, whose choices have been made."""

    spans: Spans
    sampling: Filter

    def move(self, viewports: Viewports) -> None:
        viewports["down"], viewports["across"] = self.spans

    @property
    def filter(self) -> Filter:
        return self.sampling

    @property
    def padding_style(self) -> PaddingStyle:
        return PaddingStyle(self.sampling.padding_mode, self.sampling.fill)


def _run(picture: Images, move: Move, filter: Filter, steps: ViewPlan, key: RandomKey) -> Floats:
    """One fused pass but for its warps. It decodes only the region that it needs."""
    sampler = GeometrySampler([GeometricPlan([_Drawn(move.spans, filter)])])
    geometry = sampler.draw_geometry(picture.shapes, key, _ONE_ROW, reduce=False)
    pixels = np.empty(geometry.starts[1] + OVERREAD, np.uint8)
    if faults := picture.fill(slice(0, 1), geometry.regions, pixels, _ONE_ROW).faults:
        raise faults.popitem()[1]
    images = np.empty((1, steps.channels, *move.size), np.float32)
    out = memory_of(torch.from_numpy(images), planar=True)
    table = steps.table(key, 1, 0, move.size)
    _cpu_pass(steps, filter).run(pixels, geometry.crops[0], table, out, move.size)
    return images.reshape(images.shape[1:])


@lru_cache(maxsize=64)
def _cpu_pass(steps: ViewPlan, filter: Filter) -> CpuPass:
    output = output_of(
        steps,
        size=(0, 0),  # Each picture has its own.
        dtype=torch.float32,
        memory_format=torch.contiguous_format,
        device=torch.device("cpu"),
    )
    return CpuPass(replace(output, filter=filter))
