"""The Gaussian blur, and how a launch of recolour.py applies such a `Stencil` to its tile.

The tile and its margin are filtered by matrix products: each strip of columns down, a band of rows
at a time, and then across. So both passes take one launch, with no image in memory between them.
"""

import triton
import triton.language as tl

from gpuaug.kernels.colour import adjust

_LEAST_SIGMA = tl.constexpr(0.01)  # Already no blur at all, and its square cannot underflow.
_LEAST = tl.constexpr(16)  # The shortest side that matrix instructions take on every target.
_LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def gaussian(distance: tl.tensor, sigma: tl.tensor) -> tl.tensor:
    sigma = tl.maximum(sigma, _LEAST_SIGMA)
    return tl.exp2(distance * distance * (-0.5 * _LOG2_E / (sigma * sigma)))


@triton.jit
def _reflect(index: tl.tensor, size: tl.tensor) -> tl.tensor:
    return size - 1 - tl.abs(size - 1 - tl.abs(index))


@triton.jit
def _sources(
    first: tl.tensor, taps: tl.tensor, COUNT: tl.constexpr, RADIUS: tl.constexpr, size: tl.tensor
) -> tl.tensor:
    """Along one axis, the pixels of a tile and its margins, reflected at the frame's edges.

    Further `taps` repeat the last one.
    """
    last = tl.minimum(first + COUNT, size) - 1 + RADIUS
    return _reflect(tl.minimum(first - RADIUS + taps, last), size)


@triton.jit
def _weights(
    stencil: triton.JITFunction,
    amount: tl.tensor,
    taps: tl.tensor,
    pixels: tl.tensor,
    RADIUS: tl.constexpr,
) -> tl.tensor:
    """The matrix from `taps`, which count from the margin, to the tile's `pixels`."""
    distance = (taps - RADIUS - pixels).to(tl.float32)
    return tl.where(tl.abs(distance) <= RADIUS, stencil(distance, amount), 0.0)


@triton.jit
def _weight_sum(stencil: triton.JITFunction, amount: tl.tensor, RADIUS: tl.constexpr) -> tl.tensor:
    total = 0.0
    for tap in range(2 * RADIUS + 1):
        total += stencil(tl.cast(tap - RADIUS, tl.float32), amount)
    return total


@triton.jit
def _product(a: tl.tensor, b: tl.tensor, total: tl.tensor, TENSOR_CORES: tl.constexpr) -> tl.tensor:
    """total + a @ b, with 22 bits of each factor. Tensor cores take them as two float16."""
    if TENSOR_CORES:
        coarse_a, coarse_b = a.to(tl.float16), b.to(tl.float16)
        total = tl.dot((a - coarse_a).to(tl.float16), coarse_b, total)
        total = tl.dot(coarse_a, (b - coarse_b).to(tl.float16), total)
        total = tl.dot(coarse_a, coarse_b, total)
    else:
        total = tl.dot(a, b, total, input_precision="ieee")
    return total


@triton.jit
def filtered(
    source: tl.tensor,
    first_row: tl.tensor,
    first_column: tl.tensor,
    stencil: triton.JITFunction,
    parameters: tl.tensor,
    mean: tl.tensor,
    functions: tl.tuple,
    CODES: tl.constexpr,
    FIRST: tl.constexpr,
    SUBSTEP: tl.constexpr,
    plane: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    pitch: tl.tensor,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TENSOR_CORES: tl.constexpr,
) -> tl.tuple:
    """A tile of the frame at `source`, whose channels lie `plane` values apart, and rows `pitch`.

    The stencil is that of SUBSTEP. Those from FIRST up to it `adjust` each pixel as it is loaded.
    """
    LONGER: tl.constexpr = ROWS if ROWS > COLUMNS else COLUMNS
    SIDE: tl.constexpr = LONGER // 2 if LONGER > _LEAST else _LEAST  # Of a band, and of a strip.
    amount = tl.load(parameters + 2 * SUBSTEP + 1)
    red = tl.zeros((ROWS, COLUMNS), tl.float32)
    green, blue = red, red
    left = 0
    while left < COLUMNS + 2 * ACROSS:
        strip = left + tl.arange(0, SIDE)
        columns = _sources(first_column, strip[None, :], COLUMNS, ACROSS, width)
        strip_red = tl.zeros((ROWS, SIDE), tl.float32)
        strip_green, strip_blue = strip_red, strip_red
        top = 0
        while top < ROWS + 2 * DOWN:
            band = top + tl.arange(0, SIDE)
            offsets = _sources(first_row, band[:, None], ROWS, DOWN, height) * pitch + columns
            pixel = source + offsets.reshape(SIDE * SIDE)  # Flat, which keeps a warp on a row.
            r, g, b = tl.load(pixel), tl.load(pixel + plane), tl.load(pixel + 2 * plane)
            r, g, b = adjust(r, g, b, parameters, mean, functions, CODES, FIRST, SUBSTEP)
            down = _weights(stencil, amount, band[None, :], tl.arange(0, ROWS)[:, None], DOWN)
            strip_red = _product(down, r.reshape(SIDE, SIDE), strip_red, TENSOR_CORES)
            strip_green = _product(down, g.reshape(SIDE, SIDE), strip_green, TENSOR_CORES)
            strip_blue = _product(down, b.reshape(SIDE, SIDE), strip_blue, TENSOR_CORES)
            top += SIDE
        across = _weights(stencil, amount, strip[:, None], tl.arange(0, COLUMNS)[None, :], ACROSS)
        red = _product(strip_red, across, red, TENSOR_CORES)
        green = _product(strip_green, across, green, TENSOR_CORES)
        blue = _product(strip_blue, across, blue, TENSOR_CORES)
        left += SIDE
    scale = 1.0 / (_weight_sum(stencil, amount, DOWN) * _weight_sum(stencil, amount, ACROSS))
    return red * scale, green * scale, blue * scale
