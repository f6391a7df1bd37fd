"""Indexes and unpacked shards in the cache: kept, found stale, and never needed."""

import gzip
import os
import shutil

import pytest

import gpuaug
from gpuaug.sources.shards import index, tar
from gpuaug.sources.shards.local_shard import LocalShard
from tests.support.paths import FIXTURES
from tests.support.shards import load, numbered, photo_shard, samples, write


@pytest.fixture(params=[bytes, gzip.compress], ids=["plain", "gzip"])
def shard(request, tmp_path):
    (tmp_path / "data").mkdir()
    path = photo_shard(tmp_path / "data" / "a.tar", range(3))
    return write(path, request.param(path.read_bytes()))


def test_a_shard_is_scanned_once_and_its_folder_is_left_alone(shard, monkeypatch):
    samples(shard)
    monkeypatch.delattr(tar, "list_tar")
    assert samples(shard) == numbered(range(3))
    assert list(shard.parent.iterdir()) == [shard]


def test_a_new_shard_of_the_same_size_and_date_is_noticed(tmp_path):
    path = photo_shard(tmp_path / "a.tar", range(3))
    before, _ = path.stat(), samples(path)
    photo_shard(path, [2, 0, 1])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert samples(path) == numbered([2, 0, 1])


def test_a_shard_that_changes_between_epochs_is_an_error_even_when_skipping(shard):
    data = load(shard, on_error="skip")
    list(data)
    photo_shard(shard, range(5))
    with pytest.raises(gpuaug.Error, match="changed while it was in use"):
        list(data)


def test_a_damaged_or_emptied_cache_is_rebuilt(shard, tmp_path):
    cache = tmp_path / "cache"
    data = load(shard, cache_dir=cache)
    list(data)
    (stored,) = cache.glob("indexes/*.index")
    write(stored, stored.read_bytes().replace(b"00000001", b"00000007"))
    for unpacked in cache.glob("unpacked/*"):
        os.truncate(unpacked, 999)
    assert samples(shard, cache_dir=cache) == numbered(range(3))
    shutil.rmtree(cache)
    assert next(iter(data)).labels.tolist() == [0, 1, 2]


def test_a_cache_that_cannot_be_written_costs_only_time(shard, tmp_path, caplog):
    assert samples(shard, cache_dir=write(tmp_path / "file", b"") / "cache") == numbered(range(3))
    assert "Cannot write to" in caplog.text


def test_a_version_1_index_still_opens(tmp_path):
    plain = write(tmp_path / "a.tar", gzip.decompress((FIXTURES / "shard.tar.gz").read_bytes()))
    stored = index.load(FIXTURES / "index-v1.zip")
    with plain.open("rb") as file:
        record = LocalShard("a.tar", file, stored, 1 << 20, None, renew=None).record(11)
    assert (stored.summary.count, record.key, record["cls"]) == (12, "0011", b"11")
    assert record["jpg"].startswith(b"\xff\xd8") and record["jpg"].endswith(b"\xff\xd9")
