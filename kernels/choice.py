"""Random choices among patches, for the mask kernels. gpuaug.masks.choice draws the same."""

import triton
import triton.language as tl

# To choose among patches, each gets a key and the smallest keys are taken. From the top, a key has
# a tier (2 bits), a random priority (32 bits) and the patch's number (16 bits), which breaks ties.
TIER_SHIFT = tl.constexpr(48)
PRIORITY_SHIFT = tl.constexpr(16)
_TOP_BIT = tl.constexpr(1 << 49)


@triton.jit
def words(seed: tl.tensor, stream: tl.tensor, position: tl.tensor, draw: tl.tensor) -> tl.tuple:
    """Four random 32-bit words for each draw, as gpuaug.core.philox gives them."""
    zero = (draw * 0).to(tl.uint32)  # Adding it gives a scalar the shape of `draw`.
    low = position.to(tl.uint32)
    high = (position >> 32).to(tl.uint32)
    return tl.philox(seed, draw.to(tl.uint32), zero + stream.to(tl.uint32), zero + low, zero + high)


@triton.jit
def below(word: tl.tensor, bound: tl.tensor) -> tl.tensor:
    """A uniform number in range(bound), from a random 32-bit word."""
    return (word.to(tl.int64) * bound >> 32).to(tl.int32)


@triton.jit
def grid_position(patch: tl.tensor, columns: tl.tensor) -> tl.tuple:
    """Each patch's row and column. For numbers of 16 bits, a product divides exactly."""
    factor = tl.full((), 2**32 - 1, tl.uint32) // columns.to(tl.uint32)
    row = tl.umulhi(patch.to(tl.uint32) + 1, factor).to(tl.int32)
    return row, patch - row * columns


@triton.jit
def smallest(keys: tl.tensor, count: tl.tensor) -> tl.tensor:
    """Which are the `count` smallest of distinct keys. It takes about log2(len(keys)) rounds."""
    bound = tl.zeros((), tl.int64)
    bit = tl.full((), _TOP_BIT, tl.int64)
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
    first_draw: tl.tensor,
    among: tl.tensor,
    count: tl.tensor,
) -> tl.tensor:
    """A uniformly random `count` of the true values. Patch i takes draw `first_draw + i`."""
    patch = tl.arange(0, among.shape[0])
    priority, _, _, _ = words(seed, stream, position, first_draw + patch)
    keys = (~among).to(tl.int64) << TIER_SHIFT | priority.to(tl.int64) << PRIORITY_SHIFT | patch
    return smallest(keys, count)


def launch_options(patches: int, per_warp: int = 256) -> dict[str, int]:
    """For a program that holds one image's patches.

    By default the usual grid fits one warp, whose reductions need no shared memory. A kernel whose
    main work is a draw per patch can spread wider.
    """
    block = triton.next_power_of_2(patches)
    return {
        "BLOCK": block,
        "num_warps": min(max(block // per_warp, 1), 16),
        "enable_fp_fusion": False,  # The host's draws must come out the same, bit for bit.
    }
