"""Reads, writes and measures many files in one native call."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native.decorators import Bytes, Integers, address, c_function, native
from gpuaug.samples.headers import HEADER_BYTES, UNCHECKED, signature_at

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


@native
def transfer(table: NDArray[Any], buffer: Bytes, write: bool) -> bool:
    """Read or write each TRANSFER. Its size becomes the number of bytes left over, which a read
    gives as zeros. Under the wrong header all are left over. Returns whether there are any.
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
    """For C strings end to end: each as the file of an `Extent`, and its size or else -1.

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
