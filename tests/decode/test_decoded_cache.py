"""The decoded cache changes speed and never a batch."""

import copy

import pytest
from PIL import Image

import gpuaug
from gpuaug.decode import pillow
from gpuaug.decode.jpeg import jpegs
from tests.support.references import assert_same
from tests.support.shards import TRAIN, encode, load, photo_shard, picture, tar, write

ALL = sum(3 * (40 + n % 7) * (64 - n % 11) for n in range(23))  # The small shards, decoded.


def epochs(data, count=3):
    return [batch for _ in range(count) for batch in data]


@pytest.mark.parametrize("budget", [1, ALL // 2, ALL - 1, ALL])
def test_batches_are_the_same_and_the_budget_decides_what_is_kept(small, budget):
    data = load(small, decoded_cache_size=budget, threads=3, **TRAIN)
    assert_same(epochs(data), epochs(load(small, **TRAIN)))
    stats = data.stats()
    least, most = {1: (0, 0), ALL // 2: (10, 12), ALL - 1: (22, 22), ALL: (23, 23)}[budget]
    assert least <= stats["cache_hits"] / 2 <= most
    assert stats["cache_hits"] + stats["ordinary_decodes"] + stats["seek_decodes"] == 3 * 23


def test_later_epochs_decode_nothing_in_any_format(tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = 6
    kinds = [{"exif": exif}, {"progressive": True}, {"format": "PNG"}, {"format": "WEBP"}]
    files = [encode(picture(i), **kind) for i, kind in enumerate(kinds)]
    files.append(encode(picture(9).convert("CMYK")))
    path = write(tmp_path / "a.tar", tar([(f"{i}.jpg", file) for i, file in enumerate(files)]))
    settings = {"transform": [gpuaug.CenterCrop(56), gpuaug.RandomResizedCrop(16, (0.8, 1))]}
    expected = epochs(load(path, **settings), 2)
    data = load(path, decoded_cache_size="1 MB", **settings)
    first = list(data)
    monkeypatch.delattr(jpegs, "decode_all")
    monkeypatch.delattr(pillow.PillowPicture, "pixels")
    assert_same(first + list(data), expected)


def test_bad_samples_are_reported_in_every_epoch(tmp_path):
    whole = encode(picture(0, 200, 200))
    members = [("cut.jpg", whole[:3000]), ("holed.jpg", whole[:-900] + whole[-2:])]
    paths = [
        photo_shard(tmp_path / "a.tar", range(9), {3}),
        write(tmp_path / "b.tar", tar(members)),
    ]
    settings = {"transform": gpuaug.CenterCrop(30), "on_error": "skip"}
    data = load(paths, decoded_cache_size=1e6, **settings)
    assert_same(epochs(data), epochs(load(paths, **settings)))
    assert data.stats()["skipped"] == 3 * 3


def test_a_copy_starts_empty(small):
    data = load(small, decoded_cache_size="1MiB")
    list(data)
    other = copy.deepcopy(data)
    assert_same(list(other), list(data))
    assert (other.stats()["cache_hits"], data.stats()["cache_hits"]) == (0, 23)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        *(({"decoded_cache_size": v}, "number of bytes") for v in (-1, 0.5, True, "8 GBs", [1])),
        ({"decoded_cache_size": 2**61}, "more memory than"),
        ({"decoded_cache_size": 9, "decode": "scaled"}, "Choose one"),
        ({"decode": "fast"}, "decode must be"),
    ],
)
def test_wrong_settings_are_refused(small, settings, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        load(small, **settings)
