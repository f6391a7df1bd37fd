"""The CPU backend's resize equals Pillow's, on images where every rounding shows."""

import numpy as np
import pytest
import torch
from PIL import Image

import gpuaug
from gpuaug.backends.cpu import resize_cpu
from gpuaug.backends.cpu.layouts_cpu import equal_places, patching_of
from gpuaug.backends.cpu.resize_cpu import compile_program
from gpuaug.backends.cpu.store_cpu import encoding_of
from gpuaug.core.values.geometry import Filter
from gpuaug.core.values.step import PixelProgram
from tests.support.references import levels, pillow, pillow_across_first
from tests.support.shards import load

both_filters = pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])


def hard_images(height, width):
    """Noise, black and white noise, noise of one level, and checks and stripes."""
    rng = np.random.default_rng(0)
    shape = height, width, 3
    y, x = np.mgrid[:height, :width]
    patterns = np.stack([x + y, x // 3, y // 2], axis=2) % 2 * 255
    arrays = [
        rng.integers(0, 256, shape),
        rng.choice([0, 255], shape),
        rng.integers(254, 256, shape),
        patterns,
    ]
    return [Image.fromarray(array.astype(np.uint8)) for array in arrays]


def transformed(images, steps):
    (batch,) = load(gpuaug.InMemory(images), len(images), transform=steps)
    return [levels(image).round() for image in batch.images], batch


def resized(image, size, interpolation):
    whole = 0, 0, image.height, image.width
    return pillow_across_first(image, whole, False, size, interpolation)


SCALINGS = {
    "a little smaller": ((131, 150), (97, 113)),
    "half, where sums tie": ((64, 96), (32, 48)),
    "a sixth, where sums nearly tie": ((120, 180), (20, 30)),
    "larger": ((23, 31), (97, 113)),
    "twice": ((16, 24), (32, 48)),
    "from one pixel": ((1, 1), (5, 7)),
    "from fewer pixels than taps": ((2, 3), (9, 2)),
    "wider and lower": ((150, 20), (31, 77)),
    "only across": ((30, 101), (30, 47)),
    "only down": ((101, 30), (47, 30)),
    "the same size": ((13, 17), (13, 17)),
    "to one pixel": ((200, 300), (1, 1)),
    "far narrower": ((2, 60_001), (3, 2)),
    "far lower": ((60_001, 2), (2, 3)),
}


@both_filters
@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("name", SCALINGS)
def test_a_resize_equals_pillows(name, flipped, interpolation):
    shape, size = SCALINGS[name]
    images = hard_images(*shape)
    flips = [gpuaug.RandomHorizontalFlip(1), gpuaug.RandomVerticalFlip(1)] if flipped else []
    found, _ = transformed(images, [gpuaug.Resize(size, interpolation), *flips])
    right = np.array([resized(image, size, interpolation) for image in images])
    np.testing.assert_array_equal(found, right[:, ::-1, ::-1] if flipped else right)


@both_filters
def test_random_crops_equal_pillows(interpolation):
    images = hard_images(211, 300) * 16
    crop = gpuaug.RandomResizedCrop((75, 96), (0.01, 1), (0.2, 5), interpolation)
    found, batch = transformed(images, [crop, gpuaug.RandomHorizontalFlip()])
    for pixels, image, box, flipped in zip(found, images, batch.boxes, batch.flipped, strict=True):
        right = pillow_across_first(image, box, flipped, (75, 96), interpolation)
        np.testing.assert_array_equal(pixels, right)


def centre(image, size):
    """For sides that differ from the image's by even numbers. Beyond its edges is black."""
    top = (image.height - size[0]) // 2
    left = (image.width - size[1]) // 2
    return image.crop((left, top, left + size[1], top + size[0]))


@both_filters
@pytest.mark.parametrize("shape", [(173, 259), (29, 41)], ids=["shrunk", "enlarged"])
@pytest.mark.parametrize("kept", [(41, 51), (1, 1), (71, 51), (81, 99)], ids=str)
def test_a_crop_of_a_resize_equals_pillows_even_if_padded(shape, kept, interpolation):
    images = hard_images(*shape)
    resize = gpuaug.Resize((61, 87), interpolation)
    found, _ = transformed(
        images, [resize, gpuaug.CenterCrop(kept), gpuaug.RandomHorizontalFlip(1)]
    )
    for pixels, image in zip(found, images, strict=True):
        right = centre(Image.fromarray(resized(image, (61, 87), interpolation)), kept)
        np.testing.assert_array_equal(pixels[:, ::-1], right)


@both_filters
@pytest.mark.parametrize("size", [(33, 47), (150, 131)], ids=["shrunk", "enlarged"])
def test_a_resize_of_a_padded_crop_equals_pillows(size, interpolation):
    images = hard_images(50, 70)
    steps = [gpuaug.CenterCrop((64, 90)), gpuaug.Resize(size, interpolation)]
    found, _ = transformed(images, steps)
    right = [resized(centre(image, (64, 90)), size, interpolation) for image in images]
    np.testing.assert_array_equal(found, right)


@pytest.mark.parametrize("shape", [(192, 60), (192, 120), (64, 30), (301, 47), (97, 13)], ids=str)
def test_bilinear_is_within_a_level_where_pillow_13_goes_down_first(shape):
    images = hard_images(*shape)
    found, _ = transformed(images, gpuaug.Resize((32, 60)))
    right = [pillow(image, (0, 0, *shape), False, (32, 60)) for image in images]
    assert np.abs(np.subtract(found, right)).max() <= 1


@pytest.mark.parametrize("width", [1, 2, 3, 9])
def test_no_crop_is_read_past_the_end_of_its_buffer(width):
    def resize(spare):
        pixels = np.full(3 * width + spare, 7, np.uint8)
        crops = np.array([[0, 0, 3 * width, 1, 0, 1, width, 0, width]], float)
        out = np.zeros(3, np.float32)
        no_colours = compile_program(PixelProgram()), np.zeros((1, 0), np.float32)
        affines = np.array([[[1.0] * 3, [0.0] * 3]] * 2)
        storing = 0, affines, encoding_of(torch.float32, True), patching_of(None), out.view("u1")
        places = equal_places(1, (1, 1), 3, 1)
        resize_cpu.resize(pixels, crops, places, tuple(Filter(2)), *no_colours, *storing)
        return out.ravel().tolist()

    assert resize(resize_cpu.OVERREAD) == [7, 7, 7]
    with pytest.raises(IndexError, match="out of its buffer"):
        resize(9)  # The last pair of taps is read with the 10 bytes after it.
