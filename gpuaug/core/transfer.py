"""Reads, writes and measures many files in one native call."""

import os

import numpy as np

from gpuaug.core.native import Bytes, Integers, address, c_function, native

_pread, _pwrite = c_function("pread", 4), c_function("pwrite", 4)
_open, _close, _lseek = c_function("open", 2), c_function("close", 1), c_function("lseek", 3)
# Opening a pipe would otherwise wait for a writer.
_READING = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK


@native
def transfer(table: Integers, buffer: Bytes, write: bool) -> bool:
    """Each row is a file, an offset, a size and a start in `buffer`. The size becomes the number of
    bytes left over, which a read gives as zeros. Returns whether there are any.

    A file is a descriptor, or minus the address of a path, as in an `Extent`.
    """
    short = False
    for row in table:
        file, offset, left, start = row[0], row[1], row[2], row[3]
        if start < 0 or start + left > len(buffer):
            raise IndexError("A transfer reaches out of its buffer.")
        if row[0] < 0:  # If it cannot be opened, the read fails.
            file = np.int32(_open(-row[0], _READING))
        while left > 0:
            at = address(buffer) + start
            done = _pwrite(file, at, left, offset) if write else _pread(file, at, left, offset)
            if done <= 0:
                break
            offset, left, start = offset + done, left - done, start + done
        if row[0] < 0 <= file:
            _close(file)
        for i in range(0 if write else left):
            buffer[start + i] = 0
        row[2], short = left, short or left > 0
    return short


@native
def measure(paths: Bytes, count: int, enough: int) -> tuple[Integers, Integers]:
    """For C strings end to end: each as the file of an `Extent`, and its size or else -1.

    Files are opened only until those so far have `enough` bytes.
    """
    files, sizes = np.empty(count, np.int64), np.full(count, -1, np.int64)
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
