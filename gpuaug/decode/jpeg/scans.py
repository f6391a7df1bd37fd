"""Turns JPEGs into payloads for the device. The host reads the header, and copies the scan."""

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native.decorators import Bytes, Integers, allocating, copy, helper, native
from gpuaug.core.values.geometry import Region, Regions
from gpuaug.core.values.payloads import (
    CHUNK_BLOCKS,
    PHOTO,
    TABLE_BYTES,
    Photo,
    Photos,
    cost,
    written_width,
)
from gpuaug.core.values.runs import ByteRanges, file_of, padded
from gpuaug.decode import orientation, pasting
from gpuaug.decode.jpeg import bits, cutter, seek
from gpuaug.decode.jpeg.header import Header, Headers, has_end
from gpuaug.decode.jpeg.tables import copy_tables

# A piece is about 200 symbols, which a thread of the decoding kernel takes one after another.
PIECE_BITS = 1024
_SEGMENT_BYTES = 12
_SMOOTHED_FROM = 5  # libjpeg repeats the chroma of narrower images, if it is subsampled across.


@native
def choose(
    buffer: Bytes,
    ranges: ByteRanges,
    headers: Headers,
    offered: NDArray[np.bool_],
    places: Integers,
    regions: Regions,
) -> tuple[Integers, Integers, Photos, NDArray[np.uint8]]:
    """By their headers, the JPEGs in `places` that suit the device. `offered` is by place.

    Returns the `chosen` and the `starts` of a Scans, and those photos' PHOTOs and tables.
    """
    chosen = np.empty(len(places), np.int64)
    starts = np.zeros(len(places) + 1, np.int64)
    photos = np.zeros(len(places), PHOTO)
    tables = np.empty((len(places), TABLE_BYTES), np.uint8)
    count = 0
    for i in range(len(places)):
        jpeg = file_of(buffer, ranges[places[i]])
        header = headers[places[i]]
        photo = photos[count]
        if (
            offered[places[i]]
            and regions[i].reduction == 1
            and seek.is_seekable(jpeg, header)
            and has_end(jpeg, header)
            and copy_tables(jpeg, header, tables[count])
            and _describe(jpeg, header, regions[i], photo)
        ):
            photo.segments_at = (TABLE_BYTES + len(jpeg) - header.data_at + 3) // 4
            size = 4 * photo.segments_at + _SEGMENT_BYTES * photo.segments
            chosen[count] = i
            starts[count + 1] = starts[count] + padded(size)
            count += 1
    return chosen[:count], starts[: count + 1], photos[:count], tables[:count]


@native
def write_all(
    buffer: Bytes,
    ranges: ByteRanges,
    headers: Headers,
    places: Integers,
    photos: Photos,
    tables: NDArray[np.uint8],
    piece_bits: int,
    out: Bytes,
    offsets: Integers,
) -> None:
    """Write a payload of each JPEG in `places` at its offset in `out`, and complete its PHOTO."""
    for i in range(len(places)):
        photo = photos[i]
        photo.payload = offsets[i] // 8
        photo.piece_bits = piece_bits
        payload = out[offsets[i] :]
        copy(tables[i], 0, payload, 0, TABLE_BYTES)
        _write_scan(file_of(buffer, ranges[places[i]]), headers[places[i]], photo, payload)


@allocating
def _write_scan(jpeg: Bytes, header: Header, photo: Photo, payload: Bytes) -> None:
    scan = payload[TABLE_BYTES : 4 * photo.segments_at]
    room = payload[4 * photo.segments_at :][: _SEGMENT_BYTES * photo.segments]
    segments = room.view(np.int32)
    starts = np.zeros(photo.segments + 1, np.int64)  # Each is the byte after a marker.
    length, restarts = bits.unstuff(jpeg, header.data_at, scan, starts[1:])
    starts[photo.segments] = length + 2
    in_order = length > 0 and restarts == photo.segments - 1
    if not (in_order and _list_segments(scan, starts, photo, segments)):
        # One empty piece is left, which lacks the photo's blocks and so makes it doubtful.
        photo.segments = photo.pieces = 1
        segments[0] = segments[1] = segments[2] = 0


@helper
def _list_segments(
    scan: Bytes, starts: Integers, photo: Photo, segments: NDArray[np.int32]
) -> bool:
    """Fill in `segments`. False if one is empty, or a restart marker has the wrong number."""
    photo.pieces = 0
    for i in range(photo.segments):
        end = starts[i + 1] - 2
        if end == starts[i] or (i and scan[starts[i] - 1] & 7 != (i - 1) & 7):
            return False
        # The last byte is filled up with ones. Every block has a zero, so it begins before those.
        ones = 0
        while ones < 7 and scan[end - 1] >> ones & 1:
            ones += 1
        start = 8 * (TABLE_BYTES + starts[i])
        stop = 8 * (TABLE_BYTES + end) - ones
        segments[3 * i] = start
        segments[3 * i + 1] = stop
        segments[3 * i + 2] = photo.pieces
        photo.pieces += -(-(stop - start) // photo.piece_bits)
    return True


@helper
def _describe(jpeg: Bytes, header: Header, region: Region, photo: Photo) -> bool:
    """Fill in the geometry. Returns whether it suits the device."""
    box, destination = pasting.as_stored(region, header.height, header.width, header.orientation)
    scan = seek.scan_of(jpeg, header)
    tall, wide = seek.mcu_size(jpeg, header)
    smooth_across = wide == 16 and header.width >= _SMOOTHED_FROM
    smooth_down = tall == 16 and (wide == 8 or smooth_across)
    top, rows = _cover(box.top, box.height, header.height, tall, smooth_down)
    left, columns = _cover(box.left, box.width, header.width, wide, smooth_across)
    blocks = rows * columns * scan.blocks
    if not blocks or cost(blocks, box.height * box.width) > CHUNK_BLOCKS:
        return False
    # A block has two bits or more, and a restart marker two bytes. So a header that claims more
    # than its file can hold gets no memory for it.
    restarts = cutter.restarts_due(scan)
    if scan.mcus * scan.blocks // 4 + 2 * restarts > len(jpeg):
        return False

    photo.corner, photo.row_step, photo.column_step = destination
    photo.segments = restarts + 1
    photo.scan_blocks = scan.mcus * scan.blocks
    photo.segment_blocks = (scan.interval or scan.mcus) * scan.blocks
    photo.row_blocks = scan.across * scan.blocks
    photo.skipped_blocks = (top * scan.across + left) * scan.blocks
    photo.blocks = blocks
    photo.mcu_blocks = scan.blocks
    photo.mcu_rows = rows
    photo.mcu_columns = columns
    photo.luma_down = tall // 8
    photo.luma_across = wide // 8
    photo.smooth_down = smooth_down
    photo.smooth_across = smooth_across
    photo.top = box.top - top * tall
    photo.left = box.left - left * wide
    photo.height = box.height
    photo.width = box.width
    photo.last_y = min(header.height - top * tall, rows * tall) - 1
    photo.last_x = min(header.width - left * wide, columns * wide) - 1
    photo.octets = _octets(header, photo)
    return cost(blocks, box.height * written_width(photo)) <= CHUNK_BLOCKS


@helper
def _octets(header: Header, photo: Photo) -> int:
    """The groups of 8 pixels in a row, or 0 if it is turned, padded or subsampled oddly."""
    rows_reversed, columns_reversed, transposed = orientation.turn(header.orientation)
    right = photo.left + photo.width - 1
    bottom = photo.top + photo.height - 1
    inside = min(photo.top, photo.left) >= 0 and bottom <= photo.last_y and right <= photo.last_x
    usual = photo.mcu_blocks <= 3 or photo.smooth_across != 0
    if rows_reversed or columns_reversed or transposed or not (inside and usual):
        return 0
    return int(right // 8 - photo.left // 8 + 1)


@helper
def _cover(start: int, length: int, size: int, mcu: int, smooth: bool) -> tuple[int, int]:
    """The first MCU that a stretch of pixels depends on, and their number."""
    if start >= size or start + length <= 0:
        return 0, 0
    first = max(start - smooth, 0)
    last = min(start + length + smooth, size) - 1
    return first // mcu, last // mcu - first // mcu + 1
