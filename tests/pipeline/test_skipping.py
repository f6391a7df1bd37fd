import pickle

import pytest
import torch

import gpuaug
from tests.support.references import assert_same
from tests.support.shards import load, numbered, photo_shard, samples, write


@pytest.fixture
def flawed(tmp_path):
    return photo_shard(tmp_path / "flawed.tar", range(12), bad={5, 6, 11})


def test_the_error_comes_at_its_batch_and_again_on_retry(flawed):
    iterator = iter(load(flawed, threads=4))
    assert next(iterator).valid.all()
    for _ in range(2):
        with pytest.raises(
            gpuaug.DataError, match=r"flawed.tar: sample '0005' .*on_error"
        ) as caught:
            next(iterator)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.shard, error.key) == (str(flawed), "0005")


def test_a_skipped_row_holds_a_good_picture_and_the_others_stay_put(
    flawed, tmp_path, place, caplog
):
    place = place | {"transform": gpuaug.CenterCrop(8)}
    data = load(flawed, 12, on_error="skip", **place)
    (batch,), (clean,) = data, load(photo_shard(tmp_path / "clean.tar", range(12)), 12, **place)
    assert (~batch.valid).nonzero().flatten().tolist() == [5, 6, 11]
    assert torch.equal(batch.images, clean.images[[0, 1, 2, 3, 4, 7, 7, 7, 8, 9, 10, 0]])
    assert batch.labels.tolist() == [0, 1, 2, 3, 4, 7, 7, 7, 8, 9, 10, 0]
    assert (data.stats()["skipped"], data.stats()["samples"]) == (3, 9)
    assert caplog.text.count("Skipped") == 3


@pytest.mark.parametrize(
    ("wrap", "settings"),
    [
        (lambda path: path, {}),
        (lambda path: path, {"shuffle": True, "steps_per_epoch": 9}),
        (lambda path: path, {"shuffle": "window"}),
        (lambda path: gpuaug.Repeated(path, 3), {"shuffle": True}),
        (lambda path: gpuaug.Weighted(path, [1] * 30), {"shuffle": True}),
        (lambda path: gpuaug.Blend([gpuaug.Part(path, repetitions=2)]), {"shuffle": True}),
    ],
    ids=["stored", "stream", "window", "repeated", "weighted", "blend"],
)
def test_a_substitute_comes_from_outside_its_global_batch(tmp_path, wrap, settings):
    source = wrap(photo_shard(tmp_path / "a.tar", range(30), bad={1, 2, 6, 12, 17, 20, 27, 29}))
    settings |= {"on_error": "skip", "world_size": 2, "threads": 1}
    substitutes = 0
    for step in zip(*(load(source, rank=rank, **settings) for rank in (0, 1)), strict=True):
        labels = torch.cat([batch.labels for batch in step])
        valid = torch.cat([batch.valid for batch in step])
        assert not torch.isin(labels[~valid], labels[valid]).any()
        substitutes += int((~valid).sum())
    assert substitutes


def test_neighbouring_bad_samples_get_different_substitutes(flawed):
    assert [batch.labels.tolist() for batch in load(flawed, on_error="skip")] == [
        [0, 1, 2, 3],
        [4, 9, 10, 7],
        [8, 9, 10, 3],
    ]


def test_skipping_is_the_same_for_any_thread_count(flawed):
    assert_same(*(list(load(flawed, 1, on_error="skip", shuffle=True, threads=n)) for n in (1, 5)))


def test_a_handler_sees_errors_in_order_and_decides(flawed):
    seen = []
    found = samples(flawed, on_error=lambda error: seen.append(error.key) or True)
    assert (seen, len(found)) == (["0005", "0006", "0011"], 9)
    with pytest.raises(gpuaug.DataError, match="0006"):
        samples(flawed, on_error=lambda error: error.key == "0005")


@pytest.mark.parametrize(
    ("bad", "complaint"), [(range(60), "None of"), (range(5, 60), "too many to skip")]
)
def test_a_broken_dataset_raises_even_when_skipping(tmp_path, bad, complaint):
    with pytest.raises(gpuaug.Error, match=complaint):
        samples(photo_shard(tmp_path / "broken.tar", range(60), bad), on_error="skip")


def test_shards_of_bad_samples_are_skipped_unless_they_are_most(tmp_path):
    good = photo_shard(tmp_path / "good.tar", range(3))
    bad = [photo_shard(tmp_path / f"{i}.tar", range(21), bad=range(21)) for i in range(2)]
    assert samples([bad[0], good], on_error="skip") == numbered(range(3))
    with pytest.raises(gpuaug.Error, match="too many to skip"):
        samples([*bad, good], on_error="skip")


def test_many_skipped_samples_are_warned_of_in_totals(tmp_path, caplog):
    shard = photo_shard(tmp_path / "a.tar", range(80), bad=range(1, 80, 2))
    with caplog.at_level("DEBUG", "gpuaug"):
        samples(shard, batch_size=16, on_error="skip")
    warned = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert len(warned) == 21 and warned[-1].startswith("Skipped 32 of 64 samples so far")
    assert caplog.text.count("Skipped: ") == 40


def test_a_few_bad_shards_are_skipped_and_most_are_not(tmp_path):
    good = photo_shard(tmp_path / "good.tar", range(3))
    bad = [write(tmp_path / f"{i}.tar", b"<html>") for i in range(4)]
    assert samples([bad[0], good], on_error="skip") == numbered(range(3))
    with pytest.raises(gpuaug.Error, match="4 of 5 shards"):
        samples([*bad, good], on_error="skip")
