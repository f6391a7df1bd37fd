"""Each 8-bit operation against Pillow's, given the same image and parameters."""

import numpy as np
import pytest
import torch
import torchvision.transforms.functional as F
from PIL import Image, ImageEnhance, ImageOps
from timm.data import auto_augment as timm

import gpuaug

FILL = (124, 116, 104)
NOISE = np.random.default_rng(0).integers(0, 256, (37, 45, 3))
# Noise, few levels with one flat channel, and white.
LEVELS = NOISE, NOISE // (3, 9, 256) + 20, np.full_like(NOISE, 255)
IMAGES = [Image.fromarray(levels.astype(np.uint8)) for levels in LEVELS]


@pytest.fixture
def apply(place):
    def run(steps, images=IMAGES):
        augment = gpuaug.Augment(steps, dtype=torch.uint8, **place)
        return augment(images, seed=1).permute(0, 2, 3, 1).cpu().numpy().astype(int)

    return run


def distance(found, image):
    return np.abs(found - np.asarray(image))


@pytest.mark.parametrize(
    ("step", "pillows", "tolerance"),
    [
        (gpuaug.RandomInvert(1), ImageOps.invert, 0),
        (gpuaug.RandomPosterize(3, 1), lambda image: ImageOps.posterize(image, 3), 0),
        (gpuaug.RandomPosterize(0, 1), lambda image: image.point(lambda level: 0), 0),
        (gpuaug.RandomEqualize(1), ImageOps.equalize, 0),
        (gpuaug.RandomAutocontrast(1), ImageOps.autocontrast, 0),
        (gpuaug.RandomAdjustSharpness(1.9, 1), lambda i: ImageEnhance.Sharpness(i).enhance(1.9), 1),
        (gpuaug.RandomEqualize(0), lambda image: image, 0),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_step_gives_pillows_pixels(apply, step, pillows, tolerance):
    for found, image in zip(apply([step]), IMAGES, strict=True):
        assert distance(found, pillows(image)).max() <= tolerance


def test_autocontrast_repeats_pillows_rounding_for_any_range(apply):
    ends = np.sort(np.random.default_rng(1).integers(0, 256, (12, 2, 3)), axis=1)
    ramp = np.arange(256).reshape(16, 16, 1)
    images = [Image.fromarray(ramp.clip(*own).astype(np.uint8)) for own in ends]
    for found, image in zip(apply([gpuaug.RandomAutocontrast(1)], images), images, strict=True):
        assert not distance(found, ImageOps.autocontrast(image)).any()


@pytest.mark.parametrize("size", [(1, 1), (2, 5), (3, 3)])
def test_tiny_images_are_handled_as_pillow_does(apply, size):
    image = IMAGES[0].crop((0, 0, *size))
    steps = [gpuaug.RandomEqualize(1), gpuaug.RandomAdjustSharpness(0, 1)]
    expected = ImageEnhance.Sharpness(ImageOps.equalize(image)).enhance(0)
    assert not distance(apply(steps, [image])[0], expected).any()


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
def test_warps_give_pillows_pixels(apply, interpolation):
    shared = {"interpolation": F.InterpolationMode(interpolation), "fill": FILL}
    cases = [
        (gpuaug.RandomRotation((23, 23), **shared), lambda i: F.rotate(i, 23, **shared)),
        (
            gpuaug.RandomAffine((-9, -9), None, (1.2, 1.2), (7, 7, 4, 4), center=(9, 20), **shared),
            lambda i: F.affine(i, -9, (0, 0), 1.2, (7, 4), center=(9, 20), **shared),
        ),
    ]
    images = IMAGES[::2]
    for step, pillows in cases:
        noise, white = apply([step], images)
        assert (distance(noise, pillows(images[0])) <= 1).mean() >= 0.999
        assert (distance(white, pillows(images[1])) == 0).mean() >= 0.999


TABLES = "Auto", "Equalize", "Invert", "Posterize", "Solarize"


@pytest.mark.parametrize("name", [name for name in timm.NAME_TO_OP if "Blur" not in name])
def test_each_of_timms_operations_gives_timms_pixels(apply, name, monkeypatch):
    hparams = {"img_mean": FILL, "interpolation": Image.BICUBIC, "translate_const": 11}
    operation = timm.AugmentOp(name, prob=1.0, magnitude=7.3, hparams=hparams)
    step = timm.RandAugment([operation], 1)
    for found, image in zip(apply([step], IMAGES[:2]), IMAGES, strict=False):
        either = []
        for sign in -1, 1:
            monkeypatch.setattr(timm, "_randomly_negate", lambda value, sign=sign: sign * value)
            either.append(distance(found, operation(image)))
        off = min(either, key=np.sum)
        if name.startswith(TABLES):
            assert not off.any()
        else:
            is_warp = name.startswith(("Rotate", "Shear", "Translate"))
            assert (off <= 1).mean() >= (0.999 if is_warp else 1)


def test_each_operation_sees_the_levels_and_the_fill_that_the_one_before_left(apply):
    steps = [gpuaug.RandomRotation((30, 30), fill=FILL), gpuaug.RandomEqualize(1)]
    expected = ImageOps.equalize(IMAGES[1].rotate(30, fillcolor=FILL))
    assert not distance(apply(steps, [IMAGES[1]])[0], expected).any()


@pytest.mark.kernel
def test_the_kernels_round_a_resize_only_if_every_step_would(on_kernel):
    def resized(*steps):
        augment = gpuaug.Augment([gpuaug.Resize((9, 11)), *steps], **on_kernel)
        return 255 * augment(IMAGES[:1], seed=0).cpu()

    exact, undrawn = resized(), gpuaug.RandomEqualize(1e-9)
    assert (exact - exact.round()).abs().max() > 0.4
    assert (resized(undrawn) - exact.round()).abs().max() < 1e-3
    assert (resized(undrawn, gpuaug.RandomGrayscale(1e-9)) - exact).abs().max() < 1e-3
    assert (resized(gpuaug.RandomErasing(1e-9)) - exact).abs().max() < 1e-3


def test_a_choice_gives_each_sample_exactly_one_alternative(apply):
    steps = [
        gpuaug.RandomRotation((180, 180)),
        gpuaug.RandomEqualize(1),
        gpuaug.RandomApply([gpuaug.RandomInvert(1), gpuaug.RandomRotation((30, 30))], 1),
        gpuaug.GaussianBlur(3, 1.0),
    ]
    image = IMAGES[0].crop((0, 0, 20, 20))
    expected = [
        image.rotate(180),
        ImageOps.equalize(image),
        ImageOps.invert(image).rotate(30),
        F.gaussian_blur(image, 3, 1.0),
    ]
    found = apply([gpuaug.RandomChoice(steps)], [image] * 20)
    matches = np.array([[distance(one, each).max() <= 1 for each in expected] for one in found])
    assert (matches.sum(axis=1) == 1).all()
    assert matches.any(axis=0).all()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: gpuaug.RandomPosterize(9), "bits"),
        (lambda: gpuaug.RandomAdjustSharpness(-1), "sharpness_factor"),
        (lambda: gpuaug.RandomRotation(-5), "degrees"),
        (lambda: gpuaug.RandomRotation(5, expand=True), "size of its own"),
        (lambda: gpuaug.RandomRotation(5, fill=300), "fill"),
        (lambda: gpuaug.RandomRotation(5, "lanczos"), "interpolation"),
        (lambda: gpuaug.RandomAffine(5, translate=(2, 0)), "translate"),
        (lambda: gpuaug.RandomAffine(5, scale=(0, 1)), "scale"),
        (lambda: gpuaug.RandomAffine(5, shear=90), "under 90"),
        (lambda: gpuaug.RandAugment(magnitude=31), "magnitude"),
        (lambda: gpuaug.RandAugment(10**6), "num_ops"),
        (lambda: gpuaug.AutoAugment("mnist"), "policy"),
        (lambda: gpuaug.RandomChoice([gpuaug.RandomInvert()], [1, 2]), "weight"),
    ],
)
def test_bad_settings_are_named(build, message):
    with pytest.raises(gpuaug.SettingsError, match=message):
        build()
