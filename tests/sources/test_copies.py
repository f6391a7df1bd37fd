"""The cache's copies of shards: checked, bounded, and never needed."""

import gzip
import json
import os
import shutil
import sys
import threading

import numpy as np
import pytest

import gpuaug
from gpuaug.cli import main
from gpuaug.core.system.cache import name_for, writing
from gpuaug.sources.shards import compression, local_shard
from gpuaug.sources.storage import cache as bounded
from gpuaug.sources.storage import checksum
from gpuaug.sources.storage.cache import BoundedCache
from tests.support.paths import FIXTURES
from tests.support.server import Server
from tests.support.shards import tar, write

EACH = 8  # Samples in a shard.
SHARD_BYTES = 180_000  # A little more than one takes in the cache.
HASH = "0123456789abcdef" * 2


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def unpackings(monkeypatch):
    calls = []
    decompress = compression.decompress
    monkeypatch.setattr(compression, "decompress", lambda *a: calls.append(1) or decompress(*a))
    return calls


def shards(folder, count=1, pack=gzip.compress):
    """The labels count from 1000."""
    paths = []
    for shard in range(count):
        members = []
        for n in range(shard * EACH, (shard + 1) * EACH):
            members += (f"{n}.bin", bytes([n]) * 18_000), (f"{n}.cls", b"%d" % (1000 + n))
        paths.append(write(folder / f"{shard}.tar", pack(tar(members))))
    return paths


def dataset(source, cache, **settings):
    usual = {"image": False, "shuffle": False, "device": "cpu", "threads": 1, "prefetch": 1}
    return gpuaug.Dataset(source, 4, cache_dir=cache, **usual | settings)


def labels(batches):
    return [label - 1000 for batch in batches for label in batch.labels.tolist()]


def copies(cache):
    return [*cache.glob("unpacked/*.tar"), *cache.glob("remote/v1/*/*.piece")]


def stored_bytes(cache):
    return sum(path.stat().st_size for path in copies(cache))


@pytest.fixture(params=["gzip", "http", "http gzip", "pipe"])
def source(request, tmp_path):
    (path,) = shards(tmp_path, pack=gzip.compress if "gzip" in request.param else bytes)
    if "http" in request.param:
        with Server(tmp_path) as server:
            yield f"{server.url}/{path.name}"
    else:
        yield f"pipe:cat {path}" if request.param == "pipe" else path


def flip(data):
    return data.replace(b"1003\0\0", b"1007\0\0")


@pytest.mark.parametrize("damage", [flip, lambda data: bytes(len(data))], ids=["bit", "zeros"])
def test_a_damaged_copy_is_made_again(source, cache, damage, caplog):
    data = dataset(source, cache)
    assert labels(data) == list(range(EACH))
    (copy,) = copies(cache)
    write(copy, damage(copy.read_bytes()))
    os.utime(copy, (1, 1))  # The clock may be too coarse to show the write.
    assert labels(data) == list(range(EACH))
    assert f"{copy} is damaged" in caplog.text
    (copy,) = copies(cache)
    assert b"1003\0\0" in copy.read_bytes()


def test_a_copy_is_summed_once_in_a_process(source, cache, monkeypatch):
    data = dataset(source, cache)
    labels(data)
    sums = []
    compute = checksum.compute
    monkeypatch.setattr(checksum, "_known", set())
    monkeypatch.setattr(checksum, "compute", lambda file: sums.append(1) or compute(file))
    assert labels([*data, *data, *data]) == list(range(EACH)) * 3
    assert len(sums) == 1


@pytest.mark.parametrize("size", [0, 1, 256, 1000, 128 << 10, (128 << 10) + 3])
def test_the_checksum_is_as_specified(tmp_path, size):
    def mix(state, word):
        product = (state ^ word) * 0x9E3779B97F4A7C15 % 2**64
        return product ^ product >> 32

    data = np.random.default_rng(size).bytes(size)
    chains = [1] * 32
    for at, word in enumerate(np.frombuffer(data + bytes(-size % 256), "<u8").tolist()):
        chains[at % 32] = mix(chains[at % 32], word)
    total = size
    for chain in chains:
        total = mix(total, chain)
    with write(tmp_path / "file", data).open("rb") as file:
        assert checksum.compute(file) == f"{total:016x}"


def test_a_version_1_checksum_file_still_opens(tmp_path, cache, unpackings):
    path = shutil.copy(FIXTURES / "shard.tar.gz", tmp_path / "shard.tar.gz")
    expected = labels(dataset(path, cache))
    status = path.stat()
    note = json.loads((FIXTURES / "unpacked-v1.sum").read_text())
    note["stamp"] = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    (cache / "unpacked" / f"{name_for(path)}.sum").write_text(json.dumps(note))
    assert labels(dataset(path, cache)) == expected
    assert len(unpackings) == 1


@pytest.mark.parametrize("zeroed", [False, True])
def test_copies_without_checksums_open_and_are_given_them(source, cache, zeroed):
    data = dataset(source, cache)
    labels(data)
    (copy,) = copies(cache)
    copy.with_suffix(".sum").unlink(missing_ok=True)
    old = copy.replace(copy.with_stem(copy.stem.rsplit("-", 1)[0]))
    if zeroed:
        write(old, bytes(old.stat().st_size))
    assert labels(data) == list(range(EACH))
    (new,) = copies(cache)
    assert new.stem.count("-") == 2 or new.with_suffix(".sum").exists()


def test_cache_size_bounds_unpacked_copies_while_they_are_read(tmp_path, cache):
    limit = 4 * SHARD_BYTES
    data = dataset(shards(tmp_path, 10), cache, cache_size=limit)
    for _ in range(2):
        seen = []
        for batch in data:
            seen += labels([batch])
            with evictions_held(cache):
                assert 0 < stored_bytes(cache) <= limit
        assert seen == list(range(10 * EACH))
    assert len(list(cache.glob("unpacked/*.sum"))) == len(copies(cache))


def evictions_held(cache):
    return BoundedCache(cache, None)._ledger()


@pytest.mark.parametrize("limit", [1, 2 * SHARD_BYTES])
def test_a_shuffle_over_more_than_fits_runs_and_is_trimmed(tmp_path, cache, unpackings, limit):
    data = dataset(shards(tmp_path, 6), cache, cache_size=limit, shuffle=True)
    assert sorted(labels(data)) == list(range(6 * EACH))
    assert stored_bytes(cache) <= limit
    assert len(unpackings) <= 3 * 6


def test_reading_all_over_the_data_stops_the_evicting(
    tmp_path, cache, unpackings, monkeypatch, caplog
):
    def across(*_):
        return np.arange(12 * EACH).reshape(-1, EACH).T.ravel()

    monkeypatch.setattr(local_shard, "_MAX_OPEN", 2)
    data = dataset(shards(tmp_path, 12), cache, cache_size=SHARD_BYTES, shuffle=across)
    assert sorted(labels(data)) == list(range(12 * EACH))
    assert len(unpackings) <= 4 * 12
    assert "Raise cache_size" in caplog.text
    assert stored_bytes(cache) <= SHARD_BYTES


def test_a_stream_that_draws_shards_again_keeps_evicting(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(local_shard, "_MAX_OPEN", 2)
    limit = 6 * SHARD_BYTES
    stream = {"resample": True, "samples_per_shard": 40, "steps_per_epoch": 400}
    for _ in dataset(shards(tmp_path, 12), cache, cache_size=limit, **stream):
        with evictions_held(cache):
            assert stored_bytes(cache) <= limit


def test_copies_in_use_leave_remote_shards_their_room(tmp_path, cache):
    local = shards(tmp_path, 3)
    reading = iter(dataset(local, cache, cache_size=2 * SHARD_BYTES, shuffle=True))
    next(reading)
    piped = dataset(f"pipe:gzip -dc {local[0]}", cache, cache_size=2 * SHARD_BYTES)
    assert labels(piped) == list(range(EACH))


def test_partial_files_of_killed_runs_go_and_those_of_live_ones_stay(tmp_path, cache):
    left = [cache / kind / f".{HASH}.x.{HASH}.partial" for kind in ("indexes", "unpacked")]
    for path in left:
        path.parent.mkdir(parents=True)
        write(path, b"half")
    with writing(cache / "indexes" / "live") as live:
        live.write(b"whole")
        labels(dataset(shards(tmp_path, pack=bytes), cache))
        assert list(cache.rglob("*.partial")) == [type(cache)(live.name)]


@pytest.mark.parametrize("step", ["fcntl.flock", "os.pwrite", "os.replace", "os.utime", "os.open"])
def test_the_cache_may_be_deleted_before_any_step(source, cache, monkeypatch, step):
    module, name = step.split(".")
    real = getattr(sys.modules[module], name)
    deleting = threading.Lock()
    calls = 0

    def delete_first(*args, **options):
        nonlocal calls
        if deleting.acquire(blocking=False):
            calls += 1
            if calls % 3 and calls < 30:
                shutil.rmtree(cache, ignore_errors=True)
            deleting.release()
        return real(*args, **options)

    monkeypatch.setattr(step, delete_first)
    assert labels(dataset(source, cache)) == list(range(EACH))


def test_standard_input_outlives_the_cache(tmp_path, cache, monkeypatch):
    with shards(tmp_path)[0].open("rb") as file:
        monkeypatch.setattr(sys, "stdin", file)
        data = dataset("-", cache)
        labels(data)
        shutil.rmtree(cache)
        assert labels(data) == list(range(EACH))


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 0)])
@pytest.mark.parametrize("limit", [100_000, 160_000])
def test_a_pipe_over_cache_size_is_refused_without_waiting(
    tmp_path, cache, monkeypatch, pack, limit
):
    (path,) = shards(tmp_path, pack=pack)
    monkeypatch.setattr(bounded, "_POLL_SECONDS", None)  # A wait would raise.
    with pytest.raises(gpuaug.Error, match=f"cache_size of {limit:,} bytes.*raise cache_size"):
        labels(dataset(f"pipe:cat {path}", cache, cache_size=limit))


def test_downloads_do_not_wait_for_each_others_room(cache, monkeypatch):
    monkeypatch.setattr(bounded, "_DEADLOCK_SECONDS", 0)
    store = BoundedCache(cache, 100_000)
    folder = store.folder / HASH
    with store.partial(folder, 0, 120) as first, store.partial(folder, 0, 120) as second:
        for out in first, second, first, second:
            out.write(bytes(35_000))
        assert first.finish() == second.finish() == 70_000


def command(capsys, cache, *options):
    assert main(["cache", "--cache-dir", str(cache), *options]) == 0
    return capsys.readouterr().out


def test_the_command_counts_by_kind_and_clears_only_its_own_files(tmp_path, cache, capsys):
    local, piped = shards(tmp_path, 2)
    data = dataset([local, f"pipe:cat {piped}"], cache)
    labels(data)
    gpuaug.synthetic_shards(cache / "synthetic", samples=1, shards=1)
    (cache / "remote/v1/mine").mkdir()
    names = "notes.txt", "unpacked/mine.tar", "indexes/.a.partial", "remote/v1/mine/0-5.piece"
    others = [write(cache / name, b"mine") for name in names]
    (cache / "unpacked" / f"{HASH}.tar").symlink_to(local)
    kinds = json.loads(command(capsys, cache, "--json"))["kinds"]
    assert (kinds["unpacked"]["files"], kinds["remote"]["files"]) == (2, 3)
    assert kinds["unpacked"]["bytes"] > EACH * 18_000
    command(capsys, cache, "--clear", "remote")
    assert json.loads(command(capsys, cache, "--json"))["kinds"]["unpacked"] == kinds["unpacked"]
    assert "Removed" in command(capsys, cache, "--clear")
    kinds = json.loads(command(capsys, cache, "--json"))["kinds"]
    assert [kind for kind in kinds if kinds[kind]["files"]] == ["synthetic"]
    assert all(path.exists() for path in [*others, cache / "unpacked" / f"{HASH}.tar"])


def test_the_command_counts_kernels_and_clears_them_only_if_asked(cache, capsys):
    folder = cache / f"triton-{os.geteuid()}" / ("A7" * 26)
    (folder / "tmp.pid_1_2").mkdir(parents=True)
    kernel = write(folder / "blur.cubin", b"code")
    unfinished = write(folder / "tmp.pid_1_2" / "blur.json", b"{")
    kinds = json.loads(command(capsys, cache, "--json", "--clear"))["kinds"]
    assert kinds["triton"] == {"files": 1, "bytes": 4}
    command(capsys, cache, "--clear", "triton")
    assert unfinished.exists() and not kernel.exists()


def test_clearing_spares_what_a_run_is_reading(tmp_path, cache, capsys):
    seen = []
    for batch in dataset(shards(tmp_path, 3), cache):
        seen += labels([batch])
        printed = command(capsys, cache, "--clear")
        assert len(seen) > EACH or "in use" in printed
    assert seen == list(range(3 * EACH))


def test_the_command_makes_no_folder(cache, capsys):
    assert "total" in command(capsys, cache, "--clear")
    assert not cache.exists()


def test_unpacking_a_shard_twice_does_not_keep_all_later_ones(tmp_path, cache):
    def back_once(epoch, count):
        return [*range(1, 5 * EACH), 0, *range(5 * EACH, count)]

    paths = shards(tmp_path, count=20)
    data = dataset(paths, cache, shuffle=back_once, cache_size=2 * SHARD_BYTES)
    most = max(len(list(cache.glob("unpacked/*.tar"))) for _ in data)
    assert most <= 5
