"""Deep and transparent images stay plain arrays to users' code, and ToRGB still reaches them."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from torch.utils.data import Subset

import gpuaug
from gpuaug.core.values.record import Record
from gpuaug.samples.members import Members
from tests.support.shards import load

RANGED = [gpuaug.ToRGB(value_range=(29900, 30000))]


def levels(source, **settings):
    return (255 * next(iter(load(source, **settings))).images).round().unique().tolist()


def test_an_image_with_alpha_is_an_rgb_array_to_every_function():
    source = gpuaug.InMemory([np.full((8, 8, 4), (7, 7, 7, 255), np.uint8)])
    cooker = gpuaug.Cooker(lambda sample, _: {"image": sample.raw("image") + 1})
    assert source[0].shape == (8, 8, 3)
    assert next(iter(load(source, label=lambda r: int(r["image"].mean())))).labels.tolist() == [7]
    assert levels(source, cookers=[cooker]) == [8]


def test_a_cooker_passes_on_a_deep_image_in_the_transforms_range():
    source = gpuaug.InMemory([Image.fromarray(np.full((8, 8), 29920, np.uint16))])
    cooker = gpuaug.Cooker(lambda sample, _: {"image": sample["image"]})
    assert levels(source, transform=RANGED, cookers=[cooker]) == [51]


def test_a_deep_image_among_the_fields_is_in_the_transforms_range():
    source = gpuaug.InMemory([Image.fromarray(np.full((8, 8), 29920, np.uint16))])
    (image,) = next(iter(load(source, transform=RANGED, fields="image"))).fields["image"]
    assert np.unique(image).tolist() == [51]


def test_a_deep_grey_png_with_alpha_has_all_its_bits():
    def chunk(name, data):
        return (
            len(data).to_bytes(4, "big") + name + data + zlib.crc32(name + data).to_bytes(4, "big")
        )

    rows = (b"\0" + struct.pack(">HH", 29920, 65535) * 8) * 8
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 8, 8, 16, 4, 0, 0, 0))
    png = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    assert levels(gpuaug.InMemory([png]), transform=RANGED) == [51]


def test_a_palettes_transparency_that_was_copied_to_an_rgb_image_is_ignored():
    image = Image.new("RGB", (8, 8), (9, 9, 9))
    image.info["transparency"] = b"\0\x80"
    assert levels(gpuaug.InMemory([image])) == [9]


def test_an_mp4_is_taken_over_the_avi_beside_it():
    assert Members(None, None, (), videos=True).image(Record("", "", ("avi", "mp4"), {})) == 1


def test_a_split_that_counted_a_stray_image_is_refused_for_clips(tmp_path):
    pytest.importorskip("av")
    (tmp_path / "class").mkdir()
    for name in "a.mp4", "b.mp4", "cover.png":
        (tmp_path / "class" / name).touch()
    with pytest.raises(gpuaug.SettingsError, match=r"split by its images.*cover\.png"):
        load(Subset(gpuaug.ImageFolder(tmp_path), [0]), clip=gpuaug.Clip(2, 1))
