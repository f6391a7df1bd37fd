"""The CPU's box filter equals Pillow's, also where a pixel lies on the edge between two boxes."""

import numpy as np
import pytest
import torch
from PIL import Image

import gpuaug


def shapes(count):
    """Sizes before and after. With an even side after, many have such ties."""
    rng = np.random.default_rng(0)
    ends = [((1, 1), (3, 2)), ((90, 2), (1, 1)), ((7, 9), (7, 9)), ((60, 45), (20, 30))]
    drawn = zip(rng.integers(1, 150, (count, 2)), 2 * rng.integers(2, 40, (count, 2)), strict=True)
    return ends + [(tuple(before), tuple(after.tolist())) for before, after in drawn]


def resized(before, after):
    """Noise, and Pillow's resize of it. Pillow 13 may go down first, which rounds otherwise."""
    image = Image.fromarray(np.random.default_rng(1).integers(0, 256, (*before, 3), np.uint8))
    across = image.resize((after[1], before[0]), Image.Resampling.BOX)
    return image, np.array(across.resize(after[::-1], Image.Resampling.BOX))


def transformed(image, steps):
    return gpuaug.Augment(steps, dtype=torch.uint8, backend="cpu")([image])[0].permute(1, 2, 0)


@pytest.mark.parametrize("flipped", [False, True])
def test_a_resize_equals_pillows(flipped):
    flips = [gpuaug.RandomHorizontalFlip(1), gpuaug.RandomVerticalFlip(1)] if flipped else []
    for before, after in shapes(100):
        image, expected = resized(before, after)
        found = transformed(image, [gpuaug.Resize(after, "box"), *flips])
        np.testing.assert_array_equal(found, expected[::-1, ::-1] if flipped else expected)


def test_a_crop_of_a_resize_equals_pillows():
    for before, after in shapes(100)[4:]:
        image, expected = resized(before, after)
        top, left = after[0] // 3, after[1] // 3
        crop = gpuaug.CenterCrop((after[0] - 2 * top, after[1] - 2 * left))
        found = transformed(image, [gpuaug.Resize(after, "box"), crop])
        np.testing.assert_array_equal(found, expected[top:-top, left:-left])
