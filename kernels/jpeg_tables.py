"""Expand each photo's four Huffman tables into lookups, and decode a symbol with one load of them.

Nearly every photo has tables of its own, so they are uploaded as the file has them.

`entry_of` finds the entry for the next 32 bits of the data, which begin a code. Longer codes come
later among the patterns of 16 bits, so a lookup has three levels. It tells patterns apart by their
first 8 bits, the last MIDDLE patterns by 12, and the last TAIL by all 16. The host sends only
tables whose codes fit that. A photo's lookups then take 8 KiB, and stay in the L1 cache.

A lookup ends with weights, which are explained in `jpeg_walk`.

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

import torch
import triton
import triton.language as tl

from gpuaug.kernels.jpeg_photos import (
    FIELDS,
    HUFFMAN_BYTES,
    MCU_BLOCKS,
    PAYLOAD,
    QUANTISATION_BYTES,
    SEGMENTS_AT,
    interpreted_tile,
)

TABLES = tl.constexpr(4)  # Of a photo: luma DC, luma AC, chroma DC, chroma AC.
ENTRIES = tl.constexpr(1024)
MIDDLE = tl.constexpr(5632)
TAIL = tl.constexpr(320)
# Where the second and the third level begin, and what to take from their bits to get an entry.
_MIDDLE_AT = tl.constexpr((65536 - MIDDLE.value) >> 8)
_TAIL_AT = tl.constexpr(_MIDDLE_AT.value + ((MIDDLE.value - TAIL.value) >> 4))
_MIDDLE_SHIFT = tl.constexpr(((65536 - MIDDLE.value) >> 4) - _MIDDLE_AT.value)
_TAIL_SHIFT = tl.constexpr(65536 - TAIL.value - _TAIL_AT.value)

# The weights are indexed by how many of its block's coefficients are done after a symbol.
WEIGHTS_AT = tl.constexpr(ENTRIES.value - 128)
IDLE = WEIGHTS_AT  # No symbol leaves 0 done, so the first is 0, and serves as an entry of no bits.
MAX_WEIGHT = tl.constexpr(4095)

# An entry holds the bits that code and value take together, then those of the value, and then how
# many coefficients it moves on. An invalid code ends its block too, and has a value that is not 0.
SIZE_SHIFT = tl.constexpr(5)
STEP_SHIFT = tl.constexpr(9)
_END_OF_BLOCK = tl.constexpr(64)
_LARGEST_SIZE = tl.constexpr(11)
_INVALID = tl.constexpr(16 | 11 << SIZE_SHIFT.value | _END_OF_BLOCK.value << STEP_SHIFT.value)

# Symbols that are decoded between two tests for the end, since a test is a reduction over the warp.
STEPS = tl.constexpr(4)
_SECTOR_WORDS = tl.constexpr(8)
_WARMED_SECTORS = tl.constexpr(6)  # They hold a piece, and the block that runs over its end.


@triton.jit
def entry_of(next_bits: tl.tensor) -> tl.tensor:
    """The index into a lookup. Each level's term is the largest just for that level's patterns."""
    short = (next_bits >> 24).to(tl.int32)
    middle = (next_bits >> 20).to(tl.int32) - _MIDDLE_SHIFT
    tail = (next_bits >> 16).to(tl.int32) - _TAIL_SHIFT
    return tl.maximum(tl.maximum(short, middle), tail)


@triton.jit
def _entries(counts: tl.tensor, is_dc: tl.tensor, index: tl.tensor) -> tl.tensor:
    """A lookup's entries at `index`. `counts` points at a table as the file has it."""
    pattern = tl.where(index < _TAIL_AT, (index + _MIDDLE_SHIFT) << 4, index + _TAIL_SHIFT)
    pattern = tl.where(index < _MIDDLE_AT, index << 8, pattern)

    # A table has the count of codes of each length, and then their symbols. Codes of each length
    # take the patterns that follow those of all shorter codes. `to_number` is what to add to a
    # code of that length to get its symbol's number.
    length = tl.zeros_like(index)
    to_number = tl.zeros_like(index)
    taken = 0  # Patterns of the shorter codes.
    shorter = 0  # The number of those codes.
    for bits in tl.static_range(1, 17):
        count = tl.load(counts + bits - 1).to(tl.int32)
        reached = pattern >= taken
        length = tl.where(reached, bits, length)
        to_number = tl.where(reached, shorter - (taken >> (16 - bits)), to_number)
        taken += count << (16 - bits)
        shorter += count
    number = to_number + (pattern >> (16 - length))

    # An AC symbol is a run of zeros and the size of the value after it, in bits. With a size of 0
    # it ends the block, unless it is a run of 15 and a zero value. A DC symbol is only a size.
    symbol = tl.load(counts + 16 + (number & 255)).to(tl.int32)
    zeros = symbol >> 4
    size = symbol & 15
    step = tl.where((size > 0) | (zeros == 15), zeros + 1, _END_OF_BLOCK)
    step = tl.where(is_dc, 1, step)
    entry = (length + size) | (size << SIZE_SHIFT) | (step << STEP_SHIFT)
    return tl.where((pattern < taken) & (size <= _LARGEST_SIZE), entry, _INVALID)


@triton.jit
def _weights(factors: tl.tensor, chroma: tl.tensor, is_dc: tl.tensor, done: tl.tensor) -> tl.tensor:
    """A coefficient's quantisation factor, doubled for AC. Chroma has the larger of Cb's and Cr's.

    Where no valid symbol with a value can lead, it is MAX_WEIGHT.
    """
    factors = factors + (64 * chroma + ((done - 1) & 63))
    factor = tl.maximum(tl.load(factors), tl.load(factors + 64 * chroma)).to(tl.int32)
    dc_weight = tl.where(done <= 1, done * tl.maximum(factor, 1), MAX_WEIGHT)
    return tl.where(is_dc, dc_weight, tl.where(done <= 64, 2 * factor, MAX_WEIGHT))


@triton.jit(do_not_specialize=["tables"], do_not_specialize_on_alignment=["photos"])
def _jpeg_tables(
    payloads: tl.tensor,
    photos: tl.tensor,
    lookups: tl.tensor,
    tables: tl.int32,
    GROUP: tl.constexpr,
) -> None:
    table = tl.program_id(0)
    if GROUP > 1:  # Only the interpreter takes several tables at once.
        table = tl.minimum(table * GROUP + tl.arange(0, GROUP), tables - 1)[:, None]
    payload = payloads + 8 * tl.load(photos + table // TABLES * FIELDS + PAYLOAD)
    own = table % TABLES
    index = tl.arange(0, ENTRIES)
    entries = _entries(payload + QUANTISATION_BYTES + own * HUFFMAN_BYTES, own % 2 == 0, index)
    weights = _weights(payload, own // 2, own % 2 == 0, index - WEIGHTS_AT)
    lookup = tl.where(index < WEIGHTS_AT, entries, weights)
    tl.store(lookups + (table * ENTRIES + index), lookup.to(tl.uint16))


def expand(payloads: torch.Tensor, photos: torch.Tensor, lookups: torch.Tensor) -> None:
    """Fill `lookups`, which is uint16 [photos, TABLES, ENTRIES]."""
    tables = len(photos) * TABLES.value
    group = interpreted_tile(tables, 512) or 1
    _jpeg_tables[(triton.cdiv(tables, group),)](
        payloads, photos, lookups, tables, GROUP=group, enable_fp_fusion=False
    )


@triton.jit
def scan_of(words: tl.tensor, photos: tl.tensor, lookups: tl.tensor, number: tl.tensor) -> tl.tuple:
    """The `scan` of the photo with this number. `words` is the payloads, as 32-bit numbers."""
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
    """The `bits` at a position. It also brings a piece's bits into the L1 cache, all in one wait.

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
    next_bits = ((both << offset.to(tl.uint64)) >> 32).to(tl.uint32)
    index = tl.where(going, table + entry_of(next_bits), IDLE)
    entry = tl.load(lookups + index.to(tl.uint32)).to(tl.int32)
    used = entry & 31
    ones = (1 << ((entry >> SIZE_SHIFT) & 15)) - 1
    value = (next_bits >> ((32 - used) & 31).to(tl.uint32)).to(tl.int32) & ones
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
