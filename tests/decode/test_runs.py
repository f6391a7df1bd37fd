"""Photos are decoded in runs, and none is affected by its neighbours."""

import re

import numpy as np
import pytest

import gpuaug
from gpuaug.decode.jpeg import jpegs
from tests.support.fuzz import Photo, random_box
from tests.support.references import levels
from tests.support.shards import encode, load, picture, rgb, tar, write


def shard(path, files):
    return write(path, tar([(f"{i:02d}.jpg", file) for i, file in enumerate(files)]))


def without(marker, data):
    while (at := data.find(marker, 0, data.index(b"\xff\xda"))) >= 0:
        data = data[:at] + data[at + 2 + int.from_bytes(data[at + 2 : at + 4], "big") :]
    return data


def test_a_jpeg_without_tables_does_not_borrow_its_neighbours(tmp_path):
    plain = encode(picture(1))
    files = [encode(picture(0), optimize=True), without(b"\xff\xc4", plain)] * 8
    files[5] = without(b"\xff\xdb", plain)
    settings = {"transform": [], "threads": 1, "on_error": "skip"}
    (batch,) = load(shard(tmp_path / "a.tar", files), 16, **settings)
    assert batch.valid.tolist() == [i != 5 for i in range(16)]
    for i in 1, 3, 7:  # Motion JPEG leaves out the standard Huffman tables.
        assert np.array_equal(levels(batch.images[i]).round(), rgb(plain))


@pytest.mark.parametrize("seek_index", [True, False])
@pytest.mark.parametrize("restarts", [0, 5])
def test_a_hole_in_the_data_is_reported_wherever_the_crop_lies(tmp_path, seek_index, restarts):
    data = encode(picture(0, 300, 300), quality=95, restart_marker_blocks=restarts)
    holed = [data[:at] + data[at + 3000 :] for at in (2000, len(data) // 2, len(data) - 4000)]
    settings = {"transform": gpuaug.CenterCrop(40), "seek_index": seek_index, "on_error": "skip"}
    (batch,) = load(shard(tmp_path / "a.tar", [data, *holed]), **settings)
    assert batch.valid.tolist() == [True, False, False, False]


def test_a_progressive_jpeg_that_lacks_its_last_scans_has_pillows_pixels():
    data = encode(picture(0, 120, 160), progressive=True)
    scans, rng = (
        [match.start() for match in re.finditer(b"\xff\xda", data)],
        np.random.default_rng(0),
    )
    for end in scans[1:4]:
        coarse = data[:end] + b"\xff\xd9"
        for box in (random_box(rng, 120, 160) for _ in range(20)):
            assert np.array_equal(
                Photo(coarse, 0).decode(box)[1], np.asarray(rgb(coarse))[box.slices]
            )


def test_a_bad_sample_costs_its_neighbours_nothing(tmp_path, monkeypatch):
    files, decode_all, decoded = [encode(picture(i)) for i in range(16)], jpegs.decode_all, []
    files[3], files[9] = files[3][:-300], b"<html>"
    monkeypatch.setattr(jpegs, "decode_all", lambda *a: decoded.append(len(a[4])) or decode_all(*a))
    (batch,) = load(shard(tmp_path / "a.tar", files), 16, threads=1, on_error="skip")
    assert (~batch.valid).nonzero().flatten().tolist() == [3, 9]
    assert sum(decoded) == 15 + 3  # Each is tried once more, and then the sample after it.


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("width", [1, 5, 4041])
def test_the_resize_stays_within_a_buffer_of_the_exact_size(monkeypatch, width, interpolation):
    monkeypatch.setattr(gpuaug.backends.cpu.backend, "_SCRATCH_BYTES", 1)
    augment = gpuaug.Augment(gpuaug.Resize((2, 3), interpolation), device="cpu")
    assert (augment([np.full((9, width, 3), 255, np.uint8)]) == 1).all()
