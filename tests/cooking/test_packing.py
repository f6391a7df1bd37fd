"""Packing: its windows, its state and its errors."""

import json
import pickle
import threading
from collections import Counter
from itertools import islice

import pytest
import torch

import gpuaug
from gpuaug import DataError, Packing, Part, SettingsError
from tests.support.paths import FIXTURES
from tests.support.shards import load
from tests.support.texts import by_length, note_folder, packed, plain, take, texts, two_cookers

STATE = FIXTURES / "state-v1-packed.json"


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("resample", [False, True])
def test_a_buffer_is_a_rank_s_batch_of_the_stream_without_packing(a, rank, resample):
    options = {"rank": rank, "world_size": 2, "resample": resample}
    windows = [b.samples for b in texts(a, 10, steps_per_epoch=20, **options)]
    expected = [[w[place] for place in group] for w in windows for group in by_length(w)]
    for threads, prefetch, rows in (1, 1, 1), (4, 3, 3), (2, 2, 17):
        data, batches = packed(a, rows, threads=threads, prefetch=prefetch, **options), 51 // rows
        assert take(data, batches) == expected[:51]


def test_every_step_resumes_exactly_across_epochs_on_each_rank(a):
    for rank in 0, 1:
        options = {"steps_per_epoch": 4, "rank": rank, "world_size": 2}
        data, states, packs = packed(a, **options), [], []
        for epoch in range(3):
            data.set_epoch(epoch)
            for batch in data:
                states.append(data.state_dict())
                packs += batch.samples
        assert packs == take(packed(a, rank=rank, world_size=2), 12)
        assert {bool(state["packing"]["packs"]) for state in states} == {False, True}
        for step, state in enumerate(states[:-1], 1):
            data.load_state_dict(state)
            assert (data.epoch, take(data, 1)) == (step // 4, packs[2 * step :][:2])
        assert take(pickle.loads(pickle.dumps(data)), 1) == take(data, 1)


def test_a_stored_state_of_version_1_resumes(a):
    stored, data = json.loads(STATE.read_text()), packed(a, rank=1, world_size=2)
    data.load_state_dict(stored["state"])
    assert data.state_dict() == stored["state"]
    assert take(data, 3) == stored["next"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"world_size": 3}, "world_size was 2 and is now 3"),
        ({"rank": 0}, "rank was 1 and is now 0"),
        ({"buffer": 11}, "buffer_size was 10 and is now 11"),
        ({"batch_size": 3}, "batch_size was 2 and is now 3"),
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"packing": None}, "shuffle was 'window, packed'"),
    ],
)
def test_a_state_is_refused_anywhere_else(a, options, message):
    data = packed(a, **({"rank": 1, "world_size": 2} | options))
    before = data.state_dict()
    with pytest.raises(SettingsError, match=message):
        data.load_state_dict(json.loads(STATE.read_text())["state"])
    assert data.state_dict() == before


def test_foreign_damaged_and_regrouped_states_are_refused(a):
    state = json.loads(STATE.read_text())["state"]
    data = packed(a, rank=1, world_size=2, group=lambda samples: by_length(samples)[::-1])
    for wrong, message in [
        (texts(a).state_dict(), "no state from a Dataset with packing"),
        (state | {"packing": state["packing"] | {"version": 2}}, "packing state has version 2"),
        (state | {"packing": state["packing"] | {"window": -1}}, "The state's window"),
    ]:
        with pytest.raises(SettingsError, match=message):
            data.load_state_dict(wrong)
    data.load_state_dict(state)
    with pytest.raises(SettingsError, match="now gives other packs"):
        take(data, 1)


def test_set_epoch_may_only_end_an_epoch_early(a):
    data = packed(a, steps_per_epoch=5)
    packs = take(data, 2)
    with pytest.raises(SettingsError, match=r"set_epoch\(7\) cannot go there"):
        data.set_epoch(7)
    data.set_epoch(1)
    batches = list(data)
    assert [(batch.epoch, batch.step) for batch in batches] == [(1, n) for n in range(5)]
    assert packs + take(batches, 5) == take(packed(a), 7)


def pairs(samples):
    return [range(n, min(n + 2, len(samples))) for n in range(0, len(samples), 2)]


@pytest.mark.parametrize("when", ["cook", "finish", "merge"])
def test_bad_samples_are_left_out_of_their_packs_as_on_error_says(a, tmp_path, when):
    missing = [5, *range(10, 20), 22, 23]  # Part of a pack, a whole buffer and a whole pack.
    notes = note_folder(tmp_path, [n for n in range(55) if n not in missing])
    source = Part(a, subflavors={"kind": "a"}, aux={"notes": notes})
    options = {"batch_size": 1, "group": pairs, "shuffle": False, **two_cookers(when)}
    with pytest.raises(DataError, match=r"a-0.tar: sample 'a005' needs 'n/5.json'"):
        take(packed(source, **options), 3)

    errors, found = [], []
    with packed(source, on_error=lambda e: errors.append(e.key) or True, **options) as data:
        for batch in data:
            assert batch.sample_keys == ["+".join(sample["key"] for sample in batch.samples[0])]
            found += batch.sample_keys[0].split("+") * bool(batch.valid)
            if "a029" in found:
                break
    assert found == [f"a{n:03d}" for n in range(30) if n not in missing]
    assert errors == [f"a{n:03d}" for n in missing]
    assert data.stats()["skipped"] == len(missing)


def test_skipping_resumes_exactly_and_counts_each_sample_once(a, tmp_path):
    notes = note_folder(tmp_path, [n for n in range(55) if n % 4])
    source = Part(a, subflavors={"kind": "a"}, aux={"notes": notes})

    def trace(data, batches):
        return [
            (batch.samples, batch.valid.tolist(), data.state_dict(), data.stats()["skipped"])
            for batch in islice(data, batches)
        ]

    for when in "cook", "merge":
        options = {"on_error": "skip", **two_cookers(when)}
        expected = trace(packed(source, threads=1, **options), 12)
        for step in 1, 4:
            data, (_, _, state, skipped) = packed(source, threads=3, **options), expected[step - 1]
            data.load_state_dict(state)
            assert [(*row, n + skipped) for *row, n in trace(data, 6)] == expected[step:][:6]
        assert expected[-1][-1] > 5


def test_a_dataset_without_a_good_sample_raises_even_when_skipping(a):
    with pytest.raises(gpuaug.Error, match="in a row cannot be read"):
        take(packed(a, buffer=500, cook=lambda sample, context: 1 / 0, on_error="skip"), 1)


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"group": lambda s: 1 / 0}, "group raised ZeroDivision.* 10 samples from 'a000'"),
        ({"group": lambda s: [s]}, "must return lists of places"),
        ({"group": lambda s: None}, "must return lists of places"),
        ({"group": lambda s: [range(9)]}, "has place 9 0 times"),
        ({"group": lambda s: [range(10), [3]]}, "has place 3 2 times"),
        ({"group": lambda s: [range(-1, 10)]}, "has place -1"),
        ({"group": pairs, "merge": lambda s: 1 / 0}, "merge raised ZeroDiv.*'a000' of .*'a001'"),
        ({"merge": lambda s: None}, "merge returned None"),
    ],
)
def test_wrong_packing_functions_are_never_skipped(a, functions, message):
    with pytest.raises(gpuaug.Error, match=message):
        take(packed(a, shuffle=False, on_error="skip", **functions), 1)


def test_a_failure_comes_only_when_its_batch_is_due(a):
    def group(samples):
        return [] if samples[0]["key"] == "a020" else pairs(samples)

    batches = iter(packed(a, 5, group=group, shuffle=False, prefetch=6))
    assert len(take(batches, 2)) == 10
    with pytest.raises(SettingsError, match="from 'a020'"):
        next(batches)


def test_a_pack_s_image_goes_on_to_the_kernels(small):
    packing = Packing(4, pairs, lambda samples: samples[1])
    batch = next(iter(load(small, 4, packing=packing, steps_per_epoch=1)))
    assert torch.equal(batch.images, next(iter(load(small, 8))).images[1::2])
    assert batch.labels.tolist() == [1, 3, 5, 7]


def test_closing_does_not_wait_for_a_buffer(a):
    calls, begun = Counter(), threading.Event()

    def cook(sample, context):
        calls["all"] += 1
        if calls["all"] > 400:
            begun.set()
            threading.Event().wait(0.02)
        return plain(sample, context)

    with packed(a, 150, 400, pairs, cook=cook) as data:
        batches = iter(data)
        next(batches)  # The next batch waits for the second buffer.
        assert begun.wait(10)
    assert calls["all"] < 600


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps_per_epoch": None}, "packing needs steps_per_epoch"),
        ({"start_offset": 5}, "start_offset gives no pack"),
        ({"image": None, "transform": []}, "fixes the size"),
        ({"packing": 10}, "must be a gpuaug.Packing"),
        ({"buffer": 0}, "buffer_size must be"),
        ({"merge": None}, "merge must be a function"),
    ],
)
def test_wrong_settings_fail_at_once(a, options, message):
    with pytest.raises(SettingsError, match=message):
        packed(a, **options)
