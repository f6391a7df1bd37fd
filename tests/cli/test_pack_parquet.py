"""`gpuaug pack` with parquet files, as Hugging Face and pandas write them."""

import datetime
import json
import sys
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpuaug
from gpuaug.cli import main
from gpuaug.cli.pack import output
from tests.support.shards import encode, load, picture, write
from tests.support.trees import tree

PHOTOS = [encode(picture(n), "PNG" if n == 3 else "JPEG") for n in range(12)]
NAMES = ["tench", "goldfish", "shark"]


def run(*arguments):
    return main(["pack", *map(str, arguments)])


def save(path, columns, names=None, label="label", **options):
    table = pa.table(columns)
    if names:
        features = {"image": {"_type": "Image"}, label: {"names": names, "_type": "ClassLabel"}}
        info = json.dumps({"info": {"features": features}})
        table = table.replace_schema_metadata({"huggingface": info})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)
    return path


def hub_file(path, numbers, labels=None, names=NAMES):
    images = [{"bytes": PHOTOS[n], "path": f"{n}.JPEG"} for n in numbers]
    columns = {"image": images, "label": labels or [n % 3 for n in numbers], "id": list(numbers)}
    return save(path, columns, names, row_group_size=3)


def stored(folder):
    """Each sample's members, in the shards' order."""
    found = {}
    for shard in sorted(folder.glob("*.tar")):
        with tarfile.open(shard) as archive:
            for member in archive:
                key, _, name = member.name.partition(".")
                data = archive.extractfile(member).read()
                found.setdefault(int(key), {})[name] = json.loads(data) if name == "json" else data
    return found


@pytest.fixture
def no_manifest(monkeypatch):
    """Its worker processes take most of a small run's time. Gives the folders that were due one."""
    folders = []
    monkeypatch.setattr(output, "write_manifest", lambda folder: folders.append(folder.name))
    return folders


def test_a_hub_repository_keeps_its_splits_bytes_and_class_names(tmp_path, no_manifest, capsys):
    repo, out = tree(tmp_path / "repo", ["assets/teaser.jpg"]), tmp_path / "out"
    hub_file(repo / "data/train-00000-of-00002.parquet", range(4))
    hub_file(repo / "data/train-00001-of-00002.parquet", range(4, 8))
    hub_file(repo / "data/validation-00000-of-00001-0a1b.parquet", [8, 9])
    hub_file(repo / "data/test-00000-of-00001.parquet", [10, 11], labels=[-1, -1])
    hub_file(repo / ".cache/train.parquet", [0])
    assert run(repo, out, "--samples-per-shard", 4) == 0
    summary = "(test 2, train 8, validation 2) of 3 classes in 4 shards, 2 without a label"
    assert summary in capsys.readouterr().out
    assert json.loads((out / "classes.json").read_text()) == NAMES
    listed = {path.name for path in out.iterdir()}
    assert listed == {".nv-meta", "classes.json", "test", "train", "validation"}
    assert no_manifest == ["test", "train", "validation"]

    order = []
    for members in stored(out / "train").values():
        n = members["json"]["id"]
        document = {"label": n % 3, "id": n, "path": f"{n}.JPEG"}
        image = {"png" if n == 3 else "jpg": PHOTOS[n]}
        assert members == image | {"cls": b"%d" % (n % 3), "json": document}
        order.append(n)
    assert sorted(order) == list(range(8))
    assert sorted(order[:4]) != [0, 1, 2, 3]  # The shuffle crosses the files.

    for split, labels in ("validation", [0, 2]), ("test", [-100, -100]):
        (batch,) = load(gpuaug.open_source(out, split=split), 2)
        assert sorted(batch.labels.tolist()) == labels


def test_the_seed_and_not_the_files_layout_decides_the_shards(tmp_path, no_manifest):
    whole = [hub_file(tmp_path / "whole.parquet", range(12))]
    halves = [hub_file(tmp_path / "a.pq", range(5)), hub_file(tmp_path / "b.pq", range(5, 12))]
    shards = []
    for name, files, seed in ("x", whole, 0), ("y", halves, 0), ("z", whole, 1):
        assert run(*files, tmp_path / name, "--seed", seed, "--split", "a=.75,b=.25") == 0
        assert sorted(s["cls"] for s in stored(tmp_path / name / "b").values()) == [
            b"0",
            b"1",
            b"2",
        ]
        shards.append((tmp_path / name / "a/shard-000000.tar").read_bytes())
    assert shards[0] == shards[1] != shards[2]


def test_other_columns_are_kept(tmp_path, no_manifest):
    columns = {
        "img": PHOTOS[:2],
        "Seg Map": [{"bytes": PHOTOS[3], "path": "m.png"}, None],
        "blob": [b"\1\2", b"\3"],
        "label": [0.5, 2.0],
        "caption": ["süß 猫", None],
        "objects": [{"bbox": [[1.0, 2.0]], "rle": b"abc"}, {"bbox": [], "rle": None}],
        "day": [datetime.date(2020, 1, 2)] * 2,
    }
    assert run(save(tmp_path / "a.parquet", columns), tmp_path / "out", "--label", "none") == 0
    found = stored(tmp_path / "out")
    assert found[0] == {
        "jpg": PHOTOS[0],
        "seg_map.png": PHOTOS[3],
        "blob.bin": b"\1\2",
        "json": {
            "label": 0.5,
            "caption": "süß 猫",
            "objects": {"bbox": [[1.0, 2.0]], "rle": "YWJj"},
            "day": "2020-01-02",
            "Seg Map.path": "m.png",
        },
    }
    assert list(found[1]) == ["jpg", "blob.bin", "json"]


@pytest.mark.parametrize(
    ("column", "values", "options", "labels", "classes"),
    [
        ("label", ["dog", None, "cat"], [], [b"1", None, b"0"], ["cat", "dog"]),
        (
            "label",
            pa.array(["b", "a", "b"]).dictionary_encode(),
            [],
            [b"1", b"0", b"1"],
            ["a", "b"],
        ),
        ("label", ["10", "9", "-1"], [], [b"10", b"9", b"-1"], []),
        ("label", [2.0, float("nan"), 0.0], [], [b"2", None, b"0"], []),
        ("label", ["7.0", " 2", "-100"], [], [b"7", b"2", b"-100"], []),
        ("label", [[0], [1], [5]], [], [b"0", b"1", b"5"], []),
        ("caption", ["a", "b", "c"], [], [None] * 3, []),
        ("label", [1, 2, 3], ["--label", "none"], [None] * 3, []),
        ("fine", [1, 2, 3], ["--label", "fine"], [b"1", b"2", b"3"], []),
        ("labels", [2, 0, -1], [], [b"2", b"0", None], NAMES),
    ],
)
def test_the_class_column(tmp_path, no_manifest, column, values, options, labels, classes):
    names = NAMES if column == "labels" else None
    path = save(tmp_path / "a.parquet", {"image": PHOTOS[:3], column: values}, names, column)
    assert run(path, tmp_path / "out", *options) == 0
    assert [members.get("cls") for _, members in sorted(stored(tmp_path / "out").items())] == labels
    assert json.loads((tmp_path / "out/classes.json").read_text()) == classes


def test_a_row_without_an_image_stops_it_unless_it_is_skipped(tmp_path, no_manifest, capsys):
    path, out = save(tmp_path / "a.parquet", {"image": [PHOTOS[0], None]}), tmp_path / "out"
    assert run(path, out) == 1
    assert "a.parquet: sample 'row 1' has no image" in capsys.readouterr().err
    assert not list(out.iterdir())
    assert run(path, out, "--on-error", "skip", "--samples-per-shard", 1) == 0
    assert list(stored(out)) == [0]


def test_any_share_of_rows_may_be_skipped(tmp_path, no_manifest):
    path = save(tmp_path / "a.parquet", {"jpg": [None] * 30 + PHOTOS[:2]})
    assert run(path, tmp_path / "out", "--on-error", "skip") == 0
    assert sorted(stored(tmp_path / "out")) == [30, 31]


@pytest.mark.parametrize(
    ("first", "second", "splits"),
    [
        ("birds-train", "birds-test", ["train", "test"]),
        ("Birds_Train_0", "BirdsVal", ["train", "val"]),
        ("birds-train-00000-of-00001", "birds-test-00000-of-00001", ["train", "test"]),
        ("easy-00000-of-00001", "hard-00000-of-00001", ["easy", "hard"]),
        ("train/data-00000-of-00001", "test/data-00000-of-00001", ["train", "test"]),
        ("split=train/en/0", "split=test/en/0", ["train", "test"]),
        ("train/train", "test/train", ["train", "test_train"]),
    ],
)
def test_splits_stay_apart_however_they_are_named(tmp_path, no_manifest, first, second, splits):
    for number, name in enumerate([first, second]):
        hub_file(tmp_path / f"in/{name}.parquet", [number])
    assert run(tmp_path / "in", tmp_path / "out") == 0
    for number, split in enumerate(splits):
        assert [one["json"]["id"] for one in stored(tmp_path / "out" / split).values()] == [number]


def test_a_column_may_tell_the_splits(tmp_path, no_manifest):
    columns = {"image": PHOTOS[:3], "set": list("abc"), "split": ["train", "test", "train"]}
    assert run(save(tmp_path / "a.parquet", columns), tmp_path / "out") == 0
    assert [sorted(stored(tmp_path / "out" / name)) for name in ("train", "test")] == [[0, 2], [1]]


def test_half_a_download_is_packed_only_by_its_files(tmp_path, no_manifest, capsys):
    files = [hub_file(tmp_path / f"in/birds-{n}-of-3.parquet", [n]) for n in (0, 2)]
    assert run(tmp_path / "in", tmp_path / "out") == 1
    assert "number 2, but their names say 3" in capsys.readouterr().err
    assert run(*files, tmp_path / "out") == 0


@pytest.mark.parametrize(
    ("other", "complaint"), [("0002.parquet", "but not 1"), ("b.parquet.part", "unfinished")]
)
def test_a_gap_or_an_unfinished_file_is_half_a_download(tmp_path, capsys, other, complaint):
    for name in "0000.parquet", other:
        hub_file(tmp_path / "in" / name, [0])
    assert run(tmp_path / "in", tmp_path / "out") == 1
    assert complaint in capsys.readouterr().err


def test_splits_may_have_dots_in_their_names(tmp_path):
    for number, name in enumerate(["test.easy", "test.hard"]):
        hub_file(tmp_path / f"in/{name}-00000-of-00001.parquet", [number])
    assert run(tmp_path / "in", tmp_path / "out") == 0
    (batch,) = load(gpuaug.open_source(tmp_path / "out", split="test.hard"), 4)
    assert batch.labels.tolist() == [1]


def test_a_split_that_is_packed_later_needs_the_classes_of_training(tmp_path, no_manifest, capsys):
    train = save(tmp_path / "a.parquet", {"image": PHOTOS[:3], "label": ["ant", "bee", "cat"]})
    val = save(tmp_path / "b.parquet", {"image": PHOTOS[:1], "label": ["cat"]})
    assert run(train, tmp_path / "train") == 0
    assert run(val, tmp_path / "val") == 1
    classes = tmp_path / "train/classes.json"
    assert f"Pass --classes {classes}" in capsys.readouterr().err
    assert run(val, tmp_path / "val", "--classes", classes) == 0
    assert stored(tmp_path / "val")[0]["cls"] == b"2"


@pytest.mark.parametrize(("values", "names"), [(["shark", "tench"], None), ([2, 0], NAMES)])
def test_listed_classes_fix_the_numbers(tmp_path, no_manifest, values, names):
    classes = ["cod", "shark", "tench", "goldfish"]
    listed = write(tmp_path / "classes.json", json.dumps(classes).encode("utf-8-sig"))
    path = save(tmp_path / "a.parquet", {"image": PHOTOS[:2], "label": values}, names)
    assert run(path, tmp_path / "out", "--classes", listed) == 0
    assert [stored(tmp_path / "out")[n]["cls"] for n in range(2)] == [b"1", b"2"]
    assert json.loads((tmp_path / "out/classes.json").read_text()) == classes


def test_what_cannot_be_packed_is_named(tmp_path, capsys, monkeypatch):
    def refused(complaint, *arguments):
        assert run(*arguments, tmp_path / "out") == 1
        assert complaint in capsys.readouterr().err

    def file(name, **columns):
        return save(tmp_path / name, columns)

    train = hub_file(tmp_path / "repo/en/train.parquet", [0, 1])
    test = hub_file(tmp_path / "repo/en/test.parquet", [2])
    hub_file(tmp_path / "repo/de/train.parquet", [0])
    refused("in both", tmp_path / "repo")
    refused("--split would mix", train.parent, "--split", "a=.5,b=.5")
    refused("not named for a split", train, test, hub_file(tmp_path / "more.parquet", [3]))
    refused("more than once", train, train)
    refused("no column 'kind'", train, "--label", "kind")
    refused("classes of 'label' differently", train, hub_file(tmp_path / "b", [0], names=["x"]))
    refused("differ in the column 'id'", train, file("c", image=PHOTOS[:1], label=[0]))
    refused("gpuaug.Files", file("d", image=["a.jpg"]))
    refused("only a path", file("e", image=[{"bytes": None, "path": "a.jpg"}]))
    refused("--image COLUMN", file("f", left=PHOTOS[:1], right=PHOTOS[:1]))
    refused("such as 0.5", file("g", image=PHOTOS[:1], score=[0.5]), "--label", "score")
    two = {"image": PHOTOS[:2]}
    refused("--label none", file("h", **two, label=[[0, 1], [1]]))
    refused("--label category", file("i", **two, category=["a", "b"]))
    refused("numbers as text", file("j", **two, label=["10", "unknown"]))
    refused("names in --classes FILE", file("k", **two, label=["cat", "Cat"]))
    refused("numbered 0 to 2", hub_file(tmp_path / "l", [0], labels=[3]))
    refused("neither a folder nor a parquet", write(tmp_path / "m.csv", b"path,label\n0.jpg,1\n"))
    hub_file(tmp_path / "both/0.parquet", [0])
    refused("both in parquet files and as files", tree(tmp_path / "both", ["a/1.jpg"]))
    photos = tree(tmp_path / "photos", ["a/1.jpg"])
    refused("is for parquet", photos, "--image", "x")
    refused("in a column 'x'", photos, "--label", "x")
    test.write_bytes(test.read_bytes()[:-20])
    refused("test.parquet cannot be read as parquet", test)
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    refused("pip install pyarrow", train)


def test_a_table_beside_images_leaves_them_a_folder(tmp_path, no_manifest):
    root = tree(tmp_path / "photos", ["a/1.jpg", "b/2.jpg"])
    save(root / "train.parquet", {"name": ["1.jpg"]})
    assert run(root, tmp_path / "out") == 0
    assert stored(tmp_path / "out")[1]["json"] == {"path": "b/2.jpg"}


def test_a_huge_row_group_is_not_read_whole(tmp_path, no_manifest):
    rng = np.random.default_rng(0)
    images = [b"\xff\xd8\xff" + rng.bytes(50_000) for _ in range(800)]
    pages = {"use_dictionary": False, "write_batch_size": 8, "compression": "none"}
    path = save(tmp_path / "a.parquet", {"image": images}, **pages)
    before = pa.default_memory_pool()
    pool = pa.proxy_memory_pool(before)
    pa.set_memory_pool(pool)
    try:
        assert run(path, tmp_path / "out") == 0
    finally:
        pa.set_memory_pool(before)
    assert 0 < pool.max_memory() < path.stat().st_size / 2
