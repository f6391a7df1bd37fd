"""Checksums the copies of shards in the cache, each once in a process.

docs/internals/formats.md has the sum. It is not zlib's CRC, which takes several times as long, and
would need the GIL after every block of a copy that may have gigabytes.
"""

import os
import time
from contextlib import suppress
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native.decorators import address, c_function, inlined, native

DAMAGED = "The cache's copy %s is damaged, so it is made again. If this recurs, check the disk."

_BLOCK_WORDS = 16 << 10  # 128 KiB, which stay in the processor's cache between read and sum.
_CHAINS = 32  # Independent sums, which the processor works on side by side.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_MAX_REMEMBERED = 1 << 19

_pread = c_function("pread", 4)
_known: set[int] = set()  # Hashes of a file's identity together with its checksum.


def compute(file: BinaryIO) -> str:
    """The checksum, as 16 hex digits, of as much of the file as can be read."""
    status = os.fstat(file.fileno())
    block = np.empty(_BLOCK_WORDS, np.uint64)
    chains = np.ones(_CHAINS, np.uint64)
    checksum = f"{_sum_file(file.fileno(), block, block.view(np.uint8), chains):016x}"
    if len(_known) >= _MAX_REMEMBERED:
        _known.clear()
    _known.add(_key(status, checksum))
    return checksum


def matches(file: BinaryIO, checksum: str) -> bool:
    """Whether a file has this checksum. A process reads each version of a file only once."""
    return _key(os.fstat(file.fileno()), checksum) in _known or compute(file) == checksum


def mark_used(path: str | os.PathLike[str]) -> os.stat_result:
    """Mark a copy as just used, by its access time. A new mtime would have it summed again."""
    status = os.stat(path)  # noqa: PTH116
    with suppress(OSError):  # It may be another user's.
        os.utime(path, ns=(time.time_ns(), status.st_mtime_ns))
    return status


def _key(status: os.stat_result, checksum: str) -> int:
    return hash((status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, checksum))


@native
def _sum_file(
    file: int, words: NDArray[np.uint64], block: NDArray[np.uint8], chains: NDArray[np.uint64]
) -> np.uint64:
    """`words` and `block` are the same memory."""
    size = 0
    filled = len(block)
    while filled == len(block):
        filled = 0
        while filled < len(block):
            count = _pread(file, address(block) + filled, len(block) - filled, size + filled)
            if count <= 0:
                break
            filled += count
        size += filled
        rows = -(-filled // (8 * _CHAINS))
        for at in range(filled, rows * 8 * _CHAINS):
            block[at] = 0
        for row in range(rows):
            first = np.uint64(row * _CHAINS)  # Unsigned, which spares a test for negative indexes.
            for chain in range(_CHAINS):
                chains[chain] = _mix(chains[chain], words[first + np.uint64(chain)])
    total = np.uint64(size)
    for chain in range(_CHAINS):
        total = _mix(total, chains[chain])
    return total


@inlined
def _mix(state: np.uint64, word: np.uint64) -> np.uint64:
    """One to one in either argument, so a change within one word always changes the sum."""
    product = (state ^ word) * _MULTIPLIER
    return product ^ (product >> _HALF)
