"""The colour steps' arguments, and their draws against torchvision's."""

import inspect
from collections import Counter

import numpy as np
import pytest
import torch
from scipy import stats
from torchvision.transforms import v2

import gpuaug
from gpuaug import (
    ColorJitter,
    GaussianBlur,
    RandomApply,
    RandomGrayscale,
    RandomSolarize,
)
from gpuaug.core.philox import RandomKey
from gpuaug.transforms.colour.recolouring import Recolouring
from tests.support.colours import Effect, operations

SAMPLES = 2000
JITTER = [Effect.BRIGHTNESS, Effect.CONTRAST, Effect.SATURATION, Effect.HUE]


def drawn(*steps):
    recolouring = Recolouring(steps)
    return [
        operations(recolouring, row)
        for row in recolouring.draw(RandomKey(0, 0, 0), SAMPLES, 0, (8, 8))
    ]


def theirs(step):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return [step.make_params([]) for _ in range(SAMPLES)]


def assert_same_shares(ours, others):
    counts = Counter(ours), Counter(others)
    assert set(counts[0]) == set(counts[1])
    table = [[count[key] for key in counts[0]] for count in counts]
    assert stats.chi2_contingency(table).pvalue > 1e-3


@pytest.mark.parametrize(
    "step", [ColorJitter, GaussianBlur, RandomApply, RandomGrayscale, RandomSolarize]
)
def test_arguments_and_defaults_are_torchvisions(step):
    ours, others = (
        [(p.name, p.default, p.kind) for p in inspect.signature(kind).parameters.values()]
        for kind in (step, getattr(v2, step.__name__))
    )
    assert ours == others


@pytest.mark.parametrize(
    "arguments", [(0.4, 0.4, 0.2, 0.1), (1.5, 0, (0.5, 0.7), (-0.5, 0.2)), (None, (1, 3), 0, 0.5)]
)
def test_jitter_draws_torchvisions_factors_and_orders(arguments):
    ours, others = drawn(ColorJitter(*arguments)), theirs(v2.ColorJitter(*arguments))
    names = {operation: f"{operation.name.lower()}_factor" for operation in JITTER}
    used = [operation for operation in JITTER if others[0][names[operation]] is not None]
    assert_same_shares(
        [tuple(operation for operation, _ in row) for row in ours],
        [tuple(JITTER[i] for i in row["fn_idx"] if JITTER[i] in used) for row in others],
    )
    factors = [[dict(row)[operation] for row in ours] for operation in used]
    for operation, found in zip(used, factors, strict=True):
        assert stats.ks_2samp(found, [row[names[operation]] for row in others]).pvalue > 1e-3
    leaders = [used.index(row[0][0]) for row in ours]
    correlations = np.corrcoef([*factors, leaders]) - np.eye(len(used) + 1)
    assert np.abs(correlations).max() < 4 / SAMPLES**0.5


def test_blur_draws_torchvisions_sigma():
    ours = [sigma for ((_, sigma),) in drawn(GaussianBlur(9))]
    others = [row["sigma"][0] for row in theirs(v2.GaussianBlur(9))]
    assert stats.ks_2samp(ours, others).pvalue > 1e-3
    assert {sigma for ((_, sigma),) in drawn(GaussianBlur(9, 1.5))} == {1.5}


def test_nested_chances_pick_the_steps_that_torchvisions_do(monkeypatch):
    def steps(apply, grey, blur, solarize):
        inner = apply([solarize(0.5, 0.7), blur(3)], 0.6)
        return [apply([grey(0.3), inner], 0.8), solarize(0.5), grey()]

    # Each of torchvision's steps notes that it ran.
    ran, others = [], []
    for kind, operation in [
        (v2.RandomGrayscale, Effect.SATURATION),
        (v2.GaussianBlur, Effect.BLUR),
        (v2.RandomSolarize, Effect.SOLARIZE),
    ]:
        monkeypatch.setattr(kind, "transform", lambda _, x, __, o=operation: ran.append(o) or x)
    compose = v2.Compose(
        steps(v2.RandomApply, v2.RandomGrayscale, v2.GaussianBlur, v2.RandomSolarize)
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for _ in range(SAMPLES):
            compose(torch.zeros(3, 2, 2))
            others.append(tuple(ran))
            ran.clear()
    ours = drawn(*steps(RandomApply, RandomGrayscale, GaussianBlur, RandomSolarize))
    assert_same_shares([tuple(operation for operation, _ in row) for row in ours], others)


def test_a_draw_depends_on_seed_epoch_position_and_view_and_nothing_else():
    recolouring = Recolouring([ColorJitter(0.4), RandomApply([GaussianBlur(3)])])
    base = recolouring.draw(RandomKey(1, 2, 0), SAMPLES, 3, (8, 8))
    assert base.dtype == np.float32
    some = Recolouring(recolouring.steps).draw(RandomKey(1, 2, 70), 20, 3, (8, 8))
    assert np.array_equal(some, base[70:90])
    for seed, epoch, first, view in (2, 2, 0, 3), (1, 3, 0, 3), (1, 2, 1, 3), (1, 2, 0, 4):
        other = recolouring.draw(RandomKey(seed, epoch, first), SAMPLES, view, (8, 8))
        across = np.corrcoef(base[:, 1:].T, other[:, 1:].T)[:3, 3:]
        assert np.abs(across).max() < 4 / SAMPLES**0.5


def test_steps_that_change_nothing_take_no_substep():
    idle = [ColorJitter(), ColorJitter(0, (1, 1), 0, 0), GaussianBlur(1), RandomGrayscale(0)]
    recolouring = Recolouring([*idle, RandomApply([GaussianBlur(9)], 0), RandomApply(idle)])
    assert not recolouring
    assert recolouring.draw(RandomKey(0, 0, 0), 4, 0, (8, 8)).shape == (4, 0)
    assert Recolouring([*idle, RandomGrayscale()]).program == ((Effect.SATURATION.value,), ((1,),))


@pytest.mark.parametrize(("threshold", "level"), [(128, 128), (192.0, 192), (0.5, 127.5), (0, 0)])
def test_a_threshold_is_a_share_below_1_and_a_level_above(threshold, level):
    assert RandomSolarize(threshold).level == level


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ColorJitter(-0.1), "brightness must be"),
        (lambda: ColorJitter(contrast=(1.2, 0.8)), "contrast must be"),
        (lambda: ColorJitter(saturation=(-1, 1)), "saturation must be"),
        (lambda: ColorJitter(saturation=[0.4]), "saturation must be"),
        (lambda: ColorJitter(hue=0.6), "hue must be.*0.5"),
        (lambda: ColorJitter(hue="0.1"), "finite numbers"),
        (lambda: RandomGrayscale(20), "probability"),
        (lambda: GaussianBlur(4), "odd"),
        (lambda: GaussianBlur((3, 3, 3)), "odd"),
        (lambda: GaussianBlur(0.5), "whole number"),
        (lambda: GaussianBlur(3, 0), "sigma"),
        (lambda: GaussianBlur(3, (2, 1)), "sigma"),
        (lambda: RandomSolarize(1), "Write 255"),
        (lambda: RandomSolarize(256), "up to 255"),
        (lambda: RandomSolarize(128, -1), "probability"),
        (lambda: RandomApply([]), "one or more"),
        (lambda: RandomApply(ColorJitter(0.4)), "list"),
        (lambda: RandomApply([RandomGrayscale]), "class RandomGrayscale. Call it"),
        (lambda: RandomApply([gpuaug.RandomHorizontalFlip()]), "RandomHorizontalFlip.*its own p"),
        (lambda: RandomApply([gpuaug.CenterCrop(8)]), "CenterCrop.*every sample"),
        (lambda: RandomApply([v2.RandomInvert()]), "RandomInvert, which cannot be fused"),
        (lambda: Recolouring([GaussianBlur((9, 3))]).check_size((9, 4)), r"at most \(7, 17\)"),
    ],
)
def test_wrong_settings_are_refused(build, message):
    with pytest.raises(gpuaug.SettingsError, match=message):
        build()
