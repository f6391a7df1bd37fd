import copy
import inspect
import pickle
import re
from itertools import islice

import pytest
import torch

import gpuaug
from tests.support.references import assert_same
from tests.support.shards import TRAIN, keys, load, numbered, picture, samples


def test_an_epoch_delivers_every_sample_with_its_label(small):
    assert samples(small) == numbered(range(23))
    assert sorted(samples(small, shuffle=True)) == numbered(range(23))
    assert [len(batch.images) for batch in load(small, 10)] == [10, 10, 3]
    assert [len(batch.images) for batch in load(small, 10, drop_last=True)] == [10, 10]
    assert (len(load(small, 10)), len(load(small, 10, drop_last=True))) == (3, 2)


def test_a_batch_has_the_documented_fields(small):
    batch = next(iter(load(small, **TRAIN)))
    tensors = {k: (v.dtype, *v.shape) for k, v in batch.items() if isinstance(v, torch.Tensor)}
    assert tensors == {
        "images": (torch.float32, 4, 3, 16, 16),
        "labels": (torch.int64, 4),
        "boxes": (torch.int64, 4, 4),
        "flipped": (torch.bool, 4),
        "original_sizes": (torch.int64, 4, 2),
        "matrices": (torch.float32, 4, 2, 3),
        "valid": (torch.bool, 4),
        "target_union": (torch.bool, 4, 64),
    }
    assert batch.images is batch["images"]
    assert_same(pickle.loads(pickle.dumps(batch)), batch)
    with pytest.raises(AttributeError, match="It has: images, labels"):
        _ = batch.image


def test_no_batch_is_overwritten_later(small, place):
    pairs = [(batch, copy.deepcopy(batch)) for batch in load(small, **TRAIN, **place, prefetch=1)]
    assert_same(*map(list, zip(*pairs, strict=True)))


@pytest.mark.parametrize("hold", [lambda x: x[1, 2], lambda x: x.detach(), lambda x: x.numpy()[1]])
def test_a_view_keeps_a_batchs_memory_from_being_recycled(small, hold):
    data = load(small, **TRAIN)
    held = hold(next(iter(data)).images)
    before = copy.deepcopy(held)
    addresses = [batch.images.data_ptr() for _ in range(4) for batch in data]
    assert (held == before).all()
    assert len(set(addresses)) < 8


@pytest.mark.parametrize(("threads", "prefetch"), [(2, 1), (7, 5)])
def test_threads_and_prefetch_change_nothing(small, threads, prefetch):
    alone = load(small, **TRAIN, threads=1)
    assert_same(list(load(small, **TRAIN, threads=threads, prefetch=prefetch)), list(alone))


@pytest.mark.parametrize("world_size", [2, 3, 4, 8])
def test_the_world_size_changes_no_sample_crop_or_mask(small, world_size):
    ranks = [
        load([small] * 2, 24 // world_size, **TRAIN, rank=rank, world_size=world_size)
        for rank in range(world_size)
    ]
    for whole, *parts in zip(load([small] * 2, 24, **TRAIN), *ranks, strict=True):
        for pick in (lambda b: b.images, lambda b: b.labels, lambda b: b.context_masks[0]):
            assert torch.equal(torch.cat([pick(part)[part.valid] for part in parts]), pick(whole))
        assert all(part.labels.tolist() == list(map(int, part.sample_keys)) for part in parts)


def test_ranks_come_from_the_environment_at_first_use(small, monkeypatch):
    data = load(small)
    assert len(data) == 6
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert keys(islice(data, 1)) == ["0004", "0005", "0006", "0007"]


def test_a_world_without_a_rank_is_refused(small):
    with pytest.raises(gpuaug.SettingsError, match="nothing says which"):
        len(load(small, world_size=2))


def test_a_stray_stop_iteration_does_not_end_the_epoch(small):
    with pytest.raises(gpuaug.Error, match="StopIteration"):
        list(load(small, output=lambda batch: next(iter(()))))


def test_the_last_batch_advances_the_epoch_and_a_look_does_not(small):
    data = load(small, **TRAIN)
    first = list(islice(data, len(data)))  # Never sees StopIteration.
    assert data.epoch == 1
    begun = next(iter(data))
    second = list(data)
    assert_same(begun, second[0])
    assert keys(first) != keys(second)
    data.sampler.set_epoch(0)
    assert_same(list(data), first)


def test_a_new_iterator_closes_the_old_one_aloud(small):
    data = load(small)
    old = iter(data)
    next(old)
    new = iter(data)
    with pytest.raises(gpuaug.Error, match="newer iterator"):
        next(old)
    del old
    assert len(list(new)) == 6


def test_output_gives_tuples_or_anything(small):
    batch = next(iter(load(small)))
    images, labels = next(iter(load(small, output=("images", "labels"))))
    assert_same([images, labels], [batch.images, batch.labels])
    assert next(iter(load(small, output=lambda b: b.sample_keys[1]))) == "0001"


def test_a_running_dataset_can_be_pickled(small):
    data = load(small, **TRAIN)
    iterator = iter(data)
    first = next(iterator)
    assert_same(list(pickle.loads(pickle.dumps(data))), [first, *iterator])


def test_without_a_fixed_size_all_images_must_come_out_alike():
    data = load(gpuaug.InMemory([picture(0), picture(1, 9, 9)]), transform=[])
    with pytest.raises(gpuaug.DataError, match=r"'1' comes out as \(9, 9\)"):
        list(data)


def test_stats_count_what_was_delivered(small):
    data = load(small, prefetch=4)
    list(islice(data, 2))
    stats = data.stats()
    assert (stats["batches"], stats["samples"], stats["skipped"]) == (2, 8, 0)
    assert all(stats[f"{stage}_seconds"] > 0 for stage in ("read", "decode", "copy", "wait"))


def test_drop_last_that_leaves_nothing_is_an_error(small):
    with pytest.raises(gpuaug.SettingsError, match="leaves no batch"):
        next(iter(load(small, 24, drop_last=True)))


@pytest.mark.parametrize(
    "settings",
    [
        {"batch_size": 0},
        {"batch_size": True},
        {"shuffle": 1000},
        {"seed": -1},
        {"dtype": torch.int16},
        {"memory_format": "channels_last"},
        {"backend": "cuda"},
        {"device": "gpu"},
        {"threads": 0},
        {"prefetch": 0},
        {"on_error": "ignore"},
        {"label": "json"},
        {"fields": [1]},
        {"masks": gpuaug.MultiBlockMask},
        {"output": ("images", "context_masks")},
        {"rank": 2, "world_size": 2},
        {"max_pixels": 0},
        {"cache_dir": 5},
        {"steps_per_epoch": 0},
        {"start_offset": -1},
        {"shuffle_buffer": 0},
        {"group": [0, 0]},
        {"group": [0], "rank": 0},
    ],
    ids=str,
)
def test_wrong_settings_fail_in_the_constructor_by_name(small, settings):
    with pytest.raises(gpuaug.SettingsError, match=next(iter(settings))):
        load(small, **settings)


def test_repr_shows_the_settings_and_reads_no_data(tmp_path):
    (tmp_path / "broken.tar").write_bytes(b"no tar")
    data = gpuaug.Dataset(tmp_path / "broken.tar", 8, transform=[gpuaug.CenterCrop(32)], seed=5)
    assert repr(data) == (
        f"Dataset('{tmp_path}/broken.tar', batch_size=8, transform=[{gpuaug.CenterCrop(32)!r}], "
        "shuffle=True, seed=5)"
    )


def test_help_names_every_option():
    options = list(inspect.signature(gpuaug.Dataset).parameters)
    heads = re.findall(r"(?m)^ +([a-z_]+(?:, [a-z_]+)*): ", gpuaug.Dataset.__doc__)
    assert sorted(", ".join(heads).split(", ")) == sorted(options)


def test_the_backend_without_a_gpu_is_called_cpu(small):
    assert load(small).backend == "cpu"
    with pytest.raises(gpuaug.SettingsError, match=r"'cpu'.*not 'torch'"):
        load(small, backend="torch")
