"""What a decoder makes of a region for a backend: RGB pixels, or a JPEG's scan for the device.

The scan payload of one photo is a whole number of 8-byte words:

- three quantisation tables of 64 bytes, in zigzag order;
- four Huffman tables (luma DC and AC, chroma DC and AC) of 16 counts and 256 symbols;
- the whole scan, unstuffed;
- three int32 for each segment, which is the scan or its part between two restart markers: the bits
  at which it starts and stops, counted from the payload's start, and the number of its first piece.

A piece is a stretch of a segment that one GPU thread decodes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native.decorators import Bytes, Integers, helper, native_with_gil
from gpuaug.core.values.geometry import Regions

# Payloads are made on demand, so that they are written straight into the backend's memory.
# Called with (part, regions, out, offsets), it writes a region of each photo in the slice `part`,
# upright and packed, at its offset in `out`. The backend ignores the result.
DecodeInto = Callable[[slice, Regions, Bytes, Integers], object]

QUANTISATION_BYTES = 3 * 64
HUFFMAN_BYTES = 16 + 256
TABLE_BYTES = QUANTISATION_BYTES + 4 * HUFFMAN_BYTES

# What the kernels decode at once. A block needs 136 bytes for its coefficients, 64 for its samples
# and up to 192 for its RGB, so this is at most 490 MiB. It also keeps every offset within 32 bits.
CHUNK_BLOCKS = 5 << 18
MAX_PAYLOADS_END = 1 << 31  # Within an upload, for the same offsets.
THREAD_PIECES = 16  # As in kernels/jpeg_walk.py.
TILE_PIXELS = 2048  # As in kernels/jpeg_colour.py.
_SECTOR_BYTES = 32  # A GPU writes memory in these.

# In the order of kernels/jpeg_photos.py. Directions are those of the image as it is stored.
_FIELDS = [
    "doubtful",  # 0, until the device finds that it cannot vouch for the pixels.
    "payload",  # Where it begins, in 8-byte words.
    "first_piece",  # Within the upload.
    "first_block",  # Within the chunk.
    "first_tile",
    "corner",  # The byte of the RGB that the region's first pixel goes to,
    "row_step",  # and the bytes to the pixel below it and beside it, which turn it upright.
    "column_step",
    # If not 0, the region is widened to this many whole groups of 8 pixels, counted from the first
    # decoded MCU. `corner` is then that of the widened region.
    "octets",
    "segments_at",  # In int32 from the payload's start.
    "segments",
    "pieces",
    "piece_bits",
    "scan_blocks",  # The blocks of the whole image, of a whole segment, and of a row of MCUs.
    "segment_blocks",
    "row_blocks",
    "skipped_blocks",  # Those before the rectangle that is decoded,
    "blocks",  # and those in it.
    "mcu_rows",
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
Photos = NDArray[Any]


class Scans(NamedTuple):
    """The payloads of the photos in a group that the device can decode."""

    chosen: Integers  # Their indices in the group.
    starts: Integers  # [photos + 1]: the payloads' first bytes, when they lie end to end.
    # Called with (part, out, at), it writes the payloads in the slice `part` from byte `at` of
    # `out` on, and returns their PHOTOs.
    write: Callable[[slice, Bytes, int], Photos]


class PhotoChunk(NamedTuple):
    """Photos that the kernels decode together, and their totals."""

    photos: slice
    pieces: slice
    blocks: int
    tiles: int
    rgb_bytes: int


@helper
def written_width(photo: Photo) -> int:
    """The pixels in a row of the RGB that the device writes."""
    return int(np.int64(8 * photo.octets if photo.octets else photo.width))


@helper
def cost(blocks: int, pixels: int) -> int:
    """A photo's share of CHUNK_BLOCKS. Padding has pixels, and no blocks."""
    return max(blocks, pixels // 64 + 1)


def cut_into_chunks(photos: Photos) -> tuple[list[PhotoChunk], Integers]:
    """Cut an upload's photos into chunks, and number their pieces, blocks, tiles and RGB bytes.

    Returns the chunks, and the byte at which each photo's RGB begins.
    """
    chunks = []
    first = piece = 0
    rgb_starts = np.empty(len(photos), np.int64)
    while first < len(photos):
        stop, next_piece, *totals = _fill_chunk(photos, first, piece, CHUNK_BLOCKS, rgb_starts)
        chunks.append(PhotoChunk(slice(first, stop), slice(piece, next_piece), *totals))
        first, piece = stop, next_piece
    return chunks, rgb_starts


@native_with_gil
def _fill_chunk(
    photos: Photos, first: int, piece: int, budget: int, rgb_starts: Integers
) -> tuple[int, int, int, int, int]:
    """Returns the photo and the piece at which the chunk ends, and its blocks, tiles and bytes."""
    spent = blocks = tiles = rgb_bytes = 0
    for i in range(first, len(photos)):
        photo = photos[i]
        pixels = photo.height * written_width(photo)
        spent += cost(photo.blocks, pixels)
        if spent > budget and i > first:
            return i, piece, blocks, tiles, rgb_bytes
        photo.first_piece = piece
        photo.first_block = blocks
        photo.first_tile = tiles
        rgb_starts[i] = rgb_bytes
        photo.corner += rgb_bytes
        piece += -(-photo.pieces // THREAD_PIECES) * THREAD_PIECES
        blocks += photo.blocks
        tiles += -(-pixels // TILE_PIXELS)
        rgb_bytes += -(-3 * pixels // _SECTOR_BYTES) * _SECTOR_BYTES
    return len(photos), piece, blocks, tiles, rgb_bytes
