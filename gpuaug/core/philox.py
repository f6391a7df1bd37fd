"""Random numbers as a pure function of (seed, epoch, purpose, position, draw).

The generator is Philox4x32-10, bit for bit as `tl.philox` computes it. The seed is the key, and
the counter's four words are: draw, stream (epoch and purpose), position low, position high.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native.decorators import inlined, native

MAX_EPOCH = 2**24 - 1
_VIEW_SHIFT = 48  # A view's number goes above this many bits of the position.


class Purpose(IntEnum):
    """Keeps the draws of different stages apart. Saved states rely on these values."""

    TRANSFORM = 0
    BLOCK_SIZES = 1
    BLOCKS = 2
    SAMPLE_ORDER = 3
    SHARD_ORDER = 4
    RANDOM_PATCHES = 5
    TUBE_SIZES = 6
    TUBES = 7
    BLOCKWISE_GOALS = 8
    BLOCKWISE = 9
    COLOUR = 10
    CLIP_START = 11
    BLEND = 16
    COOKING = 17
    MASKS = 18  # For any new kind of mask. A Dataset has one kind, so they can share it.
    ERASING = 19
    MIXING = 20
    PER_IMAGE = 21
    INTERPOLATION = 22
    WEIGHTED = 24
    BUCKETS = 31


class RandomStream(NamedTuple):
    """A `RandomKey` for one purpose, in the types that native code takes.

    The seed is unsigned: numba would compile anew for a Python integer from 2**63 on.
    """

    seed: np.uint64
    stream: int
    first: int

    def for_kernel(self) -> dict[str, Any]:
        """The keywords of a kernel's launcher."""
        return {"seed": int(self.seed), "stream": self.stream, "first": self.first}


class RandomKey(NamedTuple):
    """Decides all random numbers of some consecutive rows."""

    seed: int
    epoch: int
    first: int  # The position of the first row.

    def from_row(self, row: int) -> "RandomKey":
        return RandomKey(self.seed, self.epoch, self.first + row)

    def at(self, position: int) -> "RandomKey":
        return RandomKey(self.seed, self.epoch, position)

    def uniforms(
        self, purpose: Purpose, rows: int, count: int, view: int = 0
    ) -> NDArray[np.float64]:
        """[rows, count] in [0, 1). Each view's numbers are independent of the others'."""
        first = self.first + (view << _VIEW_SHIFT)
        return uniforms(self.seed, stream(self.epoch, purpose), range(first, first + rows), count)

    def bind(self, purpose: Purpose) -> RandomStream:
        return RandomStream(np.uint64(self.seed), stream(self.epoch, purpose), self.first)


def stream(epoch: int, purpose: Purpose) -> int:
    """The counter's second word."""
    return epoch << 8 | purpose


@native
def words(seed: np.uint64, stream: int, position: int, draw: int) -> tuple[Any, Any, Any, Any]:
    """Four 32-bit words, each held in an int64."""
    low = np.uint64(0xFFFFFFFF)
    half = np.uint64(32)
    key0 = seed & low
    key1 = seed >> half
    word0 = np.uint64(draw)
    word1 = np.uint64(stream)
    word2 = np.uint64(position) & low
    word3 = np.uint64(position) >> half
    for _ in range(10):
        product0 = np.uint64(0xD2511F53) * word0
        product2 = np.uint64(0xCD9E8D57) * word2
        word0 = (product2 >> half) ^ word1 ^ key0
        word1 = product2 & low
        word2 = (product0 >> half) ^ word3 ^ key1
        word3 = product0 & low
        key0 = (key0 + np.uint64(0x9E3779B9)) & low
        key1 = (key1 + np.uint64(0xBB67AE85)) & low
    return np.int64(word0), np.int64(word1), np.int64(word2), np.int64(word3)


@inlined
def row_words(random: RandomStream, row: int, draw: int) -> tuple[Any, Any, Any, Any]:
    """The `words` of one row and draw."""
    return words(random.seed, random.stream, random.first + row, draw)


@native
def _fill(out: NDArray[np.float64], seed: np.uint64, stream: int, first: int) -> None:
    for row in range(out.shape[0]):
        for draw in range(out.shape[1]):
            out[row, draw] = words(seed, stream, first + row, draw)[0] / 2.0**32


def uniforms(seed: int, stream: int, positions: range, count: int) -> NDArray[np.float64]:
    """`count` numbers in [0, 1) for each of a run of positions."""
    out = np.empty((len(positions), count))
    _fill(out, np.uint64(seed), stream, positions.start)
    return out
