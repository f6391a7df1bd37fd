"""Augment with a layout gives what a Dataset with that layout gives."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import gpuaug
from gpuaug import Augment, Padded, Patches

# pickle.dumps(Augment([gpuaug.Resize(8)], layout=Padded(multiple=8, fill=114)), 4)
PICKLE = Path(__file__).parents[1] / "fixtures" / "augment-pickle-2.bin"
SIZES = [(16, 40), (32, 8), (24, 24)]
IMAGES = [np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8) for size in SIZES]
LAYOUTS = ["list", Padded(48, fill=114, center=True), Patches(8, length=10), Patches(4, merge=2)]


@pytest.mark.parametrize(
    "layout", [LAYOUTS[0], *(pytest.param(each, marks=pytest.mark.slow) for each in LAYOUTS[1:])]
)
def test_the_fields_are_a_datasets(layout, place):
    settings = {"transform": [gpuaug.Normalize()], "layout": layout, **place}
    (expected,) = gpuaug.Dataset(gpuaug.InMemory(IMAGES), 3, shuffle=False, **settings)
    found = Augment(**settings)(IMAGES)
    names = {"images", "sizes", "pixel_mask", "patch_mask", "patch_coords"}
    assert set(found) == names.intersection(expected)
    torch.testing.assert_close(dict(found), {name: expected[name] for name in found})


def test_each_view_of_tensors_has_its_own_sizes(place):
    tensors = [torch.from_numpy(image).permute(2, 0, 1).to(place["device"]) for image in IMAGES]
    views = gpuaug.Views([], [gpuaug.Resize(4)])
    found = Augment(views, layout="list", dtype=torch.uint8, **place)(tensors)
    assert found.sizes[1].tolist() == [[4, 10], [16, 4], [4, 4]]
    torch.testing.assert_close(found.images[0], tensors)
    for image, small in zip(IMAGES, found.images[1], strict=True):
        expected = Image.fromarray(image).resize(small.shape[:0:-1], Image.Resampling.BILINEAR)
        assert np.abs(small.permute(1, 2, 0).cpu().numpy() - np.array(expected, int)).max() <= 1


def test_a_function_may_choose_the_sizes():
    halve = gpuaug.PerImage(lambda image: image.reduce(2))
    found = Augment([halve], layout=Padded(), backend="cpu")(IMAGES)
    assert found.pixel_mask.sum((1, 2)).tolist() == [160, 64, 144]


@pytest.mark.parametrize(
    ("steps", "layout", "message"),
    [
        ([], None, 'several sizes.*layout="list"'),
        ([], Padded(32), r"images\[0\] comes out 16 high and 40 wide"),
        ([], Patches(8, length=9), r"images\[0\].*10 patches"),
        ([gpuaug.GaussianBlur(17)], "list", r"images\[1\] is too small"),
    ],
)
def test_an_image_that_does_not_suit_is_named(steps, layout, message):
    with pytest.raises(gpuaug.SettingsError, match=message):
        Augment(steps, layout=layout, backend="cpu")(IMAGES)


@pytest.mark.parametrize(
    ("steps", "settings", "message"),
    [
        ([], {"layout": "padded"}, "layout"),
        ([], {"layout": "list", "memory_format": torch.channels_last}, "memory_format"),
        ([gpuaug.CenterCrop(20)], {"layout": Patches(8)}, "multiples of 8"),
        ([gpuaug.CropToBucket()], {}, "Bucketed"),
        ([gpuaug.RandomIoUCrop()], {"layout": "list"}, "boxes"),
    ],
)
def test_settings_that_cannot_work_fail_in_the_constructor(steps, settings, message):
    with pytest.raises(gpuaug.SettingsError, match=message):
        Augment(steps, **settings)


def test_a_pickle_keeps_the_layout():
    made = Augment([gpuaug.Resize(8)], layout=Padded(multiple=8, fill=114))
    for saved in PICKLE.read_bytes(), pickle.dumps(made):
        loaded = pickle.loads(saved)
        assert "layout=Padded(" in repr(loaded)
        torch.testing.assert_close(loaded(IMAGES), made(IMAGES))
