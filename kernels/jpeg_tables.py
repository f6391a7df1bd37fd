"""Expand each photo's four Huffman tables into lookups that decode a symbol with one load.

Nearly every photo has tables of its own, so they are uploaded as the file has them.

With the next 16 bits of the data as `pattern`, the entry is `entry_of(pattern)`. The first 10
bits tell short codes apart. Longer codes come last among the patterns, so the last TAIL patterns
each have an entry of their own. The host sends only tables whose longer codes all lie there.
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
ENTRIES = tl.constexpr(3072)
TAIL = tl.constexpr(2048)
_IGNORED_BITS = tl.constexpr(6)
_SHORT_ENTRIES = tl.constexpr((65536 - TAIL.value) >> _IGNORED_BITS.value)
_TAIL_SHIFT = tl.constexpr(65536 - TAIL.value - _SHORT_ENTRIES.value)

# An entry holds the bits that code and value take together, then those of the value, and then how
# many coefficients it moves on. Even an invalid code moves on, so a block ends within 64 symbols.
SIZE_SHIFT = tl.constexpr(5)
STEP_SHIFT = tl.constexpr(9)
_END_OF_BLOCK = tl.constexpr(64)
_INVALID = tl.constexpr(16 | _END_OF_BLOCK.value << STEP_SHIFT.value)
_LARGEST_SIZE = tl.constexpr(11)

TILE = 1024  # It divides ENTRIES.


@triton.jit
def entry_of(pattern: tl.tensor) -> tl.tensor:
    """The second term is the larger just for the patterns of the tail."""
    return tl.maximum(pattern >> _IGNORED_BITS, pattern - _TAIL_SHIFT)


@triton.jit(do_not_specialize=["tables"], do_not_specialize_on_alignment=["photos"])
def _jpeg_tables(
    payloads: tl.tensor,
    photos: tl.tensor,
    lookups: tl.tensor,
    tables: tl.int32,
    GROUP: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    table = tl.program_id(0)
    if GROUP > 1:  # Only the interpreter takes several tables at once.
        table = tl.minimum(table * GROUP + tl.arange(0, GROUP), tables - 1)[:, None]
    payload = payloads + 8 * tl.load(photos + table // TABLES * FIELDS + PAYLOAD)
    counts = payload + QUANTISATION_BYTES + table % TABLES * HUFFMAN_BYTES
    index = tl.program_id(1) * TILE + tl.arange(0, TILE)
    pattern = tl.where(index < _SHORT_ENTRIES, index << _IGNORED_BITS, index + _TAIL_SHIFT)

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
    size = tl.minimum(symbol & 15, _LARGEST_SIZE)
    step = tl.where((size > 0) | (zeros == 15), zeros + 1, _END_OF_BLOCK)
    is_dc = table % 2 == 0
    step = tl.where(is_dc, 1, step)
    entry = (length + size) | (size << SIZE_SHIFT) | (step << STEP_SHIFT)
    entry = tl.where(pattern < taken, entry, _INVALID)
    tl.store(lookups + (table * ENTRIES + index), entry.to(tl.uint16))


def expand(payloads: torch.Tensor, photos: torch.Tensor, lookups: torch.Tensor) -> None:
    """Fill `lookups`, which is uint16 [photos, TABLES, ENTRIES]."""
    tables = len(photos) * TABLES.value
    group = interpreted_tile(tables, 256) or 1
    grid = triton.cdiv(tables, group), ENTRIES.value // TILE
    _jpeg_tables[grid](payloads, photos, lookups, tables, GROUP=group, TILE=TILE)
