"""Whatever Pillow opens comes out as Pillow has it, and what is broken is named."""

import io
import struct
import tracemalloc
import zlib

import numpy as np
import PIL
import pytest
from PIL import Image, ImageFile, ImageOps, features

import gpuaug
from tests.support.references import levels, pillow
from tests.support.shards import encode, load, picture, rgb

PHOTO = picture(0)
JPEG = encode(picture(0, 200, 150), quality=90)
RESTARTS = encode(picture(0, 200, 150), restart_marker_rows=1)


@pytest.fixture(params=[False, True], ids=["strict", "lenient"])
def either_pillow(request, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", request.param)


def decode(data, **settings):
    (batch,) = load(gpuaug.InMemory([data]), **{"transform": []} | settings)
    return levels(batch.images[0]).round()


@pytest.mark.parametrize(
    "kind",
    [
        *(f"JPEG {mode}" for mode in ("RGB", "L", "CMYK")),
        *(f"PNG {mode}" for mode in ("RGB", "RGBA", "L", "LA", "P", "1")),
        *(f"TIFF {mode}" for mode in ("RGB", "CMYK", "YCbCr", "LAB")),
        *(
            f"{name} RGB"
            for name in ("WEBP", "BMP", "GIF", "PPM", "TGA", "JPEG2000", "AVIF", "MPO")
        ),
    ],
)
def test_formats_and_modes(kind, either_pillow):
    format, mode = kind.split()
    if format == "AVIF" and "avif" not in features.get_supported():
        pytest.skip("this Pillow has no AVIF")
    data = encode(PHOTO.convert(mode), format)
    if kind == "TIFF YCbCr" and int(PIL.__version__.partition(".")[0]) < 13:
        # With bytes to spare behind the pixels, Pillow itself would notice nothing.
        with pytest.raises(gpuaug.DataError, match="which Pillow scrambles before version 13"):
            decode(data + bytes(len(data)))
    else:
        assert np.array_equal(decode(data), rgb(data))


@pytest.mark.parametrize(
    "data",
    [
        encode(PHOTO, progressive=True),
        encode(PHOTO, keep_rgb=True),
        encode(PHOTO, restart_marker_blocks=3),
        JPEG[:-2] + bytes(16) + JPEG[-2:],
        JPEG + b"a phone's trailer",
        JPEG[:20] + b"\0\0junk" + JPEG[20:],
        JPEG[:20] + b"\xff\xff" + JPEG[20:],
        JPEG[:11] + b"\x07" + JPEG[12:],
        encode(PHOTO, progressive=True)[:-2] + bytes(16) + JPEG[-2:],
        RESTARTS[:-2] + bytes(16) + JPEG[-2:],
    ],
    ids=[
        "progressive",
        "rgb",
        "restarts",
        "padding",
        "trailer",
        "junk",
        "fill",
        "jfif 7",
        "padded progressive",
        "padded restarts",
    ],
)
def test_odd_jpegs_open_when_whole_and_are_named_when_not(data, either_pillow):
    assert np.array_equal(decode(data), rgb(data))
    with pytest.raises(gpuaug.DataError, match="truncated"):
        decode(data[:-300])


def test_a_jpeg_that_lacks_only_its_end_marker():
    assert np.array_equal(decode(JPEG[:-2]), rgb(JPEG))


@pytest.mark.parametrize(
    ("format", "dtype", "white"),
    [
        ("PNG", np.uint16, 65535),
        ("PPM", np.uint16, 65535),
        ("TIFF", ">u2", 65535),
        ("TIFF", np.int32, 2**31 - 1),
        ("TIFF", np.float32, 1),
    ],
)
def test_deep_grey_is_scaled_and_not_clipped(format, dtype, white):
    grey = np.asarray(PHOTO.convert("L"))
    data = encode(Image.fromarray((grey * (white / 255)).astype(dtype)), format)
    assert np.array_equal(decode(data), grey[..., None].repeat(3, 2))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_are_turned_upright_before_they_are_cropped(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encode(PHOTO, format, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    (batch,) = load(gpuaug.InMemory([data] * 4), transform=gpuaug.RandomResizedCrop(32))
    for image, box in zip(batch.images, batch.boxes, strict=True):
        assert np.abs(levels(image) - pillow(upright, box, False, (32, 32))).max() <= 1.001
    assert np.array_equal(decode(data, exif=False), rgb(encode(PHOTO, format)))


def test_orientation_in_xmp_counts_and_damaged_exif_does_not():
    turned = encode(PHOTO, xmp=b'<x tiff:Orientation="6"/>')
    assert np.array_equal(decode(turned), np.rot90(rgb(turned), -1))
    assert decode(encode(PHOTO, exif=b"Exif\0\0II*\0\xff\xff")).shape == (48, 64, 3)


def half(data):
    return data[: len(data) // 2]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (half(JPEG), "truncated"),
        (half(JPEG) + b"\xff\xd9", "truncated"),
        (half(JPEG) + bytes(len(JPEG)), "truncated"),
        (half(encode(PHOTO, progressive=True)), "truncated"),
        (half(encode(picture(0, 99, 99).convert("CMYK"))), "truncated"),
        (half(encode(picture(0, 99, 99).convert("CMYK"))) + b"\xff\xd9", "truncated"),
        (half(RESTARTS) + bytes(5000) + b"\xff\xd9", "truncated"),
        (JPEG[:100], "cannot be decoded|not an image"),
        (b"", "is empty"),
        (b"<html>", "begins with b'<html>'"),
        (encode(PHOTO, "EPS"), "PostScript"),
    ],
    ids=range(11),
)
def test_broken_images_are_named(data, complaint, either_pillow):
    with pytest.raises(gpuaug.DataError, match=complaint):
        decode(data)


def test_a_truncated_jpeg_is_reported_even_if_the_crop_is_whole():
    with pytest.raises(gpuaug.DataError, match="truncated"):
        decode(JPEG[:-200], transform=gpuaug.CenterCrop(8))


@pytest.mark.parametrize("format", ["PNG", "GIF", "BMP", "TIFF"])
def test_other_truncated_formats_are_named(format, either_pillow):
    with pytest.raises(gpuaug.DataError, match="truncated"):
        decode(half(encode(PHOTO, format)))


def claiming(format, side):
    data = bytearray(encode(PHOTO, format))
    if format == "JPEG":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
    else:
        struct.pack_into(">II", data, 16, side, side)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    return bytes(data)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_000, 60_000])
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_too_many_pixels_are_refused_before_memory_is_spent(monkeypatch, format, side):
    data = claiming(format, side)
    decode(JPEG)
    monkeypatch.delattr(ImageFile.ImageFile, "load")  # tracemalloc does not see Pillow's memory.
    tracemalloc.start()
    with pytest.raises(gpuaug.DataError, match=r"pixels.*max_pixels"):
        decode(data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10 << 20


def test_the_pixel_limit_is_adjustable():
    assert decode(JPEG, max_pixels=30_000).shape == (200, 150, 3)
    with pytest.raises(gpuaug.DataError, match="150x200 pixels, over the limit of 29,999"):
        decode(JPEG, max_pixels=29_999)
