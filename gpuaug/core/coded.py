"""Crops of JPEGs that are still coded, as the decode threads hand them to the device.

A photo's payload is a whole number of 8-byte words:

- three quantisation tables of 64 bytes, in zigzag order;
- four Huffman tables (luma DC and AC, chroma DC and AC) of 16 counts and 256 symbols;
- the bytes of the scan that the crop's MCUs lie in, unstuffed;
- two int64 for each lane. The first is a note of the seek index, with a bit position that counts
  from the payload's start. The second is first block << 32 | blocks to skip << 16 | blocks to keep.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native import Bytes, Integers, brief, helper

QUANTISATION_BYTES = 3 * 64
HUFFMAN_BYTES = 16 + 256
TABLE_BYTES = QUANTISATION_BYTES + 4 * HUFFMAN_BYTES

# What the kernels take at once. A block needs 128 bytes for its coefficients, 64 for its samples
# and up to 192 for its RGB, so this is at most 480 MiB. It also keeps every offset within 32 bits.
CHUNK_BLOCKS = 5 << 18
_LOOKUP_BLOCKS = 128  # As many as take the memory of a photo's four Huffman lookups.
MAX_PAYLOADS_END = 1 << 31  # Within an upload, for the same offsets.

# In the order of kernels/jpeg_photos.py. Directions are those of the image as it is stored.
_FIELDS = [
    "payload",  # Where it begins, in 8-byte words.
    "first_lane",  # Within the chunk.
    "first_block",
    "corner",  # The byte of the RGB that the region's first pixel goes to,
    "row_step",  # and the bytes to the pixel below it and beside it, which turn it upright.
    "column_step",
    "lanes_at",  # In words from the payload's start.
    "lanes",
    "blocks",
    "mcu_rows",  # The rectangle that is decoded.
    "mcu_columns",
    "mcu_blocks",
    "luma_down",  # Luma blocks in an MCU. Cb and Cr have one each.
    "luma_across",
    "smooth_down",  # Whether chroma is interpolated, and not repeated.
    "smooth_across",
    "top",  # The region, in pixels from the first decoded MCU. It may reach beyond the image.
    "left",
    "height",
    "width",
    "last_y",  # The last pixel that is both decoded and in the image.
    "last_x",
]
PHOTO = np.dtype([(name, np.int32) for name in _FIELDS])
Photo = Any  # One record of that type.


class Coded(NamedTuple):
    """Some of a run's photos, with their payloads end to end."""

    taken: NDArray[np.bool_]  # For each photo of the run, whether it is among these.
    photos: NDArray[Any]
    starts: Integers  # [photos + 1]: the payloads' first bytes.
    payloads: Bytes


class CodedChunk(NamedTuple):
    """Photos that are decoded together, with their sums."""

    photos: slice
    lanes: int
    blocks: int
    rgb_bytes: int


@helper
def cost(blocks: int, pixels: int) -> int:
    """A photo's part of CHUNK_BLOCKS. Padding has pixels, and no blocks."""
    return max(blocks, pixels // 64 + 1) + _LOOKUP_BLOCKS


def place(photos: NDArray[Any]) -> tuple[list[CodedChunk], Integers]:
    """Cut photos into chunks, and number their lanes, blocks and RGB bytes within those.

    Returns the chunks, and the byte at which each photo's RGB begins.
    """
    chunks, first, rgb_starts = [], 0, np.empty(len(photos), np.int64)
    while first < len(photos):
        stop, lanes, blocks, rgb_bytes = _place_chunk(photos, first, CHUNK_BLOCKS, rgb_starts)
        chunks.append(CodedChunk(slice(first, stop), lanes, blocks, rgb_bytes))
        first = stop
    return chunks, rgb_starts


@brief
def _place_chunk(
    photos: NDArray[Any], first: int, budget: int, rgb_starts: Integers
) -> tuple[int, int, int, int]:
    spent = lanes = blocks = rgb_bytes = 0
    for i in range(first, len(photos)):
        photo = photos[i]
        pixels = np.int64(photo.height) * photo.width
        spent += cost(photo.blocks, pixels)
        if spent > budget and i > first:
            return i, lanes, blocks, rgb_bytes
        photo.first_lane, photo.first_block, rgb_starts[i] = lanes, blocks, rgb_bytes
        photo.corner += rgb_bytes
        lanes += photo.lanes
        blocks += photo.blocks
        rgb_bytes += 3 * pixels
    return len(photos), lanes, blocks, rgb_bytes
