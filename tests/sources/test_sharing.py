"""Who may use what gpuaug makes in its cache."""

import gzip
import os
import stat
import subprocess
import tarfile

import pytest

import gpuaug
from gpuaug.cli import main
from gpuaug.core.native.code_store import CodeStore
from gpuaug.sources.seek_file import SeekFile
from tests.support.remote import padded_shard
from tests.support.server import Server
from tests.support.shards import TRAIN, load, write

PARTS = {"indexes", "unpacked", "remote", "seek", "gpuaug-native", "synthetic"}


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """It is not there yet, and its parent is open to all, as /tmp is."""
    (tmp_path / "scratch").mkdir()
    (tmp_path / "scratch").chmod(0o1777)
    monkeypatch.setenv("GPUAUG_CACHE_DIR", str(tmp_path / "scratch" / "cache"))
    return tmp_path / "scratch" / "cache"


@pytest.fixture
def makers(tmp_path, cache, monkeypatch):
    """Each way in which something comes into the cache."""
    shard = padded_shard(tmp_path / "a.tar", range(2))
    packed = write(tmp_path / "b.tar.gz", gzip.compress(shard.read_bytes()))
    (tmp_path / "photos" / "cat").mkdir(parents=True)
    write(tmp_path / "photos" / "cat" / "a.jpg", _first_photo(shard))

    def remote():
        with Server(tmp_path) as server:
            list(load(f"{server.url}/a.tar", 1, **TRAIN))

    def code():
        with monkeypatch.context() as patch:
            patch.setattr(CodeStore, "folders", [cache / "gpuaug-native"])
            store = CodeStore("gpuaug.core.philox", "function")
            with store.turn("variant"):
                store.write("variant", b"code")

    return {
        "local": lambda: list(load(packed, 1, **TRAIN)),
        "folder": lambda: list(load(gpuaug.ImageFolder(tmp_path / "photos"), 1, **TRAIN)),
        "remote": remote,
        "code": code,
        "synthetic": lambda: gpuaug.synthetic_shards(samples=1, shards=1),
    }


def _first_photo(shard):
    with tarfile.open(shard) as archive:
        return archive.extractfile("0000.jpg").read()


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("first", ["local", "folder", "remote", "code", "synthetic"])
def test_a_cache_that_gpuaug_makes_is_private(cache, makers, first):
    makers[first]()
    assert {mode(path) for path in (cache, *cache.rglob("*"))} == {0o700, 0o600}


@pytest.mark.parametrize(
    ("given", "folders", "files"),
    [
        (0o755, 0o700, 0o600),
        (0o775, 0o770, 0o660),
        (0o2770, 0o2770, 0o660),
        (0o1777, 0o1777, 0o666),
        (0o1755, 0o1755, 0o644),
    ],
    ids=oct,
)
def test_a_cache_is_shared_as_its_owner_made_it(cache, makers, given, folders, files):
    cache.mkdir()
    cache.chmod(given)
    os.umask(0o077)
    for make in makers.values():
        make()
    assert mode(cache) == given
    assert {path.name for path in cache.iterdir()} == PARTS
    for path in cache.rglob("*"):
        if path.is_dir():
            assert mode(path) == folders, path
        elif path.suffix == ".code":  # It is run, so nobody else may change it.
            assert mode(path) == files & ~0o022
        elif path.suffix in (".lock", ".seek", ".folder1", ""):  # These change in place.
            assert mode(path) == files, path
        else:
            assert mode(path) & ~0o022 == files & ~0o022, path


@pytest.mark.parametrize("step", ["chmod", "fchmod"])
def test_nothing_in_a_shared_cache_is_private_for_a_moment(cache, monkeypatch, step):
    """A second thread opens a seek file just before the first one sets a mode."""
    real = getattr(os, step)
    seen = []

    def interrupted(*arguments, **options):
        monkeypatch.setattr(os, step, real)
        SeekFile(cache / "seek" / "b.seek")
        seen.extend(mode(path) for path in cache.glob("seek/*.seek"))
        real(*arguments, **options)

    cache.mkdir()
    cache.chmod(0o1755)
    monkeypatch.setattr(os, step, interrupted)
    SeekFile(cache / "seek" / "a.seek")
    assert seen == [0o644]
    found = {path.name: mode(path) for path in cache.rglob("*")}
    assert found == {"seek": 0o1755, "a.seek": 0o644, "b.seek": 0o644}


def test_a_cache_that_all_could_read_is_closed(cache, makers):
    for part in *PARTS, "my own":
        (cache / part).mkdir(parents=True)
    makers["local"]()
    assert {mode(cache / part) for part in PARTS} == {0o700}
    assert mode(cache) == mode(cache / "my own") == 0o755


def test_a_cache_in_use_can_be_opened_for_reading(cache, makers):
    makers["local"]()
    subprocess.run(["chmod", "-R", "go+rX,+t", cache], check=True)
    makers["remote"]()
    makers["folder"]()
    assert all(mode(path) & 0o066 == 0o044 for path in cache.rglob("*"))


def test_what_is_written_outside_the_cache_follows_the_umask(cache, tmp_path):
    (shard,) = gpuaug.synthetic_shards(tmp_path / "demo", samples=1, shards=1)
    assert main(["index", str(shard), "-o", str(tmp_path / "new" / "a.gpuaug")]) == 0
    assert mode(shard) == mode(tmp_path / "new" / "a.gpuaug") == 0o644
    assert mode(shard.parent) == mode(tmp_path / "new") == 0o755
