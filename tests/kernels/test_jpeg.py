"""Check 1 for the JPEG kernels: every value equals Pillow's, and no input takes them astray."""

import os

import numpy as np
import pytest
import simplejpeg
import torch
from PIL import Image

from gpuaug.core.values import payloads
from gpuaug.core.values.geometry import Box
from gpuaug.decode.jpeg import tables as host_tables
from gpuaug.decode.jpeg.scans import PIECE_BITS
from gpuaug.pipeline.jpeg_self_test import decode_on_device
from tests.conftest import GPU, KERNEL_DEVICE
from tests.support.jpegs import (
    pillows,
    random_photo,
    random_region,
    scan_start,
    tiny,
    turned,
    upright,
    with_scan,
    with_spare_bytes,
)
from tests.support.mutants import plant
from tests.support.shards import encode, picture

triton = pytest.importorskip("triton")
from gpuaug.kernels import (  # noqa: E402
    jpeg_colour,
    jpeg_huffman,
    jpeg_idct,
    jpeg_photos,
    jpeg_seek,
    jpeg_tables,
    jpeg_walk,
)

pytestmark = pytest.mark.kernel
compiled = pytest.mark.skipif(not GPU, reason="it would take the interpreter hours")
interpreted = pytest.mark.skipif(GPU, reason="a compiled kernel does not see a replaced helper")

SEEDS = range(int(os.environ.get("GPUAUG_TEST_SEEDS", 5 if GPU else 1)))
FEW = [tiny(0, subsampling=0), encode(picture(1, 19, 21), quality=20, subsampling=2)]
FEW_BOXES = [Box(3, 9, 12, 14), Box(0, 0, 19, 21)]


def decoded(files, boxes, piece_bits=PIECE_BITS):
    return decode_on_device(files, boxes, torch.device(KERNEL_DEVICE), piece_bits)


def differing(files, boxes, piece_bits=PIECE_BITS):
    """The places of the photos that are not exactly Pillow's, or that the device hands back."""
    found = decoded(files, boxes, piece_bits)
    return [
        place
        for place, (data, box, pixels) in enumerate(zip(files, boxes, found, strict=True))
        if not np.array_equal(pixels, pillows(data, box))
    ]


def whole(data):
    return Box(0, 0, *upright(data).size[::-1])


def random_photos(rng, count, interpreted_bytes):
    """The interpreter's time goes by the symbols in a row, so there the scans are short."""
    files = []
    while len(files) < count:
        data = random_photo(rng, 300 if GPU else 90)
        segments = 1 + data.count(b"\xff\xd0") * 4
        if GPU or len(data) - scan_start(data) <= interpreted_bytes * segments:
            files.append(data)
    return files


@pytest.mark.parametrize("seed", SEEDS)
def test_any_size_quality_subsampling_restart_orientation_and_box_has_pillows_pixels(seed):
    rng = np.random.default_rng(seed)
    files = random_photos(rng, 120 if GPU else 50, interpreted_bytes=150)
    boxes = [random_region(rng, data) for data in files]
    assert differing(files, boxes, piece_bits=[72, PIECE_BITS, 8][seed % 3]) == []


def test_chroma_is_repeated_or_smoothed_as_libjpeg_does_at_the_edges():
    sizes = [(7, width) for width in (1, 2, 3, 4, 5, 6, 8, 10)] + [(1, 7), (2, 16), (3, 7)]
    files = [encode(picture(0, *size), quality=40, subsampling=s) for size in sizes for s in (1, 2)]
    assert differing(files, list(map(whole, files))) == []


@compiled
@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}, {"subsampling": 0}], ids=str)
def test_24_megapixels(options):
    data = encode(picture(0, 4000, 6000), quality=60, **options)
    assert differing([data, turned(data, 6)], [whole(data), Box(5000, 3000, 999, 999)]) == []


@pytest.mark.parametrize("optimize", [False, True])
def test_flat_and_white_bordered_photos(optimize):
    side = 800 if GPU else 48
    bordered = Image.new("RGB", (side, side), "white")
    flat = encode(bordered, optimize=optimize)
    bordered.paste(picture(0, side // 4, side // 3), (side // 3, side // 3))
    files = [
        flat,
        *(encode(bordered, subsampling=s, optimize=optimize, quality=20) for s in (0, 2)),
    ]
    assert differing(files, [Box(9, 9, side - 20, side - 9)] * 3, PIECE_BITS if GPU else 64) == []


def test_black_beside_white_is_not_taken_for_damage():
    pixels = np.zeros((8, 32), np.uint8)
    pixels[:, 8:16] = pixels[::2, 24::2] = pixels[1::2, 25::2] = 255
    files = [encode(Image.fromarray(pixels), quality=quality) for quality in (1, 50, 98, 100)]
    assert differing(files, list(map(whole, files))) == []


def test_a_photo_that_takes_too_long_to_mend_is_handed_back(monkeypatch):
    data = encode(picture(0, 16, 32), quality=20)
    assert differing([data], [whole(data)], piece_bits=8) == []
    monkeypatch.setattr(jpeg_seek, "PATIENCE", -(1 << 20))
    assert decoded([data], [whole(data)], piece_bits=8) == [None]


@pytest.mark.skipif(GPU, reason="a GPU always takes the shipped tiles")
def test_the_shipped_tiles(monkeypatch):
    for module in jpeg_tables, jpeg_walk, jpeg_seek, jpeg_huffman, jpeg_idct, jpeg_colour:
        monkeypatch.setattr(module, "interpreted_tile", lambda *_: None)
        monkeypatch.setattr(module, "warp_size", lambda: 32, raising=False)
    files = [encode(picture(0, 24, 104), quality=1, subsampling=s) for s in (0, 2)]
    assert differing(files, [Box(0, 3, 24, 99), Box(-1, 50, 9, 9)], piece_bits=16) == []


def test_the_host_and_the_kernels_agree_on_the_layout():
    columns = [getattr(jpeg_photos, name.upper()).value for name in payloads.PHOTO.names]
    assert columns == list(range(jpeg_photos.FIELDS.value))
    for kernels, host, names in [
        (jpeg_photos, payloads, "QUANTISATION_BYTES HUFFMAN_BYTES"),
        (jpeg_walk, payloads, "THREAD_PIECES"),
        (jpeg_colour, payloads, "TILE_PIXELS"),
        (jpeg_tables, host_tables, "MIDDLE TAIL"),
    ]:
        for name in names.split():
            assert getattr(kernels, name).value == getattr(host, name)


def mutated(rng, data):
    start = scan_start(data)
    length = len(data) - 2 - start
    noise = rng.integers(0, 256, int(length * rng.uniform(0.5, 2)) + 1, np.uint8)
    at = start + int(rng.integers(length))
    flipped = bytes([data[at] ^ 1 << rng.integers(8)])
    in_header = int(rng.integers(data.index(b"\xff\xc4"), start))
    return [
        with_scan(data, noise.tobytes()),
        with_scan(data, rng.choice([noise & 1, noise | 0xF7, 0 * noise, noise | 255]).tobytes()),
        data[:at] + data[at + 1 :],
        data[:at] + noise[:2].tobytes() + data[at:],
        data[:in_header] + noise[:1].tobytes() + data[in_header + 1 :],
        *[data[:at] + flipped + data[at + 1 :]] * 4,
    ][rng.integers(9)]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_and_mutated_scans_are_handed_back_or_decoded_as_libjpeg_does(seed):
    """Nothing is out of bounds either, and the photos between them are untouched."""
    rng = np.random.default_rng(seed)
    originals = random_photos(rng, 2000 if GPU else 100, interpreted_bytes=80)
    files = [mutated(rng, data) if n % 10 else data for n, data in enumerate(originals)]
    boxes = list(map(whole, originals))
    found = decoded(files, boxes, piece_bits=[40, PIECE_BITS][seed % 2])
    taken = [place for place, pixels in enumerate(found) if pixels is not None]
    for place in taken:
        simplejpeg.decode_jpeg(files[place], strict=True)  # It raises for any complaint.
        assert np.array_equal(found[place], pillows(files[place], boxes[place])), place
    assert set(taken) > set(range(0, len(files), 10))
    assert len(taken) < 0.7 * len(files)


def absurd():
    """Valid JPEGs whose values overflow libjpeg's 16 bits, since their factors are too large."""
    noise = np.random.default_rng(0).integers(0, 256, (8, 8), np.uint8)
    steps = np.repeat(np.arange(128, 256, 8, dtype=np.uint8), 8)[None].repeat(8, axis=0)
    files = []
    for pixels, factors in (noise, b"\1" + b"\xff" * 63), (steps, b"\x11" + b"\1" * 63):
        data = encode(Image.fromarray(pixels), quality=100)
        at = data.index(b"\xff\xdb") + 5
        files.append(data[:at] + factors + data[at + 64 :])
    return files


def test_values_that_libjpeg_would_overflow_on_and_spare_bytes_are_handed_back():
    files = [*absurd(), with_spare_bytes(tiny(0))]
    assert decoded(files, list(map(whole, files)), piece_bits=8) == [None] * 3


@interpreted
@pytest.mark.parametrize(
    ("module", "name", "old", "new"),
    [
        (jpeg_idct, "_transform", "(1 << (SHIFT - 1))", "(1 << (SHIFT - 2))"),
        (jpeg_colour, "_bias", "8 - odd", "7 + odd"),
        (jpeg_seek, "find", "stale = real & (state != found[0])", "stale = real & (state < 0)"),
    ],
    ids=["rounding", "chroma's bias", "no mending"],
)
def test_the_comparison_catches_a_planted_fault(monkeypatch, tmp_path, module, name, old, new):
    plant(monkeypatch, tmp_path, module, name, old, new)
    assert differing(FEW, FEW_BOXES, piece_bits=16)


@interpreted
def test_the_bounds_check_catches_a_planted_fault(monkeypatch, tmp_path):
    plant(monkeypatch, tmp_path, jpeg_tables, "scan_of", "SEGMENTS_AT) - 1", "SEGMENTS_AT) << 9")
    monkeypatch.setattr(jpeg_walk, "scan_of", jpeg_tables.scan_of)
    with pytest.raises(Exception, match="load out of bounds"):
        decoded([with_scan(tiny(0), b"\xff" * 9)], [Box(0, 0, 1, 1)])
