"""Turns regions of JPEGs into payloads for the device: their bits, and a lane for each note."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.encoded import Span, Spans, file_of
from gpuaug.core.geometry import Box, Region, Regions
from gpuaug.core.native import Bytes, Integers, allocating, brief, copy, helper, inlined, native
from gpuaug.core.payloads import CHUNK_BLOCKS, PHOTO, TABLE_BYTES, Photo, cost
from gpuaug.decode import pasting
from gpuaug.decode.jpeg import bits, cutter, seek
from gpuaug.decode.jpeg.cutter import POSITION_SHIFT, ZERO_PREDICTORS, Notes, Scan
from gpuaug.decode.jpeg.header import Header, Headers
from gpuaug.decode.jpeg.regions import seek_index_of
from gpuaug.decode.jpeg.tables import copy_tables
from gpuaug.decode.jpeg.wide import RUN

# Notes are evenly spaced in MCUs, so one busy patch in a flat photo can make a lane that the whole
# GPU waits for. A block has two bits or more, so this also keeps a lane's blocks within 16 bits.
MAX_LANE_BITS = 32_000
_LANE_BYTES = 16
_SMOOTHED_FROM = 5  # libjpeg repeats the chroma of narrower images, if it is subsampled across.


@brief
def room(buffer: Bytes, spans: Spans, headers: Headers, places: Integers) -> int:
    """Bytes that the payloads of the JPEGs in `places` fit in, whatever their regions."""
    total = 0
    for place in places:
        jpeg = file_of(buffer, spans[place])
        notes = seek.index_words(jpeg, headers[place], spans[place].seek_index_size)
        if notes > 0:
            lanes = _most_lanes(jpeg, seek.scan_of(jpeg, headers[place]), notes)
            total += TABLE_BYTES + len(jpeg) + 8 + _LANE_BYTES * lanes
    return total


@native
def write_all(
    buffer: Bytes, spans: Spans, headers: Headers, places: Integers, regions: Regions, out: Bytes
) -> tuple[NDArray[np.bool_], NDArray[Any], Integers]:
    """Write payloads end to end into `out`. Returns a LanePayloads' taken, photos and starts."""
    taken = np.zeros(len(places), np.bool_)
    photos = np.zeros(len(places), PHOTO)
    starts = np.zeros(len(places) + 1, np.int64)
    count = 0
    for i in range(len(places)):
        place = places[i]
        start = starts[count]
        size = _write(buffer, spans[place], headers[place], regions[i], photos[count], out[start:])
        if size:
            taken[i] = True
            photos[count].payload = start // 8
            starts[count + 1] = start + size
            count += 1
    return taken, photos[:count], starts[: count + 1]


@allocating
def _write(
    buffer: Bytes, span: Span, header: Header, region: Region, photo: Photo, out: Bytes
) -> int:
    """Returns the payload's size, or 0 for a photo that is left to the host."""
    jpeg = file_of(buffer, span)
    if region.reduction != 1 or not seek.index_words(jpeg, header, span.seek_index_size):
        return 0
    mcus = _describe(jpeg, header, region, photo)
    if not (mcus.height and copy_tables(jpeg, header, out)):
        return 0
    notes = seek_index_of(buffer, span, header, True)[1:]
    if not len(notes):
        return 0

    scan = seek.scan_of(jpeg, header)
    most = _most_lanes(jpeg, scan, len(notes))
    plain = np.empty(len(jpeg) + RUN, np.uint8)
    restarts = np.empty(most, np.int64)
    length, found = bits.unstuff(jpeg, scan.start, plain, restarts)
    if length < 0 or found != cutter.restarts_due(scan) or found > most:
        return 0
    lanes = np.empty(2 * most, np.int64)
    end, count = _copy_rows(plain[:length], scan, notes, restarts, mcus, out, lanes)
    if not count:
        return 0
    photo.lanes_at = (end + 7) // 8
    photo.lanes = count
    size = copy(lanes.view(np.uint8), 0, out, 8 * photo.lanes_at, _LANE_BYTES * count)
    return size if size < cutter.MAX_BYTES else 0


@helper
def _most_lanes(jpeg: Bytes, scan: Scan, notes: int) -> int:
    """A lane begins with a row, at a note, or after a restart marker of two bytes."""
    return scan.mcus // scan.across + notes + min(cutter.restarts_due(scan), len(jpeg) // 2)


@helper
def _describe(jpeg: Bytes, header: Header, region: Region, photo: Photo) -> Box:
    """Fill in the geometry. Returns the MCUs to decode, or none if they do not suit the device."""
    box, target = pasting.as_stored(region, header.height, header.width, header.orientation)
    tall, wide = seek.mcu_size(jpeg, header)
    smooth_across = wide == 16 and header.width >= _SMOOTHED_FROM
    smooth_down = tall == 16 and (wide == 8 or smooth_across)
    top, rows = _cover(box.top, box.height, header.height, tall, smooth_down)
    left, columns = _cover(box.left, box.width, header.width, wide, smooth_across)
    mcu_blocks = tall * wide // 64 + header.channels - 1
    blocks = rows * columns * mcu_blocks
    if not blocks or cost(blocks, box.height * box.width) > CHUNK_BLOCKS:
        return Box(0, 0, 0, 0)

    photo.corner, photo.row_step, photo.column_step = target
    photo.blocks = blocks
    photo.mcu_blocks = mcu_blocks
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
    return Box(top, left, rows, columns)


@helper
def _cover(start: int, length: int, size: int, mcu: int, smooth: bool) -> tuple[int, int]:
    """The first MCU that a stretch of pixels depends on, and their number."""
    if start >= size or start + length <= 0:
        return 0, 0
    first = max(start - smooth, 0)
    last = min(start + length + smooth, size) - 1
    return first // mcu, last // mcu - first // mcu + 1


@helper
def _copy_rows(
    data: Bytes,
    scan: Scan,
    notes: Notes,
    restarts: Integers,
    mcus: Box,
    out: Bytes,
    lanes: Integers,
) -> tuple[int, int]:
    """Append each row's bytes to the tables in `out`, and fill `lanes`.

    Returns the end of the bytes and the number of lanes, which is 0 if the notes do not suit.
    """
    spacing = cutter.note_spacing(scan, notes)
    interval = scan.interval or scan.mcus
    at = TABLE_BYTES
    copied = 0
    count = 0
    for row in range(mcus.height):
        first = (mcus.top + row) * scan.across + mcus.left
        end = first + mcus.width
        note = first // spacing
        restart = first // interval  # How many restart markers come before it.

        # From the note before the row to the one after it, but for what the last row has copied.
        start = max(_position(data, notes, note) >> 3, copied)
        stop = _position(data, notes, (end - 1) // spacing + 1) + 7 >> 3
        if not start <= stop <= len(data):
            return 0, 0
        shift = 8 * (at - start) << POSITION_SHIFT  # From a position in the scan to one in `out`.
        at = copy(data, start, out, at, stop - start)
        copied = stop

        mcu = max(note * spacing, restart * interval)
        while mcu < end:
            if _position(data, notes, note + 1) - _position(data, notes, note) > MAX_LANE_BITS:
                return 0, 0
            begin = notes[note]
            if restart > 0 and mcu == restart * interval:  # The kernel knows no restart marker.
                begin = (8 * restarts[restart - 1]) << POSITION_SHIFT | ZERO_PREDICTORS
            until = min((note + 1) * spacing, (restart + 1) * interval, end)
            first_kept = max(mcu, first)
            first_block = (row * mcus.width + first_kept - first) * scan.blocks
            skipped_blocks = (first_kept - mcu) * scan.blocks
            kept_blocks = (until - first_kept) * scan.blocks
            lanes[2 * count] = begin + shift
            lanes[2 * count + 1] = first_block << 32 | skipped_blocks << 16 | kept_blocks
            note += until == (note + 1) * spacing
            restart += until == (restart + 1) * interval
            mcu = until
            count += 1
    return at, count


@inlined
def _position(data: Bytes, notes: Notes, note: int) -> int:
    """In bits. Past the last note, it is the end of the data."""
    return int(notes[note] >> POSITION_SHIFT) if note < len(notes) else 8 * len(data)
