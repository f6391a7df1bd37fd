"""Knows a compressed shard by its content, and unpacks it so that it can be read by offset."""

import importlib
import re
import sys
from pathlib import Path
from typing import BinaryIO

from gpuaug.errors import Fault

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
# Each module has an `open` that reads joined streams too.
_SIGNATURES = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "bz2": re.compile(rb"BZh[1-9]1AY&SY"),
    "lzma": re.compile(rb"\xfd7zXZ\x00"),
    _ZSTD: re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
}
_CHUNK = 1 << 20


def detect(head: bytes) -> str | None:
    """The module that decompresses a file that begins with `head`, if it needs one."""
    return next((name for name, signature in _SIGNATURES.items() if signature.match(head)), None)


def decompress(path: Path, module: str, out: BinaryIO) -> Fault | None:
    """Write all that can be trusted, and say what is wrong with the rest.

    An OSError is about `out`.
    """
    with importlib.import_module(module).open(path, "rb") as stream:
        while True:
            try:
                chunk = stream.read1(_CHUNK)
            except EOFError:
                return Fault("is cut short in its compressed data", "Download it again")
            except Exception as error:  # Each module has its own kinds.
                # A checksum comes last and does not say where the damage is.
                out.truncate(0)
                return Fault(f"cannot be decompressed ({error})", "Download it again")
            if not chunk:
                return None
            out.write(chunk)
