"""RandomErasing, uint8 batches and images of one channel: all that happens as values are stored."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from timm.data.random_erasing import RandomErasing as TimmsErasing
from torchvision import transforms as v1
from torchvision.transforms import v2

import gpuaug
from gpuaug import Grayscale, Normalize, RandomErasing
from tests.conftest import GPU
from tests.support.shards import load

PHOTOS = torch.randint(1, 256, (6, 3, 21, 37), generator=torch.Generator().manual_seed(0)).byte()
WHITE = torch.full((3000, 3, 24, 40), 255, dtype=torch.uint8)
LAST = torch.channels_last


def stats():
    """Asked for late, so that the kernels' tests run on a machine without it."""
    return pytest.importorskip("scipy.stats")


def augmented(transform, images=PHOTOS, **settings):
    return gpuaug.Augment(transform, **({"backend": "cpu"} | settings))(images, seed=3).cpu()


def shapes(erased):
    """Of masks [N, H, W]: the erased area, the first row and column, and how many of each."""
    rows, columns = erased.any(2), erased.any(1)
    measures = erased.sum((1, 2)), rows.byte().argmax(1), columns.byte().argmax(1)
    return torch.stack([*measures, rows.sum(1), columns.sum(1)]).numpy()


def agreement(ours, theirs):
    """The smallest p-value of their boxes' measures."""
    random.seed(0)
    torch.manual_seed(0)
    expected = torch.stack([theirs(torch.ones(WHITE.shape[1:])) for _ in WHITE])
    found = augmented(ours, WHITE)
    pairs = zip(shapes(found[:, 0] != 1), shapes(expected[:, 0] != 1), strict=True)
    return min(stats().ks_2samp(a, b).pvalue for a, b in pairs)


@pytest.mark.parametrize(
    "twin",
    [
        v1.RandomErasing(0.8),
        v2.RandomErasing(1, scale=(0.3, 0.9), ratio=(1, 6), value="random"),
        TimmsErasing(0.25, mode="pixel", device="cpu"),
        TimmsErasing(1, mode="rand", max_count=3, device="cpu"),
    ],
    ids=["v1", "v2, often too large", "timm", "timm, several"],
)
def test_boxes_are_drawn_as_their_library_draws_them(twin):
    assert agreement([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), twin], twin) > 1e-3


@pytest.mark.parametrize(
    "bias", [{"p": 0.7}, {"scale": (0.02, 0.27)}, {"ratio": (0.3, 2)}, {"count": 2}], ids=str
)
def test_a_planted_bias_is_caught(bias):
    assert agreement(RandomErasing(**({"p": 0.8} | bias)), v1.RandomErasing(0.8)) < 1e-3


def test_noise_is_standard_normal_and_independent():
    images = augmented(RandomErasing(1, value="random"), WHITE[:200])
    noise = images.permute(1, 0, 2, 3)[:, images[:, 0] != 1].numpy()
    assert stats().kstest(noise.ravel(), "norm").pvalue > 1e-3
    neighbours = np.concatenate([noise[:, 1:], noise[:, :-1]])
    assert np.abs(np.corrcoef(neighbours) - np.eye(6)).max() < 0.03


def test_a_random_colour_is_one_normal_number_for_each_channel():
    images = augmented(RandomErasing(1, value="random_color"), WHITE[:500]).flatten(2)
    colours = [channel[channel != 1].unique() for image in images for channel in image]
    assert {len(colour) for colour in colours} == {1}
    assert stats().kstest(torch.cat(colours), "norm").pvalue > 1e-3


@pytest.mark.parametrize(
    ("dtype", "memory_format", "before"),
    [
        (torch.float32, torch.contiguous_format, []),
        (torch.float16, LAST, [gpuaug.ColorJitter(contrast=0.3)]),
    ],
)
def test_the_backends_erase_alike_and_leave_the_rest(place, dtype, memory_format, before):
    form = {"dtype": dtype, "memory_format": memory_format}
    plain = [*before, Normalize()]
    steps = [*plain, RandomErasing(0.8, value="random", count=(1, 2)), RandomErasing(value=9)]
    expected = augmented(steps)
    erased = expected != augmented(plain)
    found = augmented(steps, **place, **form)
    assert 0.1 < erased.float().mean() < 0.5
    assert (expected == 9).any()
    assert torch.equal(found[~erased], augmented(plain, **place, **form)[~erased])
    assert torch.allclose(found.float(), expected, atol=1e-4 if dtype == torch.float32 else 0.01)


def test_a_normalize_after_erasing_acts_on_the_boxes_too():
    erasing = [RandomErasing(1, value="random"), RandomErasing(1, value=(0.1, 0.2, 0.3))]
    expected = v2.Normalize(Normalize().mean, Normalize().std)(augmented(erasing))
    assert torch.allclose(augmented([*erasing, Normalize()]), expected, atol=1e-5)


def test_torchvision_erases_bytes_with_levels():
    steps = [v2.ToImage(), v2.RandomErasing(1, value=7)]
    assert augmented(steps, WHITE[:4], dtype=torch.uint8).unique().tolist() == [7, 255]
    floats = augmented([*steps, v2.ToDtype(torch.float32)], WHITE[:4])
    assert floats.round().unique().tolist() == [7, 255]


def test_each_view_has_boxes_of_its_own_at_any_world_size(small):
    view = [gpuaug.Resize((16, 16)), RandomErasing(1, value=5)]
    views = gpuaug.Views(view, view)
    whole = next(iter(load(small, 4, transform=views))).images
    half = next(iter(load(small, 2, transform=views, rank=1, world_size=2))).images
    assert not torch.equal(whole[0], whole[1])
    assert torch.equal(torch.stack(whole)[:, 2:], torch.stack(half))


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, LAST])
def test_uint8_holds_the_rounded_levels(place, memory_format):
    form = {"dtype": torch.uint8, "memory_format": memory_format, **place}
    assert torch.equal(augmented([v1.PILToTensor()], **form), PHOTOS)
    steps = [gpuaug.Resize((19, 33), "bicubic"), gpuaug.ColorJitter(0.5), RandomErasing(value=1)]
    found = augmented(steps, **form)
    assert found.is_contiguous(memory_format=memory_format)
    assert (found - 255 * augmented(steps, **place)).abs().max() <= 0.501


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, LAST])
@pytest.mark.parametrize("after", [[], [v2.GaussianBlur(3, 1.0)]], ids=["alone", "blurred"])
def test_one_channel_is_torchvisions(place, memory_format, after):
    floats = v2.ToImage(), v2.ToDtype(torch.float32, scale=True)
    steps = v2.Compose([*floats, v2.Grayscale(), *after, v2.Normalize([0.4], [0.5])])
    found = augmented(steps, memory_format=memory_format, **place)
    assert found.shape == (6, 1, 21, 37)
    assert torch.allclose(found, steps(PHOTOS), atol=1e-3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RandomErasing(scale=(0.5, 0.1)), "scale must be"),
        (lambda: RandomErasing(value="noise"), "value must be"),
        (lambda: RandomErasing(value=(1, 2)), "1 or 3 numbers"),
        (lambda: RandomErasing(count=10**9), "count must be"),
        (lambda: augmented([RandomErasing(), gpuaug.ColorJitter(0.1)]), "Move it to the end"),
        (lambda: augmented(TimmsErasing(num_splits=2)), "num_splits"),
        (lambda: augmented([v2.ToImage(), v2.RandomErasing(value="random")]), "noise is for"),
        (lambda: augmented(Normalize(), dtype=torch.uint8), "cannot hold what Normalize"),
        (lambda: augmented(RandomErasing(value=128), dtype=torch.uint8), "share of white"),
        (lambda: augmented([Grayscale(), Normalize()]), "one channel, and Normalize"),
        (lambda: Grayscale(2), "num_output_channels"),
    ],
)
def test_wrong_settings_are_named(make, message):
    with pytest.raises(gpuaug.SettingsError, match=message):
        make()


@pytest.mark.kernel
@pytest.mark.skipif(GPU, reason="a failed assertion on the device would end the process")
def test_the_noise_passes_the_overflow_checks_of_tritons_debug_mode(monkeypatch, on_kernel):
    from triton.runtime.interpreter import interpreter_builder

    checking = replace(interpreter_builder.options, debug=True, sanitize_overflow=True)
    monkeypatch.setattr(interpreter_builder, "options", checking)
    step = RandomErasing(1, value="random")
    found = augmented(step, PHOTOS[:2], **on_kernel)
    torch.testing.assert_close(found, augmented(step, PHOTOS[:2]), rtol=0, atol=1e-3)
