"""A new step takes one file and its kernel: the package knows nothing of the toys used here."""

import pickle
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import gpuaug
from gpuaug.core.native.decorators import native
from gpuaug.core.values.step import Operation, Phase
from gpuaug.transforms.step import TWINS, Step
from tests.toys.corner import RandomCorner
from tests.toys.fade import RandomFade

ROWS, SIDE = 8, 6
PHOTOS = np.random.default_rng(0).integers(0, 200, (ROWS, 10, 13, 3), np.uint8)
MIDDLES = torch.from_numpy(PHOTOS[:, 2:8, 4:10]).permute(0, 3, 1, 2) / 255
CROP = gpuaug.CenterCrop(SIDE)


def through_augment(transform, place):
    return gpuaug.Augment(transform, **place)(list(PHOTOS), seed=5)


def through_dataset(transform, place):
    source = gpuaug.InMemory(list(PHOTOS))
    (batch,) = gpuaug.Dataset(source, ROWS, transform=transform, shuffle=False, seed=5, **place)
    return batch.images


ways = pytest.mark.parametrize("run", [through_augment, through_dataset])


def shares(faded, plain):
    """How far each image has moved towards white, which must be alike for all its values."""
    found = ((faded.cpu() - plain.cpu()) / (1 - plain.cpu())).flatten(1)
    assert (found - found[:, :1]).abs().max() < 1e-3
    return found[:, 0]


@ways
def test_a_pixel_step_changes_some_samples_each_by_its_own_amount(run, place):
    found = shares(run([CROP, RandomFade()], place), MIDDLES)
    faded = found[found > 1e-3]
    assert 0 < len(faded) == len(faded.round(decimals=3).unique()) < ROWS


@ways
def test_a_pixel_step_takes_its_place_among_the_built_in_ones(run, place):
    darker = gpuaug.ColorJitter(brightness=(0.5, 0.5))
    steps = [CROP, darker, RandomFade(1), gpuaug.RandomHorizontalFlip(1), gpuaug.Normalize(0, 2)]
    assert shares(2 * run(steps, place), MIDDLES.flip(-1) / 2).min() > 0


@ways
def test_a_geometric_step_draws_for_each_sample(run, place):
    images = (255 * run([RandomCorner(SIDE)], place)).round().permute(0, 2, 3, 1).cpu().numpy()
    ends = slice(None, SIDE), slice(-SIDE, None)
    corners = [(down, across) for down in ends for across in ends]
    taken = [
        [np.array_equal(image, photo[corner]) for corner in corners].index(True)
        for image, photo in zip(images, PHOTOS, strict=True)
    ]
    assert len(set(taken)) > 2


@pytest.mark.kernel
@ways
def test_the_backends_agree_inside_views_and_random_apply(run, on_kernel):
    inner = [RandomFade(0.8), gpuaug.GaussianBlur(3), RandomFade(), gpuaug.ColorJitter(0, 0.5)]
    views = gpuaug.Views(
        [gpuaug.RandomVerticalFlip(), RandomCorner(SIDE), gpuaug.RandomApply(inner, 0.7)],
        [CROP, gpuaug.RandomApply([RandomFade(1)], 0.5)],
    )
    on_cpu = run(views, {"backend": "cpu", "device": "cpu"})
    for ours, theirs in zip(run(views, on_kernel), on_cpu, strict=True):
        torch.testing.assert_close(ours.cpu(), theirs, rtol=0, atol=1e-4)
    assert 0 < (shares(on_cpu[1], MIDDLES) > 1e-3).sum() < ROWS


@pytest.mark.kernel
def test_a_pointwise_step_costs_no_launch(monkeypatch, on_kernel):
    monkeypatch.setattr("gpuaug.kernels.recolour._recolour", None)
    through_augment([CROP, gpuaug.RandomGrayscale(), RandomFade()], on_kernel)


def test_new_steps_are_pickled_and_checked_like_the_others():
    augment = gpuaug.Augment([RandomCorner(SIDE), RandomFade()])
    copy = pickle.loads(pickle.dumps(augment))
    assert torch.equal(copy(PHOTOS, seed=1), augment(PHOTOS, seed=1))
    with pytest.raises(gpuaug.SettingsError, match="Move RandomFade after RandomCorner"):
        gpuaug.Augment([RandomFade(), RandomCorner(SIDE)])
    with pytest.raises(gpuaug.SettingsError, match="RandomCorner pads what CenterCrop"):
        gpuaug.Augment([CROP, RandomCorner(SIDE + 1)])


def test_a_step_that_names_a_twin_is_read_from_torchvision():
    pipeline = v2.Compose([v2.RandomApply([v2.RandomInvert(0.25)])])
    with mock.patch.dict(TWINS):

        @dataclass(frozen=True)
        class Twin(RandomFade):
            twins = ("RandomInvert",)

        assert "Twin(p=0.25)" in repr(gpuaug.Augment(pipeline))


def test_an_error_in_a_steps_cpu_code_reaches_the_caller():
    class Failing(RandomFade):
        substeps = ((Operation(_fail, None),),)

    with pytest.raises(ArithmeticError, match="no good"):
        gpuaug.Augment([Failing(1)], backend="cpu")(PHOTOS)


@native
def _fail(planes, amount, radii):
    raise ArithmeticError("no good")


def test_a_step_for_whole_batches_is_not_silently_ignored():
    class Mixing(Step):
        phase = Phase.BATCH

    with pytest.raises(gpuaug.SettingsError, match="Mixing acts on whole batches"):
        gpuaug.Augment([Mixing()])
