"""Epochs, streams, offsets and saved states, through the public API."""

import json
import math
import shutil
from itertools import islice

import numpy as np
import pytest
import torch

import gpuaug
from tests.support.paths import FIXTURES
from tests.support.references import assert_same
from tests.support.shards import TRAIN, keys, load, numbered, photo_shard

ALL = [key for key, _ in numbered(range(23))]
MODES = {
    "window": {"shuffle": "window"},
    "global, dropping": {"shuffle": "global", "drop_last": True},
    "function": {"shuffle": lambda epoch, n: np.random.RandomState(epoch).permutation(n)},
    "stream": {"steps_per_epoch": 4},
    "endless": {"steps_per_epoch": math.inf},
}


def take(data, steps):
    def epochs():
        while True:
            yield from data

    return list(islice(epochs(), steps))


@pytest.mark.parametrize("mode", MODES)
def test_a_state_saved_at_any_step_continues_bit_for_bit(small, mode):
    settings = TRAIN | MODES[mode]
    expected = take(load(small, **settings), 16)
    for steps in range(13):
        saved, resumed = load(small, **settings, prefetch=4), load(small, **settings)
        take(saved, steps)
        text = json.dumps(saved.state_dict(), allow_nan=False)
        assert len(text) < 2000
        iterator = iter(resumed)  # Lightning makes it before it loads.
        resumed.load_state_dict(json.loads(text))
        resumed.set_epoch(resumed.epoch)
        assert_same([next(iterator)], expected[steps : steps + 1])
        resumed.load_state_dict(json.loads(text))
        assert_same(take(resumed, 4), expected[steps : steps + 4])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("steps", [2, 6, 13])
def test_start_offset_joins_the_unbroken_run(small, mode, steps):
    expected = take(load(small, **TRAIN | MODES[mode]), steps + 5)
    offset = len(keys(expected[:steps]))
    assert_same(take(load(small, **TRAIN | MODES[mode], start_offset=offset), 5), expected[steps:])


def test_start_offset_need_not_be_a_whole_batch(small):
    assert keys(load(small, start_offset=23 + 6)) == ALL[6:]


def test_resuming_reads_none_of_the_skipped_samples(small):
    before, read = load(small, shuffle=True), []
    seen = keys(take(before, 3))
    after = load(small, shuffle=True, label=lambda record: read.append(record.key))
    after.load_state_dict(before.state_dict())
    assert sorted(keys(after)) == sorted(read) == sorted(set(ALL) - set(seen))


@pytest.mark.parametrize("seed", range(20))
def test_ranks_take_equal_steps_and_each_good_sample_once_across_a_change_of_world(tmp_path, seed):
    rng = np.random.default_rng(seed)
    ends = np.cumsum([2, *rng.choice([0, 1, 9], rng.integers(0, 4))])
    bad = set(rng.choice(np.arange(1, ends[-1]), ends[-1] // 4, replace=False).tolist())
    for i, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        photo_shard(tmp_path / f"{i}.tar", range(start, end), bad)

    def world():
        batch, size = rng.integers(1, [5, 9]).tolist()
        settings = {"shuffle": ["window", "global"][seed % 2], "on_error": "skip", "threads": 1}
        return [load(tmp_path, batch, rank=r, world_size=size, **settings) for r in range(size)]

    first, second = world(), world()
    batches = [batch for data in first for batch in take(data, len(data) // 2)]
    state = first[0].state_dict()
    assert all(data.state_dict() == state for data in first)
    for data in second:
        data.load_state_dict(state)
    for step in zip(*second, strict=True):
        assert len({len(batch.images) for batch in step}) == 1
        batches += step
    labels = torch.cat([batch.labels[batch.valid] for batch in batches]).tolist()
    assert sorted(labels) == sorted(set(range(ends[-1])) - bad)


def test_batches_carry_their_epoch_and_step(small):
    numbers = [(batch.epoch, batch.step) for batch in take(load(small, 10), 5)]
    assert numbers == [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1)]


def test_without_reshuffling_the_order_stays_and_the_crops_change(small):
    data = load(small, 23, **TRAIN, reshuffle=False)
    (first,), (second,) = list(data), list(data)
    assert first.sample_keys == second.sample_keys != ALL
    assert not torch.equal(first.boxes, second.boxes)


def test_a_function_gives_the_order_and_must_give_a_permutation(small):
    data = load(small, shuffle=lambda epoch, n: torch.arange(n).roll(-epoch - 1))
    assert (keys(data), keys(data)) == (ALL[1:] + ALL[:1], ALL[2:] + ALL[:2])
    for wrong in lambda e, n: [0] * n, lambda e, n: range(n - 1), lambda e, n: None:
        with pytest.raises(gpuaug.SettingsError, match="each whole number from 0 to 22 once"):
            keys(load(small, shuffle=wrong))


def test_a_shuffle_function_that_differs_from_call_to_call_is_refused(small):
    with pytest.raises(gpuaug.SettingsError, match="same order on every call"):
        keys(load(small, shuffle=lambda epoch, n: torch.randperm(n)))


def test_a_state_that_leaves_no_whole_batch_stands_in_the_next_epoch(small):
    before, after = load(small, 4, drop_last=True), load(small, 8, drop_last=True)
    take(before, 4)
    after.load_state_dict(before.state_dict())
    assert after.epoch == next(iter(after)).epoch == 1


def test_set_epoch_may_not_take_a_resumed_run_back(small):
    data = load(small, start_offset=23 + 8)
    with pytest.raises(gpuaug.SettingsError, match="back from epoch 1"):
        data.set_epoch(0)
    data.set_epoch(data.epoch)
    assert keys(data) == ALL[8:]
    data.set_epoch(0)
    assert keys(data) == ALL


def test_a_stream_goes_on_across_iterators_and_set_epoch_seeks_in_it(small):
    data = load(small, 5, steps_per_epoch=3)
    found = keys(islice(data, 1)) + keys(data) + keys(data)
    assert (len(data), found) == (3, (ALL * 2)[:30])
    data.set_epoch(1)
    assert keys(data) == found[15:]


def test_an_endless_stream_has_no_length(small):
    with pytest.raises(TypeError, match="endless"):
        len(load(small, steps_per_epoch=math.inf))


@pytest.mark.parametrize(
    ("other", "complaint"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"shuffle": "global"}, "shuffle was 'window'"),
        ({"shuffle": False}, "shuffle was 'window'"),
        ({"shuffle_buffer": 9}, "shuffle_buffer"),
        ({"reshuffle": False}, "reshuffle"),
        ({"drop_last": True}, "drop_last"),
        ({"steps_per_epoch": 5}, "steps_per_epoch"),
    ],
)
def test_a_state_from_other_settings_is_refused_by_name(small, other, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        load(small, **{"shuffle": True} | other).load_state_dict(
            load(small, shuffle="window").state_dict()
        )


def test_a_state_from_another_function_data_or_version_is_refused(small):
    state = load(small, shuffle=lambda e, n: range(n)).state_dict()
    for source, given, complaint in [
        (small, state, "shuffle was 'function"),
        (small / "small-0.tar", state, "number of samples was 23 and is now 10"),
        ([small / f"small-{i}.tar" for i in (2, 1, 0)], state, "digest"),
        (small, state | {"version": 2}, "Upgrade"),
        (small, {"epoch": 1}, "no state"),
    ]:
        with pytest.raises(gpuaug.SettingsError, match=complaint):
            load(source, shuffle=lambda e, n: range(n)[::-1]).load_state_dict(given)


def test_moving_the_shards_is_no_difference(small, tmp_path):
    before, after = load(small), load(shutil.copytree(small, tmp_path / "moved"))
    take(before, 2)
    after.load_state_dict(before.state_dict())
    assert keys(after) == ALL[8:]


@pytest.mark.parametrize("mode", ["window", "global, dropping", "stream"])
def test_a_version_1_state_continues_as_it_did_when_it_was_saved(mode):
    stored = json.loads((FIXTURES / "state-v1.json").read_text())[mode]
    data = load(FIXTURES / "shard.tar.gz", **TRAIN | MODES[mode] | {"shuffle": True})
    data.load_state_dict(stored["state"])
    batch = next(iter(data))
    assert batch.sample_keys == stored["keys"]
    assert batch.boxes.tolist() == stored["boxes"]
    assert batch.context_masks[0][0].tolist() == stored["context"]
