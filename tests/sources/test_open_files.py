"""A local shard is open once, however long its records are held."""

import resource

import psutil
import pytest

import gpuaug
from gpuaug.sources.settings import Reading
from gpuaug.sources.shards.source import Shards
from tests.support.shards import load, photo_shard


def test_a_shard_that_a_record_holds_is_not_opened_again(tmp_path):
    path = photo_shard(tmp_path / "a.tar", [0])
    source = Shards([path] * 140, Reading(cache_dir=tmp_path / "cache", seek_index=False))
    source.scan()
    held = [source.read(number % 140) for number in range(280)]
    assert source.crowded
    assert sum(file.path == str(path) for file in psutil.Process().open_files()) == 140
    held.clear()
    assert not source.crowded


def test_a_held_record_does_not_hide_a_change_from_the_next_pass(tmp_path):
    path = photo_shard(tmp_path / "a.tar", [0])
    source = Shards([path], Reading(cache_dir=tmp_path / "cache"))
    source.scan()
    held = source.read(0)
    source.close_files()
    photo_shard(path, [1, 2])
    with pytest.raises(gpuaug.Error, match="changed while it was in use"):
        source.read(0)
    assert held.key == "0000"


@pytest.mark.parametrize(("spare", "count"), [(200, 1), (400, 3)])
def test_datasets_share_the_limit_of_the_process(tmp_path, spare, count):
    paths = [photo_shard(tmp_path / "a.tar", [7])] * 140
    datasets = [load(paths, 20, shuffle="global", seed=n, threads=2) for n in range(count)]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * psutil.Process().num_fds() + spare, limits[1]))
    try:
        steps = list(zip(*datasets, strict=True))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert [batch.labels.tolist() for step in steps for batch in step] == [[7] * 20] * 7 * count
