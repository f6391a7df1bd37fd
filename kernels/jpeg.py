"""Decode regions of a batch of JPEGs to RGB, bit for bit as libjpeg does.

`jpeg_photos` describes the input. Each kernel has a module. The first three `search` the scans, and
the others `decode`:

    jpeg_tables   Huffman tables as the files have them -> lookups
    jpeg_walk     coded bits -> each piece's blocks and DC values, from a guess at where they begin
    jpeg_seek     those -> seek points, and whether each photo is sound
    jpeg_huffman  coded bits and seek points -> coefficients
    jpeg_idct     coefficients -> planes of luma and chroma
    jpeg_colour   planes -> RGB
"""

import torch

from gpuaug.kernels import jpeg_colour, jpeg_huffman, jpeg_idct, jpeg_seek, jpeg_tables, jpeg_walk
from gpuaug.kernels.jpeg_photos import BLOCK_STRIDE
from gpuaug.kernels.jpeg_walk import WALK_FIELDS


def search(
    payloads: torch.Tensor, photos: torch.Tensor, *, pieces: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The lookups and the seek points of all `photos`, whose DOUBTFUL field it sets.

    `payloads` is uint8, and a whole number of 8-byte words. `pieces` is the photos' room for those.
    """
    device = payloads.device
    shape = len(photos), jpeg_tables.TABLES.value, jpeg_tables.ENTRIES.value
    lookups = torch.empty(shape, dtype=torch.uint16, device=device)
    walks = torch.empty((pieces, WALK_FIELDS.value), dtype=torch.int32, device=device)
    points = torch.empty((pieces, jpeg_seek.POINT_FIELDS.value), dtype=torch.int32, device=device)
    jpeg_tables.expand(payloads, photos, lookups)
    jpeg_walk.walk_all(payloads, photos, lookups, walks)
    jpeg_seek.find(payloads, photos, lookups, walks, points)
    return lookups, points


def decode(
    payloads: torch.Tensor,
    photos: torch.Tensor,
    lookups: torch.Tensor,
    points: torch.Tensor,
    out: torch.Tensor,
    *,
    chunk: slice,
    blocks: int,
    tiles: int,
) -> None:
    """Write the regions of a `chunk` of the photos into the bytes of `out`, in four launches.

    `points` are the chunk's own, and `blocks` and `tiles` its totals. The region of a doubtful
    photo may hold anything.
    """
    coefficients = torch.zeros((blocks, BLOCK_STRIDE.value), dtype=torch.int16, device=out.device)
    planes = torch.empty((blocks, 64), dtype=torch.uint8, device=out.device)
    jpeg_huffman.decode(payloads, photos, lookups, points, coefficients)
    jpeg_idct.transform(payloads, photos[chunk], coefficients, planes)
    jpeg_colour.convert(photos[chunk], planes, out, tiles)
