"""The CPU's colour loops against torchvision's float results."""

import numpy as np
import pytest
import torch

import gpuaug
from gpuaug.backends import colour_cpu
from gpuaug.transforms.colour import GaussianBlur, RandomSolarize
from gpuaug.transforms.recolouring import Operation, Recolouring
from tests.support.colours import BIAS, GAIN, PIPELINES, TOLERANCE, blank, error, pictures


def bits(batch):
    planar, frames = batch.is_contiguous(), batch.shape[2] if batch.ndim == 5 else 1
    ordered = batch if planar else batch.movedim(1, -1)
    integers = ordered.view(torch.int32 if batch.element_size() == 4 else torch.int16)
    return integers.view(len(batch), 3 if planar else 1, frames, -1).numpy()


def paint(images, program, batch, table=None, gain=GAIN, bias=BIAS):
    """In two calls, with the images shuffled."""
    table = program.draw(0, 0, range(len(batch)), 0) if table is None else table
    painter = colour_cpu.Painter(program, gain, bias, batch.dtype)
    for numbers in np.array_split(np.random.default_rng(0).permutation(len(images)), 2):
        painter.paint(images[numbers], numbers, table, bits(batch))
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
        paint(pictures(2, size[0], size[1] - 1), program, batch)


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
    assert len(colour_cpu._paint.signatures) == 1


def test_nothing_is_written_outside_the_batch_or_to_other_rows():
    images, program = pictures(1, 8, 8), Recolouring(PIPELINES["dino"])
    painter = colour_cpu.Painter(program, GAIN, BIAS, torch.float32)
    batch, table = blank((3, 3, 8, 8)), program.draw(0, 0, range(3), 0)
    painter.paint(images, np.array([1]), table, bits(batch))
    assert batch.isnan().flatten(1).float().mean(1).tolist() == [1, 0, 1]
    for number in -1, 3:
        with pytest.raises(IndexError, match="outside the batch"):
            painter.paint(images, np.array([number]), table, bits(batch))
    for wrong in (table[:2], batch), (table, blank((3, 3, 8, 7))), (table, batch.half()):
        with pytest.raises(ValueError, match="do not fit"):
            painter.paint(images, np.array([1]), wrong[0], bits(wrong[1]))


@pytest.mark.parametrize("operation", list(Operation)[1:])
def test_the_comparison_catches_an_amount_that_is_off_by_a_hundredth(operation):
    images, program = pictures(8, 33, 47), Recolouring(PIPELINES["dino"])
    table, batch = program.draw(0, 0, range(8), 0), blank(images.shape)
    wrong = table.copy()
    wrong[:, 1::2][wrong[:, ::2] == operation] *= 1.01
    paint(images, program, batch, wrong)
    assert error(batch, images, program, table) > TOLERANCE
