"""Makes a JPEG's seek index, and uses it to cut a box out as a small JPEG.

The index is int64: a checksum, then the cutter's notes. The checksum covers the JPEG and the
notes, so an index that is stale, damaged or half written is simply made again.
"""

import numpy as np

from gpuaug.core.native.addresses import load
from gpuaug.core.native.decorators import Bytes, Integers, allocating, copy, helper, inlined
from gpuaug.core.values.geometry import Box
from gpuaug.decode.jpeg import cutter
from gpuaug.decode.jpeg.header import (
    APP1,
    APP13,
    APP15,
    COMMENT,
    FILL,
    HUFFMAN,
    RESTART_INTERVAL,
    Header,
    segment_end,
)
from gpuaug.decode.jpeg.libjpeg import CHROMA_MARGIN, with_margin

VERSION = 1

# The first component's blocks across << 4 | down an MCU: 4:4:4, 4:2:2, 4:4:0, 4:2:0 and 4:1:1.
_SAMPLINGS = (0x11, 0x21, 0x12, 0x22, 0x41)
_MIN_WORDS = 16
_UNSEEKABLE = -1  # Every note of a JPEG that cannot be cut. No real first note is negative.
# A cut has no restart markers, and needs no comments and no metadata but JFIF's and Adobe's.
_DROPPED = (RESTART_INTERVAL, FILL, COMMENT, APP15)


@helper
def is_seekable(jpeg: Bytes, header: Header) -> bool:
    """Whether it has one scan, of grey or of colour in a usual subsampling."""
    if not header.sequential or header.channels > 3 or len(jpeg) >= cutter.MAX_BYTES:
        return False
    for i in range(header.channels):
        component = header.frame_at + 10 + 3 * i
        sampling = int(np.int64(jpeg[component + 1]))
        usual = sampling == 0x11 or (i == 0 and sampling in _SAMPLINGS) or header.channels == 1
        if not usual or jpeg[component] != jpeg[header.scan_at + 5 + 2 * i]:
            return False
    return True


@helper
def index_words(jpeg: Bytes, header: Header, room: int) -> int:
    """The length of an index that fits in `room` bytes, or 0 if this JPEG cannot have one."""
    if room < 8 * _MIN_WORDS or not is_seekable(jpeg, header):
        return 0
    return min(room // 8, 1 + scan_of(jpeg, header).mcus)


@helper
def is_sound(jpeg: Bytes, index: Integers) -> bool:
    """Whether the index was built for this JPEG, and is undamaged."""
    return bool(index[0] == _checksum(jpeg, index[1:]))


@allocating
def build(jpeg: Bytes, header: Header, index: Integers) -> None:
    _, dht = _segments(jpeg, header, header.height, header.width)
    if not cutter.take_notes(jpeg, dht, scan_of(jpeg, header), index[1:]):
        for i in range(1, len(index)):
            index[i] = _UNSEEKABLE
    index[0] = _checksum(jpeg, index[1:])


@helper
def is_usable(index: Integers) -> bool:
    """For a sound index: whether its JPEG can be cut."""
    return bool(index[1] != _UNSEEKABLE)


@allocating
def cut_out(
    jpeg: Bytes, header: Header, index: Integers, box: Box, reduction: int
) -> tuple[Bytes, Box]:
    """A JPEG in which `box` has the same pixels, or nothing, and the full-size box that it covers.

    `box` is measured on the image at 1/`reduction` size.
    """
    tall, wide = mcu_size(jpeg, header)
    top, rows = _cover(box.top, box.height, tall, header.height, reduction)
    left, columns = _cover(box.left, box.width, wide, header.width, reduction)
    height = min(rows * tall, header.height - top * tall)
    width = min(columns * wide, header.width - left * wide)
    head, dht = _segments(jpeg, header, height, width)
    mcus = Box(top, left, rows, columns)
    small = cutter.cut(jpeg, head, dht, scan_of(jpeg, header), index[1:], mcus)
    return small, Box(top * tall, left * wide, height, width)


@helper
def _cover(start: int, length: int, mcu: int, size: int, reduction: int) -> tuple[int, int]:
    """The first MCU and the number of MCUs that a stretch of pixels depends on."""
    margin = CHROMA_MARGIN if mcu > 8 else 0
    unit = mcu // reduction
    first, end = with_margin(start, length, margin, -(-size // reduction))
    return first // unit, -(-end // unit) - first // unit


@helper
def mcu_size(jpeg: Bytes, header: Header) -> tuple[int, int]:
    """An MCU's height and width in pixels."""
    sampling = int(np.int64(jpeg[header.frame_at + 11])) if header.channels > 1 else 0x11
    return 8 * (sampling & 15), 8 * (sampling >> 4)


@helper
def scan_of(jpeg: Bytes, header: Header) -> cutter.Scan:
    tall, wide = mcu_size(jpeg, header)
    across = -(-header.width // wide)
    down = -(-header.height // tall)
    luma = tall * wide // 64
    selectors = 0
    for i in range(header.channels):
        selectors |= int(np.int64(jpeg[header.scan_at + 6 + 2 * i])) << 8 * i
    blocks = luma + header.channels - 1
    return cutter.Scan(
        start=header.data_at,
        across=across,
        mcus=across * down,
        interval=header.interval,
        luma=luma,
        blocks=blocks,
        selectors=selectors,
    )


@allocating
def _segments(jpeg: Bytes, header: Header, height: int, width: int) -> tuple[Bytes, Bytes]:
    """What comes before the scan in a cut of this size, and the joined Huffman tables."""
    head = np.empty(header.scan_at, np.uint8)
    dht = np.empty(header.scan_at, np.uint8)
    at = 2
    kept = copy(jpeg, 0, head, 0, 2)
    joined = 0
    while at < header.scan_at:
        marker = int(np.int64(jpeg[at + 1]))
        end = segment_end(jpeg, at)
        if marker == HUFFMAN:
            joined = copy(jpeg, at + 4, dht, joined, max(end - at - 4, 0))
        if not (marker in _DROPPED or APP1 <= marker <= APP13):
            kept = copy(jpeg, at, head, kept, end - at)
        if at == header.frame_at:
            size_at = kept - (end - at) + 5  # The frame's height and width, in two bytes each.
            for i in range(4):
                head[size_at + i] = (height << 16 | width) >> 24 - 8 * i & 0xFF
        at = end
    return head[:kept], dht[:joined]


@inlined
def _mix(state: int, word: int) -> int:
    """One-to-one in each argument, so no change to a single word goes unnoticed."""
    product = np.uint64(state ^ word) * np.uint64(0x2545F4914F6CDD1D)
    return int(np.int64(product ^ product >> np.uint64(32)))


@helper
def _checksum(jpeg: Bytes, notes: cutter.Notes) -> int:
    """Four chains side by side, which is several times as fast as zlib's CRC."""
    a = VERSION
    b = len(jpeg)
    c = len(notes)
    d = 0
    whole = len(jpeg) // 32 * 32
    for at in range(0, whole, 32):
        a = _mix(a, load(jpeg, at))
        b = _mix(b, load(jpeg, at + 8))
        c = _mix(c, load(jpeg, at + 16))
        d = _mix(d, load(jpeg, at + 24))
    for at in range(whole, len(jpeg)):
        a = _mix(a, int(np.int64(jpeg[at])))
    for note in notes:
        b = _mix(b, note)
    return _mix(_mix(_mix(_mix(0, a), b), c), d)
