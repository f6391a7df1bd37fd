"""The order of a Bucketed: shapes, ranks, epochs, streams, states and other wrappers."""

import json
import pickle
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import gpuaug
from gpuaug import Blend, Bucketed, Part, SettingsError, Subset, Weighted
from tests.support.buckets import (
    BUCKETS,
    assigned,
    counted,
    dataset,
    nearest,
    numbers,
    on_ranks,
    shaped_shards,
    shapes,
)

COUNT = 203
SIZES = shapes(COUNT)
CHOSEN = [nearest(size) for size in SIZES]
IN_BUCKETS = Counter(CHOSEN)
SHUFFLES = [False, "global", "window"]
FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return shaped_shards(tmp_path_factory.mktemp("shaped"), SIZES, shards=5)


@pytest.fixture(scope="module")
def source(shards):
    return Bucketed(shards, BUCKETS, SIZES)


def in_their_buckets(batches):
    return all(CHOSEN[number] == bucket for bucket, own in batches for number in own)


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_an_epoch_has_each_sample_once_in_its_bucket_at_any_world_size(source, shuffle):
    settings = {"shuffle": shuffle, "shuffle_buffer": 40}
    batches, state = on_ranks(source, 6, 1, **settings)
    assert sorted(numbers(batches)) == list(range(COUNT)) and in_their_buckets(batches)
    assert len(batches) == len(dataset(source, 6)) == sum(-(-n // 6) for n in IN_BUCKETS.values())
    assert (state["epoch"], state["position"]) == (1, 0)
    assert on_ranks(source, 2, 3, **settings)[0] == batches
    second, _ = on_ranks(source, 6, 1, state, **settings)
    assert sorted(numbers(second)) == list(range(COUNT))
    assert (second == batches) == (not shuffle)


def test_without_a_shuffle_a_bucket_keeps_the_order_of_its_source(shards):
    order = np.random.default_rng(0).permutation(COUNT)
    batches = assigned(dataset(Subset(Bucketed(shards, BUCKETS, SIZES), order), shuffle=False))
    for bucket in BUCKETS:
        own = numbers(batch for batch in batches if batch[0] == bucket)
        assert own == [number for number in order if CHOSEN[number] == bucket]


@pytest.mark.parametrize("shuffle", ["global", "window"])
def test_the_seed_and_reshuffle_decide_the_order(source, shuffle):
    data = dataset(source, 8, shuffle=shuffle, reshuffle=False)
    first = assigned(data)
    assert assigned(data) == first
    assert assigned(dataset(source, 8, shuffle=shuffle, reshuffle=False, seed=1)) != first


@pytest.mark.parametrize("shuffle", [False, True])
def test_buckets_are_interleaved_evenly_even_if_the_data_is_sorted(shuffle):
    sizes = np.repeat(BUCKETS, [3000, 1500, 400, 30], axis=0)
    batches = assigned(dataset(Bucketed(counted(len(sizes)), BUCKETS, sizes), 3, shuffle=shuffle))
    assert sorted(numbers(batches)) == list(range(len(sizes)))
    for bucket in BUCKETS:
        so_far = np.cumsum([own == bucket for own, _ in batches])
        assert abs(so_far - np.linspace(0, so_far[-1], len(batches))).max() < 2.5


def test_drop_last_drops_each_buckets_short_batch_and_other_samples_in_each_epoch(source):
    data = dataset(source, 16, drop_last=True)
    first, second = assigned(data), assigned(data)
    assert len(first) == len(data) and {len(own) for _, own in first} == {16}
    assert Counter(b for b, _ in first) == +Counter({b: n // 16 for b, n in IN_BUCKETS.items()})
    assert len(set(numbers(first))) == 16 * len(data) and set(numbers(first)) != set(
        numbers(second)
    )
    with pytest.raises(SettingsError, match=f"fullest bucket has {max(IN_BUCKETS.values())}"):
        assigned(dataset(source, 150, drop_last=True))


def test_drop_last_warns_once_of_the_buckets_that_it_never_gives(source, caplog):
    fewest = min(IN_BUCKETS.values())
    for batch_size in fewest, fewest + 1:
        assert not caplog.messages
        with dataset(source, batch_size, drop_last=True) as data:
            next(iter(data))
            next(iter(data))
    (said,) = caplog.messages
    assert f"never gives {fewest} of the {COUNT} samples" in said


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 18))]
)
def test_resuming_at_other_sizes_again_and_again_gives_each_sample_once(source, seed):
    rng = np.random.default_rng(seed)
    drop_last = bool(seed % 2)
    settings = {"shuffle": SHUFFLES[2 - seed % 3], "shuffle_buffer": 30, "drop_last": drop_last}
    state, seen, short = None, [], Counter()
    while not state or not state["epoch"]:
        batch_size, world_size = rng.integers(1, [6, 4]).tolist()
        probe = dataset(source, batch_size * world_size, **settings)
        if state:
            probe.load_state_dict(state)
        steps = min(int(rng.integers(1, 12)), 0 if probe.epoch else len(assigned(probe)))
        if not steps:
            break
        batches, state = on_ranks(source, batch_size, world_size, state, steps, **settings)
        state = json.loads(json.dumps(state))
        assert in_their_buckets(batches) and len(json.dumps(state)) < 600
        short.update(bucket for bucket, own in batches if len(own) < batch_size * world_size)
        seen += numbers(batches)
    assert len(seen) == len(set(seen)) and max(short.values(), default=0) <= (not drop_last)
    left = IN_BUCKETS - Counter(CHOSEN[number] for number in seen)
    assert max(left.values(), default=0) < (batch_size * world_size if drop_last else 1)


@pytest.mark.parametrize("steps_per_epoch", [None, 10])
def test_a_state_or_start_offset_goes_on_with_the_same_batches(source, steps_per_epoch):
    settings = {"shuffle": "window", "steps_per_epoch": steps_per_epoch}
    whole, _ = on_ranks(source, 8, 1, steps=45, **settings)
    _, state = on_ranks(source, 8, 1, steps=37, **settings)
    assert on_ranks(source, 4, 2, state, 8, **settings)[0] == whole[37:]
    later = dataset(source, 8, start_offset=len(numbers(whole[:37])), **settings)
    assert (later.epoch, later.state_dict()["step"]) == (state["epoch"], state["step"])
    assert assigned(later, 8) == whole[37:]


def test_a_start_offset_within_a_batch_passes_over_just_so_many(source):
    passed = numbers(assigned(dataset(source, 8)))[:21]
    rest = numbers(assigned(dataset(source, 8, start_offset=21)))
    assert sorted(passed + rest) == list(range(COUNT))


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_a_stream_has_full_batches_and_whole_laps_through_a_change_of_size(source, shuffle):
    settings = {"shuffle": shuffle, "steps_per_epoch": 7, "shuffle_buffer": 50}
    before, state = on_ranks(source, 8, 1, steps=17, **settings)
    after, state = on_ranks(source, 6, 2, state, 40, **settings)
    assert {len(own) for _, own in before} == {8} and {len(own) for _, own in after} == {12}
    assert divmod(57, 7) == (state["epoch"], state["step"]) and in_their_buckets(before + after)
    for bucket, count in IN_BUCKETS.items():
        own = numbers(batch for batch in before + after if batch[0] == bucket)
        assert abs(len(own) - state["position"] * count / COUNT) < 30
        for start, end in pairwise(range(0, len(own) + 1, count)):
            assert len(set(own[start:end])) == count


def test_set_epoch_jumps_in_a_stream(source):
    whole = assigned(dataset(source, steps_per_epoch=5), 20)
    data = dataset(source, steps_per_epoch=5)
    for epoch in 3, 1:
        data.set_epoch(epoch)
        assert assigned(data) == whole[5 * epoch :][:5]


def test_a_state_from_other_buckets_or_sizes_or_none_is_refused(shards, source):
    state = dataset(source).state_dict()
    plain = gpuaug.Dataset(shards, 4, device="cpu", seed=0)
    one_more = SIZES + (np.arange(COUNT) == 7)[:, None]
    for data, saved, said in [
        (dataset(Bucketed(shards, BUCKETS[:3], SIZES)), state, "digest of the buckets"),
        (dataset(Bucketed(shards, BUCKETS, one_more)), state, "digest of the photos' sizes"),
        (plain, state, "bucketed"),
        (dataset(source), plain.state_dict(), "digest of the buckets was None"),
        (dataset(source), state | {"changes": [[1, 4]]}, "position in the state's changes"),
        (dataset(source), state | {"changes": [[0, 0]]}, "batch size in the state's changes"),
        (dataset(source), state | {"changes": None}, "pairs"),
    ]:
        with pytest.raises(SettingsError, match=said):
            data.load_state_dict(saved)
    dataset(Bucketed(shards, BUCKETS)).load_state_dict(state)  # The headers say the same.


def test_stored_states_go_on_with_their_batches():
    from tests.fixtures import make_bucket_states as made

    for case, stored in json.loads((FIXTURES / "state-v1-bucketed.json").read_text()).items():
        data = made.resumed(case, stored["state"])
        assert data.state_dict() == stored["state"]
        assert [own for _, own in assigned(data, len(stored["numbers"]))] == stored["numbers"]


@pytest.mark.slow
def test_a_bucketed_and_its_dataset_pickle(source):
    assert b"gpuaug.feeds" not in pickle.dumps(source)
    data = dataset(pickle.loads(pickle.dumps(source)))
    assigned(data, 3)
    assert assigned(pickle.loads(pickle.dumps(data))) == assigned(dataset(source))[3:]
    assert repr(source).endswith(", <4 buckets>, sizes=<203 sizes>)")


@pytest.mark.parametrize("shuffle", ["global", "window"])
def test_a_subset_may_be_inside_or_outside(shards, source, shuffle):
    keep = np.arange(COUNT) % 3 > 0
    inside = dataset(Bucketed(Subset(shards, keep), BUCKETS, SIZES[keep]), shuffle=shuffle)
    outside = dataset(Subset(source, keep), shuffle=shuffle)
    assert inside.state_dict() == outside.state_dict()
    batches = assigned(inside)
    assert batches == assigned(outside) and in_their_buckets(batches)
    assert sorted(numbers(batches)) == np.flatnonzero(keep).tolist()


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.slow
def test_a_weighted_draws_by_weight_in_epochs_of_the_usual_length(source, shuffle):
    weights = np.array([0, 1, 3])[np.arange(COUNT) % 3] * [1 + 2 * (b == (16, 32)) for b in CHOSEN]
    data = dataset(Weighted(source, weights), 50, shuffle=shuffle)
    epochs = [assigned(data) for _ in range(12)]
    assert all(len(numbers(batches)) == COUNT and in_their_buckets(batches) for batches in epochs)
    drawn = np.bincount([n for batches in epochs for n in numbers(batches)], minlength=COUNT)
    for weight in set(weights):
        wanted = 12 * COUNT * weights[weights == weight].sum() / weights.sum()
        assert abs(drawn[weights == weight].sum() - wanted) <= 4 * wanted**0.5


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.slow
def test_a_blend_may_be_inside_or_outside_and_has_its_repetitions(shards, source, shuffle):
    other, sizes = counted(20), shapes(20, seed=1)
    inside = Bucketed(Blend([shards, Part(other, repetitions=2)]), BUCKETS, [*SIZES, *sizes])
    outside = Blend([source, Part(Bucketed(other, BUCKETS, sizes), repetitions=2)])
    settings = {"shuffle": shuffle, "label": None}
    batches = assigned(dataset(inside, 8, **settings))
    assert batches == assigned(dataset(outside, 8, **settings))
    assert np.bincount(numbers(batches)).tolist() == [1] * COUNT + [2] * 20
    chosen = CHOSEN + [nearest(size) for size in sizes]
    assert all(chosen[number] == bucket for bucket, own in batches for number in own)


@pytest.mark.slow
def test_a_weighted_blend_keeps_its_shares_and_runs_on_at_another_batch_size(source):
    blend = Blend(
        [Part(source, weight=1), Part(Bucketed(counted(9), BUCKETS, SIZES[:9]), weight=3)]
    )
    state, seen = None, []
    for batch_size in 8, 5, 16, 7, 9:
        batches, state = on_ranks(blend, batch_size, 1, state, shuffle="window", label=None)
        seen += [number for number in numbers(batches) if number < COUNT]
    assert abs(len(seen) - 5 * (COUNT + 9) / 4) < 6
    for bucket, count in IN_BUCKETS.items():
        counts = Counter(number for number in seen if CHOSEN[number] == bucket)
        assert len(counts) == count and max(counts.values()) <= 2


def test_what_is_senseless_is_refused_at_once(shards, source):
    other = Bucketed(shards, BUCKETS[:2])
    packing = gpuaug.Packing(4, lambda samples: [[0]], len)
    for given, settings, said in [
        (source, {"resample": True}, "give steps_per_epoch"),
        (source, {"shuffle": lambda epoch, n: range(n)}, "a Subset with the samples' numbers"),
        (source, {"packing": packing, "steps_per_epoch": 2}, "packing"),
        (gpuaug.Repeated(source), {}, "repetitions=3"),
        (Blend([source, shards]), {}, "same buckets"),
        (Blend([source, other]), {}, "same buckets"),
        (Part(source, shuffle_over_epochs_multiplier=-1), {}, "use gpuaug.Weighted"),
    ]:
        with pytest.raises(SettingsError, match=said):
            dataset(given, **settings)
    with pytest.raises(SettingsError, match="cannot hold another"):
        Bucketed(Subset(source, [0]), BUCKETS)
    thrice = dataset(Bucketed(Part(shards, repetitions=3), BUCKETS, SIZES), 64)
    assert np.bincount(numbers(assigned(thrice))).tolist() == [3] * COUNT
