"""Walk all pieces of a batch's scans side by side, each from a guess at its state.

A Huffman decoder that starts at any bit soon falls in step with the true one (Klein and Wiseman,
2003; Weißenberger and Schmidt, 2021). So a thread takes a run-up over some earlier pieces, and then
walks a few pieces of its own. Nearly all guesses are right. `jpeg_seek` mends the others.
"""

import torch
import triton
import triton.language as tl

from gpuaug.kernels.jpeg_photos import FIELDS, FIRST_PIECE, interpreted_tile, owner, warp_size
from gpuaug.kernels.jpeg_pieces import WALK_FIELDS, locate, walk
from gpuaug.kernels.jpeg_symbols import scan_of, warm_lookups

# Both in pieces. A longer run-up leaves less to mend, and more pieces for a thread share its cost.
# Together they decide how long the launch takes, since there are too few threads to fill a GPU.
RUN_UP = 6
THREAD_PIECES = tl.constexpr(16)  # A photo's room for pieces is a multiple of it.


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
