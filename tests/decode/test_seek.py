"""The seek index changes speed and never a pixel."""

import ast
import errno
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gpuaug
from gpuaug.core.values.geometry import Box
from gpuaug.decode.base import DecodePath
from gpuaug.decode.jpeg import libjpeg_check
from tests.support.fuzz import Photo, random_box, random_jpeg
from tests.support.paths import ROOT
from tests.support.references import assert_same
from tests.support.shards import encode, load, picture, tar, write

CROP = gpuaug.RandomResizedCrop(64, scale=(0.05, 0.5))


def pillows(data, reduction=1):
    image = Image.open(io.BytesIO(data))
    image.draft(None, (image.width // reduction, image.height // reduction))
    return np.asarray(image.convert("RGB"))


@pytest.mark.parametrize("seed", range(10))
def test_a_region_has_pillows_pixels_for_any_size_quality_subsampling_and_box(seed):
    rng, cuts = np.random.default_rng(seed), 0
    for _ in range(60):
        progressive = rng.random() < 0.1
        data = random_jpeg(rng, progressive=progressive)
        indexed, plain = Photo(data, int(rng.integers(128, 3000))), Photo(data, 0)
        for reduction in [n for n in (1, 2, 4, 8) if n <= min(plain.size)]:
            expected = pillows(data, reduction)
            height, width, _ = expected.shape
            corner = Box(height - 1, width - 1, 1, 1)
            for box in corner, *(random_box(rng, height, width) for _ in range(4)):
                paths, pixels = zip(
                    *(p.decode(box, reduction) for p in (indexed, plain)), strict=True
                )
                assert all(np.array_equal(found, expected[box.slices]) for found in pixels)
                assert paths[1] == DecodePath.ORDINARY
                if 2 * box.width <= width and not progressive:
                    assert paths[0] == DecodePath.CUT
                    cuts += 1
    assert cuts > 100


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


def test_stats_count_both_ways(tmp_path):
    image = picture(0, 203, 301)
    kinds = [{}, {"optimize": True}, {"restart_marker_rows": 1}, {"progressive": True}]
    files = [encode(image, quality=95, **kind) for kind in kinds] + [encode(image, "PNG")]
    path = write(tmp_path / "a.tar", tar([(f"{i}.jpg", file) for i, file in enumerate(files)]))
    data = load(path, 5, transform=gpuaug.CenterCrop(50))
    list(data)
    assert (data.stats()["seek_decodes"], data.stats()["ordinary_decodes"]) == (3, 2)


def stored(cache):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in cache.glob("seek/*")}


@pytest.mark.parametrize("harm", ["flipped", "cut short"])
def test_the_index_is_made_once_and_again_when_it_is_damaged(synthetic, tmp_path, harm):
    expected, cut = epochs(synthetic, cache_dir=tmp_path)
    for path in stored(tmp_path):
        os.utime(path, ns=(0, 0))
    before = stored(tmp_path)
    assert_same(epochs(synthetic, cache_dir=tmp_path)[0], expected)
    assert stored(tmp_path) == before
    for path, (content, _) in before.items():
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[::97] ^= damaged[::97] != 0
        path.write_bytes(damaged if harm == "flipped" else content[:1001])
    batches, cut_again = epochs(synthetic, cache_dir=tmp_path)
    assert_same(batches, expected)
    assert cut_again == cut > 24
    assert all(path.read_bytes() == content for path, (content, _) in before.items())


def test_another_photos_index_is_not_used():
    index, box = b"", Box(50, 50, 20, 20)
    for seed in 0, 1:
        data = encode(picture(seed, 99, 99))
        photo = Photo(data, 400, index)
        path, pixels = photo.decode(box)
        assert path == DecodePath.CUT and photo.rebuilt
        assert np.array_equal(pixels, pillows(data)[box.slices])
        index = photo.index.tobytes()


@pytest.mark.parametrize("state", ["full", "nearly full", "read-only"])
def test_a_cache_that_takes_no_index_costs_speed_only(synthetic, tmp_path, monkeypatch, state):
    expected, _ = epochs(synthetic, seek_index=False)
    if state == "nearly full":
        usage = shutil.disk_usage(tmp_path)._replace(total=100 << 30, free=9 << 30)
        monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    elif state == "full" and not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    else:
        real_open = os.open

        def open_seek_file(path, flags, *rest):
            if not str(path).endswith(".seek"):
                return real_open(path, flags, *rest)
            if state == "read-only" and flags & os.O_RDWR:
                raise OSError(errno.EROFS, "Read-only file system")
            return real_open("/dev/full" if state == "full" else path, flags, *rest)

        monkeypatch.setattr(os, "open", open_seek_file)
    assert_same(epochs(synthetic, cache_dir=tmp_path)[0], expected)
    assert not any(path.stat().st_size for path in tmp_path.glob("seek/*"))


def test_a_version_1_seek_index_still_opens():
    data, index = ((ROOT / "tests/fixtures" / n).read_bytes() for n in ("photo.jpg", "seek-v1.bin"))
    photo, box = Photo(data, len(data) // 24, index), Box(60, 70, 30, 40)
    path, pixels = photo.decode(box)
    assert path == DecodePath.CUT and not photo.rebuilt
    assert np.array_equal(pixels, pillows(data)[box.slices])


@pytest.mark.parametrize("decode", ["exact", "scaled"])
def test_pixels_are_the_same_where_libjpeg_is_out_of_reach(synthetic, monkeypatch, decode):
    expected, cut = epochs(synthetic, decode=decode)
    monkeypatch.setattr(libjpeg_check, "verdict", lambda: libjpeg_check.Verdict(None, "planted"))
    batches, none = epochs(synthetic, decode=decode)
    assert_same(batches, expected)
    assert cut and not none


def test_damaged_input_never_reaches_out_of_bounds():
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    command = [sys.executable, "-m", "tests.support.fuzz", "600"]
    output = subprocess.check_output(command, env=environment, cwd=ROOT, text=True, timeout=300)
    outcomes = ast.literal_eval(output)
    names = "notes CUT", "CUT", "staged", "REFUSED", "compared"
    assert min(outcomes[name] for name in names) > 300
