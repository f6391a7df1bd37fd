"""shuffle=True mixes shards that are sorted by class, and a state brings its own shuffle."""

import json
import math
from itertools import islice

import numpy as np
import psutil
import pytest
import torch

import gpuaug
from tests.fixtures import make_states
from tests.support.blends import texts
from tests.support.paths import FIXTURES
from tests.support.references import assert_same
from tests.support.remote import manifest, padded_shard
from tests.support.server import Server
from tests.support.shards import keys, load, photo_shard, tar, write

CLASSES, EACH = 12, 100
IN_ORDER = np.arange(CLASSES * EACH) // EACH
MIXED = np.random.default_rng(0).permutation(IN_ORDER)
NARROW = {"shuffle_buffer": 8}  # So that little data is many windows long.


def shards(folder, labels, extension="cls", form=b"%d"):
    folder.mkdir()
    for n, part in enumerate(np.array_split(np.arange(len(labels)), CLASSES)):
        members = [(f"{folder.name}{i}.{extension}", form % labels[i]) for i in part]
        write(folder / f"{n:02d}.tar", tar(members))
    return folder


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("sorting")
    shards(root / "sorted", IN_ORDER)
    shards(root / "mixed", MIXED)
    return root


@pytest.fixture
def too_large(monkeypatch):
    monkeypatch.setattr("gpuaug.feeds.sorting._MAX_SAMPLES", 10)


def shuffle_of(source, **settings):
    return texts(source, **settings).state_dict()["shuffle"]


def classes_in(data):
    return len({label for batch in islice(data, 40) for label in batch.labels.tolist()})


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize(
    ("wrap", "settings"),
    [
        (lambda source: source, {}),
        (lambda source: gpuaug.Blend([source]), {}),
        (lambda source: gpuaug.Subset(source, range(0, 1200, 2)), {}),
        (lambda source: gpuaug.Weighted(source, np.ones(1200)), {}),
        (lambda source: gpuaug.Repeated(source, 2), {}),
        (lambda source: source, {"resample": True}),
    ],
    ids=["plain", "blend", "subset", "weighted", "repeated", "resampled"],
)
def test_a_few_steps_show_all_classes(root, request, wrap, settings, large):
    if large:
        request.getfixturevalue("too_large")
    source = wrap(root / "sorted")
    assert classes_in(texts(source, 3, **NARROW, **settings)) == CLASSES
    assert classes_in(texts(source, 3, shuffle="window", **NARROW, **settings)) <= CLASSES // 2


def test_local_shards_get_the_global_shuffle_with_no_look_at_them(root):
    seen = []
    assert shuffle_of(root / "mixed", label=seen.append) == "global"
    assert (
        shuffle_of(gpuaug.Blend([root / "mixed", root / "sorted"]), label=seen.append) == "global"
    )
    assert not seen
    assert shuffle_of(make_states.SHARD) == "global"
    assert shuffle_of(make_states.SHARD, cache_size="1 MB") == "window"


@pytest.mark.slow
def test_remote_shards_keep_the_window_unless_they_are_sorted(root):
    with Server(root) as server:
        ordered, mixed = (f"{server.url}/{name}/{{00..11}}.tar" for name in ("sorted", "mixed"))
        assert shuffle_of(mixed) == "window"
        assert shuffle_of(ordered, label=None, rank=1, world_size=2) == "global"
        assert keys(islice(texts(ordered), 2)) == keys(islice(texts(root / "sorted"), 2))
        state = texts(gpuaug.Blend([mixed, ordered, root / "mixed"])).state_dict()
    assert (state["shuffle"], state["global_parts"]) == ("window, partly global", [1, 2])


def test_the_look_fetches_a_few_labels_and_no_images(tmp_path):
    padded_shard(tmp_path / "a.tar", range(200), padding=30_000)
    manifest(tmp_path)
    with Server(tmp_path) as server:
        assert shuffle_of(f"{server.url}/train.gpuaug") == "window"
    assert server.sent < 100_000
    assert len(server.requests) < 32


@pytest.mark.usefixtures("too_large")
@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.arange(200) // 100, "global"),
        (np.arange(200) // 4, "global"),
        (np.arange(200) > 160, "global"),
        (np.arange(200) // 25 * 3 + MIXED[:200] % 3, "global"),
        (MIXED[:200] % 2, "window"),
        (MIXED[:200] == 0, "window"),
        (np.arange(200) % 25, "window"),
        (np.zeros(200), "window"),
    ],
    ids=["two", "small", "uneven", "grouped", "two mixed", "uneven mixed", "in turn", "one"],
)
def test_neighbours_are_compared_with_chance(tmp_path, labels, expected):
    folder = shards(tmp_path / "a", labels, "json", b'{"id": %d}')
    assert shuffle_of(folder, label="json:id") == expected
    assert shuffle_of(folder, label=lambda record: json.loads(record["json"])["id"]) == expected


@pytest.mark.usefixtures("too_large")
@pytest.mark.parametrize("resample", [False, True])
def test_a_sorted_part_is_mixed_and_its_state_resumes_without_a_look(root, monkeypatch, resample):
    blend = gpuaug.Blend([root / "mixed", gpuaug.Subset(root / "sorted", range(1, 1200))])
    settings = {"steps_per_epoch": math.inf, "resample": resample, **NARROW}
    saved, resumed = (texts(root / "sorted" if resample else blend, 6, **settings) for _ in "ab")
    batches = iter(saved)
    numbers = [int(key[6:]) for key in keys(islice(batches, 40)) if key.startswith("sorted")]
    assert len(set(IN_ORDER[numbers])) == CLASSES
    monkeypatch.delattr("gpuaug.feeds.sorting.Sorting.is_sorted")
    resumed.load_state_dict(json.loads(json.dumps(saved.state_dict())))
    assert keys(islice(resumed, 5)) == keys(islice(batches, 5))


@pytest.mark.parametrize("case", make_states.CASES)
def test_a_state_of_b937198_resumes_with_the_same_batches_under_the_defaults(case):
    stored = json.loads((FIXTURES / "state-b937198.json").read_text())[case]
    torch.manual_seed(5)
    data = make_states.dataset(case)
    make_states.take(data, 1)
    data.load_state_dict(stored["state"])
    assert data.state_dict() == stored["state"]
    assert make_states.take(data, 12) == stored["keys"]


@pytest.mark.parametrize("fields", [(), "cls"], ids=["in bulk", "by record"])
def test_few_of_many_shards_hold_files_and_all_give_the_right_batches(
    tmp_path, monkeypatch, fields
):
    monkeypatch.setattr("gpuaug.sources.shards.local_shard._MAX_OPEN", 2)
    paths = [photo_shard(tmp_path / f"{n}.tar", range(4 * n, 4 * n + 4)) for n in range(8)]
    settings = {"shuffle": True, "fields": fields, "threads": 1, "cache_dir": tmp_path / "cache"}
    batches = []
    for batch in load(paths, 2, **settings):
        batches.append(batch)
        assert sum(file.path.endswith(".tar") for file in psutil.Process().open_files()) <= 3
    whole = photo_shard(tmp_path / "whole.tar", range(32))
    assert_same(batches, list(load(whole, 2, **settings)))


def test_shards_that_hold_no_files_keep_their_seek_indexes(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuaug.sources.shards.local_shard._MAX_OPEN", 1)
    content = tar([("a.jpg", (FIXTURES / "photo.jpg").read_bytes())])
    paths = [write(tmp_path / f"{n}.tar", content) for n in range(3)]
    settings = {"transform": gpuaug.CenterCrop(16), "threads": 1, "cache_dir": tmp_path / "cache"}
    list(load(paths, shuffle=True, **settings))
    held, *others = (path.read_bytes() for path in (tmp_path / "cache" / "seek").iterdir())
    assert held.strip(b"\0") and others == [held, held]


def test_a_shard_that_goes_in_mid_epoch_is_never_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuaug.sources.shards.local_shard._MAX_OPEN", 1)
    paths = [photo_shard(tmp_path / f"{n}.tar", range(9)) for n in range(3)]
    batches = iter(load(paths, 3, shuffle=True, on_error="skip", threads=1))
    list(islice(batches, 4))
    for path in paths:
        path.unlink()
    with pytest.raises(gpuaug.Error, match="the shard cannot be read"):
        list(batches)
