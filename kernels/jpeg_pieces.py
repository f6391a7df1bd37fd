"""Cuts a JPEG's scan into pieces of equal bits, and walks over a piece's blocks.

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

import triton
import triton.language as tl

from gpuaug.kernels.jpeg_photos import PIECE_BITS, SEGMENTS, SEGMENTS_AT
from gpuaug.kernels.jpeg_symbols import STEPS, bits_at, component_of, next_symbol, rotated
from gpuaug.kernels.jpeg_tables import MAX_WEIGHT, WEIGHTS_AT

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


@triton.jit
def locate(scan: tl.tuple, photo: tl.tensor, number: tl.tensor) -> tl.tuple:
    """Of the photo's piece with this number: the bits at which it starts and stops, whether it ends
    its segment, the segment's number, and the piece's own number within that.

    A piece beyond the photo's last is empty.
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
