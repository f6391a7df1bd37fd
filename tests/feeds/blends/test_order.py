"""Which source, and which of its samples, stands at each position."""

import gc
import json
import math
import os
import pickle
from collections import Counter
from itertools import islice

import numpy as np
import psutil
import pytest
import torch

import gpuaug
from gpuaug import Blend, Part
from gpuaug.order.base import Shuffling
from gpuaug.order.blend import BlendOrder
from gpuaug.order.streams import StreamSpec
from tests.support.blends import named, records, stored, text_shards, texts
from tests.support.paths import FIXTURES
from tests.support.server import Server
from tests.support.shards import TRAIN, encode, keys, load, photo_shard, picture
from tests.support.trees import tree

FIXTURE = FIXTURES / "state-v1-blend.json"
SIZES = {"a": 55, "b": 20, "c": 7}


@pytest.fixture(scope="module")
def abc(tmp_path_factory):
    folder = tmp_path_factory.mktemp("abc")
    return [text_shards(folder, name, size) for name, size in SIZES.items()]


@pytest.fixture(scope="module")
def nested(abc):
    """With the shares 0.25, 0.15 and 0.6."""
    inner = Blend([Part(abc[1], weight=1), Part(abc[2], weight=4)])
    return Blend([Part(abc[0], weight=0.5), Part(inner, weight=1.5)])


def of(name, found):
    return [key for key in found if key[0] == name]


def worst_share(sources, weights):
    """The largest error of any source's share in any 1,000 consecutive positions."""
    worst = 0
    for source, weight in weights.items():
        before = np.cumsum(np.append(0, sources == source))
        worst = max(worst, np.abs((before[1000:] - before[:-1000]) / 1000 - weight).max())
    return worst


def in_laps(drawn, size):
    """Whether no sample comes again before all have come."""
    laps = (drawn[first : first + size] for first in range(0, len(drawn), size))
    return all(len(set(lap)) == len(lap) for lap in laps) and len(set(drawn)) <= size


def mixture(seed, layout):
    """2 to 100 sources with weights over three decades, and the first number of each."""
    rng = np.random.default_rng(seed)
    count = [2, 3, 10, 100][seed % 4]
    sizes, weights = rng.integers(1, 6000, count), 10 ** rng.uniform(0, 3, count)
    weights, firsts = weights / weights.sum(), np.cumsum(sizes) - sizes
    rows = zip(firsts.tolist(), sizes.tolist(), weights, strict=True)
    specs = [StreamSpec(first, size, math.ceil(w * 2**48), 1, 100) for first, size, w in rows]
    shuffling = Shuffling(["window", "global", False][seed % 3], seed, buffer=960)
    return BlendOrder(specs, int(sizes.sum()), False, shuffling, 0, layout), firsts, sizes, weights


@pytest.mark.parametrize("layout", [1, 7, 256, 1000, 4096])
def test_any_thousand_positions_have_the_weights_and_no_early_repeat(layout):
    for seed in range(12):
        order, firsts, sizes, weights = mixture(seed, layout)
        numbers = np.array(order.samples(range(20_000)))
        sources = firsts.searchsorted(numbers, "right") - 1
        assert worst_share(sources, dict(enumerate(weights))) <= 0.01
        for source, size in enumerate(sizes):
            assert in_laps(numbers[sources == source].tolist(), size)


def test_a_position_far_into_a_run_needs_no_others():
    order, firsts, _, weights = mixture(3, 256)
    positions = range(10**14, 10**14 + 3000)
    numbers = order.samples(positions)
    assert [order.samples([p])[0] for p in positions[::300]] == numbers[::300]
    assert worst_share(firsts.searchsorted(numbers, "right") - 1, dict(enumerate(weights))) <= 0.01


def test_a_rank_keeps_to_its_own_shards():
    specs = [StreamSpec(first, 400_000, 1, 1, 1000) for first in (0, 400_000)]
    order = BlendOrder(specs, 800_000, False, Shuffling("window"), 0, 512)
    shards = np.array(order.samples(range(512 * 100))).reshape(100, 8, 64) // 1000
    # At random, every rank would read every shard.
    assert sum(len(np.unique(shards[:, rank])) for rank in range(8)) < 2 * len(np.unique(shards))


@pytest.mark.parametrize("stream", [False, True])
def test_nested_weights_and_laps_run_on_through_epochs(nested, stream):
    data = texts(nested, 16, steps_per_epoch=5 if stream else None)
    epochs = [keys(data) for _ in range(25)]
    assert {len(epoch) for epoch in epochs} == {80 if stream else sum(SIZES.values())}
    found = [key for epoch in epochs for key in epoch]
    assert worst_share(np.array([k[0] for k in found]), {"a": 0.25, "b": 0.15, "c": 0.6}) <= 0.01
    for name, size in SIZES.items():
        drawn = of(name, found)
        assert in_laps(drawn, size)
        assert sorted(drawn[:size]) == named(name, range(size))
        assert drawn[:size] != drawn[size : 2 * size]


@pytest.mark.parametrize(("weights", "world"), [((1, 1), 2), ((1, 3), 4), ((1, 7), 8)])
def test_every_rank_gets_the_mixture_even_if_it_has_the_period_of_the_ranks(weights, world):
    specs = [StreamSpec(100 * i, 100, weight, 1, 10) for i, weight in enumerate(weights)]
    order = BlendOrder(specs, 200, False, Shuffling("window"), 0, world)
    from_first = np.array(order.samples(range(world * 20_000))).reshape(-1, world) < 100
    assert np.abs(from_first.mean(0) - weights[0] / sum(weights)).max() < 0.01


def test_threads_and_ranks_change_no_sample_or_pixel(tmp_path):
    shards = [photo_shard(tmp_path / f"{i}.tar", range(20 * i, 20 * i + 9)) for i in range(2)]
    blend = Blend([Part(shards[0], weight=3), Part(shards[1], weight=1)])

    def run(world, threads):
        settings = TRAIN | {"world_size": world, "threads": threads, "steps_per_epoch": 5}
        ranks = [load(blend, 12 // world, rank=rank, **settings) for rank in range(world)]
        batches = [batch for step in zip(*ranks, strict=True) for batch in step]
        return keys(batches), torch.cat([batch.images for batch in batches])

    expected, pixels = run(1, 1)
    for world, threads in (1, 4), (2, 2), (3, 1):
        found, images = run(world, threads)
        assert found == expected
        assert torch.equal(images, pixels)


def test_a_resume_is_exact_also_with_another_batch_size(nested):
    data = texts(nested, 10, steps_per_epoch=math.inf)
    batches = iter(data)
    list(islice(batches, 13))
    state, expected = json.loads(json.dumps(data.state_dict())), keys(islice(batches, 12))
    for size in 10, 24:
        again = texts(pickle.loads(pickle.dumps(nested)), size, steps_per_epoch=math.inf)
        again.load_state_dict(state)
        assert keys(islice(again, 120 // size)) == expected


@pytest.mark.parametrize("steps", [2, 5])
def test_a_source_s_lap_outlasts_the_epoch_in_which_the_batch_size_changed(abc, steps):
    blend = Blend([Part(abc[0], weight=1), Part(abc[1], weight=1)])
    data, again = (texts(blend, size, shuffle_buffer=192) for size in (16, 7))
    found = keys(islice(data, steps))
    again.load_state_dict(data.state_dict())
    for epoch in range(again.epoch, 3):
        again.set_epoch(epoch)
        found += keys(again)
    unbroken = texts(blend, 16, shuffle_buffer=192)
    assert found == keys(unbroken) + keys(unbroken) + keys(unbroken)


def test_a_part_from_a_glob_serves_several_datasets(abc):
    part = Part(abc[1].glob("*.tar"))
    assert sorted(stored(part)) == named("b", range(20))
    assert len(keys(pickle.loads(pickle.dumps(texts(part))))) == 20


def test_each_dataset_s_member_limit_holds_for_folder_and_lmdb_parts(tmp_path):
    folder = gpuaug.ImageFolder(tree(tmp_path / "tree", ["x/a.jpg"]))
    for source in folder, gpuaug.Lmdb.write(tmp_path / "a.mdb", [encode(picture(0))]):
        with pytest.raises(gpuaug.DataError, match="over the limit of 100"):
            list(load(Blend([source]), max_member_bytes=100))
        assert len(keys(load(Blend([source])))) == 1


def test_a_stored_state_goes_on_with_the_stored_samples(nested):
    fixture, data = json.loads(FIXTURE.read_text()), texts(nested, 4, shuffle_buffer=192)
    data.load_state_dict(fixture["state"])
    assert keys(data) == fixture["keys"]


def test_a_state_is_refused_by_other_weights_or_subsets(abc):
    def blend(**options):
        return texts(Blend([Part(abc[0], **{"weight": 1} | options), Part(abc[1], weight=1)]))

    state = blend(subset=(0, 9)).state_dict()
    blend(subset=(0, 9), subflavors={"new": 1}).load_state_dict(state)
    for options in {"subset": (0, 9), "weight": 2}, {"subset": (1, 10)}:
        with pytest.raises(gpuaug.SettingsError, match="other data"):
            blend(**options).load_state_dict(state)


def test_without_weights_an_epoch_has_every_sample_once(abc):
    everything = [key for name, size in SIZES.items() for key in named(name, range(size))]
    blend = Blend([abc[0], Blend(abc[1:])])
    assert stored(blend) == everything
    data = texts(blend, 8)
    first, second = keys(data), keys(data)
    assert sorted(first) == sorted(second) == everything
    assert first != second
    assert {key[0] for key in first[:20]} == set(SIZES)


def test_repetitions_are_exact_and_a_fraction_goes_on_in_the_next_epoch(abc):
    inner = Blend([Part(abc[1], repetitions=0.25), Part(abc[2], repetitions=1.5)])
    data = texts(Blend([Part(abc[0], repetitions=0), Part(inner, repetitions=2)]), 8)
    first, second = keys(data), keys(data)
    assert len(first) == len(second) == 10 + 21
    assert Counter(of("c", first)) == dict.fromkeys(named("c", range(7)), 3)
    assert sorted(of("b", first + second)) == named("b", range(20))


def test_a_weight_of_zero_takes_a_source_out(abc):
    assert stored(Blend([Part(abc[0], weight=0), Part(abc[2], weight=2)])) == named("c", range(7))


@pytest.mark.parametrize(
    ("inner", "outer", "kept"),
    [
        ((8, 23), None, range(8, 23)),
        ((50, None), None, range(50, 55)),
        (("20%", "60%"), None, range(11, 33)),
        ((10, 30), ("50%", None), range(20, 30)),
        (("20%", "100%"), (0, "25%"), range(11, 22)),
    ],
)
def test_subsets(abc, inner, outer, kept):
    blend = Blend([Part(Blend([Part(abc[0], subset=inner)]), subset=outer)])
    assert stored(blend) == sorted(keys(texts(blend))) == named("a", kept)


def test_the_multiplier_shuffles_several_laps_or_none_or_draws_with_replacement(abc):
    def drawn(inner, outer=1):
        part = Part(abc[1], shuffle_over_epochs_multiplier=inner)
        outside = Part(Blend([part]), shuffle_over_epochs_multiplier=outer)
        return keys(texts(outside, 120, steps_per_epoch=5))

    everything = named("b", range(20))
    assert drawn(None, 2) == everything * 30
    together = drawn(2, 3)
    assert sorted(together[:120]) == sorted(everything * 6) != sorted(together[:60] * 2)
    counts = Counter(drawn(-1, 2))
    assert sorted(counts) == everything
    assert 10 < min(counts.values()) < 30 < max(counts.values()) < 50


def test_a_record_knows_its_origin_and_the_outer_subflavor_wins(abc):
    inner = Part(abc[2], subflavors={"kind": "inner", "own": 1}, aux={"more": abc[1]})
    found = records(Blend([Part(Blend([inner]), subflavors={"kind": "outer"}), abc[1]]))
    assert [r.subflavors for r in found] == [{"kind": "outer", "own": 1}] * 7 + [{}] * 20
    assert [r.origin.dataset for r in found] == [str(abc[2])] * 7 + [str(abc[1])] * 20
    assert found[0].origin.aux == {"more": abc[1]}


def test_every_kind_of_source_gives_in_a_blend_what_it_gives_alone(small, tmp_path):
    photos = [encode(picture(n)) for n in range(3)]
    with Server(small) as server:
        sources = [
            small / "small-0.tar",
            f"{server.url}/small-{{1..2}}.tar",
            gpuaug.ImageFolder(tree(tmp_path / "tree", ["x/a.jpg", "y/b.png"])),
            gpuaug.Lmdb.write(tmp_path / "a.mdb", ({"image": p, "label": 7} for p in photos)),
            gpuaug.InMemory(photos, [4, 5, 6]),
            [(photo, 9) for photo in photos],
        ]
        (whole,) = load(Blend(sources), 64, cache_dir=tmp_path / "cache")
        alone = [batch for s in sources for batch in load(s, 64, cache_dir=tmp_path / "other")]
    assert whole.sample_keys == keys(alone)
    for field in "images", "labels":
        assert torch.equal(whole[field], torch.cat([batch[field] for batch in alone]))


@pytest.mark.parametrize("weight", [0, 1e-9])
def test_an_endless_stream_does_not_search_for_its_next_remote_sample(small, tmp_path, weight):
    with Server(small) as server:
        remote = Part(f"{server.url}/small-0.tar", weight=weight)
        blend = Blend([remote, Part(gpuaug.InMemory([encode(picture(0))], [77]), weight=1)])
        with load(blend, steps_per_epoch=math.inf, cache_dir=tmp_path) as data:
            assert next(iter(data)).labels.tolist() == [77] * 4


@pytest.mark.parametrize(("limit", "kept_open"), [(512, 128), (1024, 150)])
def test_many_sources_keep_as_many_shards_open_as_the_process_may(
    tmp_path, monkeypatch, limit, kept_open
):
    blend = Blend([text_shards(tmp_path, f"s{i}_", 3, each=1) for i in range(50)])
    gc.collect()  # Shards that earlier tests left open would count towards the process's limit.
    sysconf = os.sysconf
    monkeypatch.setattr(os, "sysconf", lambda n: limit if n == "SC_OPEN_MAX" else sysconf(n))
    with texts(blend) as data:
        assert len(data) == 3
        for number in range(150):
            data._feed.source.read(number)
        files = [file.path for file in psutil.Process().open_files()]
    assert sum(path.startswith(str(tmp_path)) for path in files) == kept_open


def test_a_bad_sample_is_named_by_its_own_shard(small, tmp_path):
    blend = Blend([small, photo_shard(tmp_path / "bad.tar", range(30, 60), bad={31})])
    with pytest.raises(gpuaug.DataError, match=r"bad\.tar: sample '0031'"):
        list(load(blend))
    assert sum(int(batch.valid.sum()) for batch in load(blend, on_error="skip")) == 23 + 29


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda a: Part(a, weight=-1), "weight must be a finite number"),
        (lambda a: Part(a, repetitions=math.nan), "repetitions must be a finite number"),
        (lambda a: Part(a, weight=1, repetitions=1), "not both"),
        (lambda a: Part(a, subset=(5, 5)), "start before it stops"),
        (lambda a: Part(a, subset=(0.1, 0.5)), "80%"),
        (lambda a: Part(a, subset=(5, "50%")), "two numbers or two percentages"),
        (lambda a: Part(Blend([a, a]), subset=(0, 5)), "must be in percent"),
        (lambda a: Part(a, subflavors=["x"]), "subflavors must be a dict"),
        (lambda a: Part(a, shuffle_over_epochs_multiplier=0), "unless -1 or None"),
        (lambda a: Blend([]), "at least one part"),
        (lambda a: Blend(str(a)), "a list"),
        (lambda a: Blend([(a, 0.5)]), r"Part\(source, weight"),
        (lambda a: Blend([Part(a, weight=1), Part(a, repetitions=1)]), "not some of each"),
        (lambda a: Blend([Part(a, weight=0)]), "cannot all be 0"),
        (lambda a: texts([Part(a, weight=1), Part(a, weight=2)]), r"gpuaug\.Blend\(parts\)"),
        (lambda a: texts(Blend([a / "gone.tar"])), "no such file"),
        (lambda a: texts(Blend([a]), resample=True), "not for a blend"),
        (lambda a: keys(texts(Blend([a]), shuffle=lambda _, n: range(n))), "no function"),
        (lambda a: len(texts(Part(a, subset=(0, 56)))), "exceeds its 55 samples"),
        (lambda a: len(texts(Part(a, weight=1, subset=("0%", "1%")))), "a weight .* no samples"),
    ],
)
def test_wrong_settings_are_named(abc, make, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        make(abc[0])
