"""What each geometric step does to a view, as native code that follows torchvision's."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core import philox
from gpuaug.core.native import helper
from gpuaug.transforms.geometric.spans import Span, crop, flip, resize

CROP_ATTEMPTS = 10  # torchvision's
MAX_ARGUMENTS = 7


class Move(IntEnum):
    """The comments list the arguments."""

    RESIZE = 0  # height, width
    RESIZE_SHORTER = 1  # size, max_size or 0
    CENTER_CROP = 2  # height, width
    RANDOM_RESIZED_CROP = 3  # height, width, the bounds of scale and of ratio
    FLIP = 4  # p
    VERTICAL_FLIP = 5  # p
    RANDOM_CROP = 6  # height, width, the padding above, below, left and right, pad_if_needed


class Dice(NamedTuple):
    """The random numbers of one step for one sample."""

    seed: np.uint64
    stream: int
    position: int
    first: int


@helper
def _roll(dice: Dice, draw: int) -> float:
    word = philox.words(dice.seed, dice.stream, dice.position, dice.first + draw)[0]
    return float(word / 2.0**32)


@helper
def apply(
    move: int, arguments: NDArray[np.float64], dice: Dice, rows: Span, columns: Span
) -> tuple[Span, Span]:
    if move == Move.FLIP:
        return rows, flip(columns) if _roll(dice, 0) < arguments[0] else columns
    if move == Move.VERTICAL_FLIP:
        return flip(rows) if _roll(dice, 0) < arguments[0] else rows, columns
    height, width = int(arguments[0]), int(arguments[1])
    if move == Move.RANDOM_CROP:
        return (
            _anywhere(rows, height, int(arguments[2]), int(arguments[3]), _roll(dice, 0)),
            _anywhere(columns, width, int(arguments[4]), int(arguments[5]), _roll(dice, 1)),
        )
    if move == Move.CENTER_CROP:
        return _center(rows, height), _center(columns, width)
    if move == Move.RESIZE_SHORTER:
        height, width = shorter_side(rows.size, columns.size, height, width)
    elif move == Move.RANDOM_RESIZED_CROP:
        top, left, tall, wide = _random_box(rows.size, columns.size, arguments, dice)
        rows, columns = crop(rows, top, tall), crop(columns, left, wide)
    return resize(rows, height), resize(columns, width)


@helper
def fits(move: int, arguments: NDArray[np.float64], height: int, width: int) -> bool:
    """Whether an image of this size is large enough for the move."""
    if move != Move.RANDOM_CROP or arguments[6]:
        return True
    tall, wide = height + arguments[2] + arguments[3], width + arguments[4] + arguments[5]
    return bool(tall >= arguments[0] and wide >= arguments[1])


@helper
def shorter_side(height: int, width: int, size: int, max_size: int) -> tuple[int, int]:
    short, long = size, int(size * max(height, width) / min(height, width))
    if max_size and long > max_size:
        short, long = max(int(max_size * short / long), 1), max_size
    return (long, short) if width <= height else (short, long)


@helper
def _center(span: Span, size: int) -> Span:
    spare = span.size - size
    return crop(span, round(spare / 2) if spare >= 0 else -(-spare // 2), size)


@helper
def _anywhere(span: Span, size: int, before: int, after: int, roll: float) -> Span:
    """What is still missing after the padding is added at both ends, as pad_if_needed does."""
    spare = before + span.size + after - size
    return crop(span, int(roll * (abs(spare) + 1)) - before + min(spare, 0), size)


@helper
def _random_box(
    height: int, width: int, arguments: NDArray[np.float64], dice: Dice
) -> tuple[int, int, int, int]:
    least, most, narrow, wide = arguments[2], arguments[3], arguments[4], arguments[5]
    for draw in range(2, 2 + 2 * CROP_ATTEMPTS, 2):
        area = height * width * (least + (most - least) * _roll(dice, draw))
        ratio = narrow * (wide / narrow) ** _roll(dice, draw + 1)
        h, w = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < h <= height and 0 < w <= width:
            top, left = _roll(dice, 0) * (height - h + 1), _roll(dice, 1) * (width - w + 1)
            return int(top), int(left), h, w
    # No attempt fitted: take the largest central box of an allowed ratio.
    h = max(round(width / narrow), 1) if width / height < narrow else height
    w = max(round(height * wide), 1) if width / height > wide else width
    return (height - h) // 2, (width - w) // 2, h, w
