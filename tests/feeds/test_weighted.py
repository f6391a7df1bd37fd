"""Weighted, alone and with blends."""

from collections import Counter
from itertools import chain, islice

import numpy as np
import pytest
import torch

import gpuaug
from gpuaug import Blend, Part, Subset, Weighted
from gpuaug.order.selection import CumulativeWeights
from tests.support.blends import named, stored, text_shards, texts
from tests.support.selections import items, on_ranks
from tests.support.shards import keys

WEIGHTS = np.array([0, 1, 2, 3, 10])[np.random.default_rng(0).integers(5, size=200)]


@pytest.fixture(scope="module")
def a(tmp_path_factory):
    return text_shards(tmp_path_factory.mktemp("weighted"), "a", 200, each=25)


@pytest.fixture(scope="module")
def b(a):
    return text_shards(a.parent, "b", 40)


def chi_squared(found, names, weights):
    """For each degree of freedom, so about 1. Samples without weight must not come at all."""
    counts = Counter(found)
    observed = np.array([counts[name] for name in names])
    expected = len(found) * weights / weights.sum()
    drawn = weights > 0
    assert observed[drawn].sum() == len(found)
    return ((observed - expected)[drawn] ** 2 / expected[drawn]).mean()


@pytest.mark.parametrize("in_blend", [False, True])
@pytest.mark.parametrize("shuffle", ["window", "global", False])
def test_shares_match_the_weights(a, shuffle, in_blend):
    source = Blend([Weighted(a, WEIGHTS)]) if in_blend else Weighted(a, WEIGHTS)
    assert len(texts(source, 1)) == 200
    found = keys(texts(source, 1000, shuffle=shuffle, steps_per_epoch=4, label=None))
    names = named("a", range(200))
    assert chi_squared(found, names, WEIGHTS) < 1.35
    assert chi_squared(found, names, np.minimum(WEIGHTS, 6)) > 1.35


def test_draws_are_with_replacement_and_differ_by_epoch_and_seed():
    source = Weighted(items(1000), torch.ones(1000))
    data = texts(source, 1000)
    epochs = [set(keys(data)), set(keys(data)), set(keys(texts(source, 1000, seed=1)))]
    assert all(590 < len(epoch) < 675 for epoch in epochs)  # 1 - 1 / e of them.
    assert 200 < len(set.intersection(*epochs)) < 305
    fixed = texts(source, 1000, reshuffle=False)
    assert keys(fixed) == keys(fixed)


def test_without_a_shuffle_the_draws_come_in_stored_order(a):
    found = stored(Weighted(a, WEIGHTS))
    assert found == sorted(found)


def test_a_lane_keeps_to_few_shards_and_copies_of_a_heavy_sample_are_spread(tmp_path):
    shards = text_shards(tmp_path, "a", 1000, each=50)
    read = keys(texts(Weighted(shards, np.ones(1000)), 1, shuffle="window", shuffle_buffer=10))
    assert np.count_nonzero(np.diff([int(key[1:]) // 50 for key in read])) < 200
    read = keys(
        texts(Weighted(shards, np.arange(1000) % 50 == 0), 4, shuffle="window", shuffle_buffer=10)
    )
    assert len(set(read[:100])) > 15  # Of the 20 that have a weight.


@pytest.mark.parametrize("settings", [{}, {"steps_per_epoch": 20}])
def test_it_resumes_at_another_world_size(a, b, settings):
    for source in Weighted(a, WEIGHTS), Blend([Weighted(a, WEIGHTS), b]):
        data = texts(source, 21, **settings)
        data.set_epoch(2)
        batches = iter(data)
        list(islice(batches, 3))
        state = data.state_dict()
        resumed = on_ranks(source, 7, 3, state=state, **settings)
        assert [list(chain(*shares)) for shares in resumed] == [b.sample_keys for b in batches]


def test_weights_reach_across_the_parts_of_a_blend_or_stay_within_one(a, b):
    names = named("a", range(200)) + named("b", range(40))
    across = np.concatenate([WEIGHTS, np.full(40, 30)])
    within = np.concatenate([WEIGHTS / WEIGHTS.sum(), np.full(40, 3 / 40)])
    for source, weights in [
        (Weighted(Blend([a, b]), across), across),
        (Blend([Part(Weighted(a, WEIGHTS), weight=1), Part(b, weight=3)]), within),
    ]:
        assert len(texts(source, 1)) == 240
        assert chi_squared(keys(texts(source, 1000, steps_per_epoch=3)), names, weights) < 1.35
    assert set(keys(texts(Weighted(Blend([a, b]), np.arange(240) == 239)))) == {"b0039"}


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_only_the_ratios_of_weights_matter(scale):
    source = items(200)
    assert keys(texts(Weighted(source, WEIGHTS * scale))) == keys(texts(Weighted(source, WEIGHTS)))


@pytest.mark.parametrize("size", [3, 64, 129, 1000])
def test_no_point_on_the_line_draws_a_weight_of_zero(size):
    weights = np.zeros(size, np.float32)
    weights[1:-1:3] = np.random.default_rng(size).random(len(weights[1:-1:3])) ** 20
    edges = weights.cumsum(dtype=np.float64) / weights.sum(dtype=np.float64)
    shares = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, 1), [0, 1]])
    assert weights[CumulativeWeights(weights).draw(shares)].all()


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -2, 3], r"weights\[1\] is -2"),
        ([1, 2, float("nan")], r"weights\[2\] is nan"),
        ([float("inf"), 1], r"weights\[0\] is inf"),
        ([0, 0], "All 2 weights are 0"),
        ([], "is empty"),
        (2.0, "flat list or array, not 2.0"),
        ([1, None], "none missing"),
    ],
)
def test_wrong_weights_fail_in_the_constructor(weights, message):
    with pytest.raises(gpuaug.SettingsError, match=message):
        Weighted("shards", weights)


def test_what_does_not_fit_the_data_is_refused(a, b):
    nothing_to_draw = Subset(Weighted(a, WEIGHTS), WEIGHTS == 0)
    for source, message in [
        (Weighted(a, [1, 2]), "has 2 weights, but .* has 200 samples"),
        (nothing_to_draw, "all samples that are kept have a weight of 0"),
        (Blend([nothing_to_draw, b]), "all samples that are kept have a weight of 0"),
        (Weighted(Blend([Part(a, weight=2), b]), np.ones(240)), "weights or repetitions of its"),
    ]:
        with pytest.raises(gpuaug.SettingsError, match=message):
            len(texts(source))
