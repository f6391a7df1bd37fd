"""Sample MAE's random masks, one program per sample.

gpuaug.masks.random_patch makes the same draws on the host, and the two must agree bit for bit.
"""

import torch
import triton
import triton.language as tl

from gpuaug.kernels.choice import launch_options, thin


@triton.jit(do_not_specialize=["seed", "stream", "first", "width", "patches"])
def _random_patch(
    keep: tl.tensor,
    mask: tl.tensor,
    restore: tl.tensor,
    seed: tl.uint64,
    stream: tl.uint32,
    first: tl.int64,
    width: tl.int32,
    patches: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    sample = tl.program_id(0).to(tl.int64)
    patch = tl.arange(0, BLOCK)
    in_grid = patch < patches
    kept = thin(seed, stream, first + sample, 0, in_grid, width)
    # The kept patches and then the others, each ascending: a prefix sum gives that without a sort.
    so_far = tl.cumsum(kept.to(tl.int32), 0)
    index = tl.where(kept, so_far - 1, width + patch - so_far)
    tl.store(keep + sample * width + index, patch, kept)
    tl.store(mask + sample * patches + patch, tl.where(kept, 0.0, 1.0), in_grid)
    tl.store(restore + sample * patches + patch, index, in_grid)


def random_patch(
    keep: torch.Tensor,
    mask: torch.Tensor,
    restore: torch.Tensor,
    *,
    seed: int,
    stream: int,
    first: int,
) -> None:
    """Fill the masks of the samples at positions `first` onwards.

    `keep` is int64 [B, K], `mask` float32 [B, patches] and `restore` int64 [B, patches].
    """
    batch, patches = mask.shape
    _random_patch[(batch,)](
        keep,
        mask,
        restore,
        seed,
        stream,
        first,
        keep.shape[1],
        patches,
        **launch_options(patches, per_warp=64),
    )
