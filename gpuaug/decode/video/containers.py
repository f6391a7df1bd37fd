"""Recognises MP4, WebM and AVI by content, and finds truncation that FFmpeg would not report."""

import numpy as np

from gpuaug.core.errors import Fault
from gpuaug.core.native.decorators import Bytes, helper, native_with_gil

# FFmpeg's demuxers, which also read QuickTime and WebM.
MP4 = "mov"
MATROSKA = "matroska"
AVI = "avi"
_NAMES = {MP4: "MP4", MATROSKA: "WebM", AVI: "AVI"}

_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")
STILL_BRANDS = (b"avif", b"heic", b"heix", b"heim", b"heis", b"mif1")
_UNKNOWN_SIZES = (0, 0xFFFFFFFF)  # Of an AVI that was written to a pipe.
_EBML = b"\x1a\x45\xdf\xa3"
_SEGMENT = 0x18538067
_CLUSTER = 0x1F43B675


def demuxer(data: bytes) -> str | None:
    if data.startswith(_EBML):
        return MATROSKA
    if data[:4] == b"RIFF" and data[8:12] == b"AVI ":
        return AVI
    return MP4 if data[4:8] in _FIRST_BOXES and data[8:12] not in STILL_BRANDS else None


def check_whole(data: bytes) -> None:
    kind = demuxer(data) or MATROSKA
    if kind == MATROSKA:
        whole = _elements_fit(np.frombuffer(data, np.uint8))
    else:
        whole = _boxes_fit(data) if kind == MP4 else _chunks_fit(data)
    if not whole:
        raise Fault(
            f"is a truncated or damaged {_NAMES[kind]}: its parts do not add up to "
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


def _chunks_fit(data: bytes) -> bool:
    """Checks every chunk of an AVI's frames, since FFmpeg silently skips a broken one."""
    at = 0
    end = 0  # Of the RIFF list. A file over 1 GB has several, and other bytes may follow the last.
    frames_end = 0
    while at < end or data[at : at + 4] == b"RIFF":
        name = data[at : at + 4]
        size = int.from_bytes(data[at + 4 : at + 8], "little")
        lists_frames = name == b"LIST" and data[at + 8 : at + 12] in (b"movi", b"rec ")
        opens = name == b"RIFF" or lists_frames
        chunk_end = len(data) if opens and size in _UNKNOWN_SIZES else at + 8 + size
        if chunk_end > len(data) or (at < frames_end and not name.replace(b" ", b"").isalnum()):
            return False
        if name == b"RIFF":
            end = chunk_end
        elif lists_frames:
            frames_end = max(frames_end, chunk_end)
        at = at + 12 if opens else chunk_end + size % 2
    return frames_end > 0


@native_with_gil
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
