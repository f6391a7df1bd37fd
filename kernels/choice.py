"""Random choices among patches, for the mask kernels. gpuaug.masks.choice is the host's twin."""

import triton
import triton.language as tl


@triton.jit
def words(seed: tl.tensor, stream: tl.tensor, position: tl.tensor, draw: tl.tensor) -> tl.tuple:
    zero = (draw * 0).to(tl.uint32)
    low, high = position.to(tl.uint32), (position >> 32).to(tl.uint32)
    return tl.philox(seed, draw.to(tl.uint32), zero + stream.to(tl.uint32), zero + low, zero + high)


@triton.jit
def below(word: tl.tensor, bound: tl.tensor) -> tl.tensor:
    return (word.to(tl.int64) * bound >> 32).to(tl.int32)


@triton.jit
def smallest(keys: tl.tensor, count: tl.tensor) -> tl.tensor:
    """Which are the `count` smallest of distinct 50-bit keys. About log2(len(keys)) rounds."""
    bound = tl.zeros((), tl.int64)
    bit = tl.full((), 1 << 49, tl.int64)
    found = 0
    while (found != count) & (bit > 0):
        under = tl.sum((keys < bound + bit).to(tl.int32))
        bound = tl.where(under <= count, bound + bit, bound)
        found = tl.where(under <= count, under, found)
        bit >>= 1
    return keys < bound


@triton.jit
def thin(
    seed: tl.tensor,
    stream: tl.tensor,
    position: tl.tensor,
    draws: tl.tensor,
    among: tl.tensor,
    count: tl.tensor,
) -> tl.tensor:
    """A uniformly random `count` of the true values. Patch i takes draw `draws + i`."""
    patch = tl.arange(0, among.shape[0])
    priority, _, _, _ = words(seed, stream, position, draws + patch)
    return smallest((~among).to(tl.int64) << 48 | priority.to(tl.int64) << 16 | patch, count)


def layout(patches: int, per_warp: int = 256) -> dict[str, int]:
    """The launch options of a program that holds one image's patches.

    By default the usual grid fits one warp, whose reductions need no shared memory. A kernel whose
    main work is a draw per patch can spread wider.
    """
    block = triton.next_power_of_2(patches)
    return {"BLOCK": block, "num_warps": min(max(block // per_warp, 1), 16)}
