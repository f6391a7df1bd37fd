"""The seek index changes speed and never a pixel."""

import ast
import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gpuaug
from gpuaug.decode import cutter, jpeg_header, seek
from gpuaug.geometry import Box
from tests.support.fuzz import Scratch, random_box, random_jpeg
from tests.support.references import assert_same
from tests.support.shards import encode, load, picture, rgb, tar, write

ROOT = Path(__file__).parents[2]
CROP = gpuaug.RandomResizedCrop(64, scale=(0.05, 0.5))


def assert_cut_is_exact(data, box, scratch):
    small, covered = seek.cut_out(data, jpeg_header.parse(data), box, scratch)
    part = np.asarray(rgb(small.tobytes()))[box.within(covered).slices]
    assert np.array_equal(part, np.asarray(rgb(data))[box.slices])
    assert covered.height <= box.height + 34 and covered.width <= box.width + 40


@pytest.mark.parametrize("seed", range(10))
def test_a_cut_has_pillows_pixels_for_any_size_quality_subsampling_and_box(seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        data, scratch = random_jpeg(rng), Scratch(int(rng.integers(128, 3000)))
        width, height = rgb(data).size
        corner = Box(height - 1, width - 1, 1, 1)
        for box in corner, *(random_box(rng, height, width) for _ in range(4)):
            assert_cut_is_exact(data, box, scratch)


def epochs(source, **settings):
    data = load(source, 16, transform=CROP, **settings)
    return [*data, *data], data.stats()["seek_decodes"]


def test_real_photos_are_the_same_with_and_without_the_index(real, tmp_path):
    (indexed, cut), (plain, none) = epochs(real, cache_dir=tmp_path), epochs(real, seek_index=False)
    assert_same(indexed, plain)
    assert none == 0 and cut > 0.9 * sum(len(batch.images) for batch in plain)
    stored, shards = (
        sum(p.stat().st_size for p in paths)
        for paths in (tmp_path.glob("seek/*"), Path(real).glob("*.tar"))
    )
    assert stored < 0.045 * shards


def test_turned_photos_are_cut_too(tmp_path):
    members = []
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        members.append((f"{orientation}.jpg", encode(picture(0, 203, 301), quality=95, exif=exif)))
    path = write(tmp_path / "turned.tar", tar(members))
    (indexed, cut), (plain, _) = epochs(path), epochs(path, seek_index=False)
    assert_same(indexed, plain)
    assert cut >= 14


def test_the_index_is_made_once_and_again_when_it_is_damaged(synthetic, tmp_path, monkeypatch):
    expected, _ = epochs(synthetic, cache_dir=tmp_path)
    with monkeypatch.context() as patch:
        patch.delattr(cutter, "take_notes")
        assert_same(epochs(synthetic, cache_dir=tmp_path)[0], expected)
    for path in tmp_path.glob("seek/*"):
        stored = np.fromfile(path, np.uint8)
        stored[::97] ^= 1
        stored.tofile(path)
    batches, cut = epochs(synthetic, cache_dir=tmp_path)
    assert_same(batches, expected)
    assert cut > 24


def test_another_photos_index_is_not_used():
    scratch = Scratch(400)
    for seed in 0, 1:
        assert_cut_is_exact(encode(picture(seed, 99, 99)), Box(50, 50, 20, 20), scratch)


@pytest.mark.parametrize("state", ["full", "nearly full"])
def test_a_full_disk_costs_speed_only(synthetic, tmp_path, monkeypatch, state):
    def no_room(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    expected, _ = epochs(synthetic, seek_index=False)
    if state == "full":
        monkeypatch.setattr(os, "pwrite", no_room)
    else:
        usage = shutil.disk_usage(tmp_path)._replace(total=100 << 30, free=9 << 30)
        monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert_same(epochs(synthetic, cache_dir=tmp_path)[0], expected)
    assert not any(path.stat().st_size for path in tmp_path.glob("seek/*"))


def test_a_version_1_seek_index_still_opens(monkeypatch):
    data, stored = (
        (ROOT / "tests/fixtures" / n).read_bytes() for n in ("photo.jpg", "seek-v1.bin")
    )
    monkeypatch.delattr(cutter, "take_notes")
    assert_cut_is_exact(data, Box(60, 70, 30, 40), Scratch(len(data) // 24, stored))


def test_damaged_input_never_reaches_out_of_bounds(tmp_path):
    # numba's cache does not tell checked code from unchecked, so this has its own.
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.support.fuzz", "600"]
    output = subprocess.check_output(command, env=environment, cwd=ROOT, text=True, timeout=300)
    assert min(ast.literal_eval(output)[name] for name in ("cut", "refused", "compared")) > 300
