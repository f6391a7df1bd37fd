"""Decode the Huffman data of a batch's crops into coefficients, with a thread for each lane.

A lane is a run of MCUs that begins at a note of the seek index or after a restart marker. The
threads of a warp take one symbol each at every step, DC and AC alike, so they never diverge.
"""

import torch
import triton
import triton.language as tl

from gpuaug.kernels.jpeg_photos import (
    BLOCKS,
    FIELDS,
    FIRST_BLOCK,
    FIRST_LANE,
    LANES_AT,
    MCU_BLOCKS,
    PAYLOAD,
    interpreted_tile,
    owner,
)
from gpuaug.kernels.jpeg_tables import ENTRIES, SIZE_SHIFT, STEP_SHIFT, TABLES, entry_of

# Symbols that are decoded between two tests for the end, since a test is a reduction over the warp.
STEPS = tl.constexpr(4)

# A note of the seek index holds a position in bits, and below that three DC predictors.
_PREDICTOR_BITS = tl.constexpr(11)
_PREDICTOR_MASK = tl.constexpr((1 << _PREDICTOR_BITS.value) - 1)
_PREDICTOR_BIAS = tl.constexpr(1024)  # Added to a predictor, so that it is not negative.
_POSITION_SHIFT = tl.constexpr(3 * _PREDICTOR_BITS.value)


@triton.jit
def _big_endian(word: tl.tensor) -> tl.tensor:
    return (word << 24) | ((word & 0xFF00) << 8) | ((word >> 8) & 0xFF00) | (word >> 24)


@triton.jit
def _predictor(note: tl.tensor, COMPONENT: tl.constexpr) -> tl.tensor:
    """The DC value of the component's block before the lane's first. Luma's is the highest."""
    stored = (note >> (_PREDICTOR_BITS * (2 - COMPONENT))).to(tl.int32)
    return (stored & _PREDICTOR_MASK) - _PREDICTOR_BIAS


@triton.jit
def _symbol(lookup: tl.tensor, window: tl.tensor) -> tl.tuple:
    """From the next 32 bits: the value, the coefficients that it moves on, and the bits used."""
    entry = tl.load(lookup).to(tl.int32)
    used = entry & 31
    size = (entry >> SIZE_SHIFT) & 15
    ones = (1 << size) - 1
    value = (window >> ((32 - used) & 31).to(tl.uint32)).to(tl.int32) & ones
    # JPEG stores a negative value plus `ones`, which leaves its top bit clear.
    return tl.where(2 * value > ones, value, value - ones), entry >> STEP_SHIFT, used


@triton.jit(
    do_not_specialize=["count", "lanes", "last_word"], do_not_specialize_on_alignment=["photos"]
)
def _jpeg_huffman(
    words: tl.tensor,
    longs: tl.tensor,
    photos: tl.tensor,
    lookups: tl.tensor,
    coefficients: tl.tensor,
    count: tl.int32,
    lanes: tl.int32,
    last_word: tl.int32,
    TILE: tl.constexpr,
) -> None:
    """`words` and `longs` are both the payloads, as 32-bit and as 64-bit numbers."""
    thread = tl.program_id(0) * TILE + tl.arange(0, TILE)
    lane = tl.minimum(thread, lanes - 1)
    photo_number = owner(photos, count, lane, FIRST_LANE)
    photo = photos + photo_number * FIELDS
    payload = tl.load(photo + PAYLOAD)
    record = longs + (
        payload + tl.load(photo + LANES_AT) + 2 * (lane - tl.load(photo + FIRST_LANE))
    )
    note = tl.load(record)
    work = tl.load(record + 1)

    # The lane skips some blocks, and keeps the next. `block`, `start` and `end` are indices into
    # `coefficients`: of the block being decoded, and of the range that is kept. The clamps hold
    # that range within the photo's own, whatever the payload says. A spare thread keeps nothing.
    blocks = tl.load(photo + BLOCKS)
    first_block = tl.load(photo + FIRST_BLOCK)
    first = tl.minimum((work >> 32).to(tl.int32) & 0x7FFFFFFF, blocks)
    kept = tl.minimum(work.to(tl.int32) & 0xFFFF, blocks - first)
    start = 64 * (first_block + first)
    skipped = (work >> 16).to(tl.int32) & 0xFFFF
    block = start - 64 * skipped
    end = tl.where(thread < lanes, start + 64 * kept, block)

    # The next bits begin `offset` bits into the words `high` and `low`. The word after those is
    # loaded `ahead`, so that its latency is hidden.
    position = (note >> _POSITION_SHIFT).to(tl.int32) & 0x3FFFFFFF
    word = 2 * payload + (position >> 5)
    offset = position & 31
    high = _big_endian(tl.load(words + tl.minimum(word, last_word)))
    low = _big_endian(tl.load(words + tl.minimum(word + 1, last_word)))
    word += 2
    ahead = tl.load(words + tl.minimum(word, last_word))

    # A thread cannot index its registers, so the three predictors rotate: `dc` is always that of
    # the block's own component.
    dc = _predictor(note, 0)
    next_dc = _predictor(note, 1)
    last_dc = _predictor(note, 2)
    mcu_blocks = tl.load(photo + MCU_BLOCKS)
    luma_blocks = tl.maximum(mcu_blocks - 2, 1)
    tables = photo_number * (TABLES * ENTRIES)
    table = tables
    part = tl.zeros_like(lane)  # Which block of its MCU this is.
    done = tl.zeros_like(lane)  # How many of this block's coefficients are decoded.
    while tl.max(end - block) > 0:
        for _ in tl.static_range(STEPS):
            # Decode one symbol.
            both = (high.to(tl.uint64) << 32) | low.to(tl.uint64)
            window = ((both << (offset & 31).to(tl.uint64)) >> 32).to(tl.uint32)
            lookup = lookups + (table + entry_of((window >> 16).to(tl.int32)))
            value, step, used = _symbol(lookup, window)

            # Store it. A block's first value is its difference from the predictor.
            dc = tl.where(done == 0, dc + value, dc)
            value = tl.where(done == 0, dc, value)
            done += step
            stored = (done <= 64) & (block >= start) & (block < end)
            tl.store(coefficients + (block + done - 1), value.to(tl.int16), stored)

            # At a block's end, go on to the next, which may be of another component.
            ended = done >= 64
            done = tl.where(ended, 0, done)
            block = tl.where(ended, block + 64, block)
            part = tl.where(ended, part + 1, part)
            next_component = ended & (part >= luma_blocks) & (mcu_blocks > 1)
            dc, next_dc, last_dc = (
                tl.where(next_component, next_dc, dc),
                tl.where(next_component, last_dc, next_dc),
                tl.where(next_component, dc, last_dc),
            )
            part = tl.where(part == mcu_blocks, 0, part)
            # Chroma's tables follow luma's, and the AC table follows the DC table.
            table = tables + tl.where(part >= luma_blocks, 2 * ENTRIES, 0)
            table += tl.where(ended, 0, ENTRIES)

            # Move past the symbol's bits.
            offset += used
            spent = offset >= 32
            high = tl.where(spent, low, high)
            low = tl.where(spent, _big_endian(ahead), low)
            word += offset >> 5
            offset &= 31
            # Every lane reads another cache line, so only those that need a word ask for one.
            ahead = tl.load(words + tl.minimum(word, last_word), spent, ahead)


def decode(
    payloads: torch.Tensor,
    photos: torch.Tensor,
    lookups: torch.Tensor,
    coefficients: torch.Tensor,
    lanes: int,
) -> None:
    """Fill zeroed `coefficients`, which is int16 [blocks, 64], in zigzag order."""
    # A program is one warp, so that it needs no barrier and waits for few other lanes.
    tile = interpreted_tile(lanes, 1 << 16)
    if tile is None:
        tile = triton.runtime.driver.active.get_current_target().warp_size
    words = payloads.view(torch.uint32)
    _jpeg_huffman[(triton.cdiv(lanes, tile),)](
        words,
        payloads.view(torch.int64),
        photos,
        lookups,
        coefficients,
        len(photos),
        lanes,
        len(words) - 1,
        TILE=tile,
        num_warps=1,
    )
