"""What published scripts ask of their DataLoader."""

import math
import pickle

import pytest
from torch.utils.data import DistributedSampler

import gpuaug
from tests.support import manual
from tests.support.shards import load, photo_shard


@pytest.mark.parametrize("world_size", [1, 2, 5])
@pytest.mark.parametrize("drop_last", [False, True])
def test_the_lengths_are_those_of_a_distributed_sampler(small, world_size, drop_last):
    data = load(small, rank=0, world_size=world_size, drop_last=drop_last)
    assert len(data.dataset) == 23
    assert len(data.sampler) == len(DistributedSampler(range(23), world_size, 0))


def test_lengths_follow_a_subset_and_a_stream(small):
    assert len(load(gpuaug.Subset(small, [1, 5, 6])).dataset) == 3
    assert len(load(small, steps_per_epoch=9).sampler) == 36
    endless = load(small, steps_per_epoch=math.inf)
    assert len(endless.dataset) == 23 and endless.sampler
    with pytest.raises(TypeError, match="endless"):
        len(endless.sampler)
    assert len(gpuaug.SyntheticBatches(batch_size=2, steps_per_epoch=5, device="cpu").dataset) == 10


def test_classes_are_there_where_they_are_known(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual.write_image_folder()
    folder = gpuaug.ImageFolder("imagenet/train")
    assert load(gpuaug.Repeated(folder)).dataset.classes == folder.classes != []
    with pytest.raises(AttributeError, match=r"classes\.json"):
        load(small).dataset.classes  # noqa: B018


def test_a_transform_that_is_assigned_to_the_dataset_is_used(small):
    data = load(small)
    data.dataset.transform = steps = [gpuaug.Resize((8, 6))]
    assert data.transform is data.dataset.transform is steps
    assert next(iter(data)).images.shape == (4, 3, 8, 6)
    with pytest.raises(AttributeError):  # It would have no effect.
        data.dataset.target_transform = abs


def test_the_name_dataset_is_free_for_a_scripts_own_use(small):
    data = load(small)
    data.dataset = "ImageNet"
    assert pickle.loads(pickle.dumps(data)).dataset == "ImageNet"


@pytest.mark.parametrize(
    ("keyword", "advice"),
    [("num_workers", "threads="), ("sampler", "gpuaug.Subset"), ("collate_fn", "mix=")],
)
@pytest.mark.parametrize("make", [gpuaug.Dataset, gpuaug.SyntheticBatches, gpuaug.recipes.mae])
def test_a_dataloaders_keyword_gets_advice(small, make, keyword, advice):
    with pytest.raises(gpuaug.SettingsError, match=f"takes no {keyword}.*{advice}") as caught:
        make(small, 4, **{keyword: None})
    assert isinstance(caught.value, TypeError)


def test_repeated_fillers_and_substitutes_keep_their_labels(tmp_path):
    shard = photo_shard(tmp_path / "a.tar", range(7), bad=[5])
    settings = {"rank": 1, "world_size": 2, "on_error": "skip"}
    (ignoring,) = load(shard, filler="ignore", **settings)
    (repeating,) = load(shard, **settings)
    assert ignoring.labels.tolist() == [4, -100, 6, -100]
    assert repeating.labels.tolist() == [4, 6, 6, 0] == list(map(int, repeating.sample_keys))
    assert repeating.valid.tolist() == [True, False, True, False]
    with pytest.raises(gpuaug.SettingsError, match="filler must be one of 'ignore', 'repeat'"):
        load(shard, filler="drop")


def test_the_sampler_takes_no_settings(small):
    with pytest.raises(AttributeError, match="seed"):
        load(small).sampler.seed = 1
