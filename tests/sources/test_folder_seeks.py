"""An ImageFolder keeps seek indexes in the cache, which change speed and never a pixel."""

import shutil

import numpy as np
import pytest

import gpuaug
from gpuaug.samples.members import Members
from gpuaug.sources.folders import indexed
from gpuaug.sources.folders.seeks import FolderSeeks
from gpuaug.sources.settings import Reading
from tests.support.paths import FIXTURES
from tests.support.references import assert_same
from tests.support.shards import encode, load, picture, write


@pytest.fixture
def root(tmp_path):
    for name in "photos/cat", "photos/dog":
        (tmp_path / name).mkdir(parents=True)
        write(tmp_path / name / "drawing.png", encode(picture(0), "PNG"))
        for seed in range(3):
            write(tmp_path / name / f"{seed}.JPEG", encode(picture(seed, 200, 300), quality=95))
    return tmp_path / "photos"


def epoch(root, **settings):
    """How many rows were cut, of an epoch that equals one without indexes."""
    settings |= {"transform": gpuaug.CenterCrop(40), "cache_dir": root.parent / "cache"}
    data = load(gpuaug.ImageFolder(root), **settings)
    assert_same(list(data), list(load(gpuaug.ImageFolder(root), seek_index=False, **settings)))
    return data.stats()["seek_decodes"]


def stored(root):
    (path,) = root.parent.glob("cache/seek/*")
    return path


def by_record(record):
    return int(record["cls"])


@pytest.mark.parametrize("label", ["auto", by_record])
def test_indexes_are_made_once_and_take_a_24th(root, label):
    assert epoch(root, label=label) == 6
    before = stored(root).read_bytes(), stored(root).stat().st_mtime_ns
    assert epoch(root) == epoch(root, label=by_record) == 6
    assert (stored(root).read_bytes(), stored(root).stat().st_mtime_ns) == before
    assert len(before[0]) < 0.043 * sum(path.stat().st_size for path in root.rglob("*.JPEG"))


@pytest.mark.parametrize("harm", ["table", "parts", "cut short", "photo replaced", "photo added"])
def test_a_stale_or_damaged_index_is_made_again(root, harm):
    epoch(root)
    content = np.fromfile(stored(root), np.uint8)
    if harm.startswith("photo"):
        name = "0.JPEG" if harm == "photo replaced" else "00.JPEG"
        write(root / "cat" / name, encode(picture(9, 210, 290), quality=95))
    elif harm == "cut short":
        content[:50].tofile(stored(root))
    else:
        content[slice(7, 128, 16) if harm == "table" else slice(200, None, 97)] ^= 0x41
        content.tofile(stored(root))
    assert epoch(root) == 6 + (harm == "photo added")
    assert stored(root).stat().st_size < 3 * len(content)


def test_a_subclass_that_reads_in_its_own_way_is_obeyed(root):
    class Reversed(gpuaug.ImageFolder):
        def read(self, number):
            return super().read(len(self) - 1 - number)

    (batch,) = load(Reversed(root), 8)
    assert batch.labels.tolist() == [1] * 4 + [0] * 4


def test_no_more_files_are_opened_than_one_run_reads(root, monkeypatch):
    monkeypatch.setattr(
        "gpuaug.sources.folders.indexed.RUN_BYTES", (root / "cat/0.JPEG").stat().st_size
    )
    reading = Reading(cache_dir=root, max_member_bytes=1 << 20, seek_index=False)
    source = indexed.IndexedFolder(gpuaug.ImageFolder(root), reading)
    entries = source.bulk_entries(list(range(8)), Members(None, "auto", ()))
    assert entries.keys == ["cat/0.JPEG", "cat/1.JPEG"]


def test_a_nearly_full_disk_costs_speed_only(root, monkeypatch):
    usage = shutil.disk_usage(root)._replace(total=100 << 30, free=9 << 30)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert epoch(root) == stored(root).stat().st_size == 0


def test_ranks_find_each_others_parts(tmp_path):
    one, other = (FolderSeeks(tmp_path / "a-b.folder1", 4) for _ in range(2))
    first = one.offsets(np.array([2, 0]), np.array([100, 30])).tolist()
    second = other.offsets(np.array([0, 1, 2]), np.array([30, 50, 100])).tolist()
    assert (first, second) == ([65, 165], [165, 195, 65])


def test_a_version_1_file_still_opens(tmp_path):
    root = tmp_path / "photos"
    root.mkdir()
    for name in "a.jpg", "b.jpg":
        shutil.copyfile(FIXTURES / "photo.jpg", root / name)
    epoch(root)
    fixture = (FIXTURES / "folder-seek-v1.bin").read_bytes()
    stamp = write(stored(root), fixture).stat().st_mtime_ns
    assert epoch(root) == 2
    assert (stored(root).read_bytes(), stored(root).stat().st_mtime_ns) == (fixture, stamp)
