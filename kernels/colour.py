"""Operations on a tile of pixels, and how the kernels apply those that a sample has drawn.

Values are levels in 0..255. A sample's parameters are a row of (code, amount) pairs, one for each
substep. All threads of a program work on one sample, so they branch together.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl


class Pointwise(NamedTuple):
    """An operation that takes one pixel at a time, and so can join any launch."""

    function: Any  # A `triton.jit` function from (r, g, b, amount, mean) to (r, g, b).
    needs_mean: bool = False  # Of the frame's luma. That costs a launch. Without it, `mean` is 0.


class Stencil(NamedTuple):
    """A weighted mean of a pixel's neighbours, across and down. A launch can hold one."""

    function: Any  # A `triton.jit` function from (distance, amount) to a weight of at most 1.
    down: int  # Its radii.
    across: int


class Gather(NamedTuple):
    """An operation that reads anywhere in the frame. All of a substep's share one launch."""

    function: Any  # A `triton.jit` function that loads a tile, with `retouch.warp`'s arguments.
    columns: int = 0  # Of the table, which it takes after the pairs.


class Lookup(NamedTuple):
    """An operation that maps whole levels by a table, which a launch makes of the frame first."""

    function: Any  # A `triton.jit` function that makes one, with `retouch.equalize`'s arguments.


class Epilogue(NamedTuple):
    """What a kernel does to its tile before it stores it."""

    table: torch.Tensor | None = None  # float32 [B, parameters], contiguous.
    first: int = 0  # The substeps to apply.
    stop: int = 0
    functions: tuple[Any, ...] = ()  # The `Pointwise` functions that those may hold.
    codes: tuple[int, ...] = ()  # Of each function.
    sums: torch.Tensor | None = None  # float32 [tiles], to receive each tile's luma.
    boxes: int = 0  # To erase, in the table's last columns. The resize takes none.

    @property
    def parameters(self) -> int:
        return 0 if self.table is None else self.table.shape[1]


@triton.jit
def _luma(r: tl.tensor, g: tl.tensor, b: tl.tensor) -> tl.tensor:
    return 0.2989 * r + 0.587 * g + 0.114 * b


@triton.jit
def whole(level: tl.tensor) -> tl.tensor:
    return tl.floor(level + 0.5)


@triton.jit
def _clamp(value: tl.tensor, most: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(value, 0.0), most)


@triton.jit
def _blend(
    r: tl.tensor, g: tl.tensor, b: tl.tensor, factor: tl.tensor, centre: tl.tensor
) -> tl.tuple:
    offset = centre * (1.0 - factor)
    r, g, b = r * factor + offset, g * factor + offset, b * factor + offset
    return _clamp(r, 255.0), _clamp(g, 255.0), _clamp(b, 255.0)


@triton.jit
def brightness(
    r: tl.tensor, g: tl.tensor, b: tl.tensor, factor: tl.tensor, mean: tl.tensor
) -> tl.tuple:
    return _blend(r, g, b, factor, 0.0)


@triton.jit
def contrast(
    r: tl.tensor, g: tl.tensor, b: tl.tensor, factor: tl.tensor, mean: tl.tensor
) -> tl.tuple:
    return _blend(r, g, b, factor, mean)


@triton.jit
def saturation(
    r: tl.tensor, g: tl.tensor, b: tl.tensor, factor: tl.tensor, mean: tl.tensor
) -> tl.tuple:
    return _blend(r, g, b, factor, _luma(r, g, b))


@triton.jit
def _primary(distance: tl.tensor, chroma: tl.tensor) -> tl.tensor:
    """How much of a primary there is in a hue at `distance` from its complement, up to 9 sixths."""
    one_way = tl.abs(distance)
    return _clamp(tl.minimum(one_way, tl.abs(6.0 * chroma - one_way)) - chroma, chroma)


@triton.jit
def hue(r: tl.tensor, g: tl.tensor, b: tl.tensor, turns: tl.tensor, mean: tl.tensor) -> tl.tuple:
    """Hue is counted in sixths of a turn times the chroma, which spares every division."""
    most = tl.maximum(tl.maximum(r, g), b)
    least = tl.minimum(tl.minimum(r, g), b)
    chroma = most - least
    angle = tl.where(g == most, b - r + 2.0 * chroma, r - g + 4.0 * chroma)
    angle = tl.where(r == most, g - b, angle) + 6.0 * turns * chroma
    return (
        least + _primary(angle - 3.0 * chroma, chroma),
        least + _primary(angle + chroma, chroma),
        least + _primary(angle - chroma, chroma),
    )


@triton.jit
def _solarize(value: tl.tensor, threshold: tl.tensor) -> tl.tensor:
    """A filter may have left white a rounding error above 255, which must not turn negative."""
    return tl.where(value >= threshold, tl.maximum(255.0 - value, 0.0), value)


@triton.jit
def solarize(
    r: tl.tensor, g: tl.tensor, b: tl.tensor, threshold: tl.tensor, mean: tl.tensor
) -> tl.tuple:
    return _solarize(r, threshold), _solarize(g, threshold), _solarize(b, threshold)


@triton.jit
def permute(
    r: tl.tensor, g: tl.tensor, b: tl.tensor, order: tl.tensor, mean: tl.tensor
) -> tl.tuple:
    """Orders 0 to 5 are RGB, RBG, GRB, GBR, BRG and BGR."""
    first = tl.where(order < 2.0, r, tl.where(order < 4.0, g, b))
    earlier = tl.where(order < 2.0, g, r)
    later = tl.where(order < 4.0, b, g)
    swapped = (order == 1.0) | (order == 3.0) | (order == 5.0)
    return first, tl.where(swapped, later, earlier), tl.where(swapped, earlier, later)


@triton.jit
def adjust(
    r: tl.tensor,
    g: tl.tensor,
    b: tl.tensor,
    parameters: tl.tensor,
    mean: tl.tensor,
    functions: tl.tuple,
    CODES: tl.constexpr,
    FIRST: tl.constexpr,
    STOP: tl.constexpr,
) -> tl.tuple:
    """Apply substeps FIRST to STOP of the row at `parameters`.

    The outer loop is not unrolled, so a random order needs one copy of each function's code.
    """
    for substep in range(FIRST, STOP):
        code = tl.load(parameters + 2 * substep)
        amount = tl.load(parameters + 2 * substep + 1)
        for i in tl.static_range(len(functions)):
            if code == CODES[i]:
                r, g, b = functions[i](r, g, b, amount, mean)
    return r, g, b


@triton.jit
def luma_sum(
    r: tl.tensor, g: tl.tensor, b: tl.tensor, rows: tl.tensor, columns: tl.tensor
) -> tl.tensor:
    """A tile's part of contrast's mean, from its first `rows` and `columns`.

    Each part is stored on its own, because atomics would add them in a varying order.
    """
    row = tl.arange(0, r.shape[0])[:, None]
    column = tl.arange(0, r.shape[1])[None, :]
    return tl.sum(tl.sum(tl.where((row < rows) & (column < columns), _luma(r, g, b), 0.0), 1), 0)


@triton.jit
def normalize(level: tl.tensor, gain: tl.tensor, bias: tl.tensor) -> tl.tensor:
    """level * gain + bias, never beyond the value of white. Every launch ends with this.

    A filter's rounding errors take white a little above 255. The limit comes between the product
    and the sum, so that they cannot be fused: float32 holds 2 / 255 too large, and only the rounded
    product takes white to 1 and not to 1.0000001 with a bias of -1.
    """
    size = tl.abs(gain)
    sign = tl.where(gain < 0.0, -1.0, 1.0)
    return tl.minimum(level * size, 255.0 * size) * sign + bias
