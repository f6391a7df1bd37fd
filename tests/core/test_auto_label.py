"""With label="auto", either every sample has a label or none has."""

import json
import pickle

import pytest

import gpuaug
from gpuaug.cli import main
from tests.support.blends import prepare
from tests.support.server import Server
from tests.support.shards import encode, load, picture, samples, tar, write

JPEG = encode(picture(0, 16, 16))
COUNT = 12
BAD = "has no label, though other samples have one"


def shard(path, numbers, labelled):
    members = [(f"{n}.jpg", JPEG) for n in numbers]
    return write(path, tar(members + [(f"{n}.cls", b"%d" % n) for n in numbers if n in labelled]))


def source_of(kind, folder, labelled):
    items = [{"image": JPEG} | ({"label": n} if n in labelled else {}) for n in range(COUNT)]
    paths = [shard(folder / f"{i}.tar", range(4 * i, 4 * i + 4), labelled) for i in range(3)]
    match kind:
        case "shards":
            return paths
        case "manifest":
            assert main(["index", str(folder), "--workers", "1"]) == 0
            return folder / "shards.gpuaug"
        case "blend":
            return gpuaug.Blend(paths)
        case "items":
            return items


def pairs(numbers):
    return sorted((str(n), n) for n in numbers)


@pytest.mark.parametrize("labelled", [range(1, COUNT), [COUNT - 1]], ids=["most", "last"])
@pytest.mark.parametrize("kind", ["shards", "manifest", "blend", "items"])
def test_a_sample_without_a_label_is_bad_wherever_the_labels_are(tmp_path, kind, labelled):
    source = source_of(kind, tmp_path, labelled)
    with pytest.raises(gpuaug.DataError, match=f"sample '0' {BAD}"):
        next(iter(load(source, 1, threads=1, prefetch=1)))
    assert sorted(samples(source, on_error="skip", shuffle=True, threads=3)) == pairs(labelled)


@pytest.mark.parametrize("settings", [{"fields": "jpg"}, {"provenance": True}, {"collate": len}])
def test_also_where_samples_are_read_one_by_one(tmp_path, settings):
    source = source_of("shards", tmp_path, range(4, COUNT))
    assert sorted(samples(source, on_error="skip", **settings)) == pairs(range(4, COUNT))


def test_a_rank_that_gets_no_labelled_sample_refuses_too(tmp_path):
    data = load(source_of("shards", tmp_path, [COUNT - 1]), 2, rank=0, world_size=2)
    for copy in data, pickle.loads(pickle.dumps(data)):
        with pytest.raises(gpuaug.DataError, match=f"sample '0' {BAD}"):
            next(iter(copy))


def test_remote_counted_and_resampled_shards(tmp_path):
    path = shard(tmp_path / "a.tar", range(4), [1, 2, 3])
    write(tmp_path / "a_stats.json", json.dumps({"successes": 4}).encode())
    with Server(tmp_path) as server:
        assert samples(f"{server.url}/a.tar", on_error="skip") == pairs([1, 2, 3])
    drawn = samples(path, resample=True, steps_per_epoch=2, on_error="skip")
    assert sorted(set(drawn)) == pairs([1, 2, 3])


def test_a_field_map_labels_its_part_of_a_blend(tmp_path):
    write(tmp_path / "0.tar", tar([("a.jpg", JPEG), ("a.json", b'{"id": 7}')]))
    prepare(tmp_path, [1], "split_parts: {train: [0.tar]}", 'field_map: {label: "json[id]"}')
    blend = gpuaug.Blend([shard(tmp_path / "1.tar", [0], []), gpuaug.open_source(tmp_path)])
    assert samples(blend, on_error="skip") == [("a", 7)]


@pytest.mark.parametrize("kind", ["shards", "items"])
def test_the_remedies_work_and_unlabelled_data_needs_none(tmp_path, kind):
    source = source_of(kind, tmp_path, range(1, COUNT))
    partly = samples(source, label="optional")
    assert [label for _, label in partly] == [-100, *range(1, COUNT)]
    unlabelled = [(str(n), -100) for n in range(COUNT)]
    assert samples(source, label=None) == samples(source_of(kind, tmp_path, [])) == unlabelled


@pytest.mark.parametrize("first", [0, COUNT - 1])
def test_labels_that_only_a_cooker_knows_of_are_an_error_even_when_skipping(tmp_path, first):
    def cook(sample, _):
        return {"image": JPEG} | ({} if int(sample.key) == first else {"label": 1})

    source, cookers = source_of("shards", tmp_path, []), [gpuaug.Cooker(cook)]
    with pytest.raises(gpuaug.DataError, match=f"sample '{first}' {BAD}.*label=.cls. and on_error"):
        samples(source, cookers=cookers, on_error="skip")
    assert len(samples(source, cookers=cookers, label="cls", on_error="skip")) == COUNT - 1


@pytest.mark.parametrize(
    ("document", "is_refused"),
    [
        ({"label": 3}, True),
        ({"label": "3"}, True),
        ({"y": 3.0}, True),
        ({"x": 0, "y": 256}, False),
        ({"num_classes": 3, "category": "news", "labels": [1]}, False),
    ],
)
def test_a_json_field_that_looks_like_a_label(tmp_path, document, is_refused):
    members = [("a.jpg", JPEG), ("a.json", json.dumps(document).encode())]
    path = write(tmp_path / "a.tar", tar(members))
    assert samples(path, label="optional") == [("a", -100)]
    if is_refused:
        with pytest.raises(gpuaug.SettingsError, match='label="json:'):
            samples(path)
    else:
        assert samples(path) == [("a", -100)]


def test_a_mask_is_not_spelt_out_to_see_whether_it_is_minus_one():
    class Mask:
        shape = 1024, 1024

        def tolist(self):
            raise AssertionError

    class Items(list):
        classes = "road", "sky"

    assert samples(Items([(JPEG, Mask())]), label=None) == [("0", -100)]


def test_a_rare_label_among_many_items_is_an_error_even_when_skipping():
    items = [{"image": JPEG} | ({"label": 1} if n == 101 else {}) for n in range(200)]
    with pytest.raises(gpuaug.DataError, match=BAD):
        samples(items, batch_size=50, on_error="skip")
