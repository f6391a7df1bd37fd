"""Steps through a JPEG's scan a Huffman symbol at a time, with each thread at a place of its own.

The threads of a warp take one symbol each at every step, DC and AC alike, so they never diverge.
Triton has no structures, so a thread's state is three tuples:

    scan    (words, last word, lookups, luma blocks in an MCU, all blocks in an MCU)
    bits    (position, high, low, ahead). The next bits begin at `position`, which counts from the
            payload's start, and lie in the words `high` and `low`. The word after those is loaded
            `ahead`, so that its latency is hidden.
    block   (part, done, dc, next dc, last dc): which block of its MCU this is, how many of its
            coefficients are done, and the three components' DC values. A thread cannot index its
            registers, so those rotate: `dc` is always that of the block's own component.
"""

import triton
import triton.language as tl

from gpuaug.kernels.jpeg_photos import FIELDS, MCU_BLOCKS, PAYLOAD, SEGMENTS_AT
from gpuaug.kernels.jpeg_tables import ENTRIES, IDLE, SIZE_SHIFT, STEP_SHIFT, TABLES, entry_of

# Symbols that are decoded between two tests for the end, since a test is a reduction over the warp.
STEPS = tl.constexpr(4)
_SECTOR_WORDS = tl.constexpr(8)
_WARMED_SECTORS = tl.constexpr(6)  # They hold a piece, and the block that runs over its end.


@triton.jit
def scan_of(words: tl.tensor, photos: tl.tensor, lookups: tl.tensor, number: tl.tensor) -> tl.tuple:
    """Of the photo with this number. `words` is the payloads, as 32-bit numbers."""
    photo = photos + number * FIELDS
    mcu_blocks = tl.load(photo + MCU_BLOCKS)
    return (
        words + 2 * tl.load(photo + PAYLOAD),
        tl.load(photo + SEGMENTS_AT) - 1,
        lookups + number * (TABLES * ENTRIES),
        tl.maximum(mcu_blocks - 2, 1),
        mcu_blocks,
    )


@triton.jit
def _big_endian(word: tl.tensor) -> tl.tensor:
    return (word << 24) | ((word & 0xFF00) << 8) | ((word >> 8) & 0xFF00) | (word >> 24)


@triton.jit
def bits_at(scan: tl.tuple, position: tl.tensor, wanted: tl.tensor, zero: tl.tensor) -> tl.tuple:
    """Also brings a piece's bits into the L1 cache, all in one wait.

    Otherwise the whole warp would wait whenever one of its threads reaches a new sector. Triton has
    no prefetch and drops a load that nothing uses, so `zero` is a 0 that it cannot see.
    """
    words, last_word, _, _, _ = scan
    word = position >> 5
    high = tl.load(words + tl.minimum(word, last_word), wanted, 0)
    low = tl.load(words + tl.minimum(word + 1, last_word), wanted, 0)
    ahead = tl.load(words + tl.minimum(word + 2, last_word), wanted, 0)
    for sector in tl.static_range(1, _WARMED_SECTORS):
        later = tl.load(words + tl.minimum(word + sector * _SECTOR_WORDS, last_word), wanted, 0)
        high |= later & zero.to(tl.uint32)
    return position, _big_endian(high), _big_endian(low), ahead


@triton.jit
def warm_lookups(scan: tl.tuple, wanted: tl.tensor, zero: tl.tensor) -> tl.tensor:
    """Bring the lookups into the L1 cache likewise. The result is 0, and must be used.

    The threads of a warp mostly share a photo, so each takes every 32nd sector.
    """
    lookups = scan[2] + 16 * (tl.arange(0, wanted.shape[0]) % 32)
    warmed = tl.zeros(wanted.shape, tl.int32)
    for first in tl.static_range(0, TABLES * ENTRIES, 16 * 32):
        warmed |= tl.load(lookups + first, wanted, 0).to(tl.int32)
    return warmed & zero


@triton.jit
def component_of(scan: tl.tuple, part: tl.tensor) -> tl.tensor:
    return tl.maximum(part - scan[3] + 1, 0)


@triton.jit
def rotated(values: tl.tuple, first: tl.tensor) -> tl.tuple:
    """Three values, beginning with the one at `first`, which is from 0 to 3."""
    a, b, c = values
    return (
        tl.where(first == 1, b, tl.where(first == 2, c, a)),
        tl.where(first == 1, c, tl.where(first == 2, a, b)),
        tl.where(first == 1, a, tl.where(first == 2, b, c)),
    )


@triton.jit
def next_symbol(scan: tl.tuple, bits: tl.tuple, block: tl.tuple, going: tl.tensor) -> tl.tuple:
    """Decode a symbol in the threads that are `going`. In the others nothing moves.

    Returns `bits` and `block` after it, the symbol's lookup, its value, and how many of its block's
    coefficients are then done. With 64 or more the block has ended.
    """
    words, last_word, lookups, luma_blocks, mcu_blocks = scan
    position, high, low, ahead = bits
    part, done, dc, next_dc, last_dc = block

    # Chroma's tables follow luma's, and the AC table follows the DC table.
    table = tl.where(part >= luma_blocks, 2 * ENTRIES, 0) + tl.where(done > 0, ENTRIES, 0)
    both = (high.to(tl.uint64) << 32) | low.to(tl.uint64)
    offset = position & 31
    window = ((both << offset.to(tl.uint64)) >> 32).to(tl.uint32)
    index = tl.where(going, table + entry_of(window), IDLE)
    entry = tl.load(lookups + index.to(tl.uint32)).to(tl.int32)
    used = entry & 31
    ones = (1 << ((entry >> SIZE_SHIFT) & 15)) - 1
    value = (window >> ((32 - used) & 31).to(tl.uint32)).to(tl.int32) & ones
    # JPEG stores a negative value plus `ones`, which leaves its top bit clear.
    value = tl.where(2 * value > ones, value, value - ones)

    # A block's first value is its difference from the component's block before it.
    done += entry >> STEP_SHIFT
    dc = tl.where(done == 1, dc + value, dc)
    value = tl.where(done == 1, dc, value)

    # At a block's end, go on to the next, which may be of another component.
    ended = done >= 64
    part = tl.where(ended, part + 1, part)
    turns = ended & (part >= luma_blocks) & (mcu_blocks > 1)
    block = (
        tl.where(part == mcu_blocks, 0, part),
        tl.where(ended, 0, done),
        tl.where(turns, next_dc, dc),
        tl.where(turns, last_dc, next_dc),
        tl.where(turns, dc, last_dc),
    )

    # Every thread reads another cache line, so only those that need a word ask for one.
    after = position + used
    spent = offset + used >= 32
    bits = (
        after,
        tl.where(spent, low, high),
        tl.where(spent, _big_endian(ahead), low),
        tl.load(words + tl.minimum((after >> 5) + 2, last_word).to(tl.uint32), spent, ahead),
    )
    return bits, block, table, value, done
