"""LabelMap: a class number for each pixel, which follows the image by nearest neighbour."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.values import spans
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.layouts import Arrangement
from gpuaug.core.values.spans import Moves
from gpuaug.core.values.step import TAPS, Floats
from gpuaug.targets.base import (
    SpatialTarget,
    cut_like,
    is_listed,
    numbers_of,
    padded,
    sent_together,
)

Classes = NDArray[Any]  # [height, width], in a type as small as they allow.

_TYPES = np.uint8, np.int16, np.int32, np.int64  # Those that torch can copy and widen.
_USUAL_FILL = 255
_GIVE_FILL = "Give LabelMap a fill, such as 0 for the background or -100 for the loss to ignore"


class _MapRow(NamedTuple):
    classes: Classes
    needs_fill: bool = False  # Whether the default fill, 255, is one of the map's classes.


@dataclass(frozen=True)
class LabelMap(SpatialTarget):
    """A segmentation mask of the image's size. The batch has int64 [B, H, W].

        data = gpuaug.Dataset(shards, 16, targets={"seg.png": gpuaug.LabelMap(fill=255)})

    It is read as class numbers, from an 8-bit, 16-bit or palette image or from an array. It follows
    every crop, resize, flip and warp by the nearest neighbour of each pixel's centre. No other
    step touches it.

    Args:
        fill: The class where the image is padded, and in filler rows. Have the loss ignore it.
            By default it is 255, and padding a map in which that is a class is an error: one of
            only 0 and 255, or one that goes on beyond 255.
    """

    fill: int | None = None

    is_picture = True

    def __post_init__(self) -> None:
        if self.fill is not None:
            checks.settle(self, fill=checks.integer("fill", self.fill, -(2**31), 2**31 - 1))

    @property
    def filled_with(self) -> int:
        return _USUAL_FILL if self.fill is None else self.fill

    def check_fills(self, stated: Sequence[Any]) -> None:
        """Refuse a transform whose steps state another fill for masks."""
        for fill in stated:
            if checks.items(fill or 0)[0] != self.filled_with:
                raise SettingsError(
                    f"transform pads masks with {fill}, and a LabelMap with {self.filled_with}. "
                    f"Give both the same, as LabelMap(fill={checks.items(fill or 0)[0]}) does."
                )

    def read(self, content: Any, name: str) -> Classes:
        if isinstance(content, str) and "\n" not in content.strip():
            advice = 'For paths, give the column a name with an extension, such as "mask.png"'
            raise Fault(f"has text as its {name!r}, and no map", advice, skippable=False)
        classes = _one_band(numbers_of(content, name), name)
        if classes.dtype.kind == "f" and (classes % 1).any():
            raise Fault(f"has fractions in its {name!r}", "Store whole class numbers")
        lowest = min(classes.min().item(), self.filled_with)
        highest = max(classes.max().item(), self.filled_with)
        for kind in _TYPES:
            if np.iinfo(kind).min <= lowest and highest <= np.iinfo(kind).max:
                return classes.astype(kind, copy=False)
        raise Fault(f"has numbers of over 64 bits in its {name!r}", "Store class numbers")

    def size_fault(self, value: Classes, size: Size, name: str) -> Fault | None:
        if value.shape == size:
            return None
        problem = f"has an image of {size} pixels, and a {name!r} of {value.shape}"
        is_across = value.shape == size[::-1]
        return Fault(problem, "Turn it to match" if is_across else "Save both in one size")

    def follow(self, value: Classes, size: Size, moves: Moves, name: str) -> _MapRow:
        needs_fill = self.fill is None and _has_class_255(value)
        for move in moves:
            rows, columns = spans.nearest_sources(move.spans)
            value = value.take(rows, axis=0).take(columns, axis=1)
            self._fill(value, np.s_[rows == spans.FILLED, :], needs_fill, name)
            self._fill(value, np.s_[:, columns == spans.FILLED], needs_fill, name)
            for warp in move.real_warps():
                value, outside = _warped(value, warp)
                self._fill(value, outside, needs_fill, name)
        return _MapRow(value, needs_fill)

    def blank(self, row: _MapRow) -> _MapRow:
        if row.needs_fill:
            raise SettingsError(
                f'filler="ignore" would fill a label map with 255, which is a class. {_GIVE_FILL}.'
            )
        return _MapRow(np.full_like(row.classes, self.filled_with))

    def collate(
        self, rows: Sequence[_MapRow], device: torch.device, arrangement: Arrangement | None = None
    ) -> torch.Tensor | list[torch.Tensor]:
        """The maps are copied in their small type, and the device widens them."""
        maps = [padded(row.classes, arrangement, i, self.filled_with) for i, row in enumerate(rows)]
        values = sent_together(maps, device).long()
        return cut_like(values, maps) if is_listed(arrangement) else values.view(-1, *maps[0].shape)

    def made_up(self, size: Size) -> _MapRow:
        return _MapRow(np.zeros(size, np.uint8))

    def _fill(self, classes: Classes, padding: Any, needs_fill: bool, name: str) -> None:
        """Write the fill class into `classes[padding]`."""
        if needs_fill and classes[padding].size:
            raise Fault(
                f"has 255 as a class in its {name!r}, and padding would get that class too",
                f"{_GIVE_FILL}. If 255 is what the loss ignores, pass fill=255",
                skippable=False,
            )
        classes[padding] = self.filled_with


def _has_class_255(classes: Classes) -> bool:
    """Whether 255 is an object or one class of many, and not the usual mark for "ignore"."""
    highest = classes.max()
    if highest < _USUAL_FILL:
        return False
    if highest > _USUAL_FILL:
        return bool((classes == _USUAL_FILL).any())
    # Most maps show a third class in a few of their rows, which spares looking at all.
    return all(((part == 0) | (part == _USUAL_FILL)).all() for part in (classes[::32], classes))


def _warped(classes: Classes, warp: Floats) -> tuple[Classes, NDArray[np.bool_]]:
    """The warped map, and where it shows nothing.

    It is in float32 and in the order of the backends' sums, so that both take the same pixels.
    """
    height, width = classes.shape
    a, b, c, d, e, f = warp[:TAPS]
    x = np.arange(width, dtype=np.float32)
    y = np.arange(height, dtype=np.float32)[:, None]
    across = a * x + (b * y + c)
    down = d * x + (e * y + f)
    outside = (across < 0) | (across >= width) | (down < 0) | (down >= height)
    return classes.take(down.astype(int) * width + across.astype(int), mode="clip"), outside


def _one_band(numbers: NDArray[Any], name: str) -> Classes:
    """The map as [height, width]. Tools save one with an axis of 1, as RGB, or with an alpha."""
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
