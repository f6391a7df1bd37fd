"""Turns regions of JPEGs into payloads for the device: their bits, and a lane for each note."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.coded import CHUNK_BLOCKS, PHOTO, TABLE_BYTES, Photo, cost
from gpuaug.core.geometry import Box, Region, Regions
from gpuaug.core.native import Bytes, Integers, allocating, brief, copy, helper, inlined, native
from gpuaug.decode import pasting
from gpuaug.decode.jpeg import bits, cutter, jpeg_tables, regions, seek
from gpuaug.decode.jpeg.cutter import Notes, Scan
from gpuaug.decode.jpeg.jpeg_header import Header
from gpuaug.decode.jpeg.wide import RUN
from gpuaug.pipeline.reading.fetch import SCRATCH_SIZE, SIZE, START

# Notes are evenly spaced in MCUs, so one busy patch in a flat photo can make a lane that the whole
# GPU waits for. A block has two bits or more, so this also keeps a lane's blocks within 16 bits.
MAX_LANE_BITS = 32_000
_LANE_BYTES = 16
_POSITION = 33  # The bits of a note below its position.
_ZERO_PREDICTORS = 1024 << 22 | 1024 << 11 | 1024
_SMOOTHED_FROM = 5  # libjpeg repeats the chroma of narrower images, if it is subsampled across.


@brief
def room(buffer: Bytes, spans: Integers, headers: NDArray[Any]) -> int:
    """Bytes that the payloads of these JPEGs fit in, whatever their regions."""
    total = 0
    for i in range(len(spans)):
        jpeg, header = buffer[spans[i, START] :][: spans[i, SIZE]], headers[i]
        notes = seek.index_words(jpeg, header, spans[i, SCRATCH_SIZE])
        if notes > 0:
            lanes = _most_lanes(jpeg, seek.scan_of(jpeg, header), notes)
            total += TABLE_BYTES + len(jpeg) + 8 + _LANE_BYTES * lanes
    return total


@native
def stage_all(
    buffer: Bytes, spans: Integers, headers: NDArray[Any], wanted: Regions, out: Bytes
) -> tuple[NDArray[np.bool_], NDArray[Any], Integers]:
    """Write payloads end to end into `out`. Returns the first three fields of a `Coded`."""
    taken = np.zeros(len(spans), np.bool_)
    photos, starts = np.zeros(len(spans), PHOTO), np.zeros(len(spans) + 1, np.int64)
    count = 0
    for i in range(len(spans)):
        size = _stage(buffer, spans[i], headers[i], wanted[i], photos[count], out[starts[count] :])
        if size:
            taken[i] = True
            photos[count].payload = starts[count] // 8
            starts[count + 1] = starts[count] + size
            count += 1
    return taken, photos[:count], starts[: count + 1]


@allocating
def _stage(
    buffer: Bytes, span: Integers, header: Header, region: Region, photo: Photo, out: Bytes
) -> int:
    """Returns the payload's size, or 0 for a photo that is left to the host."""
    jpeg = buffer[span[START] :][: span[SIZE]]
    reduction = region.reduction
    if reduction != 1 or not seek.index_words(jpeg, header, span[SCRATCH_SIZE]):
        return 0
    mcus = _describe(jpeg, header, region, photo)
    if not (mcus.height and jpeg_tables.copy_tables(jpeg, header, out)):
        return 0
    notes = regions.index(buffer, span, header, True)[1:]
    if not len(notes):
        return 0

    scan = seek.scan_of(jpeg, header)
    most = _most_lanes(jpeg, scan, len(notes))
    plain, restarts = np.empty(len(jpeg) + RUN, np.uint8), np.empty(most, np.int64)
    length, found = bits.unstuff(jpeg, scan.start, plain, restarts)
    if length < 0 or found != cutter.restarts_due(scan) or found > most:
        return 0
    lanes = np.empty(2 * most, np.int64)
    end, count = _copy_rows(plain[:length], scan, notes, restarts, mcus, out, lanes)
    if not count:
        return 0
    photo.lanes_at, photo.lanes = (end + 7) // 8, count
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
    photo.blocks, photo.mcu_blocks = blocks, mcu_blocks
    photo.mcu_rows, photo.mcu_columns = rows, columns
    photo.luma_down, photo.luma_across = tall // 8, wide // 8
    photo.smooth_down, photo.smooth_across = smooth_down, smooth_across
    photo.top, photo.left = box.top - top * tall, box.left - left * wide
    photo.height, photo.width = box.height, box.width
    photo.last_y = min(header.height - top * tall, rows * tall) - 1
    photo.last_x = min(header.width - left * wide, columns * wide) - 1
    return Box(top, left, rows, columns)


@helper
def _cover(start: int, length: int, size: int, mcu: int, smooth: bool) -> tuple[int, int]:
    """The first MCU that a stretch of pixels depends on, and their number."""
    if start >= size or start + length <= 0:
        return 0, 0
    first, last = max(start - smooth, 0), min(start + length + smooth, size) - 1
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
    spacing, interval = cutter.note_spacing(scan, notes), scan.interval or scan.mcus
    at, copied, count = TABLE_BYTES, 0, 0
    for row in range(mcus.height):
        first = (mcus.top + row) * scan.across + mcus.left
        end = first + mcus.width
        note, run = first // spacing, first // interval

        # From the note before the row to the one after it, but for what the last row has copied.
        start = max(_position(data, notes, note) >> 3, copied)
        stop = _position(data, notes, (end - 1) // spacing + 1) + 7 >> 3
        if not start <= stop <= len(data):
            return 0, 0
        shift = 8 * (at - start) << _POSITION
        at, copied = copy(data, start, out, at, stop - start), stop

        mcu = max(note * spacing, run * interval)
        while mcu < end:
            if _position(data, notes, note + 1) - _position(data, notes, note) > MAX_LANE_BITS:
                return 0, 0
            begin = notes[note]
            if run > 0 and mcu == run * interval:  # The kernel knows no restart marker.
                begin = (8 * restarts[run - 1]) << _POSITION | _ZERO_PREDICTORS
            until = min((note + 1) * spacing, (run + 1) * interval, end)
            first_kept = max(mcu, first)
            first_block = (row * mcus.width + first_kept - first) * scan.blocks
            skipped_blocks = (first_kept - mcu) * scan.blocks
            kept_blocks = (until - first_kept) * scan.blocks
            lanes[2 * count] = begin + shift
            lanes[2 * count + 1] = first_block << 32 | skipped_blocks << 16 | kept_blocks
            note += until == (note + 1) * spacing
            run += until == (run + 1) * interval
            mcu, count = until, count + 1
    return at, count


@inlined
def _position(data: Bytes, notes: Notes, note: int) -> int:
    """In bits. Past the last note, it is the end of the data."""
    return int(notes[note] >> _POSITION) if note < len(notes) else 8 * len(data)
