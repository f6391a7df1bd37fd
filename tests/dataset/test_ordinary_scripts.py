"""What training scripts do to a loader, beyond iterating it to the end."""

import os
import pickle
import signal
import subprocess
import sys
from itertools import islice

import pytest
import torch

import gpuaug
from tests.support.shards import load

SMALL, LARGE = [gpuaug.RandomResizedCrop(16)], [gpuaug.RandomResizedCrop(32)]


def keys(batches):
    return [key for batch in batches for key in batch.sample_keys]


def restarts(caplog):
    return [record for record in caplog.records if "restarts epoch" in record.message]


@pytest.mark.parametrize("settings", [{"shuffle": True}, {"transform": SMALL}])
@pytest.mark.parametrize("steps", [1, 3])
def test_leaving_each_epoch_early_repeats_it_and_warns_once(small, caplog, settings, steps):
    data = load(small, **settings)
    epochs = [keys(islice(data, steps)) for _ in range(4)]
    assert epochs == [epochs[0]] * 4
    assert len(restarts(caplog)) == 1


def test_both_remedies_give_new_batches_and_no_warning(small, caplog):
    data = load(small, shuffle=True)
    told = [data.set_epoch(epoch) or tuple(keys(islice(data, 3))) for epoch in range(3)]
    stream = load(small, shuffle=True, steps_per_epoch=100)
    streamed = [tuple(keys(islice(stream, 3))) for _ in range(3)]
    assert len(set(told)) == len(set(streamed)) == 3
    assert not restarts(caplog)


def test_a_look_at_one_batch_or_a_shortened_validation_is_not_warned_of(small, caplog):
    train, validation = load(small, shuffle=True), load(small)
    for _ in range(3):
        next(iter(train))
        assert len(keys(train)) == 23
        assert len(keys(islice(validation, 3))) == 12
    assert not restarts(caplog)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"masks": gpuaug.RandomPatchMask(4)},
        {"provenance": True},
        {"packing": gpuaug.Packing(2, lambda _: [[0, 1]], lambda s: s[0]), "steps_per_epoch": 2},
    ],
    ids=["plain", "masks", "cooked", "packed"],
)
def test_an_assigned_transform_takes_effect_at_the_next_iterator(small, settings):
    data, fresh = load(small, transform=SMALL, **settings), load(small, transform=LARGE, **settings)
    for batch in data:
        data.transform = LARGE
        assert batch.images.shape[-1] == 16
    assert data.transform is LARGE
    fresh.load_state_dict(data.state_dict())
    for batch, expected in zip(data, fresh, strict=True):
        assert batch.keys() == expected.keys()
        tensors = [name for name in batch if isinstance(batch[name], torch.Tensor)]
        assert all(torch.equal(batch[name], expected[name]) for name in tensors)


def test_a_copy_has_the_assigned_transform(small):
    data = load(small, transform=SMALL)
    data.transform = LARGE
    assert next(iter(pickle.loads(pickle.dumps(data)))).images.shape[-1] == 32


def test_a_transform_that_does_not_fit_is_refused_as_it_is_assigned(small):
    data = load(small, transform=SMALL, masks=gpuaug.RandomPatchMask(4))
    with pytest.raises(gpuaug.SettingsError, match="patch"):
        data.transform = [gpuaug.RandomResizedCrop(2)]
    assert data.transform is SMALL
    assert next(iter(data)).images.shape[-1] == 16
    with pytest.raises(gpuaug.SettingsError, match="image=False"):
        load(small, transform=None, image=False).transform = LARGE


@pytest.mark.parametrize("kind", [gpuaug.Dataset, gpuaug.SyntheticBatches])
@pytest.mark.parametrize("own", [None, abs])
def test_a_subclass_may_use_the_name_transform_after_it_is_built(small, kind, own):
    class Mine(kind):
        def __init__(self):
            super().__init__(small, 4, transform=SMALL, device="cpu")
            self.transform = own

    data = Mine()
    assert data.transform is own
    assert next(iter(data)).images.shape[-1] == 16
    data.dataset.transform = LARGE
    assert next(iter(data)).images.shape[-1] == 32


def test_a_subclass_may_keep_the_transform_before_it_is_built(small):
    class Mine(gpuaug.Dataset):
        def __init__(self, transform):
            self.transform = transform
            super().__init__(small, 4, transform=transform, device="cpu")

    assert next(iter(Mine(LARGE))).images.shape[-1] == 32


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_how_to_go_on_and_the_parent_loses_nothing(small):
    data = load(small)
    batches = iter(data)
    first = keys([next(batches)])
    if not (child := os.fork()):
        status = 1
        try:
            signal.alarm(60)
            with pytest.raises(gpuaug.Error, match="forked"):
                next(batches)
            again = load(small)
            again.load_state_dict(data.state_dict())
            status = len(first + keys(again)) != 23
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert first + keys(batches) == keys(load(small))


def test_it_imports_and_compiles_after_print_was_replaced():
    script = """
import builtins, sys
builtins.print = theirs = lambda *values, **options: None
import gpuaug
from gpuaug.core.native import native
sys.stdout.write(f"{native(lambda x: x + 1)(1)} {builtins.print is theirs}")
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2 True"


def test_a_subclass_keeps_a_function_of_its_own_as_transform(small):
    data = gpuaug.Dataset.__new__(gpuaug.Dataset)
    data.transform = abs
    data.__init__(small, 4, device="cpu")
    assert data.transform is pickle.loads(pickle.dumps(data)).transform is abs


@pytest.mark.parametrize("stand_in", [gpuaug.SyntheticBatches, gpuaug.PlaceholderBatches])
def test_stand_ins_follow_an_assigned_transform(stand_in):
    data = stand_in(None, 2, transform=SMALL, device="cpu")
    batches = iter(data)
    assert data.transform is SMALL
    data.transform = LARGE
    assert next(batches).images.shape[-1] == 16
    assert next(iter(data)).images.shape[-1] == 32
