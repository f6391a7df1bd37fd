import json

import pytest
import webdataset

import gpuaug
from gpuaug.cli import main, pack
from gpuaug.sources.shards import tar
from tests.support.shards import keys, load
from tests.support.trees import AWKWARD, tree

CLASSES = ["10", "9", "Zebra", "ant", "crème brûlée"]
EXPECTED = sorted((name, CLASSES.index(name.partition("/")[0])) for name in AWKWARD)


def run(*arguments):
    return main(["pack", *map(str, arguments)])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    root, out = tree(tmp_path_factory.mktemp("tree"), AWKWARD), tmp_path_factory.mktemp("out")
    assert run(root, out, "--samples-per-shard", 4) == 0
    return root, out, sorted(map(str, out.glob("*.tar")))


def test_webdataset_reads_every_file_once_and_shuffled(packed):
    root, out, shards = packed
    found = []
    for sample in webdataset.WebDataset(shards, shardshuffle=False):
        name = json.loads(sample["json"])["path"]
        (image,) = (sample[kind] for kind in ("jpg", "png", "bmp") if kind in sample)
        assert image == (root / name).read_bytes()
        found.append((name, int(sample["cls"])))
    assert len(shards) == 3
    assert sorted(found) == EXPECTED
    assert [label for _, label in found] != [label for _, label in EXPECTED]
    assert json.loads((out / "classes.json").read_text()) == CLASSES


@pytest.mark.parametrize("indexed", [True, False])
def test_dali_reads_every_file_once(packed, indexed):
    dali = pytest.importorskip("nvidia.dali")
    root, _, shards = packed
    indexes = {"index_paths": [shard[:-3] + "idx" for shard in shards]} if indexed else {}
    pipeline = dali.Pipeline(len(AWKWARD), num_threads=1, device_id=None)
    with pipeline:
        members = {"ext": ["jpg;png;bmp", "cls"], "missing_component_behavior": "error"}
        pipeline.set_outputs(*dali.fn.readers.webdataset(paths=shards, **members, **indexes))
    images, labels = pipeline.run()
    found = [(images.at(i).tobytes(), int(labels.at(i).tobytes())) for i in range(len(AWKWARD))]
    assert sorted(found) == sorted(((root / name).read_bytes(), n) for name, n in EXPECTED)


def test_a_dataset_reads_the_shards_without_scanning(packed, monkeypatch):
    monkeypatch.delattr(tar, "list_tar")
    (batch,) = load(packed[1], 16, fields="json")
    names = [document["path"] for document in batch.fields["json"]]
    assert sorted(zip(names, batch.labels.tolist(), strict=True)) == EXPECTED


def test_the_seed_alone_decides_the_shards(packed, tmp_path):
    root, out, _ = packed
    for seed in 0, 1:
        assert run(root, tmp_path / f"{seed}", "--samples-per-shard", 4, "--seed", seed) == 0
    first = [contents(folder)["shard-000000.tar"] for folder in (out, *sorted(tmp_path.iterdir()))]
    assert first[0] == first[1] != first[2]


def test_nothing_is_overwritten(packed, capsys):
    root, out, shards = packed
    before = contents(out)
    for target, complaint in (out, "already holds"), (shards[0], "a file"), (root / "x", "a class"):
        assert run(root, target) == 1
        assert complaint in capsys.readouterr().err
    assert contents(out) == before
    assert not (root / "x").exists()


def test_a_bad_file_stops_it_and_leaves_nothing_unless_it_is_skipped(tmp_path, capsys, caplog):
    root, out = tree(tmp_path / "tree", AWKWARD), tmp_path / "out"
    (root / "ant" / "empty.jpg").touch()
    assert run(root, out, "--samples-per-shard", 1) == 1
    assert "'ant/empty.jpg' is an empty file" in capsys.readouterr().err
    assert not contents(out)
    assert run(root, out, "--on-error", "skip", "--samples-per-shard", 1) == 0
    assert "in 10 shards, 1 skipped" in capsys.readouterr().out
    assert "ant/empty.jpg" in caplog.text
    assert len(gpuaug.Dataset(out, 1)) == len(AWKWARD)


def test_no_shard_shows_before_all_are_written(packed, tmp_path, monkeypatch):
    def interrupt(folder):
        assert list(folder.glob("*.tar"))
        assert not list(tmp_path.glob("*.tar"))
        raise KeyboardInterrupt

    monkeypatch.setattr(pack.output, "write_manifest", interrupt)
    assert run(packed[0], tmp_path) == 130
    assert not contents(tmp_path)


def test_splits_divide_every_class_and_share_no_file(tmp_path, capsys):
    sizes = {"a": 20, "b": 10, "c": 10}
    names = [f"{folder}/{n}.jpg" for folder, size in sizes.items() for n in range(size)]
    root, out = tree(tmp_path / "tree", names), tmp_path / "out"
    assert run(root, out, "--split", "train=0.7, val=0.2,test=.1", "--samples-per-shard", 9) == 0
    assert "40 samples (train 28, val 8, test 4) of 3 classes in 6" in capsys.readouterr().out
    found = []
    for split, tenths in ("train", 7), ("val", 2), ("test", 1):
        (batch,) = load(gpuaug.open_source(out, split=split), 40, fields="json")
        assert batch.labels.bincount().tolist() == [2 * tenths, tenths, tenths]
        assert batch.sample_keys == keys(load(out / split))
        found += [document["path"] for document in batch.fields["json"]]
    assert sorted(found) == sorted(names)
    assert main(["inspect", str(out)]) == 1
    assert "--split" in capsys.readouterr().err


@pytest.mark.parametrize("shares", ["train=0.8,val=0.1", "a=.5,a=.5", "a=1,b=0", "../a=1", "0.9"])
def test_wrong_shares_are_refused(packed, tmp_path, shares):
    with pytest.raises(SystemExit, match="2"):
        run(packed[0], tmp_path, "--split", shares)


def test_a_split_may_not_be_empty(packed, tmp_path, capsys):
    assert run(packed[0], tmp_path, "--split", "train=0.99,val=0.01") == 1
    assert "10 images leave none for val" in capsys.readouterr().err


@pytest.fixture
def no_manifest(monkeypatch):
    monkeypatch.setattr(pack.output, "write_manifest", lambda folder: None)


def labels_by_path(folder):
    (batch,) = load(folder, 16, fields="json")
    paths = [document["path"] for document in batch.fields["json"]]
    return dict(zip(paths, batch.labels.tolist(), strict=True))


def test_folders_of_splits_stay_apart_and_share_the_classes(tmp_path, no_manifest, capsys):
    names = ["train/a/1.jpg", "train/b/2.jpg", "val/b/3.jpg", "test/4.jpg"]
    root, out = tree(tmp_path / "tree", names), tmp_path / "out"
    assert run(root, out) == 0
    assert labels_by_path(out / "train") == {"a/1.jpg": 0, "b/2.jpg": 1}
    assert labels_by_path(out / "val") == {"b/3.jpg": 1}
    assert labels_by_path(out / "test") == {"4.jpg": -100}

    assert run(root / "val", tmp_path / "val") == 1
    assert "the same --classes FILE" in capsys.readouterr().err
    assert run(root / "val", tmp_path / "val", "--classes", out / "classes.json") == 0
    assert labels_by_path(tmp_path / "val") == {"b/3.jpg": 1}
    assert run(tree(root, ["more/5.jpg"]), tmp_path / "again") == 1
    assert "'more' is not named for one" in capsys.readouterr().err


def test_images_beside_a_folder_are_packed_only_without_labels(tmp_path, no_manifest, capsys):
    root, out = tree(tmp_path / "tree", ["1.jpg", "more/2.jpg"]), tmp_path / "out"
    assert run(root, out) == 1
    assert "pass --label none" in capsys.readouterr().err
    assert run(root, out, "--label", "none") == 0
    assert labels_by_path(out) == {"1.jpg": -100, "more/2.jpg": -100}


def test_videos_are_not_lost_to_their_thumbnails(tmp_path, no_manifest, capsys):
    root, out = tree(tmp_path / "tree", ["a/1.jpg", "a/1.mp4"]), tmp_path / "out"
    assert run(root, out) == 1
    assert "--only videos" in capsys.readouterr().err
    assert run(root, out, "--only", "videos") == 0
    (sample,) = webdataset.WebDataset([str(out / "shard-000000.tar")], shardshuffle=False)
    assert sample["mp4"] == (root / "a/1.mp4").read_bytes()
