"""Resize and recolour a batch, with a further launch only where pixels depend on other pixels.

The slots are cut into passes. The first is the resize kernel's epilogue. Contrast opens another,
because it needs the mean of what came before, and so does a blur. Between passes, the batch is
planar float32 levels.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from gpuaug.kernels import resize
from gpuaug.kernels.colour import BLUR, CONTRAST, Epilogue, adjust, luma_sum, normalize
from gpuaug.kernels.resize import store

# With the resize's tile and 32-thread warps, a thread has 8 pixels: 16 bytes in float16.
_WARPS = 4
# A blur of up to 5x5 takes one pass. A larger one takes two: 18 loads a value for 9x9, and not 81.
_DIRECT_TAPS = 25
_SUMS_AT_ONCE = tl.constexpr(128)
_LEAST_SIGMA = tl.constexpr(0.01)  # Already no blur at all, and its square cannot underflow.

Slots = tuple[tuple[int, int, int], ...]  # The operations each may hold, and a blur's two radii.


@triton.jit
def _reflect(index: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    return SIZE - 1 - tl.abs(SIZE - 1 - tl.abs(index))


@triton.jit
def _load(
    source: tl.tensor,
    offsets: tl.tensor,
    inside: tl.tensor,
    PLANE: tl.constexpr,
    CONTIGUOUS: tl.constexpr,
) -> tl.tuple:
    """Where Triton cannot see that columns are contiguous, a flat load keeps a warp on a row."""
    SHAPE: tl.constexpr = offsets.shape
    if not CONTIGUOUS:
        offsets, inside = offsets.reshape(offsets.numel), inside.reshape(inside.numel)
    r = tl.load(source + offsets, inside, 0.0)
    g = tl.load(source + PLANE + offsets, inside, 0.0)
    b = tl.load(source + 2 * PLANE + offsets, inside, 0.0)
    if not CONTIGUOUS:
        r, g, b = r.reshape(SHAPE), g.reshape(SHAPE), b.reshape(SHAPE)
    return r, g, b


@triton.jit
def _blurred(
    source: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    slot: tl.tensor,
    PLANE: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
) -> tl.tuple:
    """A sample that is not to be blurred reads one tap."""
    on = (tl.load(slot) == BLUR).to(tl.int32)
    sigma = tl.maximum(tl.load(slot + 1), _LEAST_SIGMA)
    falloff = -0.5 / (sigma * sigma)
    inside = (row < HEIGHT) & (column < WIDTH)
    r = tl.zeros(inside.shape, tl.float32)
    g, b, weights = r, r, 0.0
    i = -DOWN * on
    while i <= DOWN * on:
        line = _reflect(row + i, HEIGHT) * WIDTH
        j = -ACROSS * on
        while j <= ACROSS * on:
            offsets = line + (_reflect(column + j, WIDTH) if ACROSS else column)
            red, green, blue = _load(source, offsets, inside, PLANE, ACROSS == 0)
            weight = tl.exp((i * i + j * j) * falloff)
            r, g, b = r + weight * red, g + weight * green, b + weight * blue
            weights += weight
            j += 1
        i += 1
    scale = 1.0 / weights
    return r * scale, g * scale, b * scale


@triton.jit
def _total(sums: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    totals = tl.zeros((_SUMS_AT_ONCE,), tl.float32)
    for start in range(0, COUNT, _SUMS_AT_ONCE):
        index = start + tl.arange(0, _SUMS_AT_ONCE)
        totals += tl.load(sums + index, index < COUNT, 0.0)
    return tl.sum(totals, 0)


@triton.jit(do_not_specialize_on_alignment=["table"])
def _recolour(
    levels: tl.tensor,
    earlier_sums: tl.tensor,
    table: tl.tensor,
    sums: tl.tensor,
    out: tl.tensor,
    gain0: tl.float32,
    gain1: tl.float32,
    gain2: tl.float32,
    bias0: tl.float32,
    bias1: tl.float32,
    bias2: tl.float32,
    FRAMES: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    PLANAR: tl.constexpr,
    PARAMETERS: tl.constexpr,
    FIRST: tl.constexpr,
    STOP: tl.constexpr,
    OPERATIONS: tl.constexpr,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    ABREAST: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
    TILES: tl.constexpr = ABREAST * ((HEIGHT + ROWS - 1) // ROWS)
    AREA: tl.constexpr = HEIGHT * WIDTH
    PLANE: tl.constexpr = FRAMES * AREA
    frame, tile = tl.program_id(0) // TILES, tl.program_id(0) % TILES
    first_row, first_column = tile // ABREAST * ROWS, tile % ABREAST * COLUMNS
    row = first_row + tl.arange(0, ROWS)[:, None]
    column = first_column + tl.arange(0, COLUMNS)[None, :]
    source = levels + (frame // FRAMES * (2 * FRAMES) + frame).to(tl.int64) * AREA
    parameters = table + frame // FRAMES * PARAMETERS

    if BLUR & OPERATIONS:
        slot = parameters + 2 * FIRST
        r, g, b = _blurred(source, row, column, slot, PLANE, HEIGHT, WIDTH, DOWN, ACROSS)
    else:
        inside = (row < HEIGHT) & (column < WIDTH)
        r, g, b = _load(source, row * WIDTH + column, inside, PLANE, True)
    mean = 0.0
    if CONTRAST & OPERATIONS:
        mean = _total(earlier_sums + frame * TILES, TILES) / AREA
    r, g, b = adjust(r, g, b, parameters, mean, FIRST, STOP, OPERATIONS)
    if sums is not None:
        part = luma_sum(r, g, b, HEIGHT - first_row, WIDTH - first_column)
        tl.store(sums + tl.program_id(0), part)
    channels = normalize(r, gain0, bias0), normalize(g, gain1, bias1), normalize(b, gain2, bias2)
    store(out, frame, first_row, first_column, channels, FRAMES, HEIGHT, WIDTH, PLANAR)


class _Pass(NamedTuple):
    first: int
    stop: int
    operations: int
    down: int = 0
    across: int = 0


@cache
def _passes(slots: Slots) -> tuple[_Pass, ...]:
    passes = [_Pass(0, 0, 0)]
    for index, (operations, down, across) in enumerate(slots):
        if down and across and (2 * down + 1) * (2 * across + 1) > _DIRECT_TAPS:
            passes.append(_Pass(index, index + 1, operations, down, 0))
            passes.append(_Pass(index, index + 1, operations, 0, across))
        elif operations & (BLUR.value | CONTRAST.value):
            passes.append(_Pass(index, index + 1, operations, down, across))
        else:
            last = passes[-1]
            passes[-1] = last._replace(stop=index + 1, operations=last.operations | operations)
    return tuple(passes)


class Job:
    """Fills one `out`: `resize` each chunk of its crops, then `finish` once, all on one stream.

    `out`, `gain`, `bias` and `tile` are as for `resize.resize`. `table` is float32
    [B, 2 * len(slots)] on the device, a row per row of `out`, which the frames of a clip share.
    With no slots it may be None, and the job is a plain resize.
    """

    def __init__(
        self,
        out: torch.Tensor,
        slots: Slots,
        table: torch.Tensor | None,
        *,
        gain: Sequence[float],
        bias: Sequence[float],
        tile: Sequence[int] | None = None,
    ) -> None:
        height, width = out.shape[-2:]
        if any(down >= height or across >= width for _, down, across in slots):
            raise ValueError(f"A blur reaches further than a {height}x{width} image can reflect.")
        wanted = (len(out), 2 * len(slots)), torch.float32, True
        if slots and (table is None or (table.shape, table.dtype, table.is_contiguous()) != wanted):
            raise ValueError(f"The table must be contiguous float32 of shape {wanted[0]}.")
        self._out, self._table, self._affine = out, table if slots else None, (gain, bias)
        self._passes = _passes(slots)
        self._frames = out.shape[2] if out.ndim == 5 else 1
        rows, columns = tile[:2] if tile else resize.fitted_tile(height, width)
        self._tile, self._rows, self._columns = tile, rows, columns
        self._tiles = resize.count_tiles(height, width, rows, columns)
        self._resized = self._prepare(0)

    def resize(
        self, pixels: torch.Tensor, crops: torch.Tensor, *, cubic: bool, antialias: bool
    ) -> None:
        target, gain, bias, epilogue = self._resized
        resize.resize(
            pixels,
            crops,
            target,
            gain=gain,
            bias=bias,
            cubic=cubic,
            antialias=antialias,
            tile=self._tile,
            epilogue=epilogue,
        )

    def finish(self) -> None:
        levels, _, _, earlier = self._resized
        del self._resized  # So that the allocator can give its memory to the pass after next.
        for index, this in enumerate(self._passes[1:], 1):
            target, gain, bias, epilogue = self._prepare(index)
            _recolour[(len(target) * self._frames * self._tiles,)](
                levels,
                earlier.sums,
                epilogue.table,
                epilogue.sums,
                target,
                *gain,
                *bias,
                FRAMES=self._frames,
                HEIGHT=target.shape[-2],
                WIDTH=target.shape[-1],
                PLANAR=target.is_contiguous(),
                PARAMETERS=epilogue.parameters,
                FIRST=this.first,
                STOP=this.stop,
                OPERATIONS=this.operations,
                DOWN=this.down,
                ACROSS=this.across,
                ROWS=self._rows,
                COLUMNS=self._columns,
                num_warps=_WARPS,
            )
            levels, earlier = target, epilogue

    def _prepare(
        self, index: int
    ) -> tuple[torch.Tensor, Sequence[float], Sequence[float], Epilogue]:
        """Where a pass writes, with what gain and bias, and what it does first."""
        out, epilogue = self._out, Epilogue(self._table, *self._passes[index][:3])
        if index + 1 == len(self._passes):
            return out, *self._affine, epilogue
        if self._passes[index + 1].operations & CONTRAST.value:
            shape = len(out) * self._frames, self._tiles
            sums = torch.empty(shape, dtype=torch.float32, device=out.device)
            epilogue = epilogue._replace(sums=sums)
        levels = torch.empty(out.shape, dtype=torch.float32, device=out.device)
        return levels, (1.0, 1.0, 1.0), (0.0, 0.0, 0.0), epilogue


def recolour(
    pixels: torch.Tensor,
    crops: torch.Tensor,
    out: torch.Tensor,
    slots: Slots,
    table: torch.Tensor | None,
    *,
    gain: Sequence[float],
    bias: Sequence[float],
    cubic: bool,
    antialias: bool,
) -> None:
    """`resize.resize` with colour, for `crops` that name every frame of `out`."""
    job = Job(out, slots, table, gain=gain, bias=bias)
    job.resize(pixels, crops, cubic=cubic, antialias=antialias)
    job.finish()
