"""`gpuaug index`, and ranks that scan at the same time."""

import gzip
import multiprocessing
import os
import shutil
import time
import zipfile

import pytest

import gpuaug
from gpuaug.cli import main
from gpuaug.core.system import locks
from gpuaug.sources.shards import tar
from tests.support.paths import FIXTURES
from tests.support.shards import keys, load, numbered, photo_shard, samples, write

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    for i in range(3):
        photo_shard(tmp_path / "data" / f"train-{i:02d}.tar", range(4 * i, 4 * i + 4))
    assert main(["index", str(tmp_path / "data")]) == 0
    return tmp_path / "data"


@pytest.mark.parametrize("name", ["", "train.gpuaug", "train-{00..02}.tar", "train*"])
def test_with_a_manifest_a_copy_of_the_shards_is_never_scanned(folder, monkeypatch, name):
    state = load(folder).state_dict()
    copy = shutil.copytree(folder, folder.with_name("copy"), copy_function=shutil.copyfile)
    monkeypatch.delattr(tar, "list_tar")
    assert samples(copy / name) == numbered(range(12))
    assert load(copy / name).state_dict() == state


def test_a_manifest_changes_no_state(folder):
    state = load(folder).state_dict()
    (folder / "train.gpuaug").unlink()
    assert load(folder).state_dict() == state


def test_shards_are_opened_only_when_they_are_needed(folder):
    (folder / "train-00.tar").unlink()
    assert keys(load(folder / "train.gpuaug", start_offset=4)) == [f"{n:04d}" for n in range(4, 12)]
    with pytest.raises(
        gpuaug.Error, match=r"train-00\.tar: the shard cannot be read.*train.gpuaug"
    ):
        samples(folder / "train.gpuaug", on_error="skip")


def test_each_split_gets_its_own_manifest_and_output_may_be_elsewhere(folder, tmp_path):
    val = photo_shard(folder / "val-0.tar", [20])
    write(val, gzip.compress(val.read_bytes()))
    assert main(["index", str(val)]) == main(["index", str(val), "-o", str(tmp_path / "out")]) == 0
    assert samples(folder / "val.gpuaug") == samples(tmp_path / "out/val.gpuaug") == numbered([20])
    assert samples(folder / "*.tar") == numbered([*range(12), 20])


def test_a_manifest_of_other_shards_is_not_replaced_unasked(folder, capsys):
    assert main(["index", str(folder / "train-02.tar")]) == 1
    assert "also covers train-00.tar" in capsys.readouterr().err
    (link := folder.with_name("link.gpuaug")).symlink_to(folder / "train.gpuaug")
    assert samples(link) == numbered(range(12))


def test_a_stale_manifest_is_never_misread(folder):
    path = folder / "train-01.tar"
    size = path.stat().st_size
    photo_shard(path, [7, 6, 5, 4])
    assert path.stat().st_size == size
    assert samples(folder)[4:8] == numbered([7, 6, 5, 4])  # Its date gives it away.
    os.utime(path, (0, 0))
    with pytest.raises(gpuaug.Error, match=r"train-01.tar: .* Run gpuaug index again"):
        samples(folder, on_error="skip")
    photo_shard(path, range(30, 50))
    assert len(samples(folder)) == 28  # Its size gives it away, so it is scanned.
    with pytest.raises(gpuaug.Error, match="Run gpuaug index again"):
        samples(folder / "train.gpuaug")


def test_a_damaged_manifest_is_never_misread(folder, caplog):
    path = folder / "train.gpuaug"
    whole = path.read_bytes()
    write(path, whole.replace(b"00000001", b"00000009"))
    assert samples(path) == numbered(range(12))
    for broken in whole[:-9], whole.replace(b"[4,4,4]", b"[4,3,4]"), whole[:20], b"":
        write(path, broken)
        with pytest.raises(gpuaug.SettingsError, match="cannot read the manifest"):
            load(path)
        assert samples(folder) == numbered(range(12))
    assert "scanned instead" in caplog.text


def test_a_damaged_shard_is_indexed_only_on_request_and_stays_known(folder, capsys):
    path, manifest = folder / "train-02.tar", folder / "train.gpuaug"
    before = manifest.read_bytes()
    write(path, path.read_bytes()[:5000])
    assert main(["index", str(folder)]) == 1
    assert "cut short" in capsys.readouterr().err and manifest.read_bytes() == before
    assert main(["index", str(folder), "--on-error", "skip"]) == 0
    with pytest.raises(gpuaug.DataError, match="cut short"):
        samples(manifest)
    assert samples(manifest, on_error="skip") == numbered(range(9))


def test_a_version_1_manifest_still_opens(tmp_path, monkeypatch):
    write(tmp_path / "shard.tar", gzip.decompress((FIXTURES / "shard.tar.gz").read_bytes()))
    monkeypatch.delattr(tar, "list_tar")
    assert samples(shutil.copy(FIXTURES / "manifest-v1.gpuaug", tmp_path)) == numbered(range(12))


def test_ranks_that_start_together_share_the_scan(tmp_path, monkeypatch):
    for i in range(8):
        path = photo_shard(tmp_path / f"{i}.tar", [i])
        write(path, gzip.compress(path.read_bytes()))
    fork = multiprocessing.get_context("fork")
    start, scans, list_tar = fork.Barrier(4), fork.Array("i", 4), tar.list_tar

    def rank(number):
        def slow(path):
            scans[number] += 1
            time.sleep(0.2)
            return list_tar(path)

        tar.list_tar = slow
        start.wait()
        assert len(load(tmp_path, 1)) == 8

    ranks = [fork.Process(target=rank, args=(number,)) for number in range(4)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(60)
    assert [process.exitcode for process in ranks] == [0] * 4
    assert sum(scans) == 8 and max(scans) < 8
    monkeypatch.delattr(tar, "list_tar")
    assert samples(tmp_path) == numbered(range(8))


def test_a_lock_that_is_never_released_is_not_waited_for_forever(tmp_path):
    with locks.turn(tmp_path / "lock", 0) as first, locks.turn(tmp_path / "lock", 0.1) as second:
        assert (first, second) == (True, False)


def test_indexing_does_not_list_the_cache_for_each_shard(small, tmp_path, monkeypatch):
    listings = multiprocessing.get_context("fork").Value("i", 0)

    def count(cache_dir, kind):
        listings.value += kind == "indexes"

    monkeypatch.setattr("gpuaug.core.system.cache.remove_abandoned", count)
    assert main(["index", str(small), "-o", str(tmp_path), "--workers", "1"]) == 0
    assert listings.value <= 1


def test_a_fault_that_a_release_stored_without_a_code_needs_no_new_scan(tmp_path, monkeypatch):
    shard = photo_shard(tmp_path / "a.tar", range(3))
    shard.write_bytes(shard.read_bytes()[:600])
    settings = {"cache_dir": tmp_path / "cache"}
    with pytest.raises(gpuaug.DataError) as first:
        samples(shard, **settings)
    (stored,) = (path for path in (tmp_path / "cache").rglob("*") if zipfile.is_zipfile(path))
    with zipfile.ZipFile(stored) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    del entries["fault-code"]
    with zipfile.ZipFile(stored, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    monkeypatch.delattr("gpuaug.sources.shards.tar.list_tar")
    with pytest.raises(gpuaug.DataError) as second:
        samples(shard, **settings)
    assert str(second.value) == str(first.value)
