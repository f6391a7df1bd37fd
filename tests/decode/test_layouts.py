"""Unusual TIFFs and PNGs come out right, or are named for what they are."""

import io
import re
import zlib
from itertools import product

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import gpuaug
from tests.support.rasters import chunk, png, tiff
from tests.support.references import levels
from tests.support.shards import encode, load, picture

RGB = np.asarray(picture(0, 12, 16))
GREY = RGB[..., :1]


def decode(*images, transform=()):
    (batch,) = load(gpuaug.InMemory(images), len(images), transform=transform, threads=1)
    return levels(batch.images[0]).round()


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "f4"])
@pytest.mark.parametrize("colours", [0, 1, 2], ids=["white is zero", "grey", "rgb"])
def test_every_tiff_layout_is_right_or_refused_by_name(dtype, colours):
    right = RGB if colours == 2 else GREY
    shown = (255 - right if colours == 0 else right).astype(np.int64)
    black, step = {"u1": (0, 1), "i1": (-128, 1), "u2": (9, 13), "u4": (2**31 - 99, 3)}.get(
        dtype, (-1000, 11)
    )
    values = (black + step * shown).astype(dtype)
    to_rgb = gpuaug.ToRGB(value_range=(black, black + 255 * step))
    for order, planar, compressed in product("<>", [False, True], [False, True]):
        data = tiff(values, colours, order=order, planar=planar, compressed=compressed)
        usual = order == "<" and not planar and (colours == 1 or dtype in ("u1", "u2"))
        try:
            found = decode(data, transform=to_rgb)
        except gpuaug.DataError as error:
            assert re.search(r"is a TIFF with \d bands? of \d+-bit|16-bit colours", str(error))
            assert dtype == "i1" or not usual
        else:
            assert (found == right).all(), (order, planar, compressed)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("bands", [2, 3, 13])
def test_a_tiff_of_many_bands_is_named(bands, planar, compressed):
    data = tiff(
        GREY.repeat(bands, 2), extra=[0] * (bands - 1), planar=planar, compressed=compressed
    )
    with pytest.raises(gpuaug.DataError, match=f"TIFF with {bands} bands of 8-bit.* as a PNG"):
        decode(data)


@pytest.mark.parametrize(
    "data",
    [
        tiff(RGB[..., :2], extra=[2], planar=True, compressed=True),
        tiff(RGB, 8, planar=True, compressed=True),
        tiff(RGB, 6, t530=[2, 2]),
    ],
    ids=["grey and alpha", "lab", "subsampled"],
)
def test_other_scrambled_layouts_are_named(data):
    with pytest.raises(gpuaug.DataError, match=r"is a TIFF with .* which Pillow scrambles"):
        decode(data)


def test_a_misread_layout_is_refused_as_a_pillow_image_too():
    data = tiff(RGB.astype("u2") << 8, 2, planar=True)
    with pytest.raises(gpuaug.SettingsError, match=r"images\[0\] is a TIFF .* scrambles"):
        gpuaug.InMemory([Image.open(io.BytesIO(data))])
    with pytest.raises(gpuaug.SettingsError, match=r"images\[0\] is a TIFF .* scrambles"):
        gpuaug.Augment([])([Image.open(io.BytesIO(data))])
    with pytest.raises(gpuaug.DataError, match="scrambles"):
        list(load([(Image.open(io.BytesIO(data)), 0)]))


def test_a_declared_depth_is_honoured(caplog):
    twelve = GREY.astype(np.uint16).reshape(-1, 2) << 4
    packed = np.stack([twelve[:, 0] >> 4, twelve[:, 1] >> 8, twelve[:, 1] & 255], 1).astype("u1")
    for data in (
        tiff(packed.reshape(12, 24, 1), t256=[16], t258=[12]),
        tiff(GREY.astype("i2") << 7),
        tiff((255 - GREY).astype("u2") * 257, 0),
        tiff(RGB[..., :1].repeat(3, 2).astype("u2") * 257, 2, planar=True, compressed=True),
    ):
        assert (decode(data) == GREY).all()
    assert not caplog.records


@pytest.mark.parametrize(
    ("data", "what"),
    [
        (tiff(np.dstack([RGB, GREY]), 2, extra=[0]), "bands beside its colours"),
        (encode(picture(0, 12, 16), "TIFF", save_all=True, append_images=[picture(1)]), "pages"),
    ],
    ids=["band", "page"],
)
def test_a_part_of_a_tiff_is_left_out_only_on_request(data, what):
    with pytest.raises(gpuaug.DataError, match=rf"{what}.*ToRGB\(drop_extras=True\)"):
        decode(data)
    assert np.array_equal(decode(data, transform=gpuaug.ToRGB(drop_extras=True)), RGB)


def test_a_tiffs_thumbnail_is_no_page():
    data = encode(picture(0, 12, 16), "TIFF", save_all=True, append_images=[picture(1, 6, 8)])
    assert np.array_equal(decode(data), RGB)


BULK = zlib.compress(b" " * 1_500_000)
XMP = zlib.compress(b" " * 1_500_000 + b'<x tiff:Orientation="6"/>')


@pytest.mark.parametrize("where", ["before", "after"])
@pytest.mark.parametrize(
    ("name", "body", "turns"),
    [
        (b"iCCP", b"profile\0\0" + BULK, 0),
        (b"zTXt", b"workflow\0\0" + BULK, 0),
        (b"iTXt", b"Comment\0\1\0en\0\0" + BULK, 0),
        (b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + XMP, -1),
        (b"zTXt", b"XML:com.adobe.xmp\0\0" + XMP, -1),
    ],
    ids=range(5),
)
def test_a_png_with_bulky_metadata_opens_upright(name, body, turns, where):
    found = decode(png(RGB, **{where: chunk(name, body)}))
    assert np.array_equal(found, np.rot90(RGB, turns))
    assert PngImagePlugin.MAX_TEXT_CHUNK == 1 << 20


def test_xmp_that_unpacks_without_end_is_named(monkeypatch):
    monkeypatch.setattr("gpuaug.decode.pillow._MAX_ORIENTING_BYTES", 2 << 20)
    with pytest.raises(gpuaug.DataError, match="over 2 MiB of XMP"):
        decode(png(RGB, 2 * chunk(b"zTXt", b"XML:com.adobe.xmp\0\0" + XMP)))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC.*register_heif_opener"),
        (b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic", "HEIC.*register_heif_opener"),
        (b"\xff\x0a" + bytes(40), "JPEG XL"),
        (bytes(128) + b"DICM", "DICOM"),
        (b"RIFF\4\0\0\0AVI ", "is a video.*clip="),
    ],
    ids=range(5),
)
def test_a_format_without_a_decoder_is_named_and_skipping_is_not_advised(data, words):
    with pytest.raises(gpuaug.DataError, match=words) as caught:
        decode(data)
    assert "skip" not in str(caught.value)
