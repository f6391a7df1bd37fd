"""Uses a JPEG's seek index, or first makes it, to cut a box out as a small JPEG.

The index is int64: a checksum, then the cutter's notes. The checksum covers the JPEG and the
notes, so an index that is stale, damaged or half written is simply made again.
"""

import numpy as np

from gpuaug.decode import bits, cutter
from gpuaug.decode.bits import Bytes
from gpuaug.decode.jpeg_header import Header
from gpuaug.geometry import Box
from gpuaug.native import inlined, native
from gpuaug.record import Scratch

VERSION = 1

# The first component's blocks across and down an MCU, by sampling factors.
_SAMPLINGS = {
    b"\x11\x11\x11": (1, 1),  # 4:4:4
    b"\x21\x11\x11": (2, 1),  # 4:2:2
    b"\x12\x11\x11": (1, 2),  # 4:4:0
    b"\x22\x11\x11": (2, 2),  # 4:2:0
    b"\x41\x11\x11": (4, 1),  # 4:1:1
}
CHROMA_MARGIN = 2  # Upsampled chroma looks this many pixels to each side.
_MIN_WIDTH = 8  # libjpeg upsamples narrower images by another method.
_MIN_WORDS = 16
_UNSEEKABLE = -1  # As the first note, which otherwise is at position 0.


def cut_out(data: bytes, header: Header, box: Box, scratch: Scratch) -> tuple[Bytes, Box] | None:
    """A JPEG in which `box` has the same pixels as in `data`, and the box that it covers."""
    frame, segment = header.frame, header.scan
    luma = (1, 1) if header.channels == 1 else _SAMPLINGS.get(frame[11::3])
    in_order = frame[10::3] == segment[5:-3:2]
    if not (luma and in_order and scratch.size >= 8 * _MIN_WORDS and len(data) < cutter.MAX_BYTES):
        return None
    wide, tall, blocks = 8 * luma[0], 8 * luma[1], luma[0] * luma[1]
    across, down = -(-header.width // wide), -(-header.height // tall)
    selectors = int.from_bytes(segment[6:-3:2], "little")
    scan = cutter.Scan(
        header.data_at,
        across,
        across * down,
        header.interval,
        blocks,
        blocks + header.channels - 1,
        selectors,
    )
    jpeg = np.frombuffer(data, np.uint8)
    payload = np.frombuffer(b"".join([table[4:] for table in header.huffman]), np.uint8)
    notes = _notes(jpeg, payload, scan, scratch)
    if notes is None:
        return None

    top, rows = _cover(box.top, box.height, tall, header.height)
    left, columns = _cover(box.left, box.width, wide, header.width)
    covered = Box(top * tall, left * wide, rows * tall, columns * wide)
    covered = covered.clip(header.height, header.width)
    segments = b"\xff\xd8", *header.colour, header.frame_of(*covered[2:]), *header.huffman
    head = np.frombuffer(b"".join(segments), np.uint8)
    small = cutter.cut(jpeg, head, payload, scan, notes, (top, left, rows, columns))
    return (small, covered) if len(small) else None


def _cover(start: int, length: int, unit: int, size: int) -> tuple[int, int]:
    """The first MCU and the number of MCUs that a stretch of pixels depends on."""
    margin = CHROMA_MARGIN if unit > 8 else 0
    first = max(min(start - margin, size - _MIN_WIDTH), 0) // unit
    return first, -(-min(start + length + margin, size) // unit) - first


def _notes(jpeg: Bytes, payload: Bytes, scan: cutter.Scan, scratch: Scratch) -> cutter.Notes | None:
    words = min(scratch.size // 8, 1 + scan.mcus)
    index = np.zeros(words, "<i8")
    scratch.read(index.data)
    if index[0] != _checksum(jpeg, index[1:]):
        if not scratch.writable:  # Notes that cannot be kept cost more than they save.
            return None
        if not cutter.take_notes(jpeg, payload, scan, index[1:]):
            index[1:] = _UNSEEKABLE
        index[0] = _checksum(jpeg, index[1:])
        scratch.write(index.data)
    return None if index[1] == _UNSEEKABLE else index[1:]


@inlined
def _mix(state: int, word: int) -> int:
    """One-to-one in each argument, so no change to a single word goes unnoticed."""
    product = np.uint64(state ^ word) * np.uint64(0x2545F4914F6CDD1D)
    return int(np.int64(product ^ product >> np.uint64(32)))


@native
def _checksum(jpeg: Bytes, notes: cutter.Notes) -> int:
    """Four chains side by side, which is several times as fast as zlib's CRC."""
    a, b, c, d = VERSION, len(jpeg), len(notes), 0
    whole = len(jpeg) // 32 * 32
    for at in range(0, whole, 32):
        a, b = _mix(a, bits.load(jpeg, at)), _mix(b, bits.load(jpeg, at + 8))
        c, d = _mix(c, bits.load(jpeg, at + 16)), _mix(d, bits.load(jpeg, at + 24))
    for at in range(whole, len(jpeg)):
        a = _mix(a, int(np.int64(jpeg[at])))
    for note in notes:
        b = _mix(b, note)
    return _mix(_mix(_mix(_mix(0, a), b), c), d)
