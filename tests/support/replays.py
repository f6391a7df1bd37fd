"""Applies geometric steps with torchvision v2, with the random numbers that gpuaug drew."""

import math

import numpy as np
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

from gpuaug.core.philox import Purpose, RandomKey
from gpuaug.core.values.geometry import shapes_of
from gpuaug.transforms.plan import Plan

KEY = RandomKey(seed=0, epoch=0, first=0)  # As in Augment with seed=0.


def draw_geometry(steps, sizes):
    return Plan(steps).draw_geometry(shapes_of(sizes), KEY, np.arange(len(sizes)))


def replay(steps, row, value, **options):
    """What becomes of an image, a Mask or BoundingBoxes in this row of a batch.

    `options` replace the steps' `interpolation` or `fill`.
    """
    count = sum(step.draws for step in steps)
    numbers = KEY.from_row(row).uniforms(Purpose.TRANSFORM, 1, count)[0].tolist()
    for step in steps:
        settings = vars(step) | options
        value = _APPLY[type(step).__name__](value, numbers[: step.draws], **settings)
        numbers = numbers[step.draws :]
    return value


def _resize(value, numbers, size, interpolation, antialias, max_size=None, **others):
    return F.resize(value, size, InterpolationMode(interpolation), max_size, antialias)


def _random_crop(value, numbers, size, padding, pad_if_needed, fill, padding_mode, **others):
    twin = v2.RandomCrop(size, padding, pad_if_needed)
    value = F.pad(value, twin.make_params([value])["padding"], fill, padding_mode)
    return _crop_anywhere(value, numbers, size)


def _crop_anywhere(value, numbers, size):
    sides = zip(numbers, F.get_size(value), size, strict=False)
    return F.crop(value, *(int(share * (side - kept + 1)) for share, side, kept in sides), *size)


def _random_resized_crop(value, numbers, scale, ratio, **settings):
    """Only for a box that is found within the ten attempts."""
    height, width = F.get_size(value)
    for first, second in zip(numbers[2::2], numbers[3::2], strict=True):
        area = height * width * np.interp(first, (0, 1), scale)
        aspect = math.exp(np.interp(second, (0, 1), np.log(ratio)))
        box = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < box[0] <= height and 0 < box[1] <= width:
            return _resize(_crop_anywhere(value, numbers, box), (), **settings)
    raise AssertionError("No box fits.")


def _flip(function):
    return lambda value, numbers, p, **others: function(value) if numbers[0] < p else value


_APPLY = {
    "Resize": _resize,
    "RandomCrop": _random_crop,
    "RandomResizedCrop": _random_resized_crop,
    "CenterCrop": lambda value, numbers, size, **others: F.center_crop(value, size),
    "RandomHorizontalFlip": _flip(F.horizontal_flip),
    "RandomVerticalFlip": _flip(F.vertical_flip),
}
