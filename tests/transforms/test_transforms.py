from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torchvision import transforms as vision

import gpuaug
from gpuaug.core import philox
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.geometry import shapes_of
from gpuaug.transforms.plan import Plan


def views(steps, size, count):
    geometry = Plan(steps).draw_geometry(
        shapes_of([size] * count), RandomKey(0, 0, 0), np.arange(count)
    )
    return [
        SimpleNamespace(box=tuple(box), flipped=flip) for *box, flip in geometry.seen[:, 0].tolist()
    ]


def torchvision_boxes(size, scale, ratio, count):
    torch.manual_seed(0)
    image = Image.new("1", size[::-1])
    return np.array(
        [vision.RandomResizedCrop.get_params(image, scale, ratio) for _ in range(count)]
    )


@pytest.mark.parametrize(
    ("size", "scale", "ratio"),
    [
        ((375, 500), (0.08, 1), (3 / 4, 4 / 3)),
        ((300, 90), (0.3, 1), (0.5, 2)),
        ((5, 7), (0.08, 1), (1, 2)),
    ],
)
def test_boxes_have_torchvisions_distribution(size, scale, ratio):
    ours = np.array([v.box for v in views(gpuaug.RandomResizedCrop(8, scale, ratio), size, 20000)])
    theirs = torchvision_boxes(size, scale, ratio, 4000)
    for measure in (*range(4), "area", "ratio"):
        a, b = (
            {"area": x[:, 2] * x[:, 3], "ratio": x[:, 3] / x[:, 2], **dict(enumerate(x.T))}[measure]
            for x in (ours, theirs)
        )
        assert stats.ks_2samp(a, b).pvalue > 0.001, measure
    assert (ours[:, :2].min(0) == 0).all()
    assert ((ours[:, :2] + ours[:, 2:]).max(0) == size).all()


@pytest.mark.parametrize("size", [(10, 1000), (1001, 11), (1, 1), (1, 500)])
def test_the_fallback_is_torchvisions(size):
    scale, ratio = (0.9, 1), (3 / 4, 4 / 3)
    (view,) = views(gpuaug.RandomResizedCrop(8, scale, ratio), size, 1)
    assert view.box == tuple(torchvision_boxes(size, scale, ratio, 1)[0])


@pytest.mark.parametrize("p", [0, 0.3, 1])
def test_flips_come_at_their_rate(p):
    flips = sum(view.flipped for view in views(gpuaug.RandomHorizontalFlip(p), (4, 4), 5000))
    assert stats.binomtest(flips, 5000, p).pvalue > 0.001


def test_the_box_is_rounded_when_a_crop_follows_a_resize():
    (view,) = views([gpuaug.Resize(256), gpuaug.CenterCrop(224)], (375, 500), 1)
    assert view.box == (23, 85, 328, 328)  # 16 * 375 / 256, 58 * 500 / 341, and 224 likewise.


def test_filters_may_be_named_as_in_torchvision_or_pillow():
    for name in vision.InterpolationMode.BICUBIC, Image.Resampling.BICUBIC, 3:
        assert gpuaug.Resize(8, name) == gpuaug.Resize(8, "bicubic")


def test_philox_gives_the_published_test_vectors():
    """From the known-answer tests of Random123 (Salmon et al., 2011)."""
    assert philox.words(np.uint64(0), 0, 0, 0) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    words = philox.words(np.uint64(0x299F31D0A4093822), 0x85A308D3, 0x0370734413198A2E, 0x243F6A88)
    assert words == (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1)


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: gpuaug.Resize(0), "size must be"),
        (lambda: gpuaug.Resize((1, 2, 3)), "size must be"),
        (lambda: gpuaug.Resize(224.5), "size must be"),
        (lambda: gpuaug.Resize(8, max_size=8), "max_size"),
        (lambda: gpuaug.Resize(8, "hamming"), "interpolation"),
        (lambda: gpuaug.Resize(8, "bicubic", antialias=False), "always antialiased"),
        (lambda: gpuaug.RandomResizedCrop(8, scale=(1, 0.5)), "scale"),
        (lambda: gpuaug.RandomResizedCrop(8, scale=(8, 100)), "share of the area"),
        (lambda: gpuaug.RandomResizedCrop(8, ratio=(0, 1)), "ratio"),
        (lambda: gpuaug.RandomHorizontalFlip(2), "probability"),
        (lambda: gpuaug.Normalize(std=(1, 0, 1)), "std"),
        (lambda: gpuaug.Normalize(mean=(0, float("nan"), 0)), "finite"),
        (lambda: Plan([gpuaug.Resize(9), gpuaug.RandomResizedCrop(8)]), "more than once"),
        (lambda: Plan([gpuaug.Normalize(), gpuaug.CenterCrop(8)]), "Move it to the end"),
        (lambda: Plan([gpuaug.CenterCrop(4), gpuaug.CenterCrop(8)]), "two CenterCrops"),
        (lambda: Plan([gpuaug.Normalize]), "Call it"),
        (lambda: Plan([vision.FiveCrop(8)]), "FiveCrop, which cannot be fused"),
    ],
)
def test_wrong_settings_are_refused_by_name(build, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        build()


@pytest.mark.parametrize(
    ("build", "limit"),
    [
        (gpuaug.RandomResizedCrop, 16_384),
        (gpuaug.Resize, 16_384),
        (lambda side: gpuaug.CenterCrop((8, side)), 16_384),
        (gpuaug.RandomCrop, 16_384),
        (lambda side: gpuaug.RandomCrop(8, padding=side), 16_384),
        (gpuaug.GaussianBlur, 1_023),
    ],
)
def test_absurd_sizes_are_refused_when_a_transform_is_planned(build, limit):
    gpuaug.Augment([build(limit)])
    with pytest.raises(gpuaug.SettingsError, match=f"to {limit:,}, not {limit + 2}"):
        gpuaug.Augment([build(limit + 2)])
