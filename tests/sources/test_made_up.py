"""Synthetic shards, and images in memory."""

import numpy as np
import pytest
import torch
import webdataset

import gpuaug
from tests.support.references import levels
from tests.support.shards import encode, jpegs, load, picture, rgb, samples


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return gpuaug.synthetic_shards(tmp_path_factory.mktemp("many"), samples=120, classes=4)


def test_synthetic_photos_are_as_large_as_imagenets(many):
    photos = jpegs(many).values()
    assert np.mean([len(photo) for photo in photos]) == pytest.approx(110_000, rel=0.15)
    assert np.mean([np.prod(rgb(photo).size) for photo in photos]) == pytest.approx(2e5, rel=0.15)


def test_synthetic_labels_can_be_learned_from_crops(many):
    (batch,) = load(many, 120, transform=gpuaug.RandomResizedCrop(32, scale=(0.3, 1)))
    bins = (batch.images * 3.99).long().flatten(2)
    colours = torch.nn.functional.one_hot(bins[:, 0] * 16 + bins[:, 1] * 4 + bins[:, 2], 64)
    features = colours.any(1).float()
    centres = torch.stack([features[:80][batch.labels[:80] == c].mean(0) for c in range(4)])
    assert (torch.cdist(features[80:], centres).argmin(1) == batch.labels[80:]).float().mean() > 0.8


def test_synthetic_shards_are_written_once_reproducibly_and_as_webdataset_reads_them(tmp_path):
    first, other = (gpuaug.synthetic_shards(tmp_path / n, samples=3, shards=2) for n in "ab")
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in other]
    written = first[0].stat().st_mtime_ns
    assert gpuaug.synthetic_shards(tmp_path / "a", samples=3, shards=2) == first
    assert first[0].stat().st_mtime_ns == written
    theirs = webdataset.WebDataset(list(map(str, first)), shardshuffle=False)
    assert samples(first) == [(sample["__key__"], int(sample["cls"])) for sample in theirs]


def test_images_in_memory_may_take_any_form():
    image = picture(0)
    array = np.array(image)
    forms = [image, array, torch.from_numpy(array).permute(2, 0, 1), encode(image, "PNG")]
    (batch,) = load(gpuaug.InMemory(forms, torch.arange(4) * 2, keys="abcd"), transform=[])
    assert (batch.sample_keys, batch.labels.tolist()) == (list("abcd"), [0, 2, 4, 6])
    assert all(np.array_equal(levels(found).round(), array) for found in batch.images)
    assert samples(gpuaug.InMemory(np.stack([array] * 2))) == [("0", -100), ("1", -100)]


def test_wrong_images_in_memory_are_refused():
    with pytest.raises(gpuaug.SettingsError, match=r"not \[48, 64, 3\]"):
        gpuaug.InMemory(np.asarray(picture(0)))
    with pytest.raises(gpuaug.SettingsError, match="2 images but 1 labels"):
        gpuaug.InMemory([picture(0)] * 2, [1])
    with pytest.raises(gpuaug.SettingsError, match=r"images\[1\] must be uint8"):
        gpuaug.InMemory([picture(0), np.zeros((4, 4, 3), bool)])
