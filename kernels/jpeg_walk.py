"""Cut a batch's scans into pieces of equal bits, and walk all of them side by side.

A Huffman decoder that starts at any bit soon falls in step with the true one (Klein and Wiseman,
2003; Weißenberger and Schmidt, 2021). So a thread guesses by a run-up over some earlier pieces, and
walks a few pieces of its own. Nearly all guesses are right. `jpeg_seek` mends the others.

Restart markers divide a scan into segments, and each segment is cut by itself. A piece owns the
blocks that begin within it. So a walk enters a piece a little after its start, and the *state*
there is that distance in bits, times 8, plus the block's place in its MCU. A segment's first piece
is entered in state 0. Any other is entered in the state in which the one before it was left.

A walk also judges its piece. It is unsound if a code is invalid, if a block has more than 64
coefficients, or if its values are so large that libjpeg's 16-bit sums may overflow, which would
give pixels that depend on the processor. One test finds all three: a block's energy, the sum of the
squares of its values times their weights, must stay under MAX_ENERGY.

Why that suffices: with dequantised values, those sums are at most 4 * |DC| + 16 * norm(AC). A walk
knows only how far DC has moved since the piece's start, and the energy is that squared plus
(2 * norm(AC))**2. With DC under MAX_DC at the start, the sums are therefore under
4 * 1152 + sqrt(4**2 + 8**2) * 3072 = 32,085. A real image's blocks have an energy of up to 2290**2.
"""

import torch
import triton
import triton.language as tl

from gpuaug.kernels.jpeg_photos import (
    FIELDS,
    FIRST_PIECE,
    PIECE_BITS,
    SEGMENTS,
    SEGMENTS_AT,
    interpreted_tile,
    owner,
    warp_size,
)
from gpuaug.kernels.jpeg_tables import (
    MAX_WEIGHT,
    STEPS,
    WEIGHTS_AT,
    bits_at,
    component_of,
    next_symbol,
    rotated,
    scan_of,
    warm_lookups,
)

MAX_ENERGY = tl.constexpr(3072**2)
MAX_DC = tl.constexpr(1152)  # Dequantised.

# A segment in a payload is three numbers.
_SEGMENT_START = tl.constexpr(0)
_SEGMENT_STOP = tl.constexpr(1)
_SEGMENT_PIECE = tl.constexpr(2)
_SEGMENT_FIELDS = tl.constexpr(3)

# What a walk found is kept as a row of numbers: the states in which it entered and left the piece,
# its blocks, whether it is unsound, and how far each component's DC value has moved.
WALK_FIELDS = tl.constexpr(7)

# Both in pieces. A longer run-up leaves less to mend, and more pieces for a thread share its cost.
# Together they decide how long the launch takes, since there are too few threads to fill a GPU.
RUN_UP = 6
THREAD_PIECES = tl.constexpr(16)  # A photo's room for pieces is a multiple of it.


@triton.jit
def locate(scan: tl.tuple, photo: tl.tensor, number: tl.tensor) -> tl.tuple:
    """Find the photo's piece with this number. A piece beyond the photo's last is empty.

    Returns the bits at which it starts and stops, whether it ends its segment, the segment's
    number, and the piece's own number within that.
    """
    segments = scan[0] + tl.load(photo + SEGMENTS_AT)
    found = tl.zeros_like(number)
    candidates = tl.load(photo + SEGMENTS)
    while tl.max(candidates) > 1:
        middle = found + candidates // 2
        first = tl.load(segments + (middle * _SEGMENT_FIELDS + _SEGMENT_PIECE)).to(tl.int32)
        found = tl.where(first <= number, middle, found)
        candidates -= candidates // 2

    segment = segments + found * _SEGMENT_FIELDS
    within = number - tl.load(segment + _SEGMENT_PIECE).to(tl.int32)
    length = tl.load(photo + PIECE_BITS)
    start = tl.load(segment + _SEGMENT_START).to(tl.int32) + within * length
    stop = tl.load(segment + _SEGMENT_STOP).to(tl.int32)
    return start, tl.minimum(start + length, stop), start + length >= stop, found, within


@triton.jit
def walk(
    scan: tl.tuple, piece: tl.tuple, state: tl.tensor, wanted: tl.tensor, zero: tl.tensor
) -> tl.tuple:
    """What is found by entering a piece, as `locate` gives it, in `state`: see WALK_FIELDS.

    After those comes the number of steps that it took. Only the threads in which it is `wanted`
    move, and each by a bit or more at every step.
    """
    start, stop, ends_segment, _, _ = piece
    limit = tl.where(wanted, stop, 0)
    nothing = tl.zeros_like(state)
    bits = bits_at(scan, start + (state >> 3), wanted, zero)
    block = state & 7, nothing, nothing, nothing, nothing
    blocks = nothing
    energy = nothing
    most_energy = nothing
    steps = zero
    while tl.max(((bits[0] < limit) | (block[1] > 0)).to(tl.int32)) > 0:
        for _step in tl.static_range(STEPS):
            going = (bits[0] < limit) | (block[1] > 0)
            bits, block, table, value, done = next_symbol(scan, bits, block, going)
            weight = tl.load(scan[2] + WEIGHTS_AT + (table + done).to(tl.uint32)).to(tl.int32)
            size = tl.minimum(tl.abs(value * weight), MAX_WEIGHT)
            energy += size * size
            most_energy = tl.maximum(most_energy, energy)
            energy = tl.where(done >= 64, 0, energy)
            blocks = tl.where(done >= 64, blocks + 1, blocks)
        steps += STEPS

    # A segment's last block must end in its last byte.
    position = bits[0]
    part = block[0]
    unsound = (most_energy >= MAX_ENERGY) | (ends_segment & (position > (stop + 7) // 8 * 8))
    luma, blue, red = rotated((block[2], block[3], block[4]), 3 - component_of(scan, part))
    left = tl.where(ends_segment, 0, 8 * (position - stop) + part)
    return state, left, blocks, unsound.to(tl.int32), luma, blue, red, steps


@triton.jit(
    do_not_specialize=["count", "pieces", "zero"], do_not_specialize_on_alignment=["photos"]
)
def _jpeg_walk(
    words: tl.tensor,
    photos: tl.tensor,
    lookups: tl.tensor,
    walks: tl.tensor,
    count: tl.int32,
    pieces: tl.int32,
    zero: tl.int32,
    RUN_UP: tl.constexpr,
    OWN: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    first = (tl.program_id(0) * TILE + tl.arange(0, TILE)) * OWN
    wanted = first < pieces
    photo_number = owner(photos, count, first, FIRST_PIECE)
    photo = photos + photo_number * FIELDS
    scan = scan_of(words, photos, lookups, photo_number)
    number = tl.where(wanted, first - tl.load(photo + FIRST_PIECE), 0)

    # The run-up goes back no further than the segment's start, where state 0 is no guess. The
    # compiler drops all that these walks find but their last state.
    state = warm_lookups(scan, wanted, zero)
    within = locate(scan, photo, number)[4]
    back = tl.minimum(tl.max(within), RUN_UP)
    while back > 0:
        runs = wanted & (back <= within)
        piece = locate(scan, photo, tl.where(runs, number - back, number))
        state = tl.where(runs, walk(scan, piece, state, runs, zero)[1], state)
        back -= 1

    for own in range(OWN):
        found = walk(scan, locate(scan, photo, number + own), state, wanted, zero)
        for field in tl.static_range(WALK_FIELDS):
            tl.store(walks + ((first + own) * WALK_FIELDS + field), found[field], wanted)
        state = found[1]


def walk_all(
    payloads: torch.Tensor, photos: torch.Tensor, lookups: torch.Tensor, walks: torch.Tensor
) -> None:
    """Fill `walks`, which is int32 [pieces, WALK_FIELDS]."""
    pieces = len(walks)
    # A program is one warp, so that it needs no barrier and waits for few other threads.
    tile = interpreted_tile(pieces, 1 << 16)
    # The interpreter pays for the symbols in a row, and for no others.
    run_up, own = (1, 1) if tile else (RUN_UP, THREAD_PIECES.value)
    tile = tile or warp_size()
    _jpeg_walk[(triton.cdiv(pieces, own * tile),)](
        payloads.view(torch.uint32),
        photos,
        lookups,
        walks,
        len(photos),
        pieces,
        0,
        RUN_UP=run_up,
        OWN=own,
        TILE=tile,
        num_warps=1,
        enable_fp_fusion=False,
    )
