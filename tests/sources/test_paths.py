import gzip
import os
import re

import fsspec
import numpy as np
import pytest

import gpuaug
from gpuaug import cli
from gpuaug.cli import main
from tests.support.shards import numbered, photo_members, photo_shard, samples, tar, write


@pytest.fixture
def folder(tmp_path):
    for n in 8, 9, 10:
        photo_shard(tmp_path / f"train-{n}.tar", [n])
    for name in "train-8.tar.sha256", "train-9_stats.json", "._train-8.tar", "README":
        write(tmp_path / name, b"not a shard")
    return tmp_path


@pytest.mark.parametrize(
    "name", ["", "train-{8..10}.tar", "train-*.tar", "train-*", "**/*.tar", "train-{?,10}.tar"]
)
def test_every_way_to_name_shards_gives_them_in_order(folder, name):
    assert samples(f"{folder}/{name}") == numbered([8, 9, 10])


def test_shards_are_known_by_content_and_copies_are_left_out(tmp_path):
    for n, name in enumerate(["a.tar", "b.gz", "c-v1.0", "d.wds", "a.tar.1"]):
        write(tmp_path / name, (gzip.compress if "gz" in name else bytes)(tar(photo_members([n]))))
    write(tmp_path / "notes.json.gz", gzip.compress(b"{}"))
    assert samples(tmp_path) == samples(tmp_path / "*") == numbered(range(4))


@pytest.mark.parametrize("name", ["train-11.tar.part", "train-11.tar.gz.crdownload"])
def test_an_unfinished_download_is_refused(folder, name):
    write(folder / name, b"")
    for source in folder, folder / "train-*":
        with pytest.raises(gpuaug.SettingsError, match=f"{name} looks like an unfinished"):
            samples(source)
    assert samples(folder / "*.tar") == numbered([8, 9, 10])


@pytest.fixture(params=["local", "remote"])
def place(request, tmp_path):
    """Names a folder of shards that each hold one sample, and of empty files."""
    memory = fsspec.filesystem("memory")

    def make(names):
        for n, name in enumerate(names):
            data = tar(photo_members([n])) if name.endswith(".tar") else b""
            if request.param == "remote":
                memory.pipe(f"{tmp_path}/{name}", data)
            else:
                (tmp_path / name).parent.mkdir(exist_ok=True)
                write(tmp_path / name, data)
        return f"memory://{tmp_path}" if request.param == "remote" else str(tmp_path)

    return make


@pytest.mark.parametrize(
    "names",
    [
        ["train-0.tar", "val-0.tar"],
        ["pretrain-train-0.tar", "pretrain-val-0.tar"],
        ["BirdsTrain.tar", "BirdsTest.tar"],
        ["coco_val2017.tar", "shard-0.tar"],
    ],
)
def test_a_folder_of_several_splits_is_refused_with_remedies_that_work(place, names):
    with pytest.raises(gpuaug.SettingsError, match="several splits") as caught:
        samples(place(names))
    one, merged = re.findall("'([^' ]*[*])'", str(caught.value))
    assert samples(one) == numbered([0])
    assert sorted(samples(merged)) == numbered([0, 1])


def test_so_is_its_manifest_until_that_is_given_a_name(tmp_path):
    for n, name in enumerate(["train-0.tar", "train-1.tar", "val-0.tar"]):
        write(tmp_path / name, tar(photo_members([n])))
    cli.main(["index", str(tmp_path), "--workers", "1"])
    with pytest.raises(gpuaug.SettingsError, match=r"as train-0\.tar and val-0\.tar are"):
        samples(tmp_path / "shards.gpuaug")
    assert samples(f"{tmp_path}/train-*") == numbered([0, 1])
    merged = (tmp_path / "shards.gpuaug").rename(tmp_path / "all.gpuaug")
    assert samples(merged) == numbered([0, 1, 2])


@pytest.mark.parametrize("names", [["extra.tar", "train.tar"], ["interval.tar", "latest.tar"]])
def test_other_names_are_no_splits(place, names):
    assert samples(place(names)) == numbered([0, 1])


def test_a_prepared_folder_is_refused(place):
    with pytest.raises(gpuaug.SettingsError, match="open_source"):
        samples(place(["0.tar", ".nv-meta/split.yaml"]))


def test_no_advice_merges_folders_of_splits(tmp_path):
    for name in "train", "val":
        (tmp_path / name).mkdir()
    with pytest.raises(gpuaug.SettingsError, match=r"name one split, as '.*/train'"):
        samples(tmp_path)


def test_all_splits_may_be_indexed_together(folder):
    photo_shard(folder / "val-0.tar", [0])
    assert main(["index", str(folder), "--workers", "1"]) == 0
    assert samples(folder / "val-*") == numbered([0])


def test_a_set_has_the_same_order_in_every_process(folder):
    assert samples({str(path) for path in folder.glob("t*.tar")}) == numbered([10, 8, 9])


def test_lists_keep_their_order_and_relative_paths_outlive_a_chdir(folder, monkeypatch):
    monkeypatch.chdir(folder)
    data = gpuaug.Dataset([folder / "train-10.tar", "train-8.tar::train-9.tar"], 3, shuffle=False)
    monkeypatch.chdir("/")
    assert next(iter(data)).labels.tolist() == [10, 8, 9]


def test_a_name_that_looks_like_a_pattern_and_a_shard_with_no_extension(tmp_path):
    (folder := tmp_path / "set [1] {a,b}").mkdir()
    write(folder / "part", gzip.compress(tar(photo_members([4]))))
    assert samples(folder) == samples(str(folder / "part")) == numbered([4])


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("train-{8..11}.tar", "train-11.tar: no such file"),
        ("val-*.tar", "no file matches"),
        ("train-{8.tar", "cannot be expanded"),
        ("empty", "holds no tar shards"),
        ("fifo", "not a regular file"),
    ],
)
def test_a_wrong_path_fails_in_the_constructor(folder, name, complaint):
    (folder / "empty").mkdir()
    os.mkfifo(folder / "fifo")
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        gpuaug.Dataset(folder / name, 1)


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ([], "empty"),
        ("", "nothing"),
        (None, "NoneType"),
        (np.zeros((2, 8, 8, 3), np.uint8), "InMemory"),
        ("nothing://a.tar", "not a known kind of URL"),
    ],
)
def test_what_is_no_path_is_refused(source, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        gpuaug.Dataset(source, 1)
