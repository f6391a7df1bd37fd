"""Makes the tables of the `Lookup` operations that a batch's samples have drawn for one substep."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl

from gpuaug.kernels import extents
from gpuaug.kernels.colour import whole
from gpuaug.kernels.extents import AREA_WIDTH, EXTENT, WIDE, Placement

LEVELS = tl.constexpr(256)
_WARPS = 8


@triton.jit(do_not_specialize_on_alignment=["table", "placed"])
def _tabulate(
    levels: tl.tensor,
    placed: tl.tensor,  # Their extents. If there are none, each frame has AREA pixels.
    table: tl.tensor,
    out: tl.tensor,
    functions: tl.tuple,
    CODES: tl.constexpr,
    SUBSTEP: tl.constexpr,
    PARAMETERS: tl.constexpr,
    FRAMES: tl.constexpr,
    AREA: tl.constexpr,
) -> None:
    """A program has one channel of one frame. Those of other samples end at once."""
    frame = tl.program_id(0) // 3
    channel = tl.program_id(0) % 3
    if placed is None:
        source = levels + (frame // FRAMES * (2 * FRAMES) + frame).to(tl.int64) * AREA
        plane, area = FRAMES * AREA, AREA
        rows = (area,)
    else:
        extent = placed + frame * EXTENT
        source = levels + extents.start(extent, WIDE)
        height, width = extents.size(extent)
        pitch = extents.field(extent, AREA_WIDTH, WIDE)
        plane, area = FRAMES * height * pitch, height * width
        rows = height * pitch, pitch, width  # type: ignore[assignment]
    pair = table + frame // FRAMES * PARAMETERS + 2 * SUBSTEP
    code = tl.load(pair)
    for i in tl.static_range(len(functions)):
        if code == CODES[i]:
            mapped = functions[i](source, channel, tl.load(pair + 1), plane, area, rows)
            tl.store(out + tl.program_id(0) * LEVELS + tl.arange(0, LEVELS), mapped)


def tabulate(
    levels: torch.Tensor,
    table: torch.Tensor,
    substep: int,
    functions: Sequence[Any],
    codes: tuple[int, ...],
    placement: Placement | None = None,
) -> torch.Tensor:
    """float32 [frames, 3, 256] for planar `levels`. It is unset where no lookup was drawn."""
    if placement:
        frames, area = placement.form.frames, None
    else:
        frames = levels.shape[2] if levels.ndim == 5 else 1
        area = levels.shape[-2] * levels.shape[-1]
    out = torch.empty(
        (len(table) * frames, 3, LEVELS.value), dtype=torch.float32, device=levels.device
    )
    _tabulate[(3 * len(out),)](
        levels,
        placement and placement.extents,
        table,
        out,
        tuple(functions),
        CODES=codes,
        SUBSTEP=substep,
        PARAMETERS=table.shape[1],
        FRAMES=frames,
        AREA=area,
        num_warps=_WARPS,
        enable_fp_fusion=False,  # Pillow rounds each product, and its tables show that.
    )
    return out


@triton.jit
def looked_up(tables: tl.tensor, level: tl.tensor, CHANNEL: tl.constexpr) -> tl.tensor:
    """One channel of a tile, by its frame's three tables."""
    index = whole(level).to(tl.int32).reshape(level.numel) & (LEVELS - 1)
    return tl.load(tables + CHANNEL * LEVELS + index).reshape(level.shape)
