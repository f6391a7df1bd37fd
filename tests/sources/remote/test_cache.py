"""What is fetched, and what the cache keeps of it."""

import errno
import gzip
import hashlib
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

import gpuaug
from gpuaug.core.system.locks import turn
from gpuaug.pipeline.reading import RecordRun
from gpuaug.sources.shards import compression
from gpuaug.sources.shards.base import TarRecord
from gpuaug.sources.storage.cache import BoundedCache, NoRoom
from tests.support.paths import FIXTURES
from tests.support.references import assert_same
from tests.support.remote import cached_bytes, epoch, manifest, padded_shard
from tests.support.server import Server
from tests.support.shards import keys, load, numbered, samples, write


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    for i in range(5):
        padded_shard(folder / f"train-{i}.tar", range(200 * i, 200 * i + 200))
    manifest(folder)
    return folder


def size_of(folder):
    return sum(path.stat().st_size for path in folder.glob("*.tar"))


@pytest.mark.parametrize("ranks", [3, 8, 24])
def test_ranks_with_caches_of_their_own_fetch_the_data_about_once(large, tmp_path, ranks):
    seen = []
    with Server(large) as server:
        for rank in range(ranks):
            settings = {"rank": rank, "world_size": ranks, "cache_dir": tmp_path / str(rank)}
            data = load(f"{server.url}/train.gpuaug", 96 // ranks, shuffle="window", **settings)
            seen += [label for b in data for label in b.labels[b.valid].tolist()]
    assert sorted(seen) == list(range(1000))
    assert server.sent <= 1.2 * size_of(large)


def test_shuffled_reads_are_merged_run_side_by_side_and_are_not_repeated(large):
    reads, enough, met = [], threading.Event(), []

    def wait_for_company(path, headers):
        """No read is answered until four are in flight."""
        if path.endswith(".tar") and headers["Range"] != "bytes=0-511":  # That is a probe.
            reads.append(path)
            if len(reads) >= 4:
                enough.set()
            met.append(enough.wait(15))

    with Server(large) as server:
        data = load(f"{server.url}/train.gpuaug", 50, shuffle="window")
        server.hold = wait_for_company
        assert len(keys(data)) == 1000
        assert len(server.requests) < 30
        assert len(met) >= 4 and all(met)
        server.reset()
        assert len(keys(data)) == 1000
        assert server.sent < 0.01 * size_of(large)
        assert len(server.requests) == 5  # Whether each shard has changed.


def test_ranks_that_share_a_small_cache_stay_within_it(large, tmp_path, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    cache, limit, seen, largest = tmp_path / "shared", 3_000_000, [], 0

    def rank(number):
        settings = {"rank": number, "world_size": 2, "cache_size": limit, "cache_dir": cache}
        seen.extend(samples(f"{server.url}/train.gpuaug", batch_size=10, shuffle=True, **settings))

    with Server(large) as server:
        ranks = [threading.Thread(target=rank, args=(number,)) for number in range(2)]
        for thread in ranks:
            thread.start()
        while any(thread.is_alive() for thread in ranks):
            largest = max(largest, cached_bytes(cache))
            time.sleep(0.02)
    assert sorted(seen) == numbered(range(1000))
    assert limit / 3 < largest <= limit and server.sent <= 1.2 * size_of(large)


def test_the_least_recently_used_shard_goes_first_and_urls_are_kept_apart(folder, server):
    for i in range(3):
        (folder / str(i)).mkdir()
        padded_shard(folder / str(i) / "a.tar", range(40 * i, 40 * i + 40))

    def fetched(i):
        server.reset()
        found = samples(f"{server.url}/data/{i}/a.tar", cache_size=1_150_000)
        assert found == numbered(range(40 * i, 40 * i + 40))
        return server.sent > 10_000

    assert [fetched(i) for i in (0, 1, 0, 2, 0, 1)] == [True, True, False, True, False, True]


def test_files_in_use_are_not_evicted_and_the_default_leaves_the_disk_room(tmp_path):
    store = BoundedCache(tmp_path, 100_000)
    with store.partial(store.folder / ("a" * 32), 60_000) as first:
        with pytest.raises(NoRoom), store.partial(store.folder / "b", 60_000):
            pass
        assert first.path.exists()
    status = os.statvfs(tmp_path)
    assert 0 < BoundedCache(tmp_path, None).size < 0.6 * status.f_bavail * status.f_frsize


def test_a_whole_shard_that_does_not_fit_is_an_error(server):
    with pytest.raises(gpuaug.Error, match=r"cache_size of 50,000 bytes.*raise cache_size"):
        samples(server.shards, cache_size=50_000, on_error="skip")


def test_cached_samples_are_read_natively_and_leave_no_file_open(indexed, server, monkeypatch):
    expected, before = epoch(indexed), psutil.Process().num_fds()
    monkeypatch.delattr(TarRecord, "_stored_bytes")
    assert_same(epoch(server.manifest), expected)
    assert psutil.Process().num_fds() < before + 48  # The server keeps some sockets.


def test_a_piece_may_be_evicted_just_before_it_is_read(indexed, server, tmp_path, monkeypatch):
    expected, read, evicted = epoch(indexed), RecordRun.read, []

    def evict_and_read(fetch):
        for piece in tmp_path.glob("cache/remote/v1/*/*.piece"):
            piece.unlink(missing_ok=True)
            evicted.append(piece)
        read(fetch)

    monkeypatch.setattr(RecordRun, "read", evict_and_read)
    assert_same(epoch(server.manifest), expected)
    assert evicted


def test_seek_indexes_are_kept_for_remote_shards(synthetic, tmp_path):
    settings = {"transform": [gpuaug.RandomResizedCrop(16, scale=(0.1, 0.2))]}
    with Server(synthetic[0].parent) as server:
        data = load([f"{server.url}/{path.name}" for path in synthetic], **settings)
        local = load(synthetic, **settings)
        assert_same([*data, *data], [*local, *local])
    assert data.stats()["seek_decodes"] == local.stats()["seek_decodes"] > 0
    assert len(list(tmp_path.glob("cache/remote/v1/*/jpegs.seek"))) == 2


def test_a_process_killed_in_mid_download_leaves_nothing_to_misread(indexed, server, tmp_path):
    def stall(number, path, start):
        probed = path.endswith(".tar") and path in [asked for asked, _, _ in server.requests]
        return "stall in the body" if probed else None

    server.fault = stall
    script = "import gpuaug, sys; list(gpuaug.Dataset(sys.argv[1], 4, shuffle=False, device='cpu'))"
    with subprocess.Popen([sys.executable, "-c", script, server.manifest]) as process:
        try:
            while process.poll() is None and not any(
                b"0000.cls" in path.read_bytes() for path in tmp_path.glob("cache/**/*.partial")
            ):
                time.sleep(0.05)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL
    server.fault = lambda *_: None
    assert_same(epoch(server.manifest), epoch(indexed))
    assert not list(tmp_path.glob("cache/**/*.partial"))


def test_a_full_disk_leaves_nothing_to_misread(indexed, server, monkeypatch, caplog):
    expected, pwrite = epoch(indexed), os.pwrite

    def fill(file, data, offset):
        if offset >= 20_000:
            raise OSError(errno.ENOSPC, "No space left on device")
        return pwrite(file, data[: 20_000 - offset], offset)

    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", fill)
        assert_same(epoch(server.manifest), expected)
        assert "No space left" in caplog.text
        server.ranges = False
        with pytest.raises(gpuaug.Error, match=r"No space left on device.*Make room"):
            epoch(server.manifest, on_error="skip")
    assert_same(epoch(server.manifest), expected)


@pytest.mark.parametrize("ranges", [True, False])
def test_pieces_that_are_cut_or_gone_are_fetched_again(indexed, server, tmp_path, ranges):
    server.ranges, expected = ranges, epoch(indexed)
    epoch(server.manifest)
    first, second, *_ = tmp_path.glob("cache/remote/v1/*/*.piece")
    os.truncate(first, 5000)
    second.unlink()
    assert_same(epoch(server.manifest), expected)


@pytest.mark.parametrize("remote", [False, True])
def test_a_decompression_bomb_is_stopped(folder, server, tmp_path, monkeypatch, remote):
    monkeypatch.setattr(compression, "_ANY_SHARD_BYTES", 2 << 20)
    write(folder / "bomb.tar", gzip.compress(bytes(8 << 20)))
    with pytest.raises(gpuaug.DataError, match="unpacks to more than the limit of 2,097,152"):
        samples(f"{server.url}/data/bomb.tar" if remote else folder / "bomb.tar")
    assert sum(path.stat().st_size for path in tmp_path.glob("cache/**/*.*")) < 100_000


def test_a_version_1_cache_still_opens(folder, server, tmp_path):
    plain = gzip.decompress((FIXTURES / "shard.tar.gz").read_bytes())
    path, url = write(folder / "shard.tar", plain), f"{server.url}/data/shard.tar"
    write(folder / "shard.gpuaug", (FIXTURES / "manifest-v1.gpuaug").read_bytes())
    identity = f'{url}\n{len(plain)}\n"{path.stat().st_mtime_ns}"\n'.encode() + plain[:512]
    (kept := tmp_path / "cache/remote/v1" / hashlib.sha256(identity).hexdigest()[:32]).mkdir(
        parents=True
    )
    write(kept / f"0-{len(plain)}.piece", plain)
    assert samples(url) == numbered(range(12))
    asked = {head["Range"] for path, head, _ in server.requests if path.endswith(".tar")}
    assert asked == {"bytes=0-511"}


def test_a_child_that_inherits_the_descriptors_keeps_no_lock(tmp_path):
    """As a DataLoader's worker does, which is forked during a download."""
    store = BoundedCache(tmp_path, 100_000)
    lock = store.lock(store.folder / "a")
    with turn(lock, 0), store.partial(store.folder / ("a" * 32), 60_000) as out:
        out.write(bytes(60_000))
        store.publish(out, "0-60000.piece")
        inherited = [f.fd for f in psutil.Process().open_files() if str(tmp_path) in f.path]
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=inherited)
    with child, turn(lock, 0) as mine, store.partial(store.folder / "b", 60_000):
        assert mine and len(inherited) == 2
