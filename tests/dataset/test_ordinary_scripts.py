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


def places(batches):
    return [(batch.epoch, batch.step) for batch in batches]


@pytest.mark.parametrize("kind", [gpuaug.Dataset, gpuaug.SyntheticBatches])
@pytest.mark.parametrize("looks", [0, 1])
def test_a_pass_that_is_left_early_ends_its_epoch(small, kind, looks):
    data = kind(small, 4, transform=SMALL, device="cpu")
    for epoch in range(3):
        assert places(islice(data, looks)) == [(epoch, 0)] * looks
        assert places(islice(data, 2)) == [(epoch, 0), (epoch, 1)]


def test_shortened_epochs_are_the_starts_of_whole_ones(small):
    whole, short = load(small, shuffle=True), load(small, shuffle=True)
    assert [keys(islice(short, 3)) for _ in range(3)] == [keys(whole)[:12] for _ in range(3)]


def test_a_loop_of_single_looks_gets_new_batches(small):
    data = load(small)
    assert [next(iter(data)).epoch for _ in range(5)] == [0, 0, 1, 2, 3]


@pytest.mark.parametrize("steps", [1, 3])
def test_set_epoch_decides_after_a_pass_that_was_left_early(small, steps):
    data = load(small)
    for epoch in 0, 0, 0, 4, 4, 1:
        data.set_epoch(epoch)
        assert places(islice(data, steps)) == [(epoch, step) for step in range(steps)]
    assert len(list(islice(data, 2))) == 2
    data.set_epoch(data.epoch)
    assert len(places(data)) == 6


@pytest.mark.parametrize("sets_epoch", [False, True])
def test_a_loaded_state_decides_and_a_look_does_not_move_it(small, sets_epoch):
    data = load(small)
    list(islice(data, 3))
    state = data.state_dict()
    list(islice(data, 2))
    data.load_state_dict(state)
    assert places(islice(data, 1)) == [(0, 3)]
    if sets_epoch:
        data.set_epoch(0)
    assert places(islice(data, 2)) == [(0, 3), (0, 4)]
    assert places(islice(data, 2)) == [(1, 0), (1, 1)]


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
from gpuaug.core.native.decorators import native
sys.stdout.write(f"{native(lambda x: x + 1)(1)} {builtins.print is theirs}")
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2 True"


@pytest.mark.parametrize("stand_in", [gpuaug.SyntheticBatches, gpuaug.PlaceholderBatches])
def test_stand_ins_follow_an_assigned_transform(stand_in):
    data = stand_in(None, 2, transform=SMALL, device="cpu")
    batches = iter(data)
    assert data.transform is SMALL
    data.transform = LARGE
    assert next(batches).images.shape[-1] == 16
    assert next(iter(data)).images.shape[-1] == 32
