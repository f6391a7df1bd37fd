"""Unpacks a compressed shard, so that it can be read by offset.

The modules' own `open` functions will not do: lzma's and zstd's refuse the zeros that bsdtar pads
a stream with, and bz2's stops silently at bytes that it does not know.
"""

import importlib
import logging
import os
import re
import sys
from collections.abc import Callable
from typing import Any, BinaryIO

from gpuaug.core.errors import Fault
from gpuaug.sources.shards.tar import compression_of
from gpuaug.sources.storage.cache import PartialFile

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_module = importlib.import_module  # On demand: a Python may be built without some of these.
_DECODERS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: _module("zlib").decompressobj(wbits=31),
    "bzip2": lambda: _module("bz2").BZ2Decompressor(),
    "xz": lambda: _module("lzma").LZMADecompressor(),
    "zstd": lambda: _module(_ZSTD).ZstdDecompressor(),
}
_CHUNK = 1 << 20
_TEXT = re.compile(rb"[\t\n\r\x1b -~]{4,}")  # What a download tool prints, and no stream's start.
# A shard may unpack to the larger of these: so many bytes, and so many times its own size.
_ANY_SHARD_BYTES = 1 << 30
_MAX_RATIO = 200

log = logging.getLogger("gpuaug")


def head(file: BinaryIO) -> bytes:
    """A file's first block, unpacked if need be."""
    data = file.read(512)
    if kind := compression_of(data):
        try:
            return bytes(_DECODERS[kind]().decompress(data + file.read(_CHUNK), 512))
        except Exception:  # Each module has its own kinds.
            return b""
    return data


def decompress(file: BinaryIO, out: PartialFile) -> Fault | None:
    """Write all that can be trusted of joined streams, and say what is wrong with the rest."""
    data = b""
    limit = max(_ANY_SHARD_BYTES, _MAX_RATIO * os.fstat(file.fileno()).st_size)
    while True:
        data = data.lstrip(b"\0")
        if len(data) < _CHUNK // 2 and (more := file.read(_CHUNK)):
            data += more
        elif not data:
            return None
        elif kind := compression_of(data):
            start = out.tell()
            try:
                data = _stream(_DECODERS[kind](), data, file, out, limit)
            except Fault as fault:
                if fault.__cause__:  # A checksum comes last, and does not say where the damage is.
                    out.truncate(start)
                return fault
        elif _TEXT.fullmatch(data) and not file.read(1):
            log.info("Text after a shard's compressed data is ignored: %r.", data[:40])
            return None
        else:
            return Fault(f"has {data[:16]!r} after its compressed data", "Download it again")


def _stream(decoder: Any, data: bytes, file: BinaryIO, out: PartialFile, limit: int) -> bytes:
    """Unpack one stream in bounded pieces. Returns what was read beyond its end."""
    while True:
        try:
            chunk = decoder.decompress(data, _CHUNK)
        except Exception as error:  # Each module has its own kinds.
            raise Fault(f"cannot be decompressed ({error})", "Download it again") from error
        if out.tell() + len(chunk) > limit:
            out.truncate(0)
            raise Fault(f"unpacks to more than the limit of {limit:,} bytes", "Unpack it yourself")
        out.write(chunk)
        if decoder.eof:
            return bytes(decoder.unused_data)
        # zlib hands back the input that it has not used yet. The others keep it.
        data = getattr(decoder, "unconsumed_tail", b"")
        if len(chunk) < _CHUNK and not data and not (data := file.read(_CHUNK)):
            raise Fault("is cut short in its compressed data", "Download it again")
