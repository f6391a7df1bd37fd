"""Expand each photo's four Huffman tables into lookups that decode a symbol with one load.

Nearly every photo has tables of its own, so they are uploaded as the file has them.

With the next 32 bits of the data as `window`, the entry is `entry_of(window)`. Longer codes come
later among the patterns of 16 bits, so a lookup has three levels. It tells patterns apart by their
first 8 bits, the last MIDDLE patterns by 12, and the last TAIL by all 16. The host sends only
tables whose codes fit that. A photo's lookups then take 8 KiB, and stay in the L1 cache.

A lookup ends with weights, which are explained in `jpeg_pieces`.
"""

import torch
import triton
import triton.language as tl

from gpuaug.kernels.jpeg_photos import (
    FIELDS,
    HUFFMAN_BYTES,
    PAYLOAD,
    QUANTISATION_BYTES,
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


@triton.jit
def entry_of(window: tl.tensor) -> tl.tensor:
    """Each level's term is the largest just for that level's patterns."""
    short = (window >> 24).to(tl.int32)
    middle = (window >> 20).to(tl.int32) - _MIDDLE_SHIFT
    tail = (window >> 16).to(tl.int32) - _TAIL_SHIFT
    return tl.maximum(tl.maximum(short, middle), tail)


@triton.jit
def _entries(counts: tl.tensor, is_dc: tl.tensor, index: tl.tensor) -> tl.tensor:
    """`counts` points at a table as the file has it."""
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
