"""A blend of many parts does its shared work once."""

import glob
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest

import gpuaug
from gpuaug.cli import main
from gpuaug.sources.shards import catalog
from gpuaug.sources.shards.wildcards import Globs
from tests.support.shards import keys, tar, write


def shards(folder, count):
    folder.mkdir()
    for number in range(count):
        write(folder / f"{number}-0.tar", tar([(f"{number}.cls", b"1")]))
    assert main(["index", str(folder), "--workers", "1"]) == 0


def load(source):
    return gpuaug.Dataset(source, 8, image=False, shuffle=False, device="cpu", threads=1)


@pytest.mark.parametrize("form", ["{}-0.tar", "{}-*.tar"])
def test_the_listings_and_manifests_read_do_not_grow_with_the_parts(form, tmp_path, monkeypatch):
    shards(tmp_path / "all", 30)
    calls = Counter()

    def count(owner, name):
        real = getattr(owner, name)

        def counted(*arguments, **options):
            calls[name] += 1
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, counted)

    for owner, name in (os, "listdir"), (Path, "glob"), (glob, "glob"), (catalog, "shard_names"):
        count(owner, name)

    def work(parts):
        calls.clear()
        data = load(gpuaug.Blend(f"{tmp_path}/all/{form.format(i)}" for i in range(parts)))
        done = dict(calls)
        assert keys(data) == [str(i) for i in range(parts)]
        return done

    few = work(3)
    assert few["shard_names"] == 1
    assert work(30) == few


@pytest.mark.parametrize(
    "pattern", ["a*", "a-?.tar", "a-[!1]*", ".a*", "*.tar", "a**", "**/a*", "x*", "none/a*", "a*/"]
)
def test_globs_match_what_the_standard_library_does(pattern, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ab").mkdir()
    for name in "a-1.tar", "a-2.tar", "A-3.tar", ".a-4.tar", "b.tar", "ab/a-5.tar":
        Path(name).touch()
    expected = map(Path, glob.glob(pattern, recursive=True))  # noqa: PTH207
    assert sorted(Globs().match(pattern)) == sorted(expected)


def test_a_file_included_twice_has_the_state_of_two_copies(tmp_path):
    shards(tmp_path / "all", 2)
    (tmp_path / "a.yaml").write_text("splits: {train: {datasets: [{path: all}]}}")
    shutil.copy(tmp_path / "a.yaml", tmp_path / "b.yaml")

    def state(second):
        top = tmp_path / "top.yaml"
        top.write_text(f"splits: {{train: {{datasets: [{{path: a.yaml}}, {{path: {second}}}]}}}}")
        return load(gpuaug.open_source(top)).state_dict()

    assert state("a.yaml") == state("b.yaml")
