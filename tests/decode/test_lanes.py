"""Which JPEGs the host hands to the device, and how much of them."""

import numpy as np
import pytest
from PIL import Image

from gpuaug.core import payloads
from gpuaug.core.geometry import Box
from gpuaug.pipeline.jpeg_self_test import staged
from tests.support.jpegs import indexable, small
from tests.support.shards import encode, picture

BOX = Box(3, 5, 20, 30)
PLAIN = small(0)


def changed(marker, offset, value, data=PLAIN):
    at = data.index(marker) + offset
    return data[:at] + bytes([value]) + data[at + 1 :]


def with_segment(segment):
    return PLAIN[:2] + segment + PLAIN[2:]


def busy_patch():
    pixels = np.full((2000, 2000), 128, np.uint8)
    pixels[:8] = np.random.default_rng(0).integers(0, 256, (8, 2000))
    return encode(Image.fromarray(pixels), quality=100, optimize=True)


LEFT_TO_THE_HOST = {
    "progressive": small(0, progressive=True),
    "CMYK": indexable(encode(picture(0).convert("CMYK"))),
    "RGB": small(0, keep_rgb=True, subsampling=0),
    "too small for an index": encode(picture(0, 30, 40)),
    "16-bit quantisation": indexable(encode(picture(0), qtables=[[300] * 64] * 2)),
    "Cb and Cr with different tables": changed(b"\xff\xda", 10, 0x00),
    "a missing quantisation table": changed(b"\xff\xc0", 12, 2),
    "a missing Huffman table": changed(b"\xff\xda", 6, 0x44),
    "part of the spectrum": changed(b"\xff\xda", 12, 5),
    "an unknown JFIF version": changed(b"JFIF", 5, 9),
    "a reserved marker": with_segment(b"\xff\x02\x00\x04ab"),
    "truncated": indexable(PLAIN.rstrip(b"\0")[:-40] + b"\xff\xd9"),
    "a lane that is too long": busy_patch(),
}


@pytest.mark.parametrize("kind", LEFT_TO_THE_HOST)
def test_what_the_kernels_do_not_cover_is_left_to_the_host(kind):
    jpegs = staged([PLAIN, LEFT_TO_THE_HOST[kind], PLAIN], [BOX] * 3)
    assert jpegs.taken.tolist() == [True, False, True]


def test_comments_fill_bytes_and_a_missing_jfif_segment_are_no_obstacle():
    files = [with_segment(b"\xff\xfe\x00\x04ab"), with_segment(b"\xff"), PLAIN[:2] + PLAIN[20:]]
    assert staged(files, [BOX] * 3).taken.all()


def test_a_crop_that_avoids_the_long_lane_is_taken():
    assert staged([busy_patch()], [Box(500, 500, 99, 99)]).taken.all()


def test_a_region_that_shows_nothing_or_is_over_the_budget_is_left_to_the_host():
    side = 8 * int(payloads.CHUNK_BLOCKS**0.5 + 1)
    boxes = [Box(40, 0, 9, 9), Box(0, -9, 9, 9), Box(0, 0, side, side), Box(0, 0, 2000, 2000)]
    assert staged([PLAIN] * 4, boxes).taken.tolist() == [False, False, False, True]


def test_only_the_crops_bits_are_sent_and_none_twice():
    data = encode(picture(0, 400, 600), quality=95)
    whole, tenth = np.diff(staged([data] * 2, [Box(0, 0, 400, 600), Box(99, 99, 130, 190)]).starts)
    assert 0.95 * len(data) < whole < 1.1 * len(data)
    assert tenth < 0.2 * len(data)


def test_chunks_keep_to_the_budget_and_count_from_zero():
    photos = np.zeros(300, payloads.PHOTO)
    photos["blocks"] = np.random.default_rng(0).integers(1, 60_000, len(photos))
    photos["lanes"], photos["height"], photos["width"] = 7, photos["blocks"], 64
    chunks, starts = payloads.cut_into_chunks(photos)
    assert [n for chunk in chunks for n in range(300)[chunk.photos]] == list(range(300))
    assert len(chunks) <= photos["blocks"].sum() // payloads.CHUNK_BLOCKS + 2
    for chunk in chunks:
        own = photos[chunk.photos]
        assert 192 * chunk.blocks + chunk.rgb_bytes + 24_576 * len(own) <= 480 << 20
        assert own["first_block"][-1] + own["blocks"][-1] == chunk.blocks == own["blocks"].sum()
        assert own["first_lane"].tolist() == list(range(0, chunk.lanes, 7))
        assert starts[chunk.photos][0] == 0
