"""Check 1 for the JPEG kernels: every value equals Pillow's, and no input takes them astray."""

import os

import numpy as np
import pytest
import torch

from gpuaug.core.geometry import Box
from gpuaug.core.payloads import (
    HUFFMAN_BYTES,
    PHOTO,
    QUANTISATION_BYTES,
    TABLE_BYTES,
    cut_into_chunks,
)
from gpuaug.decode.jpeg import tables as host_tables
from gpuaug.pipeline.jpeg_self_test import decode_on_device, staged
from tests.conftest import GPU, KERNEL_DEVICE
from tests.support.jpegs import pillows, random_photo, random_region, small
from tests.support.mutants import plant

triton = pytest.importorskip("triton")
from gpuaug.kernels import (  # noqa: E402
    jpeg,
    jpeg_colour,
    jpeg_huffman,
    jpeg_idct,
    jpeg_photos,
    jpeg_tables,
)

pytestmark = pytest.mark.kernel

SEEDS = range(int(os.environ.get("GPUAUG_TEST_SEEDS", 5 if GPU else 1)))
FEW = [small(0, subsampling=0), small(1, 19, 21, subsampling=2)]
FEW_BOXES = [Box(9, 17, 22, 39), Box(0, 0, 19, 21)]


def differing(files, boxes):
    """The places of the photos that are not exactly Pillow's."""
    found = decode_on_device(files, boxes, torch.device(KERNEL_DEVICE))
    return [
        place
        for place, (data, box, pixels) in enumerate(zip(files, boxes, found, strict=True))
        if not np.array_equal(pixels, pillows(data, box))
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_any_size_quality_subsampling_restart_orientation_and_box_has_pillows_pixels(seed):
    rng = np.random.default_rng(seed)
    files = [random_photo(rng) for _ in range(120)]
    assert differing(files, [random_region(rng, data) for data in files]) == []


def test_chroma_is_repeated_or_smoothed_as_libjpeg_does_in_the_narrowest_images():
    sizes = [(7, width) for width in range(1, 7)] + [(height, 7) for height in (1, 2, 3)]
    files = [small(0, *size, subsampling=sampling) for size in sizes for sampling in (1, 2)]
    assert differing(files, [Box(0, 0, *size) for size in sizes for _ in (1, 2)]) == []


@pytest.mark.skipif(GPU, reason="a GPU always takes the shipped tiles")
def test_the_shipped_tiles(monkeypatch):
    for module, tile in (jpeg_tables, 1), (jpeg_huffman, 32), (jpeg_idct, 64):
        monkeypatch.setattr(module, "interpreted_tile", lambda *_, tile=tile: tile)
    monkeypatch.setattr(jpeg_colour, "_INTERPRETED_TILE", jpeg_colour.TILE)
    files = [small(0, 20, 100, quality=5, subsampling=0, restart_marker_blocks=1)]
    assert differing(files, [Box(0, 0, 20, 100)]) == []


def test_the_host_and_the_kernels_agree_on_the_layout():
    columns = [getattr(jpeg_photos, name.upper()).value for name in PHOTO.names]
    assert columns == list(range(jpeg_photos.FIELDS.value))
    assert jpeg_photos.QUANTISATION_BYTES.value == QUANTISATION_BYTES
    assert jpeg_photos.HUFFMAN_BYTES.value == HUFFMAN_BYTES
    assert jpeg_tables.TAIL.value == host_tables.TAIL


def launch(jpegs):
    ((_, lanes, blocks, size),), starts = cut_into_chunks(jpegs.photos)
    table = jpegs.photos.view(np.int32).reshape(len(jpegs.photos), -1)
    payloads, photos = (torch.tensor(a, device=KERNEL_DEVICE) for a in (jpegs.data, table))
    out = torch.empty(size, dtype=torch.uint8, device=KERNEL_DEVICE)
    jpeg.decode(payloads, photos, out, lanes=lanes, blocks=blocks)
    return np.split(out.cpu().numpy(), starts[1:])


@pytest.mark.parametrize("seed", SEEDS)
def test_fuzzed_scans_tables_and_notes_end_in_bounds_and_spare_the_other_photos(seed):
    rng = np.random.default_rng(seed)
    files = [random_photo(rng, 30, qualities=(1, 30)) for _ in range(41)]
    boxes = [random_region(rng, data) for data in files]
    jpegs = staged(files, boxes)
    # Every other photo is damaged, and so is the last, whose lanes reach for the buffer's end.
    for number in range(0, len(files), 2):
        payload = jpegs.data[jpegs.starts[number] : jpegs.starts[number + 1]]
        lanes_at = 8 * jpegs.photos[number]["lanes_at"]
        notes = payload[lanes_at:].reshape(-1, 16)[:, :8]
        parts = payload[:TABLE_BYTES], payload[TABLE_BYTES:lanes_at], notes
        for part, chosen in zip(parts, f"{number // 2 % 7 + 1:03b}", strict=True):
            if chosen == "1":
                noise = rng.integers(0, 256, part.shape, np.uint8)
                part[...] = [noise, noise & 1, noise | 0xF0, 0, 255][rng.integers(5)]
    regions = launch(jpegs)
    right = map(pillows, files, boxes)
    same = [np.array_equal(a, b.ravel()) for a, b in zip(regions, right, strict=True)]
    assert all(same[1::2])
    assert sum(same[::2]) < 10


@pytest.mark.skipif(GPU, reason="a compiled kernel does not see a replaced helper")
@pytest.mark.parametrize(
    ("module", "name", "old", "new"),
    [
        (jpeg_idct, "_transform", "(1 << (SHIFT - 1))", "(1 << (SHIFT - 2))"),
        (jpeg_colour, "_paint", "8 - odd", "7 + odd"),
    ],
    ids=["rounding", "chroma's bias"],
)
def test_the_comparison_catches_a_planted_fault(monkeypatch, tmp_path, module, name, old, new):
    plant(monkeypatch, tmp_path, module, name, old, new)
    assert differing(FEW, FEW_BOXES)


@pytest.mark.skipif(GPU, reason="only the interpreter is bounds-checked")
def test_the_bounds_check_catches_a_planted_fault(monkeypatch, tmp_path):
    plant(monkeypatch, tmp_path, jpeg_huffman, "decode", "len(words) - 1", "len(words)")
    jpegs = staged(FEW, FEW_BOXES)
    jpegs.data[-12:-8] = 0x7F  # The last lane's position.
    with pytest.raises(triton.TritonError, match="load out of bounds"):
        launch(jpegs)
