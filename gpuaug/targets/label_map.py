"""LabelMap: a class number for each pixel, which follows the image by nearest neighbour."""

import math
from collections.abc import Sequence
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
from gpuaug.targets.base import SpatialTarget, collate_planes, numbers_of

Classes = NDArray[Any]  # [height, width] or [N, height, width], in a type as small as they allow.

_TYPES = np.uint8, np.int16, np.int32, np.int64  # Those that torch can copy and widen.
_USUAL_FILL = 255
_MAX_BANDS = 4  # Of a map that is saved with its bands last.
_MAX_STACK_VALUES = 1 << 31
_GIVE_FILL = "Give LabelMap a fill, such as 0 for the background or -100 for the loss to ignore"


class _MapRow(NamedTuple):
    classes: Classes
    needs_fill: bool = False  # Whether the default fill, 255, is one of the map's classes.
    # Whether it was stored as [1, H, W] and 255 marks only its padding. That is 0 among stacks.
    may_be_stack: bool = False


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
        stacked: Whether each sample has a stack, as it has if Boxes carry it. Without this,
            [1, H, W] is taken for a map until a batch has held a stack of another length.
    """

    fill: int | None = None
    _: KW_ONLY
    stacked: bool = False

    is_picture = True

    def __post_init__(self) -> None:
        checks.settle(self, stacked=checks.flag("stacked", self.stacked))
        if self.fill is not None:
            checks.settle(self, fill=checks.integer("fill", self.fill, -(2**31), 2**31 - 1))

    def filled_with(self, *, stack: bool) -> int:
        return self.fill if self.fill is not None else 0 if stack else _USUAL_FILL

    def check_fills(self, stated: Sequence[Any]) -> None:
        """Refuse a transform whose steps state another fill for masks."""
        own = self.filled_with(stack=self.stacked)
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
        classes = self._planes(numbers_of(content, name), name)
        if classes.dtype.kind == "f" and (classes % 1).any():
            raise Fault(f"has fractions in its {name!r}", "Store whole class numbers")
        is_stack = self._is_stack(classes)
        if is_stack:
            _check_masks(classes, name)
        lowest, highest = classes.min(initial=0).item(), classes.max(initial=0).item()
        fill = self.filled_with(stack=is_stack)
        for kind in _TYPES:
            if np.iinfo(kind).min <= min(lowest, fill) and max(highest, fill) <= np.iinfo(kind).max:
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
        is_stack = self._is_stack(value)
        if is_stack:
            value = value.reshape(len(value), *size)  # An empty one may have come in any shape.
            _check_room(len(value), moves, name)
        has_usual_fill = self.fill is None and not is_stack
        needs_fill = has_usual_fill and _has_class_255(value.reshape(size))
        may_be_stack = has_usual_fill and value.ndim == 3 and value.max() < _USUAL_FILL
        for move in moves:
            value, is_filled = nearest.moved(value, move, self.filled_with(stack=is_stack))
            if is_filled and needs_fill:
                raise _fill_is_class(name)
        return _MapRow(value, needs_fill, may_be_stack)

    def check_in_batch(self, row: _MapRow, first: _MapRow, name: str, *, is_padded: bool) -> None:
        if not self.stacked:
            if is_padded and row.needs_fill:
                raise _fill_is_class(name)
        elif row.classes.ndim == 2:
            problem = f"has one map as its {name!r}, and other samples have a stack [N, H, W]"
            raise Fault(problem, "Store all in one form")
        elif len(row.classes) == 1 and row.classes.dtype != np.uint8:  # It was read as a map.
            _check_masks(row.classes[row.classes != self.fill], name)

    def blank(self, row: _MapRow) -> _MapRow:
        if self._is_stack(row.classes):
            return _MapRow(np.zeros((0, *row.classes.shape[-2:]), row.classes.dtype))
        if row.needs_fill:
            raise SettingsError(
                f'filler="ignore" would fill a label map with 255, which is a class. {_GIVE_FILL}.'
            )
        return row._replace(classes=np.full_like(row.classes, self.filled_with(stack=False)))

    def has_stacks(self, rows: Sequence[_MapRow]) -> bool:
        return any(self._is_stack(row.classes) for row in rows)

    def collate(
        self, rows: Sequence[_MapRow], device: torch.device, arrangement: Arrangement | None = None
    ) -> torch.Tensor | list[torch.Tensor]:
        """The maps are copied in their small type, and the device widens them."""
        fill = self.filled_with(stack=self.stacked)
        if not self.stacked:
            maps = [row.classes.reshape(row.classes.shape[-2:]) for row in rows]
            return collate_planes(maps, fill, torch.int64, device, arrangement)
        stacks = [_as_stack(row) for row in rows]
        dtype = torch.uint8 if 0 <= fill <= 255 else torch.int64
        return collate_planes(stacks, fill, dtype, device, arrangement, ragged=True)

    def made_up(self, size: Size) -> _MapRow:
        shape = (1, *size) if self.stacked else size
        return _MapRow(np.zeros(shape, np.uint8 if self.fill is None else np.int32))

    def _is_stack(self, classes: Classes) -> bool:
        return self.stacked or (classes.ndim == 3 and len(classes) != 1)

    def _planes(self, numbers: NDArray[Any], name: str) -> Classes:
        """The map or the stack, without the bands that some tools add."""
        if (self.stacked or numbers.ndim == 3) and numbers.shape[:1] == (0,):
            return numbers if numbers.ndim == 3 else numbers.reshape(0, 0, 0)
        has_bands = numbers.ndim == 3 and len(numbers) > 1 and 1 <= numbers.shape[2] <= _MAX_BANDS
        if has_bands and not self.stacked:
            numbers = _one_band(numbers, name)
        if numbers.ndim not in ((3,) if self.stacked else (2, 3)) or not numbers.size:
            wanted = "" if self.stacked else "one map of [height, width], or "
            advice = f"Store {wanted}a stack of [N, height, width]"
            raise Fault(f"has a {name!r} of shape {numbers.shape}", advice)
        return numbers


def _as_stack(row: _MapRow) -> Classes:
    return row.classes * (row.classes != _USUAL_FILL) if row.may_be_stack else row.classes


def _check_masks(masks: Classes, name: str) -> None:
    if masks.dtype not in (np.bool_, np.uint8) and ((masks < 0) | (masks > 255)).any():
        problem = f"has masks from {masks.min():g} to {masks.max():g} in its stack {name!r}"
        raise Fault(problem, "Store 0 and 1, or at most 255")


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
    has_alpha = numbers.shape[2] in (2, 4)
    colours = numbers[..., :-1] if has_alpha else numbers
    is_opaque = not has_alpha or (numbers[..., -1] == 255).all()
    if not (is_opaque and (colours == colours[..., :1]).all()):
        problem = f"has colours or transparency in its {name!r}, and not class numbers"
        raise Fault(problem, "Save it as a grey or palette PNG")
    return numbers[..., 0]
