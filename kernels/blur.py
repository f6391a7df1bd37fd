"""The Gaussian blur, as a `Stencil` for the launches of recolour.py."""

import triton
import triton.language as tl

from gpuaug.kernels.recolour import load_tile

_LEAST_SIGMA = tl.constexpr(0.01)  # Already no blur at all, and its square cannot underflow.


@triton.jit
def _reflect(index: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    return SIZE - 1 - tl.abs(SIZE - 1 - tl.abs(index))


@triton.jit
def gaussian(
    source: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    chosen: tl.tensor,
    sigma: tl.tensor,
    PLANE: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
) -> tl.tuple:
    """A tile of the frame at `source`, whose channels lie PLANE values apart.

    A sample that has not `chosen` the blur reads one tap, and so gets the tile as it is.
    """
    on = chosen.to(tl.int32)
    sigma = tl.maximum(sigma, _LEAST_SIGMA)
    falloff = -0.5 / (sigma * sigma)
    inside = (row < HEIGHT) & (column < WIDTH)
    r = tl.zeros(inside.shape, tl.float32)
    g, b = r, r
    weights = 0.0
    i = -DOWN * on
    while i <= DOWN * on:
        line = _reflect(row + i, HEIGHT) * WIDTH
        j = -ACROSS * on
        while j <= ACROSS * on:
            offsets = line + (_reflect(column + j, WIDTH) if ACROSS else column)
            red, green, blue = load_tile(source, offsets, inside, PLANE, ACROSS == 0)
            weight = tl.exp((i * i + j * j) * falloff)
            r, g, b = r + weight * red, g + weight * green, b + weight * blue
            weights += weight
            j += 1
        i += 1
    scale = 1.0 / weights
    return r * scale, g * scale, b * scale
