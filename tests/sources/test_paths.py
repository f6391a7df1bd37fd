import gzip
import os

import numpy as np
import pytest

import gpuaug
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


def test_shards_are_known_by_content_and_leftovers_are_reported(tmp_path, caplog):
    for n, name in enumerate(["a.tar", "b.gz", "c-v1.0", "d.wds", "e.tar.part"]):
        write(tmp_path / name, (gzip.compress if "gz" in name else bytes)(tar(photo_members([n]))))
    write(tmp_path / "notes.json.gz", gzip.compress(b"{}"))
    assert samples(tmp_path) == samples(tmp_path / "*") == numbered(range(4))
    assert "e.tar.part is left out" in caplog.text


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
