"""The CPU's colour loops against torchvision's float results."""

import numpy as np
import pytest
import torch

import gpuaug
from gpuaug.backends.cpu import resize_cpu
from gpuaug.backends.cpu.store_cpu import ENCODINGS, halves
from gpuaug.transforms.colour.recolouring import Operation, Recolouring
from gpuaug.transforms.colour.steps import GaussianBlur, RandomSolarize
from tests.support.colours import BIAS, GAIN, PIPELINES, TOLERANCE, blank, error, pictures


def paint(images, program, batch, table=None, gain=GAIN, bias=BIAS, numbers=None):
    """Through a resize that changes nothing, in two calls, with the images shuffled."""
    table = program.draw(0, 0, range(len(batch)), 0) if table is None else table
    count, _, height, width = images.shape
    pixels = np.pad(images.transpose(0, 2, 3, 1).ravel(), (0, resize_cpu.OVERREAD))
    rest = 3 * width, height, 0, 1, width, 0, 1
    numbered = enumerate(numbers or range(count))
    crops = np.array([(number, 3 * i * height * width, *rest) for i, number in numbered], float)
    radii = np.array([slot[1:] for slot in program.slots])
    storing = np.array([gain, bias], float), ENCODINGS[batch.dtype], halves(batch)
    for part in np.array_split(np.random.default_rng(0).permutation(crops), 2):
        resize_cpu.resize(pixels, part, (height, width), (False, True), radii, table, *storing)
    return table


@pytest.mark.parametrize("name", PIPELINES)
def test_each_pipeline_gives_torchvisions_result(name):
    images, program = pictures(12, 33, 47), Recolouring(PIPELINES[name])
    batch = blank(images.shape)
    assert error(batch, images, program, paint(images, program, batch)) <= TOLERANCE


@pytest.mark.parametrize("planar", [True, False])
def test_the_frames_of_a_clip_share_parameters_but_not_their_mean(planar):
    images, program = pictures(12, 33, 47), Recolouring(PIPELINES["dino"])
    batch = blank((4, 3, 3, 33, 47), planar=planar)
    assert error(batch, images, program, paint(images, program, batch)) <= TOLERANCE


@pytest.mark.parametrize(("size", "kernel_size"), [((5, 2), (3, 9)), ((1, 4), (7, 1))])
def test_the_smallest_image_that_a_blur_can_reflect(size, kernel_size):
    images, program = pictures(2, *size), Recolouring([GaussianBlur(kernel_size, 3)])
    batch = blank(images.shape)
    assert error(batch, images, program, paint(images, program, batch)) <= TOLERANCE
    with pytest.raises(gpuaug.SettingsError, match="kernel_size"):
        gpuaug.Augment(program.steps)(torch.from_numpy(pictures(2, size[0], size[1] - 1)))


@pytest.mark.parametrize("threshold", [192, 192 / 255])
def test_a_level_at_the_threshold_is_inverted_even_after_a_blur(threshold):
    images = np.repeat(np.uint8([191, 192] * 8), 3 * 9 * 9).reshape(16, 3, 9, 9)
    batch, program = blank(images.shape), [GaussianBlur(9), RandomSolarize(threshold, 1)]
    paint(images, Recolouring(program), batch)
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
    images, program = pictures(8, 33, 47), Recolouring(PIPELINES["dino"])
    half, full = blank(images.shape, dtype, planar), blank(images.shape)
    for batch in half, full:
        paint(images, program, batch, gain=gain, bias=bias)
    assert torch.equal(half.view(torch.int16), full.to(dtype).view(torch.int16))


def test_nothing_is_written_outside_the_batch_or_to_other_rows():
    images, program = pictures(1, 8, 8), Recolouring(PIPELINES["dino"])
    batch = blank((3, 3, 8, 8))
    paint(images, program, batch, numbers=[1])
    assert batch.isnan().flatten(1).float().mean(1).tolist() == [1, 0, 1]
    for number in -1, 3:
        with pytest.raises(IndexError, match="outside the batch"):
            paint(images, program, batch, numbers=[number])


@pytest.mark.parametrize("operation", list(Operation)[1:])
def test_the_comparison_catches_an_amount_that_is_off_by_a_hundredth(operation):
    images, program = pictures(8, 33, 47), Recolouring(PIPELINES["dino"])
    table, batch = program.draw(0, 0, range(8), 0), blank(images.shape)
    wrong = table.copy()
    wrong[:, 1::2][wrong[:, ::2] == operation] *= 1.01
    paint(images, program, batch, wrong)
    assert error(batch, images, program, table) > TOLERANCE
