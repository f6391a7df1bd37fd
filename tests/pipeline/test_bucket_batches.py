"""What a Dataset makes of a Bucketed's batches."""

import numpy as np
import pytest
import torch

import gpuaug
from gpuaug import Bucketed, CropToBucket, DataError, SettingsError
from tests.pipeline.test_layouts import FILES, SIZES, cook, pairs, shard
from tests.support.shards import load

BUCKETS = [(32, 32), (24, 48), (48, 24)]
CROP = [CropToBucket()]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"transform": [gpuaug.PerImage(np.copy), *CROP]},
        {"cookers": [gpuaug.Cooker(cook)]},
        {"layout": gpuaug.Patches(8)},
    ],
    ids=["plain", "host", "cookers", "patches"],
)
def test_a_photo_of_another_size_than_was_given_is_a_bad_sample(tmp_path, settings):
    source = Bucketed(shard(tmp_path), BUCKETS, [*SIZES[:3], (24, 41), *SIZES[4:]])
    settings = {"transform": CROP} | settings
    with pytest.raises(DataError, match=r"sample '3' is 24 high and 40 wide.*\(24, 41\)"):
        list(load(source, 2, **settings))
    batches = list(load(source, 2, on_error="skip", **settings))
    assert sum(int(batch.valid.sum()) for batch in batches) == 8
    assert {tuple(size) for batch in batches for size in batch.sizes.tolist()} == set(BUCKETS)


def test_masks_and_mix_follow_each_batchs_shape(tmp_path):
    source = Bucketed(shard(tmp_path), BUCKETS, SIZES)
    masks = gpuaug.RandomPatchMask(patch_size=8, ratio=0.5)
    batches = list(load(source, 2, transform=CROP, masks=masks, mix=gpuaug.Mix(9)))
    assert {batch.images.shape[2:] for batch in batches} == set(BUCKETS)
    for batch in batches:
        assert batch.mask[0].numel() == batch.images[0, 0].numel() // 64
        assert torch.allclose(batch.labels.sum(1), torch.ones(len(batch.labels)))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"masks": gpuaug.RandomPatchMask(patch_size=16)}, r"For the bucket \(24, 48\)"),
        ({"layout": gpuaug.Patches(16)}, r"In the bucket \(24, 48\)"),
        ({"transform": [gpuaug.Resize((8, 8))]}, "needs gpuaug.CropToBucket"),
        ({"transform": gpuaug.Views(CROP, [gpuaug.Resize(8)])}, "give the Dataset a layout"),
        ({"packing": gpuaug.Packing(4, pairs, min), "steps_per_epoch": 1}, "packing"),
    ],
    ids=["masks", "patches", "no crop", "views", "packing"],
)
def test_what_cannot_go_with_buckets_fails_in_the_constructor(tmp_path, settings, words):
    with pytest.raises(SettingsError, match=words):
        load(Bucketed(shard(tmp_path), BUCKETS, SIZES), **{"transform": CROP} | settings)


def test_a_crop_to_the_bucket_needs_buckets():
    with pytest.raises(SettingsError, match="needs a source with buckets"):
        load(FILES, transform=CROP)


def test_a_stand_in_has_the_squarest_bucket():
    data = gpuaug.SyntheticBatches(Bucketed("unread.tar", BUCKETS[::-1]), 2, transform=CROP)
    assert next(iter(data)).images.shape == (2, 3, 32, 32)
