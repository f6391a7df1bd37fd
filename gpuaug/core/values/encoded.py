"""Now in core/values/runs.py."""

from gpuaug.core.values.runs import (
    BYTE_RANGE,
    CHANGED,
    READ_ONLY,
    WRITABLE,
    ByteRange,
    ByteRanges,
    Encoded,
    file_of,
    pack,
    padded,
)

SPAN = BYTE_RANGE
Spans = ByteRanges

__all__ = [
    "BYTE_RANGE",
    "CHANGED",
    "READ_ONLY",
    "WRITABLE",
    "ByteRange",
    "ByteRanges",
    "Encoded",
    "file_of",
    "pack",
    "padded",
]
