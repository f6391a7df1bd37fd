"""DeiT's repeated augmentation."""

import pickle
from collections import Counter, defaultdict
from itertools import chain, islice

import numpy as np
import pytest
import torch

import gpuaug
from gpuaug import Blend, Part, Repeated, Subset, Weighted
from tests.support.blends import named, text_shards, texts
from tests.support.selections import items, on_ranks
from tests.support.shards import TRAIN, keys, load


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return text_shards(tmp_path_factory.mktemp("repeated"), "a", 200, each=25)


@pytest.mark.parametrize("shuffle", ["window", "global", False])
@pytest.mark.parametrize(("ranks", "rows"), [(1, 12), (2, 8), (3, 7), (4, 5), (7, 4)])
def test_copies_share_a_global_batch_on_different_ranks(shards, shuffle, ranks, rows):
    steps = on_ranks(Repeated(shards, 3), ranks, rows, shuffle=shuffle)
    assert len(steps) == len(texts(shards, rows, rank=0, world_size=ranks))
    places = defaultdict(list)
    for step, shares in enumerate(steps):
        for rank, share in enumerate(shares):
            for key in share:
                places[key].append((step, rank))
    assert Counter(map(len, places.values())) == {3: 66, 2: 1}
    straddling = [own for own in places.values() if own[0][0] != own[-1][0]]
    assert len(straddling) < (len(steps) if ranks * rows % 3 else 1)
    assert all(own[-1][0] - own[0][0] == 1 for own in straddling)
    if ranks >= 3:
        assert all(len(set(own)) == len(own) for own in places.values())


def test_each_epoch_takes_a_fresh_third_and_a_fixed_order_gives_them_in_turn(shards):
    data = texts(Repeated(shards), 24)
    first, second = set(keys(data)), set(keys(data))
    assert len(first & second) < 50
    for settings in {"shuffle": False}, {"reshuffle": False}:
        data = texts(Repeated(shards), 24, **settings)
        assert set(keys(chain(data, data, data))) == set(named("a", range(200)))


def test_copies_have_their_own_draws(small):
    (batch,) = load(Repeated(small, 3.0), 23, **TRAIN)
    assert len(set(batch.sample_keys)) == 8
    assert len(torch.unique(batch.images, dim=0)) == 23


@pytest.mark.parametrize("settings", [{}, {"steps_per_epoch": 12}, {"resample": True}])
def test_it_resumes_at_another_world_size(shards, settings):
    source = pickle.loads(pickle.dumps(Repeated(shards, 3)))
    data = texts(source, 24, **settings)
    batches = iter(data)
    list(islice(batches, 3))
    state = data.state_dict()
    rest = [batch.sample_keys for batch in islice(batches, 6)]
    assert Counter(rest[0]) == dict.fromkeys(rest[0], 3)
    resumed = on_ranks(source, 4, 6, state=state, steps=6, **settings)
    assert [list(chain(*shares)) for shares in resumed] == rest
    for other in shards, Repeated(shards, 2):
        with pytest.raises(gpuaug.SettingsError, match="repeated 3 times"):
            texts(other, 24, **settings).load_state_dict(state)


def test_a_rank_keeps_to_few_shards_and_a_batch_has_many(tmp_path):
    shards = text_shards(tmp_path, "a", 1200, each=100)
    (batch, *_) = texts(Repeated(shards), 96, shuffle="window", shuffle_buffer=96)
    assert len({key[:-2] for key in batch.sample_keys}) == 12
    read = keys(texts(Repeated(shards), 8, shuffle="window", rank=5, world_size=12, drop_last=True))
    assert len({key[:-2] for key in read}) <= 5  # A quarter of the line, and not all 12.


def test_it_wraps_every_kind_of_source(shards):
    kept = set(named("a", range(0, 200, 2)))
    mask = np.arange(200) % 2 == 0
    assert Counter(Counter(keys(texts(Repeated(items(60))))).values()) == {3: 20}
    for source in Subset(shards, mask), Blend([Part(Subset(shards, mask), weight=2)]):
        counts = Counter(keys(texts(Repeated(source, 4))))
        assert set(counts) < kept
        assert list(counts.values()) == [4] * 25
    counts = Counter(keys(texts(Repeated(Weighted(shards, mask), 4))))
    assert set(counts) < kept
    assert counts.total() == 200
    assert {count % 4 for count in counts.values()} == {0}
    assert keys(texts(Repeated(shards, 1))) == keys(texts(shards))


def test_what_cannot_work_is_refused(shards):
    for repeats in 0, 2.5, True, "3", 10**6:
        with pytest.raises(gpuaug.SettingsError, match="repeats must be a whole number"):
            Repeated(shards, repeats)
    with pytest.raises(gpuaug.SettingsError, match="Put the Blend in the Repeated"):
        Blend([Repeated(shards), shards])
    for wrapper, argument in (Repeated, 2), (Subset, [0]), (Weighted, [1]):
        with pytest.raises(gpuaug.SettingsError, match="around all the rest"):
            wrapper(Repeated(shards), argument)
