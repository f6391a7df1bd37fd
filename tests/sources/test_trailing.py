"""Bytes after a whole archive, and files that are no archive at all."""

import gzip
from dataclasses import replace

import pytest

import gpuaug
from gpuaug.cli import main
from gpuaug.sources.shards import index, manifest
from tests.support.shards import encode, numbered, photo_members, picture, samples, tar, write

PLAIN = tar(photo_members(range(4)))


@pytest.mark.parametrize(
    "data",
    [
        PLAIN + b"download finished\n",
        PLAIN + b"<html>" * 2000,
        PLAIN + bytes(range(256)) * 9,
        gzip.compress(PLAIN + b"200"),
        gzip.compress(PLAIN) + b"download finished\n",
    ],
    ids=["line", "page", "binary", "inside gzip", "after gzip"],
)
def test_bytes_after_a_whole_tar_are_ignored(tmp_path, caplog, data):
    assert samples(write(tmp_path / "a.tar", data)) == numbered(range(4))
    assert not caplog.messages


@pytest.mark.parametrize(
    "data",
    [
        PLAIN + PLAIN[:50],
        PLAIN + PLAIN[:200],
        PLAIN + PLAIN[:400],
        PLAIN + gzip.compress(PLAIN),
        PLAIN[: PLAIN.index(b"0003.jpg")] + bytes(1024) + PLAIN[PLAIN.index(b"0003.jpg") + 1024 :],
    ],
    ids=["name", "fields", "magic", "gzip", "hole"],
)
def test_what_may_hide_samples_is_still_damage(tmp_path, data):
    with pytest.raises(gpuaug.DataError, match=r"cut short|damaged"):
        samples(write(tmp_path / "a.tar", data))


def test_the_fault_that_a_release_stored_for_such_bytes_is_not_repeated(tmp_path):
    path, cache = write(tmp_path / "a.tar", PLAIN + b"done\n"), tmp_path / "cache"
    samples(path, cache_dir=cache)
    (stored,) = cache.glob("indexes/*.index")
    found = index.load(stored)
    problem = f"is cut short: it ends after {len(PLAIN) + 5:,} bytes without tar's end marker"
    old = replace(found, summary=replace(found.summary, fault=[problem, "Download it again"]))
    with stored.open("wb") as file:
        old.save(file)
    assert samples(path, cache_dir=cache) == numbered(range(4))
    with path.open("rb") as plain, (tmp_path / "a.gpuaug").open("wb") as file:
        row, saved = manifest.describe(plain, old)
        manifest.write(file, [(row._replace(name="a.tar"), saved)])
    assert samples(tmp_path / "a.gpuaug") == samples(path) == numbered(range(4))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"PAR1\x15\x04" + bytes(2000), "a parquet file.*gpuaug pack"),
        (b"\xff\xff\xff\xff\x78\0\0\0\x10\0\0\0", "an Arrow file"),
        (b"PK\x03\x04\x14", "a zip archive.*Unpack it"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (encode(picture(0)), "a JPEG image.*ImageFolder"),
    ],
    ids=["parquet", "arrow", "zip", "lfs", "jpeg"],
)
def test_another_format_is_named_and_skipping_is_not_advised(tmp_path, data, message):
    with pytest.raises(gpuaug.DataError, match=message) as caught:
        samples(write(tmp_path / "data", data))
    assert "on_error" not in str(caught.value)


def test_a_manifest_remembers_which_faults_skipping_would_not_help(tmp_path, monkeypatch):
    write(tmp_path / "a.tar", b"PAR1" + bytes(2000))
    write(tmp_path / "b.tar", PLAIN[:3000])
    assert main(["index", str(tmp_path), "--workers", "1", "--on-error", "skip"]) == 0
    monkeypatch.delattr("gpuaug.sources.shards.tar.list_tar")
    for name, advises_skipping in ("a.tar", False), ("b.tar", True):
        with pytest.raises(gpuaug.DataError) as caught:
            samples(tmp_path / name, cache_dir=tmp_path / "empty")
        assert ("on_error" in str(caught.value)) == advises_skipping
