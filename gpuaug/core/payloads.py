"""What a decoder makes of a region for a backend: RGB pixels, or JPEG lanes for the device.

A lane is a stretch of a JPEG's scan that one GPU thread decodes. The lane payload of one photo is
a whole number of 8-byte words:

- three quantisation tables of 64 bytes, in zigzag order;
- four Huffman tables (luma DC and AC, chroma DC and AC) of 16 counts and 256 symbols;
- the bytes of the scan that the crop's MCUs lie in, unstuffed;
- two int64 for each lane. The first is a note of the seek index, with a bit position that counts
  from the payload's start. The second is first block << 32 | blocks to skip << 16 | blocks to keep.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.geometry import Regions
from gpuaug.core.native import Bytes, Integers, brief, helper

# RGB payloads are made on demand, so that they are decoded straight into the backend's memory.
# Called with (part, regions, out, offsets), it writes a region of each photo in the slice `part`,
# upright and packed, at its offset in `out`. The backend ignores the result.
DecodeInto = Callable[[slice, Regions, Bytes, Integers], object]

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


class LanePayloads(NamedTuple):
    """The payloads of those among a few photos that the device can decode."""

    taken: NDArray[np.bool_]  # For each of the few, whether it is among these.
    photos: NDArray[Any]  # Of PHOTO.
    starts: Integers  # [photos + 1]: the payloads' first bytes.
    data: Bytes  # The payloads, end to end.


class LaneChunk(NamedTuple):
    """Photos that the kernels decode together, and their totals."""

    photos: slice
    lanes: int
    blocks: int
    rgb_bytes: int


@helper
def cost(blocks: int, pixels: int) -> int:
    """A photo's part of CHUNK_BLOCKS. Padding has pixels, and no blocks."""
    return max(blocks, pixels // 64 + 1) + _LOOKUP_BLOCKS


def cut_into_chunks(photos: NDArray[Any]) -> tuple[list[LaneChunk], Integers]:
    """Cut photos into chunks, and number their lanes, blocks and RGB bytes within those.

    Returns the chunks, and the byte at which each photo's RGB begins.
    """
    chunks = []
    first = 0
    rgb_starts = np.empty(len(photos), np.int64)
    while first < len(photos):
        stop, lanes, blocks, rgb_bytes = _fill_chunk(photos, first, CHUNK_BLOCKS, rgb_starts)
        chunks.append(LaneChunk(slice(first, stop), lanes, blocks, rgb_bytes))
        first = stop
    return chunks, rgb_starts


@brief
def _fill_chunk(
    photos: NDArray[Any], first: int, budget: int, rgb_starts: Integers
) -> tuple[int, int, int, int]:
    """Returns where the chunk ends, and its lanes, blocks and RGB bytes."""
    spent = lanes = blocks = rgb_bytes = 0
    for i in range(first, len(photos)):
        photo = photos[i]
        pixels = np.int64(photo.height) * photo.width
        spent += cost(photo.blocks, pixels)
        if spent > budget and i > first:
            return i, lanes, blocks, rgb_bytes
        photo.first_lane = lanes
        photo.first_block = blocks
        rgb_starts[i] = rgb_bytes
        photo.corner += rgb_bytes
        lanes += photo.lanes
        blocks += photo.blocks
        rgb_bytes += 3 * pixels
    return len(photos), lanes, blocks, rgb_bytes
