"""The colour operations that take one pixel at a time, for other kernels to call on their tiles.

Values are levels in 0..255. A sample's parameters are a row of (operation, amount) pairs, one per
slot. All threads of a program work on one sample, so they branch together.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

# The values of gpuaug.transforms.recolouring.Operation, which also gives the amounts' units.
BRIGHTNESS = tl.constexpr(1)
SATURATION = tl.constexpr(2)
HUE = tl.constexpr(4)
SOLARIZE = tl.constexpr(8)
CONTRAST = tl.constexpr(16)
BLUR = tl.constexpr(32)


class Epilogue(NamedTuple):
    """What a kernel does to its tile before it stores it."""

    table: torch.Tensor | None = None  # float32 [B, 2 * slots], contiguous.
    first: int = 0  # The slots to apply.
    stop: int = 0
    operations: int = 0  # All that they may hold. No other is compiled.
    sums: torch.Tensor | None = None  # float32 [frames, tiles], to receive each tile's luma.

    @property
    def parameters(self) -> int:
        return 0 if self.table is None else self.table.shape[1]


@triton.jit
def _luma(r: tl.tensor, g: tl.tensor, b: tl.tensor) -> tl.tensor:
    return 0.2989 * r + 0.587 * g + 0.114 * b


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
def _primary(distance: tl.tensor, chroma: tl.tensor) -> tl.tensor:
    """How much of a primary there is in a hue at `distance` from its complement, up to 9 sixths."""
    one_way = tl.abs(distance)
    return _clamp(tl.minimum(one_way, tl.abs(6.0 * chroma - one_way)) - chroma, chroma)


@triton.jit
def _turn_hue(r: tl.tensor, g: tl.tensor, b: tl.tensor, turns: tl.tensor) -> tl.tuple:
    """Hue is counted in sixths of a turn times the chroma, which spares every division."""
    most, least = tl.maximum(tl.maximum(r, g), b), tl.minimum(tl.minimum(r, g), b)
    chroma = most - least
    hue = tl.where(g == most, b - r + 2.0 * chroma, r - g + 4.0 * chroma)
    hue = tl.where(r == most, g - b, hue) + 6.0 * turns * chroma
    return (
        least + _primary(hue - 3.0 * chroma, chroma),
        least + _primary(hue + chroma, chroma),
        least + _primary(hue - chroma, chroma),
    )


@triton.jit
def _solarize(value: tl.tensor, threshold: tl.tensor) -> tl.tensor:
    """A filter may have left white a rounding error above 255, which must not turn negative."""
    return tl.where(value >= threshold, tl.maximum(255.0 - value, 0.0), value)


@triton.jit
def adjust(
    r: tl.tensor,
    g: tl.tensor,
    b: tl.tensor,
    parameters: tl.tensor,
    mean: tl.tensor,
    FIRST: tl.constexpr,
    STOP: tl.constexpr,
    OPERATIONS: tl.constexpr,
) -> tl.tuple:
    """Apply slots FIRST to STOP of the row at `parameters`. Only contrast reads `mean`.

    The loop is not unrolled, so a random order needs one copy of each operation's code.
    """
    for slot in range(FIRST, STOP):
        operation, amount = tl.load(parameters + 2 * slot), tl.load(parameters + 2 * slot + 1)
        if BRIGHTNESS & OPERATIONS and operation == BRIGHTNESS:
            r, g, b = _blend(r, g, b, amount, 0.0)
        if CONTRAST & OPERATIONS and operation == CONTRAST:
            r, g, b = _blend(r, g, b, amount, mean)
        if SATURATION & OPERATIONS and operation == SATURATION:
            r, g, b = _blend(r, g, b, amount, _luma(r, g, b))
        if HUE & OPERATIONS and operation == HUE:
            r, g, b = _turn_hue(r, g, b, amount)
        if SOLARIZE & OPERATIONS and operation == SOLARIZE:
            r, g, b = _solarize(r, amount), _solarize(g, amount), _solarize(b, amount)
    return r, g, b


@triton.jit
def luma_sum(
    r: tl.tensor, g: tl.tensor, b: tl.tensor, rows: tl.tensor, columns: tl.tensor
) -> tl.tensor:
    """A tile's part of contrast's mean, from its first `rows` and `columns`.

    Each part is stored on its own, because atomics would add them in a varying order.
    """
    row, column = tl.arange(0, r.shape[0])[:, None], tl.arange(0, r.shape[1])[None, :]
    return tl.sum(tl.sum(tl.where((row < rows) & (column < columns), _luma(r, g, b), 0.0), 1), 0)


@triton.jit
def normalize(level: tl.tensor, gain: tl.tensor, bias: tl.tensor) -> tl.tensor:
    """level * gain + bias, never beyond the value of white. Every pass ends with this.

    A filter's rounding errors take white a little above 255. The limit comes between the product
    and the sum, so that they cannot be fused: float32 holds 2 / 255 too large, and only the rounded
    product takes white to 1 and not to 1.0000001 with a bias of -1.
    """
    size, sign = tl.abs(gain), tl.where(gain < 0.0, -1.0, 1.0)
    return tl.minimum(level * size, 255.0 * size) * sign + bias
