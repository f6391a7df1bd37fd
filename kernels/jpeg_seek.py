"""Turn the walks of each photo's pieces into seek points, and say whether the photo is sound.

One program goes through a photo's pieces in order, a tile at a time:

1. It walks again each piece that was not entered as the one before it was left, until there is
   none. By induction from a segment's first piece, all walks are then those of a serial decoder.
2. Running sums of their blocks and DC values give each piece's first block and its predictors.
3. Each piece with a block that the region needs gets a seek point.

A photo is doubtful if a piece is unsound, if a segment has not exactly its blocks, or if mending
takes too long. The host then decodes it, or says what is wrong.
"""

import torch
import triton
import triton.language as tl

from gpuaug.kernels.jpeg_photos import (
    BLOCKS,
    DOUBTFUL,
    FIELDS,
    FIRST_PIECE,
    MCU_BLOCKS,
    MCU_COLUMNS,
    PIECES,
    ROW_BLOCKS,
    SCAN_BLOCKS,
    SEGMENT_BLOCKS,
    SKIPPED_BLOCKS,
    interpreted_tile,
    owner,
    registers,
    warp_size,
)
from gpuaug.kernels.jpeg_tables import component_of, rotated, scan_of
from gpuaug.kernels.jpeg_walk import MAX_DC, THREAD_PIECES, WALK_FIELDS, locate, walk

# The fields of a seek point. The decoded rectangle's blocks are numbered from 0, row by row.
POINT_END = tl.constexpr(0)  # The block before which to stop. It is 0 where there is no point.
POINT_BLOCK = tl.constexpr(1)  # The first of those blocks to come. Above the rectangle it is < 0.
POINT_COLUMN = tl.constexpr(2)  # In blocks from the rectangle's left edge, around the whole row.
POINT_PHOTO = tl.constexpr(3)
POINT_POSITION = tl.constexpr(4)
POINT_PART = tl.constexpr(5)
POINT_DC = tl.constexpr(6)  # Three predictors, beginning with that of the first block's component.
POINT_FIELDS = tl.constexpr(9)

# Mending a photo may take this many symbols in a row, and a few more for each of its pieces. It
# bounds how long a batch waits for one photo in which guesses never fall in step, as in a vast flat
# area, where the same few bits repeat.
PATIENCE = 1 << 16
_STEPS_A_PIECE = tl.constexpr(8)


@triton.jit
def _last(values: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, values.shape[0]) == values.shape[0] - 1, values, 0))


@triton.jit
def _entered(found: tl.tuple, within: tl.tensor, earlier: tl.tensor) -> tl.tensor:
    """The states in which to enter the pieces, if the tile before was left in `earlier`."""
    index = tl.arange(0, within.shape[0])
    left = tl.where(index == 0, earlier, tl.gather(found[1], tl.maximum(index - 1, 0), 0))
    return tl.where(within == 0, 0, left)


@triton.jit
def _sums_before(values: tl.tensor, within: tl.tensor, earlier: tl.tensor) -> tl.tensor:
    """For each piece, the sum over those before it in its segment. Earlier tiles add `earlier`."""
    before = tl.cumsum(values, 0) - values
    first = tl.arange(0, within.shape[0]) - within
    return before - tl.where(first < 0, -earlier, tl.gather(before, tl.maximum(first, 0), 0))


@triton.jit
def _in_rectangle(photo: tl.tensor, block: tl.tensor) -> tl.tuple:
    """For a block of the scan, POINT_BLOCK and POINT_COLUMN."""
    row_blocks = tl.load(photo + ROW_BLOCKS)
    width = tl.load(photo + MCU_COLUMNS) * tl.load(photo + MCU_BLOCKS)
    after_corner = block - tl.load(photo + SKIPPED_BLOCKS)
    row = after_corner // row_blocks  # Triton's division rounds towards 0.
    row -= (row * row_blocks > after_corner).to(tl.int32)
    column = after_corner - row * row_blocks
    return row * width + tl.minimum(column, width), column


@triton.jit(
    do_not_specialize=["count", "pieces", "group", "patience", "zero"],
    do_not_specialize_on_alignment=["photos"],
)
def _jpeg_seek(
    words: tl.tensor,
    photos: tl.tensor,
    lookups: tl.tensor,
    walks: tl.tensor,
    points: tl.tensor,
    count: tl.int32,
    pieces: tl.int32,
    group: tl.int32,
    patience: tl.int32,
    zero: tl.int32,
    TILE: tl.constexpr,
) -> None:
    """A program takes `group` photos, which is 1 but in the interpreter."""
    first_photo = tl.program_id(0) * group
    own_photos = photos + first_photo * FIELDS
    at = tl.load(own_photos + FIRST_PIECE)
    end = tl.load(own_photos + group * FIELDS + FIRST_PIECE, first_photo + group < count, pieces)
    patience += (end - at) // group * _STEPS_A_PIECE
    noted = zero  # The photo's points so far.
    # How the tile before was left: the state, and the sums of blocks and of the three DC values.
    left = zero
    sums = zero, zero, zero, zero
    while at < end:
        index = tl.minimum(at + tl.arange(0, TILE), end - 1)
        photo_number = first_photo + owner(own_photos, group, index, FIRST_PIECE)
        photo = photos + photo_number * FIELDS
        number = index - tl.load(photo + FIRST_PIECE)
        inside = at + tl.arange(0, TILE) < end
        real = inside & (number < tl.load(photo + PIECES))
        scan = scan_of(words, photos, lookups, photo_number)
        piece = locate(scan, photo, number)
        start, _, ends_segment, segment, within = piece
        found: tl.tuple = ()
        for field in tl.static_range(WALK_FIELDS):
            found += (tl.load(walks + (index * WALK_FIELDS + field), real, 0),)

        # 1. Mend.
        state = _entered(found, within, left)
        stale = real & (state != found[0])
        while (tl.max(stale.to(tl.int32)) > 0) & (patience > 0):
            again = walk(scan, piece, state, stale, zero)
            mended: tl.tuple = ()
            for field in tl.static_range(WALK_FIELDS):
                mended += (tl.where(stale, again[field], found[field]),)
            found = mended
            state = _entered(found, within, left)
            stale = real & (state != found[0])
            patience -= again[WALK_FIELDS] + 1
        left = _last(found[1])

        # 2. Sum, and judge.
        moved = found[2], found[4], found[5], found[6]
        before: tl.tuple = ()
        after: tl.tuple = ()
        for i in tl.static_range(4):
            before += (_sums_before(moved[i], within, sums[i]),)
            after += (_last(before[i] + moved[i]),)
        sums = after
        segment_blocks = tl.load(photo + SEGMENT_BLOCKS)
        first_block = segment * segment_blocks + before[0]
        end_block = first_block + found[2]
        due = tl.minimum((segment + 1) * segment_blocks, tl.load(photo + SCAN_BLOCKS))
        sound = ~stale & (found[3] == 0)
        sound &= tl.where(ends_segment, end_block == due, end_block <= due)
        for component in tl.static_range(3):
            factor = tl.maximum(tl.load(scan[0] + 16 * component).to(tl.int32) & 255, 1)
            sound &= tl.minimum(tl.abs(before[1 + component]), 1 << 16) * factor <= MAX_DC
        tl.store(photo + DOUBTFUL, 1, real & ~sound)

        # 3. Note the seek points, side by side, so that no thread that decodes them is idle.
        block, column = _in_rectangle(photo, first_block)
        stop = tl.minimum(_in_rectangle(photo, end_block)[0], tl.load(photo + BLOCKS))
        needed = real & sound & (stop > tl.maximum(block, 0))
        earlier_points = _sums_before(needed.to(tl.int32), number, noted)
        point = points + (index - number + earlier_points) * POINT_FIELDS
        part = state & 7
        dc = rotated((before[1], before[2], before[3]), component_of(scan, part))
        fields = stop, block, column, photo_number, start + (state >> 3), part, dc[0], dc[1], dc[2]
        for field in tl.static_range(POINT_FIELDS):
            tl.store(point + field, fields[field], needed)
        noted = _last(earlier_points + needed.to(tl.int32))

        # The other pieces mark as many places from the end of the photo's room as unused.
        room = tl.cdiv(tl.load(photo + PIECES), THREAD_PIECES) * THREAD_PIECES
        last_place = index - number + room - 1
        unused = points + (last_place - (number - earlier_points)) * POINT_FIELDS
        tl.store(unused + POINT_END, 0, inside & ~needed)
        at += TILE


def find(
    payloads: torch.Tensor,
    photos: torch.Tensor,
    lookups: torch.Tensor,
    walks: torch.Tensor,
    points: torch.Tensor,
) -> None:
    """Fill `points`, which is int32 [pieces, POINT_FIELDS], and mark the doubtful `photos`."""
    tile = interpreted_tile(len(walks), 1 << 16)
    group = len(photos) if tile else 1
    _jpeg_seek[(len(photos) // group,)](
        payloads.view(torch.uint32),
        photos,
        lookups,
        walks,
        points,
        len(photos),
        len(walks),
        group,
        PATIENCE,
        0,
        TILE=tile or warp_size(),
        num_warps=1,
        enable_fp_fusion=False,
        # Left alone, ptxas spills on sm_100 to fit more warps on an SM than there are photos.
        **registers(128),
    )
