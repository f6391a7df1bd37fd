"""Which JPEGs the host hands to the device, by their headers."""

import numpy as np
import pytest

from gpuaug.core.values import payloads
from gpuaug.core.values.geometry import Box
from gpuaug.pipeline.jpeg_self_test import scans_of
from tests.support.jpegs import indexable, small
from tests.support.shards import encode, picture

BOX = Box(3, 5, 20, 30)
PLAIN = small(0)


def changed(marker, offset, value, data=PLAIN):
    at = data.index(marker) + offset
    return data[:at] + bytes([value]) + data[at + 1 :]


def with_segment(segment):
    return PLAIN[:2] + segment + PLAIN[2:]


def huffman_table(counts):
    """With so many codes of 1 bit, of 2 bits, and so on."""
    table = bytes([0x13, *counts]).ljust(17, b"\0") + bytes(range(sum(counts)))
    return b"\xff\xc4" + (len(table) + 2).to_bytes(2, "big") + table


LEFT_TO_THE_HOST = {
    "progressive": small(0, progressive=True),
    "CMYK": indexable(encode(picture(0).convert("CMYK"))),
    "RGB": small(0, keep_rgb=True, subsampling=0),
    "16-bit quantisation": indexable(encode(picture(0), qtables=[[300] * 64] * 2)),
    "Cb and Cr with different tables": changed(b"\xff\xda", 10, 0x00),
    "a missing quantisation table": changed(b"\xff\xc0", 12, 2),
    "a missing Huffman table": changed(b"\xff\xda", 6, 0x44),
    "part of the spectrum": changed(b"\xff\xda", 12, 5),
    "an unknown JFIF version": changed(b"JFIF", 5, 9),
    "a reserved marker": with_segment(b"\xff\x02\x00\x04ab"),
    "a code of all ones": with_segment(huffman_table([2])),
    "too many codes of 9 bits": with_segment(huffman_table([1, 1, 1, 0, 0, 0, 0, 0, 60])),
    "too many codes of 13 bits": with_segment(huffman_table([1] * 7 + [0] * 5 + [60])),
    "no end": PLAIN.rstrip(b"\0")[:-2],
    "more blocks than its bytes can hold": changed(b"\xff\xc0", 5, 255),
}


@pytest.mark.parametrize("kind", LEFT_TO_THE_HOST)
def test_what_the_kernels_do_not_cover_is_left_to_the_host(kind):
    assert scans_of([PLAIN, LEFT_TO_THE_HOST[kind], PLAIN], [BOX] * 3).chosen.tolist() == [0, 2]


def test_comments_fill_bytes_spare_tables_no_jfif_segment_and_a_tiny_file_are_no_obstacle():
    files = [
        with_segment(b"\xff\xfe\x00\x04ab"),
        with_segment(b"\xff"),
        with_segment(huffman_table([1, 1, 1, 1, 0, 0, 0, 0, 30])),
        PLAIN[:2] + PLAIN[20:],
        encode(picture(0, 4, 6)),
    ]
    assert len(scans_of(files, [BOX] * 5).chosen) == 5


def test_a_region_that_shows_nothing_or_is_over_the_budget_is_left_to_the_host():
    side = 8 * int(payloads.CHUNK_BLOCKS**0.5 + 1)
    boxes = [Box(40, 0, 9, 9), Box(0, -9, 9, 9), Box(0, 0, side, side), Box(0, 0, 2000, 2000)]
    assert scans_of([PLAIN] * 4, boxes).chosen.tolist() == [3]


def test_a_payload_is_hardly_larger_than_its_file():
    data = encode(picture(0, 400, 600), quality=95)
    assert len(data) < scans_of([data], [BOX]).starts[1] < len(data) + payloads.TABLE_BYTES


def test_chunks_keep_to_the_budget_and_count_from_zero():
    photos = np.zeros(300, payloads.PHOTO)
    photos["blocks"] = np.random.default_rng(0).integers(1, 60_000, len(photos))
    photos["pieces"], photos["height"], photos["width"] = 17, photos["blocks"], 64
    chunks, starts = payloads.cut_into_chunks(photos)
    assert [n for chunk in chunks for n in range(300)[chunk.photos]] == list(range(300))
    assert len(chunks) <= photos["blocks"].sum() // payloads.CHUNK_BLOCKS + 2
    for chunk in chunks:
        own = photos[chunk.photos]
        assert 200 * chunk.blocks + chunk.rgb_bytes <= 490 << 20
        assert own["first_block"][-1] + own["blocks"][-1] == chunk.blocks == own["blocks"].sum()
        assert own["first_piece"].tolist() == list(range(chunk.pieces.start, chunk.pieces.stop, 32))
        assert starts[chunk.photos][0] == own["first_tile"][0] == 0
