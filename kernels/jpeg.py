"""Decode the crops of a batch of JPEGs to packed RGB, bit for bit as libjpeg does.

`jpeg_photos` describes the input. Each of the four kernels has a module:

    jpeg_tables   Huffman tables as the files have them -> lookups
    jpeg_huffman  coded bits -> coefficients
    jpeg_idct     coefficients -> planes of luma and chroma
    jpeg_colour   planes -> RGB
"""

import torch

from gpuaug.kernels import jpeg_colour, jpeg_huffman, jpeg_idct, jpeg_tables


def decode(
    payloads: torch.Tensor, photos: torch.Tensor, out: torch.Tensor, *, lanes: int, blocks: int
) -> None:
    """Takes five launches: the four kernels, and one that zeroes the coefficients.

    `lanes` and `blocks` are the sums over `photos`.
    `payloads` and `out` are uint8, and `payloads` is a whole number of 8-byte words.
    """
    shape = len(photos), jpeg_tables.TABLES.value, jpeg_tables.ENTRIES.value
    lookups = torch.empty(shape, dtype=torch.uint16, device=out.device)
    coefficients = torch.zeros((blocks, 64), dtype=torch.int16, device=out.device)
    planes = torch.empty((blocks, 64), dtype=torch.uint8, device=out.device)
    jpeg_tables.expand(payloads, photos, lookups)
    jpeg_huffman.decode(payloads, photos, lookups, coefficients, lanes)
    jpeg_idct.transform(payloads, photos, coefficients, planes)
    jpeg_colour.convert(photos, planes, out)
