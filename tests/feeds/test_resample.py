import json
import os
import pickle
from collections import Counter
from itertools import islice

import pytest
import torch
from scipy import stats

import gpuaug
from gpuaug.cli import main
from gpuaug.sources.shards import tar as tar_listing
from tests.support.paths import FIXTURES
from tests.support.remote import manifest, padded_shard
from tests.support.server import Server
from tests.support.shards import TRAIN, keys, load, picture, tar, write


def shards(folder, counts):
    """A sample's label is 1000 times its shard's number, plus its own."""
    members = (
        [(f"{n}.cls", b"%d" % n) for n in range(1000 * i, 1000 * i + count)]
        for i, count in enumerate(counts)
    )
    return [write(folder / f"{i}.tar", tar(files)) for i, files in enumerate(members)]


def drawn(source, batch_size=1, **settings):
    return gpuaug.Dataset(source, batch_size, image=False, resample=True, **settings)


def labels(data, steps):
    return [batch.labels.tolist() for batch in islice(data, steps)]


def draws(data, size, count):
    """Of one lane, in batches of 1."""
    found = [label for (label,) in labels(data, size * count)]
    return [found[start : start + size] for start in range(0, len(found), size)]


@pytest.mark.parametrize("shuffle", [True, False, "global"])
def test_each_draw_gives_a_fixed_number_from_one_shard(tmp_path, shuffle):
    data = drawn(
        shards(tmp_path, [3, 7, 20]), samples_per_shard=7, shuffle=shuffle, shuffle_buffer=4
    )
    found, in_order = draws(data, 7, 60), []
    for draw in found:
        (shard,) = {label // 1000 for label in draw}
        assert sorted(Counter(draw).values()) == ([2, 2, 3] if shard == 0 else [1] * 7)
        count = (3, 7, 20)[shard]
        in_order.append(
            [n % 1000 for n in draw] == [(draw[0] % 1000 + i) % count for i in range(7)]
        )
    assert all(in_order) == (shuffle is False)
    assert len({label for draw in found for label in draw}) == 30


def test_shards_are_drawn_evenly_and_with_replacement_and_empty_ones_never(tmp_path):
    data = drawn(shards(tmp_path, [1, 0, 9, 2, 0]), 96, samples_per_shard=1)
    lanes = torch.tensor(labels(data, 20)) // 1000
    pairs = Counter(zip(lanes[::2].flatten().tolist(), lanes[1::2].flatten().tolist(), strict=True))
    assert set(pairs) == {(a, b) for a in (0, 2, 3) for b in (0, 2, 3)}
    assert stats.chisquare(list(pairs.values())).pvalue > 0.001


@pytest.mark.parametrize("total", [6, 200])
def test_threads_and_the_world_size_change_nothing_and_the_seed_does(tmp_path, total):
    paths, settings = shards(tmp_path, [5, 9, 30]), {"samples_per_shard": 4}
    whole = labels(drawn(paths, total, threads=1, **settings), 9)
    ranks = [drawn(paths, total // 2, rank=r, world_size=2, threads=3, **settings) for r in (0, 1)]
    assert [a + b for a, b in zip(*(labels(rank, 9) for rank in ranks), strict=True)] == whole
    assert labels(drawn(paths, total, seed=1, **settings), 9) != whole


def test_only_a_ranks_due_shards_are_scanned(tmp_path, monkeypatch):
    paths, scanned, original = shards(tmp_path, [2] * 40), set(), tar_listing.list_tar
    by_inode = {path.stat().st_ino: path for path in paths}

    def list_tar(descriptor):
        scanned.add(by_inode[os.fstat(descriptor).st_ino])
        return original(descriptor)

    monkeypatch.setattr(tar_listing, "list_tar", list_tar)
    settings = {"shuffle": "window", "samples_per_shard": 20, "steps_per_epoch": 20}
    data = drawn(paths, 3, rank=1, world_size=4, **settings)
    data.load_state_dict(data.state_dict())
    assert (len(data), scanned) == (20, set())
    read = {paths[label // 1000] for batch in labels(data, 20) for label in batch}
    assert scanned == read
    assert len(read) <= 3


def test_a_manifest_changes_nothing(tmp_path):
    paths = shards(tmp_path, [3, 0, 8])
    before = labels(drawn(paths, 4, samples_per_shard=5), 12)
    assert main(["index", str(tmp_path), "-o", str(tmp_path / "all.gpuaug")]) == 0
    assert labels(drawn(tmp_path / "all.gpuaug", 4, samples_per_shard=5), 12) == before


@pytest.mark.parametrize("listed", [True, False])
def test_remote_shards_give_the_same_batches_in_few_requests(tmp_path, listed):
    (folder := tmp_path / "data").mkdir()
    paths = [padded_shard(folder / f"{i}.tar", range(60 * i, 60 * i + 60)) for i in range(3)]
    if listed:
        manifest(folder)
    settings = {"resample": True, "samples_per_shard": 40, "steps_per_epoch": 40, "shuffle": True}
    with Server(folder) as server:
        names = f"{server.url}/train.gpuaug" if listed else f"{server.url}/{{0..2}}.tar"
        remote = list(load(names, 2, cache_dir=tmp_path / "cache", **settings))
        assert len(server.requests) < 40  # Of 80 samples.
    for ours, theirs in zip(remote, load(paths, 2, **settings), strict=True):
        assert ours.sample_keys == theirs.sample_keys
        assert torch.equal(ours.images, theirs.images)


def test_a_resumed_stream_gives_the_same_pixels_and_masks(small):
    settings = TRAIN | {"resample": True, "samples_per_shard": 3, "steps_per_epoch": 4}
    data = load(small, **settings)
    list(data)
    batches = iter(data)
    next(batches)
    resumed = load(small, **settings)
    resumed.load_state_dict(json.loads(json.dumps(data.state_dict())))
    copy = pickle.loads(pickle.dumps(data))
    rest = list(batches)
    assert [(batch.epoch, batch.step) for batch in rest] == [(1, 1), (1, 2), (1, 3)]
    for ours, theirs in zip(resumed, rest, strict=True):
        assert torch.equal(ours.images, theirs.images)
        assert torch.equal(ours.context_masks[0], theirs.context_masks[0])
    assert keys(copy) == keys(rest)
    assert keys(load(small, start_offset=20, **settings)) == keys(rest)


def test_a_saved_state_goes_on_as_it_did_at_any_batch_size(tmp_path):
    saved = json.loads((FIXTURES / "state-v1-resampled.json").read_text())
    paths = shards(tmp_path, [3, 0, 20, 8])
    for batch_size in 4, 3:
        data = drawn(paths, batch_size, samples_per_shard=5, seed=7)
        data.load_state_dict(saved["state"])
        found = labels(data, 24 // batch_size)
        assert [label for batch in found for label in batch] == saved["labels"]


def test_a_state_of_other_settings_is_refused(tmp_path):
    paths = shards(tmp_path, [5, 5])
    state = drawn(paths, samples_per_shard=5, steps_per_epoch=2).state_dict()
    for other in (
        drawn(paths, samples_per_shard=6, steps_per_epoch=2),
        drawn(paths[::-1], samples_per_shard=5, steps_per_epoch=2),
    ):
        with pytest.raises(gpuaug.SettingsError, match="digest"):
            other.load_state_dict(state)
    with pytest.raises(gpuaug.SettingsError, match="resampled"):
        gpuaug.Dataset(paths, 1, steps_per_epoch=2).load_state_dict(state)


def test_a_cut_shard_raises_when_it_is_due_or_gives_its_whole_samples(tmp_path):
    paths = shards(tmp_path, [4] * 6)
    write(paths[2], paths[2].read_bytes()[: 2 * 1024 + 100])
    skipping = drawn(paths, samples_per_shard=2, on_error="skip")
    found = [label for (label,) in labels(skipping, 80)]
    assert {label for label in found if label // 1000 == 2} == {2000, 2001}
    assert (skipping.stats()["damaged_shards"], skipping.stats()["skipped"]) == (1, 0)

    due = [label // 1000 for label in found].index(2)
    batches = iter(drawn(paths, samples_per_shard=2, prefetch=8))
    assert due
    assert [label for (label,) in labels(batches, due)] == found[:due]
    for _ in range(2):
        with pytest.raises(gpuaug.DataError, match=r"2\.tar: the shard"):
            next(batches)


def test_a_shard_of_bad_samples_is_filled_in_from_others(tmp_path):
    paths = [*shards(tmp_path, [3] * 3), write(tmp_path / "bad.tar", tar([("x.cls", b"?")]))]
    batches = list(islice(drawn(paths, samples_per_shard=18, on_error="skip", seed=1), 180))
    assert 0 < sum(not batch.valid[0] for batch in batches) < 90
    assert "x" not in keys(batches)


def test_shards_without_samples_are_an_error(tmp_path):
    with pytest.raises(gpuaug.Error, match="no samples"):
        next(iter(drawn(shards(tmp_path, [0, 0]))))


def test_it_is_endless_and_so_are_its_stand_ins(small):
    for data in drawn(small), gpuaug.SyntheticBatches(small, 1, resample=True, samples_per_shard=2):
        with pytest.raises(TypeError, match="endless"):
            len(data)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"samples_per_shard": 0}, "samples_per_shard must"),
        ({"samples_per_shard": 5, "resample": False}, "is for resample"),
        ({"reshuffle": False}, "no laps"),
        ({"shuffle": lambda epoch, n: range(n)}, "no laps"),
        ({"decoded_cache_size": "1 GB"}, "Choose one"),
        ({"source": gpuaug.InMemory([picture(0)])}, "draws shards"),
    ],
)
def test_wrong_settings_are_refused(small, settings, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        load(**{"source": small, "resample": True} | settings)
