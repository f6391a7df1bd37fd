"""Reads the segments of a JPEG that come before its first scan."""

from typing import NamedTuple

from gpuaug.decode import orientation

_SEQUENTIAL_FRAMES = {0xC0, 0xC1}
_FRAMES = {*_SEQUENTIAL_FRAMES, 0xC2}
_HUFFMAN, _SCAN, _RESTART_INTERVAL, _APP1 = 0xC4, 0xDA, 0xDD, 0xE1
_COLOUR = {0xDB, 0xE0, 0xEE}  # Quantization tables, and the JFIF and Adobe colour spaces.


class Header(NamedTuple):
    height: int  # As stored.
    width: int
    orientation: int | None
    sequential: bool  # One scan holds every component, top to bottom.
    interval: int  # MCUs between restart markers, or 0.
    frame_at: int
    data_at: int
    # Whole segments, with their markers.
    frame: bytes
    scan: bytes
    huffman: list[bytes]
    colour: list[bytes]

    @property
    def channels(self) -> int:
        return self.frame[9]

    def frame_of(self, height: int, width: int) -> bytes:
        return self.frame[:5] + (height << 16 | width).to_bytes(4, "big") + self.frame[9:]


def parse(data: bytes) -> Header | None:
    """None for anything but an 8-bit Huffman JPEG of 1, 3 or 4 channels with a tidy header."""
    if not data.startswith(b"\xff\xd8"):
        return None
    at, frame, frame_at, interval = 2, b"", 0, 0
    huffman, colour = [], []
    exif: int | None = None
    xmp: int | None = None
    while at + 10 <= len(data) and data[at] == 0xFF:
        marker, end = data[at + 1], at + 2 + (data[at + 2] << 8 | data[at + 3])
        if marker == _HUFFMAN:
            huffman.append(data[at:end])
        elif marker in _COLOUR:
            colour.append(data[at:end])
        elif marker in _FRAMES:
            frame, frame_at = data[at:end], at
        elif marker == _SCAN:
            if len(frame) not in (13, 19, 22) or frame[4] != 8 or len(frame) != 10 + 3 * frame[9]:
                return None
            height, width = divmod(int.from_bytes(frame[5:9], "big"), 1 << 16)
            scan, turn = data[at:end], xmp if exif is None else exif
            sequential = frame[1] in _SEQUENTIAL_FRAMES and len(scan) == 8 + 2 * frame[9]
            found = turn, sequential, interval, frame_at, end, frame, scan, huffman, colour
            return Header(height, width, *found) if height and width else None
        elif marker == _RESTART_INTERVAL:
            interval = data[at + 4] << 8 | data[at + 5]
        elif marker == _APP1 and not data.startswith(b"Exif\0\0", at + 4):
            xmp = xmp or orientation.from_xmp(data[at:end])
        elif marker == _APP1 and exif is None:
            exif = orientation.from_exif(data[at + 10 : end])
        elif marker == 0xFF:  # A fill byte.
            end = at + 1
        at = end
    return None
