"""Recognises MP4 and WebM by content, and finds the truncation that FFmpeg would not report."""

import numpy as np

from gpuaug.core.errors import Fault
from gpuaug.core.native import Bytes, brief, helper

# FFmpeg's demuxers, which also read QuickTime and WebM.
MP4 = "mov"
MATROSKA = "matroska"

_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")
_STILL_BRANDS = (b"avif", b"heic", b"heix", b"mif1")
_EBML = b"\x1a\x45\xdf\xa3"
_SEGMENT = 0x18538067
_CLUSTER = 0x1F43B675


def demuxer(data: bytes) -> str | None:
    if data.startswith(_EBML):
        return MATROSKA
    return MP4 if data[4:8] in _FIRST_BOXES and data[8:12] not in _STILL_BRANDS else None


def check_whole(data: bytes) -> None:
    mp4 = demuxer(data) == MP4
    if not (_boxes_fit(data) if mp4 else _elements_fit(np.frombuffer(data, np.uint8))):
        raise Fault(
            f"is a truncated or damaged {'MP4' if mp4 else 'WebM'}: its parts do not add up to "
            f"its {len(data):,} bytes",
            "Fetch it again",
        )


def _boxes_fit(data: bytes) -> bool:
    at = 0
    while at + 8 <= len(data):
        size = int.from_bytes(data[at : at + 4], "big")
        name = data[at + 4 : at + 8]
        if size == 1:
            size = int.from_bytes(data[at + 8 : at + 16], "big")
        if at + size > len(data):  # Cameras append all sorts of things, which are no boxes.
            return name not in (b"moov", b"moof", b"mdat")
        at += size if size >= 8 else len(data)  # A size of 0 means the rest of the file.
    return True


@brief
def _elements_fit(data: Bytes) -> bool:
    """Checks every block, since FFmpeg silently skips from a broken one to the next cluster."""
    at = 0
    end = len(data)
    while at < end:
        name, name_bytes = _number(data, at)
        size, size_bytes = _number(data, at + name_bytes)
        if not (0 < name_bytes <= 4 and size_bytes):
            return False
        at += name_bytes + size_bytes
        marker = 1 << 7 * size_bytes
        size -= marker
        known = size != marker - 1  # A live recording does not know its sizes.
        if known and at + size > end:
            return False
        if name == _SEGMENT and known:
            end = at + size
        if name != _SEGMENT and name != _CLUSTER:
            at += size
    return at == end


@helper
def _number(data: Bytes, at: int) -> tuple[int, int]:
    """An EBML number, with the bit that marks its length, and that length, or 0 if it is broken."""
    if at >= len(data) or not data[at]:
        return 0, 0
    length = 1
    value = 0
    while not data[at] & 256 >> length:
        length += 1
    if at + length > len(data):
        return 0, 0
    for i in range(at, at + length):
        value = value << 8 | data[i]
    return value, length
