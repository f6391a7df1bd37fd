"""Values stay in 0..1 before Normalize, whatever the roundings on the way."""

import numpy as np
import pytest
import torch

import gpuaug
from gpuaug import ColorJitter, GaussianBlur, RandomGrayscale, RandomSolarize
from tests.conftest import GPU
from tests.support.mutants import plant
from tests.support.shards import load

SIZE = (24, 40)
FILTERS = {
    "bilinear": {},
    "plain bilinear": {"antialias": False},
    "bicubic": {"interpolation": "bicubic"},
}
INVERT = RandomSolarize(128, 1)  # Takes what is above white to below black.
COLOURS = {
    "small blur": [GaussianBlur(5)],
    "large blur": [GaussianBlur(9, (0.5, 3))],
    "inverted": [INVERT],
    "blurred and inverted": [GaussianBlur(5), INVERT],
    "hue": [ColorJitter(hue=0.5)],
    "jitter": [ColorJitter(0.4, 0.4, 0.4, 0.1), RandomGrayscale(0.5)],
}


def extremes(count=6):
    """Images of many sizes, white on the left, and in blocks of full colours on the right."""
    rng, images = np.random.default_rng(0), []
    for height, width in rng.integers(4, 24, (count, 2)):
        blocks = rng.choice(np.uint8([0, 255]), (height, width, 3))
        blocks[:, : width // 2] = 255
        blocks[: height // 2, width // 2 :] = 0
        images.append(blocks.repeat(5, 0).repeat(5, 1))
    return images


def augmented(steps, place, filter="bilinear", **formats):
    resize = gpuaug.Resize(SIZE, **FILTERS[filter])
    return gpuaug.Augment([resize, *steps], **formats, **place)(extremes(), seed=1)


def assert_within(images, least=0, most=1):
    assert images.min().item() >= least, "below black"
    assert images.max().item() <= most, "above white"


@pytest.mark.parametrize("filter", FILTERS)
def test_every_filter_reaches_both_ends_and_passes_neither(place, filter):
    images = augmented([], place, filter)
    assert (images.min().item(), images.max().item()) == (0, 1)


@pytest.mark.parametrize("name", COLOURS)
def test_every_colour_pass_stays_in_range(place, name):
    assert_within(augmented(COLOURS[name], place))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_stays_in_range(place, dtype):
    """It would round away an excess above 1, but keep one below 0."""
    assert_within(augmented(COLOURS["blurred and inverted"], place, dtype=dtype))


@pytest.mark.parametrize("steps", [[], COLOURS["small blur"]], ids=["resized", "blurred"])
def test_a_half_for_mean_and_std_gives_exactly_minus_one_to_one(place, steps):
    """Compiled, a fused multiply-add would take white to 1.0000001."""
    images = augmented([*steps, gpuaug.Normalize([0.5], [0.5])], place)
    assert (images.min().item(), images.max().item()) == (-1, 1)


def test_a_datasets_white_is_a_target_for_binary_cross_entropy(place):
    white = [np.full_like(image, 255) for image in extremes()]
    steps = [gpuaug.RandomResizedCrop(SIZE), GaussianBlur(5)]
    (batch,) = load(gpuaug.InMemory(white), len(white), transform=steps, **place)
    target = batch.images.cpu()  # On a GPU, a refusal would end the process.
    loss = torch.nn.functional.binary_cross_entropy(torch.full_like(target, 0.25), target)
    assert loss.item() == pytest.approx(np.log(4))


@pytest.mark.kernel
@pytest.mark.skipif(GPU, reason="a compiled kernel does not see a replaced helper")
@pytest.mark.parametrize(
    ("name", "old", "new", "complaint"),
    [
        ("_solarize", "tl.maximum(255.0 - value, 0.0)", "255.0 - value", "below black"),
        ("normalize", "255.0 * size", "256.0 * size", "above white"),
    ],
)
def test_the_images_bring_out_a_planted_fault(
    monkeypatch, tmp_path, on_kernel, name, old, new, complaint
):
    from gpuaug.kernels import colour, store

    plant(monkeypatch, tmp_path, colour, name, old, new)
    monkeypatch.setattr(store, "normalize", colour.normalize)
    with pytest.raises(AssertionError, match=complaint):
        assert_within(augmented([INVERT] if name == "_solarize" else [], on_kernel))
