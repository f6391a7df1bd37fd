"""A kind of mask that gpuaug has never heard of takes one file, and works wherever masks do."""

import pickle
from itertools import islice

import pytest
import torch

import gpuaug
from tests.support.shards import load
from tests.toys.stripe_mask import StripeMask

MASKS = StripeMask(patch_size=2, stripes=3)  # On 8x8 patches.


def stripes(source, batch_size=4, **settings):
    return load(source, batch_size, masks=MASKS, seed=5, drop_last=True, **settings)


def hidden(batches):
    return torch.stack([batch.hidden for batch in batches])


def test_a_dataset_adds_its_field(small):
    data = stripes(small)
    first_epoch = hidden(data)
    grids = first_epoch.view(20, 8, 8)
    assert (grids == grids[:, :1]).all()
    assert (grids.sum(dim=2) == 3).all()
    assert len(grids.unique(dim=0)) > 10
    assert not torch.equal(hidden(data), first_epoch)


def test_output_may_name_its_field(small):
    images, masks = next(iter(stripes(small, output=("images", "hidden"))))
    assert images.shape == (4, 3, 16, 16)
    assert torch.equal(masks, hidden(stripes(small))[0])
    with pytest.raises(gpuaug.SettingsError, match="output"):
        load(small, output="hidden")


def test_sample_gives_the_datasets_masks(small):
    sampled = [MASKS.sample(4, 16, seed=5, step=step, device="cpu") for step in range(5)]
    assert torch.equal(hidden(sampled), hidden(stripes(small)))


def test_two_ranks_share_out_the_masks_of_one(small):
    shares = [hidden(stripes(small, 2, rank=rank, world_size=2)) for rank in range(2)]
    assert torch.equal(torch.cat(shares, dim=1), hidden(stripes(small)))


def test_a_resumed_run_has_the_remaining_masks(small):
    stopped = stripes(small)
    before = list(islice(stopped, 2))
    resumed = pickle.loads(pickle.dumps(stripes(small)))
    resumed.load_state_dict(stopped.state_dict())
    assert torch.equal(hidden([*before, *resumed]), hidden(stripes(small)))


def test_the_stand_ins_have_its_field():
    settings = {"transform": [gpuaug.Resize((16, 16))], "masks": MASKS, "device": "cpu"}
    synthetic = next(iter(gpuaug.SyntheticBatches(None, 4, output="hidden", **settings)))
    placeholder = next(iter(gpuaug.PlaceholderBatches(None, 4, output="hidden", **settings)))
    assert synthetic.shape == placeholder.shape == (4, 64)
    assert (synthetic.sum(dim=1) == 3 * 8).all()
    assert not placeholder.any()


def test_settings_that_do_not_fit_fail_in_the_constructor(small):
    with pytest.raises(gpuaug.SettingsError, match="hides all 8 columns"):
        load(small, masks=StripeMask(patch_size=2, stripes=8))
