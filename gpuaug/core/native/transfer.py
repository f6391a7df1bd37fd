"""Reads, writes and measures many files in one native call, and checks tar members as it reads.

A member is checked by its signature, which is a hash of its name and size. That comes out the same
from a tar header and from an index, whichever tool wrote the header, if the header holds the whole
name. A signature is never UNCHECKED.
"""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native.decorators import (
    Bytes,
    Integers,
    address,
    c_function,
    helper,
    native,
    native_with_gil,
)

# A `MemberExtent`, and where its bytes start in a buffer. Unless it is UNCHECKED, its header is
# read too, into the bytes before that start.
TRANSFER = np.dtype([(name, np.int64) for name in ("file", "offset", "size", "signature", "start")])

_pread = c_function("pread", 4)
_pwrite = c_function("pwrite", 4)
_open = c_function("open", 2)
_close = c_function("close", 1)
_lseek = c_function("lseek", 3)
# Opening a pipe would otherwise wait for a writer.
_READING = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK
_WRITING = os.O_WRONLY | os.O_CLOEXEC | os.O_NONBLOCK

HEADER_BYTES = 512  # A tar header lies just before its member's bytes.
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


@native
def transfer(table: NDArray[Any], buffer: Bytes, write: bool) -> bool:
    """Read or write each TRANSFER, and return whether any fell short.

    Each row's size becomes the number of bytes left over, which a read gives as zeros. If the tar
    header has the wrong signature, all the bytes are left over.
    """
    short = False
    path = 0  # As the file of an `Extent`. It stays open for the next rows that have it too.
    opened = np.int32(-1)
    for row in table:
        file = row["file"]
        header = 0 if row["signature"] == UNCHECKED else HEADER_BYTES
        offset = row["offset"] - header
        left = row["size"] + header
        start = row["start"] - header
        if start < 0 or start + left > len(buffer):
            raise IndexError("A transfer reaches out of its buffer.")
        if file < 0:  # If it cannot be opened, the transfer fails.
            if file != path:
                if opened >= 0:
                    _close(opened)
                path = file
                opened = np.int32(_open(-path, _WRITING if write else _READING))
            file = opened
        while left > 0:
            at = address(buffer) + start
            done = _pwrite(file, at, left, offset) if write else _pread(file, at, left, offset)
            if done <= 0:
                break
            offset += done
            left -= done
            start += done
        if header and (left or signature_at(buffer, row["start"] - header) != row["signature"]):
            left = row["size"]
            start = row["start"]
        if not write:
            for i in range(left):
                buffer[start + i] = 0
        row["size"] = left
        short = short or left > 0
    if opened >= 0:
        _close(opened)
    return short


@native
def measure(paths: Bytes, count: int, enough: int) -> tuple[Integers, Integers]:
    """Measure the files whose paths lie end to end in `paths`, as C strings.

    Returns each as the file of an `Extent`, and its size or else -1.
    Files are opened only until those so far have `enough` bytes.
    """
    files = np.empty(count, np.int64)
    sizes = np.full(count, -1, np.int64)
    at = total = 0
    for i in range(count):
        if total > enough:
            break
        files[i] = -(address(paths) + at)
        file = np.int32(_open(-files[i], _READING))
        if file >= 0:
            sizes[i] = _lseek(file, 0, os.SEEK_END)
            total += min(sizes[i], enough)
            _close(file)
        while paths[at]:
            at += 1
        at += 1
    return files, sizes


@native_with_gil
def signature(data: bytes) -> int:
    """The signature of the tar header that the data begins with."""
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
    """The signature of each member of an index. Extension n is extensions[ends[n] : ends[n+1]]."""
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
    """Hash a name, up to a zero byte. Extensions count in lower case, as an index has them."""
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
    """Hash one more byte. A leading ./ or / does not count."""
    if not hashed and byte in (_DOT, _SLASH):
        return 0
    return (hashed * _FACTOR + byte) & _MASK


@helper
def _with_size(name: int, size: int) -> int:
    return ((name * _FACTOR + size) & _MASK) + 1
