"""Signatures of tar headers, by which a member is checked against its index as it is read.

A signature is a hash of a file's name and size. It comes out the same from a header and from an
index, whichever tool wrote the header, if that holds the whole name. It is never UNCHECKED.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native.decorators import Bytes, Integers, helper, native_with_gil

HEADER_BYTES = 512  # They lie just before the member's own.
UNCHECKED = 0

# Where a header's fields begin and end.
_NAME_END = 100
_SIZE, _SIZE_END = 124, 136
_TYPE = 156
_AFTER_MAGIC = 262  # A space in GNU headers, which keep other things in the prefix's place.
_PREFIX, _PREFIX_END = 345, 500

_DOT, _SLASH, _ZERO, _SEVEN, _A, _Z = b"./07AZ"
_TO_LOWER = 32
_FACTOR = 1_000_003
_MASK = (1 << 42) - 1  # So that a product fits 64 bits.


@native_with_gil
def signature(data: bytes) -> int:
    """Of the header that the data begins with."""
    return signature_at(data, 0) if len(data) >= HEADER_BYTES else UNCHECKED


@helper
def signature_at(data: Any, at: int) -> int:
    name = 0
    if not data[at + _AFTER_MAGIC]:
        name = _add_text(name, data, at + _PREFIX, at + _PREFIX_END)
        name = _add(name, _SLASH)
    name = _add_text(name, data, at, at + _NAME_END)
    size = 0
    for i in range(at + _SIZE, at + _SIZE_END):
        if _ZERO <= data[i] <= _SEVEN:
            size = 8 * size + int(np.int64(data[i])) - _ZERO
    is_file = data[at + _TYPE] == _ZERO or not data[at + _TYPE]
    return _with_size(name, size if is_file else -1)


@native_with_gil
def expected_signatures(
    starts: NDArray[Any], members: NDArray[Any], keys: Bytes, extensions: Bytes, ends: Integers
) -> Integers:
    """For each member of an index. Extension `n` is `extensions[ends[n] : ends[n + 1]]`."""
    signatures = np.empty(len(members), np.int64)
    for sample in range(len(starts) - 1):
        start = starts[sample]
        end = starts[sample + 1]
        stem = _add(_add_text(0, keys, start.key, end.key), _DOT)
        for row in range(start.member, end.member):
            number = members[row]["extension"]
            name = _add_text(stem, extensions, ends[number], ends[number + 1])
            signatures[row] = _with_size(name, members[row]["size"])
    return signatures


@helper
def _add_text(hashed: int, text: Any, start: int, end: int) -> int:
    """Up to a zero. What follows a dot counts in lower case, as an index has its extensions."""
    after_dot = False
    for i in range(start, end):
        byte = int(np.int64(text[i]))
        if not byte:
            break
        after_dot = byte == _DOT or (after_dot and byte != _SLASH)
        hashed = _add(hashed, byte + _TO_LOWER if after_dot and _A <= byte <= _Z else byte)
    return hashed


@helper
def _add(hashed: int, byte: int) -> int:
    """A leading ./ or / does not count."""
    if not hashed and byte in (_DOT, _SLASH):
        return 0
    return (hashed * _FACTOR + byte) & _MASK


@helper
def _with_size(name: int, size: int) -> int:
    return ((name * _FACTOR + size) & _MASK) + 1
