"""The CPU's colour loops against torchvision's float results."""

import numpy as np
import pytest
import torch

import gpuaug
from gpuaug import GaussianBlur, RandomSolarize
from gpuaug.backends.cpu import resize_cpu
from gpuaug.backends.cpu.layouts_cpu import equal_places, patching_of
from gpuaug.backends.cpu.resize_cpu import compile_program
from gpuaug.backends.cpu.store_cpu import encoding_of, memory_of
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.geometry import Filter
from gpuaug.transforms.colour.recolouring import Recolouring
from tests.support.colours import (
    BIAS,
    GAIN,
    PIPELINES,
    TOLERANCE,
    Effect,
    blank,
    effect,
    error,
    pictures,
)


def paint(images, recolouring, batch, table=None, gain=GAIN, bias=BIAS, numbers=None):
    """Through a resize that changes nothing, in two calls, with the images shuffled."""
    table = recolouring.draw(RandomKey(0, 0, 0), len(batch), 0, (8, 8)) if table is None else table
    count, _, height, width = images.shape
    pixels = np.pad(images.transpose(0, 2, 3, 1).ravel(), (0, resize_cpu.OVERREAD))
    rest = 3 * width, height, 0, 1, width, 0, 1
    numbered = enumerate(numbers or range(count))
    crops = np.array([(number, 3 * i * height * width, *rest) for i, number in numbered], float)
    compiled = compile_program(recolouring.program)
    planar = batch.is_contiguous()
    frames = batch.shape[2] if batch.ndim == 5 else 1
    storing = (
        0,
        np.array([[gain, bias]] * 2, float),
        encoding_of(batch.dtype, planar, 3, frames),
        patching_of(None),
        memory_of(batch, planar),
    )
    places = equal_places(len(batch), (height, width), 3, frames)
    for part in np.array_split(np.random.default_rng(0).permutation(crops), 2):
        resize_cpu.resize(pixels, part, places, tuple(Filter()), compiled, table, *storing)
    return table


@pytest.mark.parametrize("name", PIPELINES)
def test_each_pipeline_gives_torchvisions_result(name):
    images, recolouring = pictures(12, 33, 47), Recolouring(PIPELINES[name])
    batch = blank(images.shape)
    assert error(batch, images, recolouring, paint(images, recolouring, batch)) <= TOLERANCE


@pytest.mark.parametrize("planar", [True, False])
def test_the_frames_of_a_clip_share_parameters_but_not_their_mean(planar):
    images, recolouring = pictures(12, 33, 47), Recolouring(PIPELINES["dino"])
    batch = blank((4, 3, 3, 33, 47), planar=planar)
    assert error(batch, images, recolouring, paint(images, recolouring, batch)) <= TOLERANCE


@pytest.mark.parametrize(("size", "kernel_size"), [((5, 2), (3, 9)), ((1, 4), (7, 1))])
def test_the_smallest_image_that_a_blur_can_reflect(size, kernel_size):
    images, recolouring = pictures(2, *size), Recolouring([GaussianBlur(kernel_size, 3)])
    batch = blank(images.shape)
    assert error(batch, images, recolouring, paint(images, recolouring, batch)) <= TOLERANCE
    with pytest.raises(gpuaug.SettingsError, match="kernel_size"):
        gpuaug.Augment(recolouring.steps)(torch.from_numpy(pictures(2, size[0], size[1] - 1)))


@pytest.mark.parametrize("threshold", [192, 192 / 255])
def test_a_level_at_the_threshold_is_inverted_even_after_a_blur(threshold):
    images = np.repeat(np.uint8([191, 192] * 8), 3 * 9 * 9).reshape(16, 3, 9, 9)
    batch, recolouring = blank(images.shape), [GaussianBlur(9), RandomSolarize(threshold, 1)]
    paint(images, Recolouring(recolouring), batch)
    assert (batch[0::2, 0].round() == 191).all()
    assert (batch[1::2, 0].round() == 63).all()


@pytest.mark.parametrize("planar", [True, False])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("gain", "bias"),
    [
        ((0.0171, -0.0175, 1), (-2.1, 2.0, 0)),
        ((2**-25, -3e-7, 517), (0, 0, 0)),
        ((1,) * 3, (2e3,) * 3),
    ],
    ids=["usual", "subnormal and infinite", "ties"],
)
def test_half_precision_has_the_bits_of_torchs_cast(gain, bias, dtype, planar):
    images, recolouring = pictures(8, 33, 47), Recolouring(PIPELINES["dino"])
    half, full = blank(images.shape, dtype, planar), blank(images.shape)
    for batch in half, full:
        paint(images, recolouring, batch, gain=gain, bias=bias)
    assert torch.equal(half.view(torch.int16), full.to(dtype).view(torch.int16))


def test_nothing_is_written_outside_the_batch_or_to_other_rows():
    images, recolouring = pictures(1, 8, 8), Recolouring(PIPELINES["dino"])
    batch = blank((3, 3, 8, 8))
    paint(images, recolouring, batch, numbers=[1])
    assert batch.isnan().flatten(1).float().mean(1).tolist() == [1, 0, 1]
    for number in -1, 3:
        with pytest.raises(IndexError, match="outside the batch"):
            paint(images, recolouring, batch, numbers=[number])


@pytest.mark.parametrize("operation", Effect)
def test_the_comparison_catches_an_amount_that_is_off_by_a_hundredth(operation):
    images, recolouring = pictures(8, 33, 47), Recolouring(PIPELINES["dino"])
    table, batch = recolouring.draw(RandomKey(0, 0, 0), 8, 0, (8, 8)), blank(images.shape)
    wrong = table.copy()
    affected = [[effect(recolouring, code) == operation for code in row] for row in table[:, ::2]]
    wrong[:, 1::2][np.array(affected)] *= 1.01
    paint(images, recolouring, batch, wrong)
    assert error(batch, images, recolouring, table) > TOLERANCE
