"""timm's pipelines for one channel, for other shapes, and of old releases."""

import numpy as np
import pytest
import torch
from torchvision import transforms as v1

import gpuaug
from gpuaug.transforms.plan import Plan
from tests.support.shards import picture

pytestmark = pytest.mark.slow

IMAGES = [picture(0, 60, 90), picture(1, 71, 45)]
ONE_CHANNEL = {"mean": (0.5,), "std": (1.0,)}


@pytest.fixture(scope="module")
def timm():
    return pytest.importorskip("timm.data")


def assert_fused_within(levels, pipeline):
    assert not Plan(pipeline).has_host_segments
    right = torch.stack([pipeline(image) for image in IMAGES])
    torch.testing.assert_close(gpuaug.Augment(pipeline)(IMAGES), right, rtol=0, atol=levels / 255)


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_each_crop_mode_takes_a_size_that_is_not_square(timm, mode):
    assert_fused_within(1.01, timm.create_transform((3, 24, 32), crop_mode=mode, std=(1, 1, 1)))


@pytest.mark.parametrize("mode", ["center", "border"])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_grayscale_can_stand_before_a_one_channel_transform(timm, mode, interpolation):
    settings = {"crop_mode": mode, "interpolation": interpolation, **ONE_CHANNEL}
    pipeline = timm.create_transform((1, 24, 24), **settings)
    assert_fused_within(2, v1.Compose([v1.Grayscale(), pipeline]))


def test_grayscale_comes_before_the_colour_steps_of_training(timm):
    settings = {"auto_augment": "rand-m9", "re_prob": 0.5, "re_mode": "pixel", **ONE_CHANNEL}
    pipeline = timm.create_transform((1, 24, 24), is_training=True, **settings)
    (view,) = Plan([v1.Grayscale(), pipeline]).views
    assert [step.name for step in view.steps[1:4]] == [
        "RandomHorizontalFlip",
        "Grayscale",
        "RandAugment",
    ]
    assert gpuaug.Augment([v1.Grayscale(), pipeline])(IMAGES).shape == (2, 1, 24, 24)


@pytest.mark.parametrize("policy", ["rand-m9-mstd0.5-inc1", "rand-m5", "original", "v0"])
@pytest.mark.parametrize("mode", ["pixel", "rand", "const"])
def test_the_attributes_that_0_4_lacks_are_not_needed(timm, policy, mode):
    settings = {"auto_augment": policy, "re_prob": 0.25, "re_mode": mode}
    pipeline = timm.create_transform(32, is_training=True, **settings)
    whole = Plan(pipeline).description
    *_, augment, _, _, erasing = pipeline.transforms
    del erasing.mode
    for operation in np.ravel(getattr(augment, "ops", None) or augment.policy):
        vars(operation).pop("name", None)
        vars(operation).pop("magnitude_max", None)
    assert Plan(pipeline).description == whole
    assert repr(whole) in repr(gpuaug.Augment(pipeline))
    assert whole[-1].value == {"pixel": "random", "rand": "random_color", "const": (0, 0, 0)}[mode]


def test_timms_own_to_tensor_does_not_scale(timm):
    assert_fused_within(0.1, v1.Compose([v1.CenterCrop(8), timm.transforms.ToTensor()]))


def test_steps_that_cannot_be_fused_as_they_stand_are_called(timm):
    for steps in (
        [timm.ResizeKeepRatio((24, 24), interpolation="hamming"), v1.CenterCrop(24)],
        [v1.ColorJitter((0.5, 0.5)), timm.CenterCropOrPad(50)],
    ):
        pipeline = v1.Compose([*steps, v1.ToTensor()])
        right = torch.stack([pipeline(image) for image in IMAGES])
        torch.testing.assert_close(gpuaug.Augment(pipeline)(IMAGES), right, rtol=0, atol=1.01 / 255)


def test_a_random_resize_keep_ratio_is_called_as_it_is(timm):
    (function,) = Plan([timm.ResizeKeepRatio(24, random_scale_prob=0.5)]).functions
    assert function.name == "ResizeKeepRatio"
