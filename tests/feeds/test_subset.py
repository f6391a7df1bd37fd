"""Subset, alone and with blends, cookers and packing. Also what it shares with Weighted."""

import json
import pickle
from collections import Counter
from itertools import chain, islice

import numpy as np
import pytest
import torch

import gpuaug
from gpuaug import Blend, Part, Repeated, Subset, Weighted
from tests.support.blends import named, stored, text_shards, texts
from tests.support.paths import FIXTURES
from tests.support.references import assert_same
from tests.support.remote import padded_shard
from tests.support.selections import items, on_ranks
from tests.support.shards import TRAIN, keys, load, numbered, picture, samples

MASK = np.random.default_rng(0).random(200) < 0.3
KEPT = named("a", np.flatnonzero(MASK))


@pytest.fixture(scope="module")
def a(tmp_path_factory):
    return text_shards(tmp_path_factory.mktemp("subset"), "a", 200, each=25)


@pytest.fixture(scope="module")
def b(a):
    return text_shards(a.parent, "b", 40)


def flat(steps):
    return [key for shares in steps for key in chain(*shares)]


@pytest.mark.parametrize("in_blend", [False, True])
@pytest.mark.parametrize("ranks", range(1, 8))
def test_each_kept_sample_comes_once_also_across_a_resume(a, ranks, in_blend):
    source = Blend([Subset(a, MASK)]) if in_blend else Subset(a, MASK)
    assert sorted(flat(on_ranks(source, ranks, 4))) == KEPT
    with texts(source, 4, rank=0, world_size=8 - ranks) as data:
        next(iter(data))
        state = data.state_dict()
    before = flat(on_ranks(source, 8 - ranks, 4, steps=1))
    assert sorted(before + flat(on_ranks(source, ranks, 5, state=state))) == KEPT


@pytest.mark.parametrize("shuffle", ["global", "window", lambda epoch, n: np.arange(n)[::-1]])
def test_numbers_may_come_in_any_order(a, shuffle):
    numbers = np.random.default_rng(1).permutation(np.flatnonzero(MASK))
    assert stored(Subset(a, numbers)) == named("a", numbers)
    assert sorted(keys(texts(Subset(a, numbers), shuffle=shuffle))) == KEPT


def test_it_takes_lists_ranges_and_tensors_and_keeps_a_copy():
    mask = np.array([False, True, False, True])
    given = mask, mask.tolist(), torch.tensor(mask), [1, 3], range(1, 4, 2), torch.tensor([1, 3])
    subsets = [Subset(items(4), keep) for keep in given]
    mask[:] = True
    assert [stored(subset) for subset in subsets] == [["1", "3"]] * 6


@pytest.mark.parametrize("in_blend", [False, True])
def test_a_sparse_subset_is_read_a_few_shards_at_a_time(tmp_path, in_blend):
    shards = text_shards(tmp_path, "a", 600, each=20)
    source = Subset(shards, range(599, 0, -5))
    source = Blend([source]) if in_blend else source
    read = keys(texts(source, 1, shuffle="window", shuffle_buffer=96 * 20 if in_blend else 20))
    visited = [int(key[1:]) // 20 for key in read]
    assert len(read) == 120
    assert max(len(set(visited[i : i + 8])) for i in range(120)) <= 6


def test_wrappers_nest_and_each_counts_the_samples_of_the_one_inside(a):
    inner = Subset(a, [50, 7, 199, 3])
    assert stored(Subset(inner, [2, 0])) == named("a", [199, 50])
    assert keys(texts(Weighted(inner, [0, 1, 0, 0]))) == named("a", [7] * 4)
    assert keys(texts(Subset(Weighted(inner, [0, 1, 1, 1]), [3, 0]))) == named("a", [3] * 2)
    twice = Weighted(Weighted(inner, [1, 0, 1, 0]), [0, 1, 1, 1])
    assert keys(texts(twice)) == named("a", [199] * 4)


def test_a_parts_subset_is_taken_of_what_the_part_holds(a):
    assert stored(Part(Subset(a, MASK), subset=(2, 5))) == KEPT[2:5]
    inner = Subset(Part(a, subset=(100, 110)), [9, 1, 0, 4])
    assert stored(inner) == named("a", [109, 101, 100, 104])
    assert stored(Part(inner, subset=("50%", "100%"))) == named("a", [100, 104])


def test_a_blend_keeps_its_weights_inside_a_subset_and_around_one(a, b):
    around = Blend([Part(Subset(a, MASK), weight=1), Part(Subset(b, range(5)), weight=3)])
    both = Blend([Part(a, weight=1), Part(b, weight=3)])
    inside = Subset(both, np.concatenate([MASK, np.arange(40) < 5]))
    for source in around, inside:
        counts = Counter(keys(texts(source, steps_per_epoch=8)))
        assert sorted(counts) == KEPT + named("b", range(5))
        assert [counts[key] for key in named("b", range(5))] == [60] * 5


def test_parts_may_select_from_the_same_source_and_from_others(a):
    blend = Blend([Subset(a, [4]), Subset(items(9), [8, 2]), Subset(a, [150, 1])])
    assert stored(blend) == ["a0004", "8", "2", "a0150", "a0001"]
    assert stored(Subset(blend, [0, 2, 3])) == ["a0004", "2", "a0150"]


def test_cookers_see_the_whole_source_as_their_store_and_its_numbers(a):
    def cook(sample, context):
        return sample["txt"], context.primary["a0000.txt"], sample.subflavors.get("kind")

    settings = {"cookers": [gpuaug.Cooker(cook)], "provenance": True, "shuffle": False}
    subset = Subset(a, [7, 120])
    for source, kind in (subset, None), (Part(subset, subflavors={"kind": "x"}), "x"):
        (batch,) = texts(source, **settings)
        assert batch.samples == [("a0007", "a0000", kind), ("a0120", "a0000", kind)]
        assert [reads[0]["index"] for reads in batch.provenance] == [7, 120]


def test_packs_hold_only_what_is_selected_and_resume(a):
    packing = gpuaug.Packing(10, lambda found: [range(5), range(5, 10)], list)
    for source in Subset(a, MASK), Blend([Weighted(a, MASK)]), Repeated(Subset(a, MASK)):
        data, resumed = (texts(source, 3, packing=packing, steps_per_epoch=3) for _ in range(2))
        packed = {one["txt"] for batch in data for pack in batch.samples for one in pack}
        assert len(packed) > 10
        assert packed <= set(KEPT)
        resumed.load_state_dict(data.state_dict())
        assert keys(resumed) == keys(data)


def test_fillers_and_substitutes_are_kept_samples_too(tmp_path):
    images = [b"broken", *(picture(n) for n in range(1, 8))]
    source = Subset(gpuaug.InMemory(images, range(8)), [0, 6, 7])
    rows = [keys(load(source, 2, on_error="skip", rank=r, world_size=2)) for r in range(2)]
    assert rows == [["6", "6"], ["7", "6"]]


def test_the_first_selected_sample_gives_the_size():
    source = gpuaug.InMemory([picture(0, 8, 8), picture(1, 12, 20)])
    for chosen in Subset(source, [1]), Weighted(source, [0, 1]), Blend([Subset(source, [1])]):
        (batch,) = load(chosen, transform=[])
        assert batch.images.shape[2:] == (12, 20)


def test_a_folder_keeps_its_labels_and_classes(tmp_path):
    for number, name in enumerate("xxyy"):
        (tmp_path / name).mkdir(exist_ok=True)
        picture(number).save(tmp_path / name / f"{number}.jpg")
    source = Repeated(Subset(gpuaug.ImageFolder(tmp_path), [3, 0]), 2)
    assert samples(source) == [("y/3.jpg", 1)] * 2
    assert source.classes == ["x", "y"]
    assert Subset("shards", [0]).classes is None


def test_seek_indexes_are_shared_with_the_whole_source(synthetic, tmp_path):
    settings = TRAIN | {"cache_dir": tmp_path}
    list(load(synthetic, **settings))
    data = load(Subset(synthetic, [3, 12, 13]), **settings)
    assert_same(list(data), list(load(Subset(synthetic, [3, 12, 13]), seek_index=False, **TRAIN)))
    assert data.stats()["seek_decodes"] == 3


@pytest.mark.kernel
def test_the_device_decodes_a_selection(tmp_path, on_kernel):
    shard = padded_shard(tmp_path / "0.tar", range(21))
    source = Repeated(Weighted(Subset(shard, [2, 20]), [0, 1]), 2)
    data = load(source, decode_on="device", **on_kernel)
    assert_same(list(data), list(load(source, decode_on="host", **on_kernel)))
    assert data.stats()["device_decodes"] == 2
    assert samples(source) == numbered([20, 20])


def test_a_state_from_another_selection_is_refused(a, b):
    sources = [
        a,
        Subset(a, MASK),
        Subset(a, np.roll(MASK, 1)),
        Weighted(a, MASK),
        Weighted(a, MASK + 1),
        Blend([Subset(a, MASK), b]),
        Blend([Subset(a, np.roll(MASK, 1)), b]),
    ]
    datasets = [texts(source) for source in sources]
    for data in datasets:
        for other in datasets:
            if other is not data:
                with pytest.raises(gpuaug.SettingsError, match=r"other data or settings.*select"):
                    other.load_state_dict(data.state_dict())
    texts(Subset(a, np.flatnonzero(MASK).tolist())).load_state_dict(datasets[1].state_dict())


def saved_forms(a, b):
    every_third = np.arange(200) % 3 == 0
    weights = np.arange(200) % 7
    return {
        "subset": Subset(a, every_third),
        "weighted": Weighted(a, weights),
        "repeated": Repeated(a, 3),
        "blend": Repeated(Blend([Weighted(a, weights), Subset(b, [30, 2, 11])]), 2),
    }


def test_saved_states_go_on_as_they_did(a, b):
    saved = json.loads((FIXTURES / "state-v1-selected.json").read_text())
    for name, source in saved_forms(a, b).items():
        data = texts(source, 3, seed=5, shuffle_buffer=192)
        data.load_state_dict(saved[name]["state"])
        assert keys(islice(data, 8)) == saved[name]["keys"]


def test_wrappers_and_their_datasets_pickle(a, b):
    for source in saved_forms(a, b).values():
        data = texts(source)
        expected = keys(data), keys(pickle.loads(pickle.dumps(data)))
        copy = texts(pickle.loads(pickle.dumps(source)))
        assert (keys(copy), keys(copy)) == expected


def test_a_repr_names_the_source_without_secrets():
    source = Repeated(Weighted(Subset("https://host/a.tar?token=secret", MASK), np.ones(len(KEPT))))
    inner = f"Subset('https://host/a.tar?***', <{len(KEPT)} of 200 samples>)"
    assert repr(source) == f"Repeated(Weighted({inner}, <{len(KEPT)} weights>), 3)"
    assert repr(Part(Subset(["a", "b"], [0]))) == "Part(Subset(['a', ... 1 more], <1 samples>))"


@pytest.mark.parametrize(
    ("keep", "message"),
    [
        ([], "is empty"),
        ([False, False], "all its 2 booleans are false"),
        ([0.4, 0.2], "Compare scores with a threshold"),
        ([0, 1, 1, 0], "number 0 more than once. Give a mask as booleans"),
        ([3, -1], "not -1"),
        ([[True], [False]], r"not of shape \[2, 1\]"),
        ([[1], [2, 3]], "flat list or array"),
        ({1, 2}, "flat list or array"),
        (["a0001"], "only numbers or booleans"),
        ([True, None], "none missing"),
        (np.ma.masked_array([1, 2], [True, False]), "none missing"),
        (len, "gpuaug.survey"),
        (range(10**30), "the limit is"),
    ],
)
def test_a_wrong_selection_fails_in_the_constructor(keep, message):
    with pytest.raises(gpuaug.SettingsError, match=message):
        Subset("shards", keep)


def test_what_does_not_fit_the_data_or_the_settings_is_refused(a, b):
    for source, settings, message in [
        (Subset(a, MASK[:-1]), {}, "has 199 booleans, but .* has 200 samples"),
        (Subset(a, [5, 200]), {}, "sample number 200, but .* has 200 samples"),
        (Subset(Blend([a, b]), MASK), {}, "has 200 booleans, but .* has 240 samples"),
        (Subset(Blend([a, b]), [230, 1]), {}, r"np.sort\(numbers\)"),
        (Subset(a, MASK), {"resample": True}, "give steps_per_epoch"),
        (Part(a, aux={"x": Subset(b, [0])}), {"collate": list}, "aux 'x'.*Give its source"),
    ]:
        with pytest.raises(gpuaug.SettingsError, match=message):
            len(texts(source, **settings))
