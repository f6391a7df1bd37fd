"""LabelMap: a class number for each pixel, which follows the image by nearest neighbour."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import checks, cuda, spans
from gpuaug.core.errors import Fault
from gpuaug.core.geometry import Size
from gpuaug.core.moves import Trail
from gpuaug.core.native import Integers
from gpuaug.core.step import Floats
from gpuaug.core.warps import TAPS
from gpuaug.targets.base import SpatialTarget, numbers_of

Classes = NDArray[Any]  # [height, width], in a type as small as they allow.

_TYPES = np.uint8, np.int16, np.int32, np.int64  # Those that torch can copy and widen.


@dataclass(frozen=True)
class LabelMap(SpatialTarget):
    """A segmentation mask of the image's size. The batch has int64 [B, H, W].

        data = gpuaug.Dataset(shards, 16, targets={"seg.png": gpuaug.LabelMap(fill=255)})

    It is read as class numbers, from an 8-bit, 16-bit or palette image or from an array. It follows
    every crop, resize, flip and warp by nearest neighbour, and no other step touches it.

    Args:
        fill: The class where the image is padded, and in filler rows. Have the loss ignore it.
    """

    fill: int = 255

    is_picture = True

    def __post_init__(self) -> None:
        checks.settle(self, fill=checks.integer("fill", self.fill, -(2**31), 2**31 - 1))

    def read(self, content: Any, name: str) -> Classes:
        if isinstance(content, str) and "\n" not in content.strip():
            advice = 'For paths, give the column a name with an extension, such as "mask.png"'
            raise Fault(f"has text as its {name!r}, and no map", advice, skippable=False)
        classes = _one_band(numbers_of(content, name), name)
        if classes.dtype.kind == "f" and (classes % 1).any():
            raise Fault(f"has fractions in its {name!r}", "Store whole class numbers")
        lowest = min(classes.min().item(), self.fill)
        highest = max(classes.max().item(), self.fill)
        for kind in _TYPES:
            if np.iinfo(kind).min <= lowest and highest <= np.iinfo(kind).max:
                return classes.astype(kind, copy=False)
        raise Fault(f"has numbers of over 64 bits in its {name!r}", "Store class numbers")

    def follow(self, value: Classes, size: Size, trail: Trail, name: str) -> Classes:
        if value.shape != size:
            advice = "Save both in one size"
            if value.shape == size[::-1]:
                advice = "If it was drawn on the photo as stored, without its EXIF, pass exif=False"
            raise Fault(f"has an image of {size} pixels, and a {name!r} of {value.shape}", advice)
        for move in trail:
            value = self._gathered(value, *spans.nearest_sources(move.spans))
            for warp in move.real_warps():
                value = self._warped(value, warp)
        return value

    def blank(self, row: Classes) -> Classes:
        return np.full_like(row, self.fill)

    def collate(self, rows: Sequence[Classes], device: torch.device) -> torch.Tensor:
        """They travel in their small type, and the device widens them."""
        return cuda.send(torch.from_numpy(np.stack(rows)), device).long()

    def made_up(self, size: Size) -> Classes:
        return np.zeros(size, np.uint8)

    def _gathered(self, classes: Classes, rows: Integers, columns: Integers) -> Classes:
        found = classes.take(rows, axis=0).take(columns, axis=1)
        found[rows == spans.FILLED] = self.fill
        found[:, columns == spans.FILLED] = self.fill
        return found

    def _warped(self, classes: Classes, warp: Floats) -> Classes:
        """In float32 and in the order of the backends' sums, so that both take the same pixels."""
        height, width = classes.shape
        a, b, c, d, e, f = warp[:TAPS]
        x = np.arange(width, dtype=np.float32)
        y = np.arange(height, dtype=np.float32)[:, None]
        across = a * x + (b * y + c)
        down = d * x + (e * y + f)
        outside = (across < 0) | (across >= width) | (down < 0) | (down >= height)
        found: Classes = classes.take(down.astype(int) * width + across.astype(int), mode="clip")
        found[outside] = self.fill
        return found


def _one_band(numbers: NDArray[Any], name: str) -> Classes:
    """Tools save a grey map with a first or last axis of 1, as RGB, and with an opaque alpha."""
    if numbers.ndim == 3 and numbers.shape[0] == 1:
        numbers = numbers[0]
    if numbers.ndim == 3 and 1 <= numbers.shape[2] <= 4:
        has_alpha = numbers.shape[2] in (2, 4)
        colours = numbers[..., :-1] if has_alpha else numbers
        is_opaque = not has_alpha or (numbers[..., -1] == 255).all()
        if not (is_opaque and (colours == colours[..., :1]).all()):
            problem = f"has colours or transparency in its {name!r}, and not class numbers"
            raise Fault(problem, "Save it as a grey or palette PNG")
        numbers = numbers[..., 0]
    if numbers.ndim != 2 or not numbers.size:
        raise Fault(f"has a {name!r} of shape {numbers.shape}", "Store one map of [height, width]")
    return numbers
