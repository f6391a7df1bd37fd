"""Padding, the filters and RandomResize against Pillow and torchvision, in any order of steps."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

import gpuaug
from tests.support.chains import MODES, chain
from tests.support.shards import picture


def levels(steps, images, place, seed=0):
    made = gpuaug.Augment(steps, dtype=torch.uint8, **place)(images, seed=seed)
    return made.cpu().permute(0, 2, 3, 1).numpy().astype(int)


@pytest.mark.parametrize("seeds", [range(0, 15), range(15, 30)])
def test_any_chain_gives_what_torchvision_gives(place, seeds):
    for seed in seeds:
        steps = chain(seed, warps=False)
        image = picture(seed)
        expected = np.asarray(v2.Compose(steps)(image))
        assert np.abs(levels(steps, [image], place)[0] - expected).max() <= 1, steps


@pytest.mark.parametrize("mode", MODES)
def test_a_random_crop_lies_in_the_padded_photo(place, mode):
    image = picture(1, 12, 14)
    padded = np.asarray(v2.Pad(4, fill=(9, 80, 200), padding_mode=mode)(image))
    windows = {
        padded[top : top + 12, left : left + 14].tobytes() for top in range(9) for left in range(9)
    }
    crop = gpuaug.RandomCrop((12, 14), 4, fill=(9, 80, 200), padding_mode=mode)
    found = {each.astype(np.uint8).tobytes() for each in levels([crop], [image] * 12, place)}
    assert len(found) > 6
    assert found <= windows


@pytest.mark.parametrize(("name", "bound"), [("nearest", 0), ("lanczos", 1)])
@pytest.mark.parametrize("size", [(19, 27), (71, 97)])
def test_a_filter_equals_pillows(place, name, bound, size):
    image = picture(2, 47, 61)
    expected = np.asarray(image.resize(size[::-1], Image.Resampling[name.upper()]))
    found = levels([gpuaug.Resize(size, name)], [image], place)[0]
    assert np.abs(found - expected).max() <= bound


def test_random_interpolation_is_one_of_two_for_each_sample(place):
    images = [picture(3)] * 16
    found = levels([gpuaug.Resize((20, 20), "random")], images, place)
    same = [
        (np.abs(found - levels([gpuaug.Resize((20, 20), name)], images[:1], place)) <= 1).all(
            (1, 2, 3)
        )
        for name in ("bilinear", "bicubic")
    ]
    assert (same[0] != same[1]).all()
    assert 2 < same[0].sum() < 14


def test_random_resize_draws_the_shorter_side_as_torchvision_does():
    source = gpuaug.InMemory(np.zeros((600, 20, 30, 3), np.uint8))
    steps = [gpuaug.RandomResize(10, 14), gpuaug.CenterCrop(8)]
    (batch,) = gpuaug.Dataset(source, 600, transform=steps, device="cpu")
    sides, counts = (20 * batch.matrices[:, 1, 1]).round().unique(return_counts=True)
    theirs = v2.RandomResize(10, 14)
    assert set(sides.tolist()) == {min(theirs(picture(0, 20, 30)).size) for _ in range(200)}
    assert counts.min() > 110


def test_an_order_that_one_pass_cannot_keep_is_told_once(caplog):
    steps = [gpuaug.Pad(2, padding_mode="edge"), gpuaug.Resize((8, 8))]
    gpuaug.Augment(gpuaug.Views(steps, steps))
    (record,) = caplog.records
    assert "Resize after Pad" in record.message
    caplog.clear()
    gpuaug.Augment([gpuaug.Pad(4, padding_mode="reflect"), gpuaug.RandomCrop(32)])
    gpuaug.Augment([gpuaug.Resize(40), gpuaug.Pad(4, 7), gpuaug.RandomHorizontalFlip()])
    assert not caplog.records
