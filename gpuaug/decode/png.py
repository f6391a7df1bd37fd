"""Takes bulky metadata out of a PNG, since Pillow refuses any that unpacks to over a megabyte."""

import struct
import zlib

from gpuaug.core.errors import Fault

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_METADATA = (b"iCCP", b"tEXt", b"zTXt", b"iTXt")
_SMALL_BYTES = 1000  # Deflate packs at most 1,032 to 1, so this stays within Pillow's limit.
# The texts in which Pillow looks for the orientation.
_ORIENTING = (b"XML:com.adobe.xmp", b"Raw profile type exif", b"exif")
_MAX_ORIENTING_BYTES = 48 << 20  # All of them together. Pillow takes 64 MiB of text.
_FRAME = 12  # A chunk's length, name and checksum.


def without_bulk(data: bytes) -> bytes:
    """Colour profiles and texts go, which change no pixel. Texts that may turn it are unpacked."""
    parts: list[bytes] = []
    kept_from = 0
    room = _MAX_ORIENTING_BYTES
    at = len(SIGNATURE)
    while at + _FRAME <= len(data):
        size, name = struct.unpack_from(">I4s", data, at)
        end = at + _FRAME + size
        if end > len(data) or name == b"IEND":
            break
        if name in _METADATA and size > _SMALL_BYTES:
            replacement = _replacement(name, data[at + 8 : end - 4], room)
            room -= len(replacement)
            parts += data[kept_from:at], replacement
            kept_from = end
        at = end
    return b"".join([*parts, data[kept_from:]]) if parts else data


def _replacement(name: bytes, body: bytes, room: int) -> bytes:
    keyword, _, rest = body.partition(b"\0")
    if name == b"iCCP" or keyword not in _ORIENTING:
        return b""
    if name == b"tEXt":
        return _chunk(name, body)
    if name == b"zTXt":
        return _chunk(b"tEXt", keyword + b"\0" + _unpacked(rest[1:], room))
    text = rest[2:].split(b"\0", 2)[-1]  # After two flags, a language and a translated keyword.
    compressed = rest[:1] != b"\0"
    return _chunk(name, keyword + bytes(5) + (_unpacked(text, room) if compressed else text))


def _unpacked(packed: bytes, room: int) -> bytes:
    try:
        text = zlib.decompressobj().decompress(packed, max(room, 0) + 1)
    except zlib.error:  # Damaged metadata does not spoil the pixels.
        return b""
    if len(text) > room:
        problem = f"is a PNG with over {_MAX_ORIENTING_BYTES >> 20} MiB of XMP or EXIF"
        raise Fault(problem, "Save it without that metadata")
    return text


def _chunk(name: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
