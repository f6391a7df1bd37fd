"""LabelMap: a class number for each pixel, which follows the image by nearest neighbour."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.layouts import Arrangement
from gpuaug.core.values.spans import Moves
from gpuaug.targets import nearest
from gpuaug.targets.base import SpatialTarget, collate_planes
from gpuaug.targets.numbers import numbers_of

Classes = NDArray[Any]  # [height, width] or [N, height, width], in a type as small as they allow.

_TYPES = np.uint8, np.int16, np.int32, np.int64  # Those that torch can copy and widen.
_USUAL_FILL = 255
_MAX_BANDS = 4  # Of a map that is saved as a picture.
_MAX_STACK_VALUES = 1 << 31
_GIVE_FILL = "Give LabelMap a fill, such as 0 for the background or -100 for the loss to ignore"


class _MapRow(NamedTuple):
    classes: Classes
    needs_fill: bool = False  # Whether the default fill, 255, is one of the map's classes.


@dataclass(frozen=True)
class LabelMap(SpatialTarget):
    """A segmentation mask of the image's size, or a stack [N, H, W] of its objects' masks.

        data = gpuaug.Dataset(shards, 16, targets={"seg.png": gpuaug.LabelMap(fill=255)})

    The batch has int64 [B, H, W], or of stacks a list with uint8 [N, H, W] for each row.

    It is read as class numbers, from an 8-bit, 16-bit or palette image or from an array. It follows
    every crop, resize, flip and warp by the nearest neighbour of each pixel's centre. No other
    step touches it.

    Args:
        fill: The class where the image is padded, and in filler rows. Have the loss ignore it.
            By default it is 0 in a stack. In a map it is 255, and padding a map in which that is a
            class is an error: one of only 0 and 255, or one that goes on beyond 255.
        stacked: Whether each sample has a stack. By default it has if Boxes carry it, or if the
            data's first samples show it. [1, H, W], and what could be a picture's channels, do not.
    """

    fill: int | None = None
    _: KW_ONLY
    stacked: bool | None = None

    is_picture = True

    def __post_init__(self) -> None:
        if self.stacked is not None:
            checks.settle(self, stacked=checks.flag("stacked", self.stacked))
        if self.fill is not None:
            checks.settle(self, fill=checks.integer("fill", self.fill, -(2**31), 2**31 - 1))

    @property
    def filled_with(self) -> int:
        return self.fill if self.fill is not None else 0 if self.stacked else _USUAL_FILL

    def check_fills(self, stated: Sequence[Any]) -> None:
        """Refuse a transform whose steps state another fill for masks."""
        own = self.filled_with
        for fill in stated:
            if checks.items(fill or 0)[0] != own:
                raise SettingsError(
                    f"transform pads masks with {fill}, and a LabelMap with {own}. "
                    f"Give both the same, as LabelMap(fill={checks.items(fill or 0)[0]}) does."
                )

    def read(self, content: Any, name: str) -> Classes:
        if isinstance(content, str) and "\n" not in content.strip():
            advice = 'For paths, give the column a name with an extension, such as "mask.png"'
            raise Fault(f"has text as its {name!r}, and no map", advice, skippable=False)
        if name.endswith("segmentation") and _has_outlines(content):
            raise Fault(
                f"has COCO's polygons or run lengths as its {name!r}, and no masks",
                'For "1.masks", wrap a CocoDetection with wrap_dataset_for_transforms_v2(dataset, '
                'target_keys=["boxes", "labels", "masks"]). Or use recipes.detr(..., masks=True)',
                skippable=False,
            )
        numbers = numbers_of(content, name)
        classes = _stack(numbers, name) if self.stacked else _one_band(numbers, name)
        if classes.dtype.kind == "f" and (classes % 1).any():
            raise Fault(f"has fractions in its {name!r}", "Store whole class numbers")
        lowest = min(classes.min(initial=0).item(), self.filled_with)
        highest = max(classes.max(initial=0).item(), self.filled_with)
        for kind in _TYPES:
            if np.iinfo(kind).min <= lowest and highest <= np.iinfo(kind).max:
                return classes.astype(kind, copy=False)
        raise Fault(f"has numbers of over 64 bits in its {name!r}", "Store class numbers")

    def size_fault(self, value: Classes, size: Size, name: str) -> Fault | None:
        if value.shape[-2:] == size or not len(value):
            return None
        problem = f"has an image of {size} pixels, and a {name!r} of {value.shape}"
        if value.ndim == 3 and value.shape[:2] == size:
            return Fault(problem, "Store a stack as [N, height, width]")
        is_across = value.shape[-2:] == size[::-1]
        return Fault(problem, "Turn it to match" if is_across else "Save both in one size")

    def follow(self, value: Classes, size: Size, moves: Moves, name: str) -> _MapRow:
        if self.stacked:
            value = value.reshape(len(value), *size)  # An empty one may have come in any shape.
            _check_room(len(value), moves, name)
        needs_fill = self.fill is None and not self.stacked and _has_class_255(value)
        for move in moves:
            value, is_filled = nearest.moved(value, move, self.filled_with)
            if is_filled and needs_fill:
                raise _fill_is_class(name)
        return _MapRow(value, needs_fill)

    def check_padding(self, row: _MapRow, name: str) -> None:
        if row.needs_fill:
            raise _fill_is_class(name)

    def blank(self, row: _MapRow) -> _MapRow:
        if self.stacked:
            return _MapRow(row.classes[:0])
        if row.needs_fill:
            raise SettingsError(
                f'filler="ignore" would fill a label map with 255, which is a class. {_GIVE_FILL}.'
            )
        return _MapRow(np.full_like(row.classes, self.filled_with))

    def collate(
        self, rows: Sequence[_MapRow], device: torch.device, arrangement: Arrangement | None = None
    ) -> torch.Tensor | list[torch.Tensor]:
        """The maps are copied in their small type, and the device widens them."""
        fill, stacked = self.filled_with, bool(self.stacked)
        dtype = torch.uint8 if stacked and 0 <= fill <= 255 else torch.int64
        planes = [row.classes for row in rows]
        return collate_planes(planes, fill, dtype, device, arrangement, ragged=stacked)

    def made_up(self, size: Size) -> _MapRow:
        shape = (1, *size) if self.stacked else size
        return _MapRow(np.zeros(shape, np.uint8 if self.fill is None else np.int32))


def shows_stack(numbers: NDArray[Any]) -> bool | None:
    """Whether one sample's numbers are a stack of masks and no map, or None if they do not tell."""
    if numbers.ndim == 3 and not len(numbers):
        return True
    if not numbers.size:
        return None
    if numbers.ndim != 3 or numbers.shape[2] <= _MAX_BANDS:
        return False
    if len(numbers) > _MAX_BANDS:
        return True
    # So few may be a picture's channels, unless they are whole zeros and ones, and differ.
    are_masks = numbers.dtype.kind != "f" and np.isin(numbers, (0, 1)).all()
    return True if are_masks and (numbers != numbers[0]).any() else None


def _has_outlines(objects: Any) -> bool:
    """Whether some object is a dict of run lengths, or one polygon where a mask has many rows."""
    return isinstance(objects, list) and any(
        isinstance(own, Mapping) or (isinstance(own, list) and len(own) == 1) for own in objects
    )


def _stack(numbers: NDArray[Any], name: str) -> Classes:
    if numbers.shape[:1] == (0,):
        return numbers if numbers.ndim == 3 else numbers.reshape(0, 0, 0)
    if numbers.ndim != 3 or not numbers.size:
        problem = f"has a {name!r} of shape {numbers.shape}, where the samples have stacks"
        raise Fault(problem, "Store a stack of [N, height, width]")
    if numbers.dtype not in (np.bool_, np.uint8) and ((numbers < 0) | (numbers > 255)).any():
        problem = f"has masks from {numbers.min():g} to {numbers.max():g} in its stack {name!r}"
        raise Fault(problem, "Store 0 and 1, or at most 255")
    return numbers


def _check_room(count: int, moves: Moves, name: str) -> None:
    values = count * max(math.prod(move.size) for move in moves)
    if values > _MAX_STACK_VALUES:
        raise Fault(
            f"has {count:,} masks in its {name!r}, which would grow to {values:,} values, over the "
            f"limit of {_MAX_STACK_VALUES:,}",
            "Resize to a smaller size, or store one map of the objects' numbers",
        )


def _fill_is_class(name: str) -> Fault:
    return Fault(
        f"has 255 as a class in its {name!r}, and padding would get that class too",
        f"{_GIVE_FILL}. If 255 is what the loss ignores, pass fill=255",
        skippable=False,
    )


def _has_class_255(classes: Classes) -> bool:
    """Whether 255 is an object or one class of many, and not the usual mark for "ignore"."""
    highest = classes.max()
    if highest < _USUAL_FILL:
        return False
    if highest > _USUAL_FILL:
        return bool((classes == _USUAL_FILL).any())
    # Most maps show a third class in a few of their rows, which spares looking at all.
    return all(((part == 0) | (part == _USUAL_FILL)).all() for part in (classes[::32], classes))


def _one_band(numbers: NDArray[Any], name: str) -> Classes:
    """The map as [height, width]. Tools save one with an axis of 1, as RGB, or with an alpha."""
    if numbers.ndim == 3 and numbers.shape[0] == 1:
        numbers = numbers[0]
    if numbers.ndim == 3 and 1 <= numbers.shape[2] <= _MAX_BANDS:
        has_alpha = numbers.shape[2] in (2, 4)
        colours = numbers[..., :-1] if has_alpha else numbers
        is_opaque = not has_alpha or (numbers[..., -1] == 255).all()
        if not (is_opaque and (colours == colours[..., :1]).all()):
            problem = f"has colours or transparency in its {name!r}, and not class numbers"
            raise Fault(problem, "Save it as a grey or palette PNG")
        numbers = numbers[..., 0]
    if numbers.ndim != 2 or not numbers.size:
        raise Fault(
            f"has a {name!r} of shape {numbers.shape}",
            "Store one map of [height, width]. For objects' masks, pass LabelMap(stacked=True)",
        )
    return numbers
