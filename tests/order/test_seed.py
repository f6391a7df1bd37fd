"""The seed follows torch's, and ranks agree on it."""

import pickle
from contextlib import contextmanager
from itertools import islice

import numpy as np
import pytest
import torch
import torch.distributed as dist

import gpuaug
from gpuaug.order.seed import Seed
from tests.support.references import assert_same
from tests.support.shards import TRAIN, keys, load

SOURCE = gpuaug.InMemory(np.zeros((24, 4, 4, 3), np.uint8))


def build(torch_seed=None, **settings):
    if torch_seed is not None:
        torch.manual_seed(torch_seed)
    return gpuaug.Dataset(SOURCE, 4, image=False, device="cpu", **settings)


def seed_of(data):
    iter(data)
    return data.state_dict()["seed"]


def test_torchs_seed_is_the_default_and_its_generator_is_left_alone(small):
    before = torch.manual_seed(5).get_state()
    assert_same(list(load(small, **TRAIN)), list(load(small, **TRAIN, seed=5)))
    masks = gpuaug.RandomPatchMask(4)
    assert_same(masks.sample(2, 16), masks.sample(2, 16, seed=5))
    assert torch.equal(torch.get_rng_state(), before)


def test_it_may_be_set_after_the_constructor_and_after_a_look():
    data = build(1)
    next(iter(data))
    torch.manual_seed(2)
    assert keys(data) == keys(build(seed=2))


def test_datasets_that_are_built_under_other_seeds_keep_theirs():
    assert list(map(seed_of, [build(3, seed=9), build(1), build(2)])) == [9, 1, 2]


@pytest.mark.parametrize("settings", [{}, {"steps_per_epoch": 2}])
def test_a_run_keeps_its_seed_and_so_does_a_copy(settings):
    data, expected = build(1, **settings), build(seed=1, **settings)
    for epoch in range(3):
        assert keys(data) == keys(expected)
        torch.manual_seed(10 + epoch)
        data = pickle.loads(pickle.dumps(data))


def test_one_dataset_serves_a_sweep_that_starts_each_run_at_epoch_0():
    data = build()
    for seed in 1, 2:
        torch.manual_seed(seed)
        data.set_epoch(0)
        assert keys(data) == keys(build(seed=seed))


@pytest.mark.parametrize("steps", [0, 2])
def test_a_state_brings_its_seed_and_a_refused_one_does_not(steps):
    saved = build(seed=7)
    batches = iter(saved)
    for _ in range(steps):
        next(batches)
    state, resumed = saved.state_dict(), build(1)
    with pytest.raises(gpuaug.SettingsError, match="drop_last"):
        resumed.load_state_dict(state | {"drop_last": True})
    assert seed_of(resumed) == 1
    resumed.load_state_dict(state)
    assert keys(resumed) + keys(resumed) == keys(batches) + keys(saved)


def test_it_is_0_with_any_start_offset_and_where_ranks_cannot_talk(monkeypatch):
    for settings in {"start_offset": 0}, {"start_offset": 4}, {"rank": 1, "world_size": 2}:
        assert seed_of(build(5, **settings)) == 0
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert [seed_of(build(5, **s)) for s in ({}, {"group": [1]}, {"world_size": 1})] == [0, 0, 5]


@pytest.fixture
def rank(monkeypatch):
    """Lets this process be each of two ranks in turn, so that one can never wait for the other."""
    store = dist.HashStore()
    processes = [{"newest": {}, "seed": 100 + n} for n in range(2)]

    @contextmanager
    def acting(number, started=True):
        own = processes[number]
        with monkeypatch.context() as patch:
            patch.setenv("RANK", str(number))
            patch.setenv("WORLD_SIZE", "2")
            patch.setattr("gpuaug.order.seed._PATIENCE_SECONDS", 0.0)
            patch.setattr(dist, "is_initialized", lambda: started)
            patch.setattr(dist, "get_backend", lambda: "gloo")
            patch.setattr(dist.distributed_c10d, "_get_default_store", lambda: store)
            patch.setattr(dist, "get_rank", lambda: number)
            patch.setattr(dist, "get_world_size", lambda: 2)
            patch.setattr(Seed, "_newest", own["newest"])
            torch.manual_seed(own["seed"])
            yield
            own["seed"] = torch.initial_seed()

    return acting


def on_each(rank, work, order=(0, 1), **settings):
    found = [None, None]
    for number in order:
        with rank(number, **settings):
            found[number] = work(number)
    return found


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("grouped", [False, True])
def test_ranks_take_rank_0s_in_each_run_of_a_sweep(rank, order, grouped):
    for seed in 10, 20, 10:
        both = on_each(rank, lambda n, s=seed: build(s + n, group=[n] if grouped else None), order)
        assert on_each(rank, lambda n, both=both: seed_of(both[n]), order) == [seed, seed]


def test_a_rank_that_looks_before_the_others_have_built_theirs_decides(rank):
    assert on_each(rank, lambda n: seed_of(build()), order=(1, 0)) == [101, 101]


def test_a_look_before_the_process_group_has_started_binds_nothing(rank):
    both = on_each(rank, lambda n: build(10 + n), started=False)
    with rank(1, started=False):
        next(iter(both[1]))
    assert on_each(rank, lambda n: seed_of(both[n])) == [10, 10]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("alone", [0, 1])
@pytest.mark.parametrize("looks", [False, True])
def test_ranks_agree_after_one_has_been_seeded_alone(rank, alone, order, looks):
    with rank(alone):
        extra = build(3)
        if looks:
            seed_of(extra)
    for seed in 10, 20:
        both = on_each(rank, lambda n, s=seed: build(s + n))
        assert len(set(on_each(rank, lambda n, both=both: seed_of(both[n]), order))) == 1


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("alone", [0, 1])
def test_a_dataset_that_one_rank_builds_alone_changes_no_run(rank, caplog, alone, order):
    for seed in 10, 20, 30:
        train = on_each(rank, lambda n, s=seed: build(s + n))
        with rank(alone):
            seed_of(build())
        validation = on_each(rank, lambda _: build())
        for both in train, validation:
            assert on_each(rank, lambda n, both=both: seed_of(both[n]), order) == [seed, seed]
    assert not caplog.records  # No rank has waited.


def test_a_spawned_process_follows_its_own_seed_if_it_sets_one(monkeypatch):
    sent = pickle.dumps(build(1))
    monkeypatch.setattr(Seed, "_newest", {})
    monkeypatch.setattr("gpuaug.order.seed._AT_IMPORT", torch.seed())
    assert seed_of(pickle.loads(sent)) == 1
    torch.manual_seed(2)
    assert seed_of(pickle.loads(sent)) == 2


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_ranks_that_are_given_different_seeds_are_refused(rank, order):
    def start(seeds, **settings):
        both = on_each(rank, lambda n: build(seed=seeds[n], **settings), order)
        return on_each(rank, lambda n: seed_of(both[n]), order)

    assert start([1, 1]) + start([2, 2]) == [1, 1, 2, 2]
    assert start([5, 6], shuffle=False) == start([5, 6], world_size=1) == [5, 6]
    with pytest.raises(gpuaug.SettingsError, match="Rank 1 has seed=6, and rank 0 has another"):
        start([5, 6])


@pytest.mark.parametrize("previews", [[2], [1, 1]])
def test_a_rank_that_leaves_an_epoch_alone_is_refused(rank, previews):
    def train(prepare):
        both = on_each(rank, lambda _: build())
        with rank(0):
            for steps in previews:
                keys(islice(both[0], steps))
            iter(both[0])
        on_each(rank, lambda n: prepare(both[n]))
        first, second = on_each(rank, lambda n: keys(both[n]))
        return first + second

    with pytest.raises(gpuaug.SettingsError, match=r"Rank 0 left epoch 0 early.*set_epoch"):
        train(lambda data: None)
    assert len(set(train(lambda data: data.set_epoch(0)))) == 24
    state = build(seed=100).state_dict()
    assert len(set(train(lambda data: data.load_state_dict(state)))) == 24


def test_ranks_may_leave_epochs_together_and_finish_those_of_another_dataset(rank):
    def work(_):
        data = build()
        other = build()
        epochs = [batch.epoch for steps in (1, 2, 2, 3) for batch in islice(data, steps)]
        return epochs, len(keys(other))

    assert on_each(rank, work) == 2 * [([0, 0, 0, 1, 1, 2, 2, 2], 12)]


def test_a_rank_may_outlive_the_store_unless_it_needs_rank_0s_order(rank, monkeypatch):
    def gone():
        raise dist.DistNetworkError("Connection reset by peer")

    with rank(1), monkeypatch.context() as patch:
        patch.setattr(dist.distributed_c10d, "_get_default_store", gone)
        data = build(seed=1)
        assert len(keys(islice(data, 2)) + keys(data)) == 8 + 12
        assert len(keys(build(shuffle=False))) == 12
        with pytest.raises(gpuaug.SettingsError, match="Rank 0 has ended"):
            keys(build())
