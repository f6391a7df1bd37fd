"""Resize and recolour a batch, with a further launch only where pixels depend on other pixels.

The first operations are the resize kernel's epilogue. One that needs the image's mean opens another
launch, and so does one that reads other pixels: `launches_of` has the rules. Between launches,
the batch is planar levels: float32, or bytes if every operation would round them anyway.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from gpuaug.kernels import extents, lookup, resize
from gpuaug.kernels.blur import filtered
from gpuaug.kernels.colour import Epilogue, Gather, Lookup, Pointwise, Stencil, adjust, luma_sum
from gpuaug.kernels.extents import AREA_WIDTH, EXTENT, FIRST_TILE, WIDE, Placement
from gpuaug.kernels.lookup import LEVELS, looked_up
from gpuaug.kernels.store import ERASURE, pad, store

Operation = Pointwise | Stencil | Gather | Lookup
Substeps = tuple[tuple[int, ...], ...]  # The codes that each may hold. The first operation has 1.

# A stencil that joins a launch repeats that launch's work on its margin. Up to this radius, that is
# at most four times the tile.
_JOINING_RADIUS = 16

# With the resize's tile and 32-thread warps, a thread has 8 pixels: 16 bytes in float16.
_WARPS = 4
# On tensor cores a stencil has work for two, which further warps would only repeat. They would
# also repeat the search for a tile's extent, which weighs on a launch that has little else to do.
_FEW_WARPS = 2
_SUMS_AT_ONCE = tl.constexpr(128)
_NO_STENCIL = Stencil(None, 0, 0)


class Launch(NamedTuple):
    first: int  # Its substeps.
    stop: int
    codes: tuple[int, ...] = ()  # Of the pointwise operations that those may hold.
    needs_mean: bool = False  # Of the images that it reads.
    stencil: int = 0  # The code of a stencil,
    stencil_substep: int = 0  # and the substep that may hold it.
    gathers: tuple[int, ...] = ()  # The codes of those that its first substep may hold.
    lookups: tuple[int, ...] = ()


@cache
def launches_of(operations: tuple[Operation, ...], substeps: Substeps, boxes: int) -> list[Launch]:
    """Cut a view's substeps into launches: the resize, and then those of `_recolour`."""
    launches = [Launch(0, 0)]
    for index, codes in enumerate(substeps):
        held = {code: operations[code - 1] for code in codes}
        stencils = {code: each for code, each in held.items() if isinstance(each, Stencil)}
        pointwise = {code: each for code, each in held.items() if isinstance(each, Pointwise)}
        gathers = tuple(code for code, each in held.items() if isinstance(each, Gather))
        lookups = tuple(code for code, each in held.items() if isinstance(each, Lookup))
        needs_mean = any(each.needs_mean for each in pointwise.values())
        for code, stencil in stencils.items():
            if needs_mean or not _can_join(launches[-1], stencil):
                launches.append(Launch(index, index))
            launches[-1] = launches[-1]._replace(stencil=code, stencil_substep=index)
        if gathers or lookups or (needs_mean and not stencils):
            launches.append(Launch(index, index, gathers=gathers, lookups=lookups))
        last = launches[-1]
        launches[-1] = last._replace(
            stop=index + 1,
            codes=tuple(sorted({*last.codes, *pointwise})),
            needs_mean=last.needs_mean or needs_mean,
        )
    if boxes and len(launches) == 1:  # The resize has no registers to spare for noise.
        launches.append(Launch(len(substeps), len(substeps)))
    return launches


def _can_join(launch: Launch, stencil: Stencil) -> bool:
    """Whether a stencil can share a launch: only a pointwise one that a mean has opened."""
    is_pointwise = not (launch.stencil or launch.gathers or launch.lookups)
    is_small = max(stencil.down, stencil.across) <= _JOINING_RADIUS
    return launch.needs_mean and is_pointwise and is_small


@triton.jit
def load_tile(
    source: tl.tensor, offsets: tl.tensor, inside: tl.tensor, plane: tl.tensor
) -> tl.tuple:
    """Levels in float32."""
    r = tl.load(source + offsets, inside, 0).to(tl.float32)
    g = tl.load(source + plane + offsets, inside, 0).to(tl.float32)
    b = tl.load(source + 2 * plane + offsets, inside, 0).to(tl.float32)
    return r, g, b


@triton.jit
def _total(sums: tl.tensor, count: tl.tensor) -> tl.tensor:
    totals = tl.zeros((_SUMS_AT_ONCE,), tl.float32)
    start = 0
    while start < count:
        index = start + tl.arange(0, _SUMS_AT_ONCE)
        totals += tl.load(sums + index, index < count, 0.0)
        start += _SUMS_AT_ONCE
    return tl.sum(totals, 0)


@triton.jit(
    do_not_specialize=["count"], do_not_specialize_on_alignment=["table", "earlier", "placed"]
)
def _recolour(
    levels: tl.tensor,
    count: tl.tensor,  # Of the frames. These three are None for a fixed size.
    earlier: tl.tensor,  # The extents in `levels`,
    placed: tl.tensor,  # and in `out`.
    earlier_sums: tl.tensor,
    tables: tl.tensor,
    table: tl.tensor,
    sums: tl.tensor,
    out: tl.tensor,
    masks: tl.tensor,
    gain0: tl.float32,
    gain1: tl.float32,
    gain2: tl.float32,
    bias0: tl.float32,
    bias1: tl.float32,
    bias2: tl.float32,
    functions: tl.tuple,
    stencil: triton.JITFunction,
    gathers: tl.tuple,
    CHANNELS: tl.constexpr,
    FRAMES: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    PLANAR: tl.constexpr,
    FORM: tl.constexpr,
    PARAMETERS: tl.constexpr,
    BOXES: tl.constexpr,
    FIRST: tl.constexpr,
    STOP: tl.constexpr,
    CODES: tl.constexpr,
    STENCIL_CODE: tl.constexpr,
    STENCIL_SUBSTEP: tl.constexpr,
    GATHER_CODES: tl.constexpr,
    LOOKUP_CODES: tl.constexpr,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TENSOR_CORES: tl.constexpr,
) -> None:
    if FORM is None:
        ABREAST: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
        TILES: tl.constexpr = ABREAST * ((HEIGHT + ROWS - 1) // ROWS)
        frame = tl.program_id(0) // TILES
        tile = tl.program_id(0) % TILES
        first_row = tile // ABREAST * ROWS
        first_column = tile % ABREAST * COLUMNS
        height, width, pitch = HEIGHT, WIDTH, WIDTH
        plane = FRAMES * HEIGHT * WIDTH
        # The frame's red plane: each earlier clip has two more planes for each of its frames.
        source = levels + (frame // FRAMES * (2 * FRAMES) + frame).to(tl.int64) * (HEIGHT * WIDTH)
        first_tile, tiles = frame * TILES, TILES
    else:
        frame, tile = extents.find(placed + FIRST_TILE, count, EXTENT)
        extent = placed + frame * EXTENT
        first_row, first_column = extents.corner(extent, tile, FORM, ROWS, COLUMNS)
        if len(FORM.padding) > 0:  # noqa: SIM102
            if not extents.in_frame(extent, first_row, first_column):
                pad(out, masks, extent, first_row, first_column, FORM, ROWS, COLUMNS)
                return
        extent = earlier + frame * EXTENT
        height, width = extents.size(extent)
        pitch = extents.field(extent, AREA_WIDTH, WIDE)
        plane = FRAMES * height * pitch
        source = levels + extents.start(extent, WIDE)
        first_tile = extents.field(extent, FIRST_TILE, 1)
        tiles = tl.cdiv(height, ROWS) * tl.cdiv(width, COLUMNS)
    row = first_row + tl.arange(0, ROWS)[:, None]
    column = first_column + tl.arange(0, COLUMNS)[None, :]
    parameters = table + frame // FRAMES * PARAMETERS

    mean = 0.0
    if earlier_sums is not None:
        mean = _total(earlier_sums + first_tile, tiles) / (height * width)

    if STENCIL_CODE != 0 and tl.load(parameters + 2 * STENCIL_SUBSTEP) == STENCIL_CODE:
        r, g, b = filtered(
            source,
            first_row,
            first_column,
            stencil,
            parameters,
            mean,
            functions,
            CODES=CODES,
            FIRST=FIRST,
            SUBSTEP=STENCIL_SUBSTEP,
            plane=plane,
            height=height,
            width=width,
            pitch=pitch,
            DOWN=DOWN,
            ACROSS=ACROSS,
            ROWS=ROWS,
            COLUMNS=COLUMNS,
            TENSOR_CORES=TENSOR_CORES,
        )
    else:
        inside = (row < height) & (column < pitch)
        r, g, b = load_tile(source, row * pitch + column, inside, plane)
        if STENCIL_CODE:
            r, g, b = adjust(r, g, b, parameters, mean, functions, CODES, FIRST, STENCIL_SUBSTEP)
    for i in tl.static_range(len(gathers)):
        if tl.load(parameters + 2 * FIRST) == GATHER_CODES[i]:
            pixel = tl.arange(0, ROWS * COLUMNS)  # Flat, which keeps a warp on a row.
            down = first_row + pixel // COLUMNS
            across = first_column + pixel % COLUMNS
            own = tl.load(parameters + 2 * FIRST + 1)
            found = gathers[i](source, down, across, own, parameters, plane, height, width, pitch)
            r = found[0].reshape(ROWS, COLUMNS)
            g = found[1].reshape(ROWS, COLUMNS)
            b = found[2].reshape(ROWS, COLUMNS)
    if tables is not None:
        looks_up = False
        for i in tl.static_range(len(LOOKUP_CODES)):
            looks_up |= tl.load(parameters + 2 * FIRST) == LOOKUP_CODES[i]
        if looks_up:
            three = tables + frame * (3 * LEVELS)
            r, g, b = looked_up(three, r, 0), looked_up(three, g, 1), looked_up(three, b, 2)
    REST: tl.constexpr = STENCIL_SUBSTEP if STENCIL_CODE else FIRST
    r, g, b = adjust(r, g, b, parameters, mean, functions, CODES, REST, STOP)
    if sums is not None:
        part = luma_sum(r, g, b, height - first_row, width - first_column)
        tl.store(sums + tl.program_id(0), part)
    store(
        out,
        frame,
        first_row,
        first_column,
        levels=(r, g, b),
        gains=(gain0, gain1, gain2),
        biases=(bias0, bias1, bias2),
        table=table,
        placed=placed,
        masks=masks,
        height=height,
        width=width,
        PARAMETERS=PARAMETERS,
        BOXES=BOXES,
        CHANNELS=CHANNELS,
        FRAMES=FRAMES,
        PLANAR=PLANAR,
        FORM=FORM,
    )


class _Destination(NamedTuple):
    """Where a launch writes, and what it does to a tile first."""

    images: torch.Tensor
    gain: Sequence[float]
    bias: Sequence[float]
    epilogue: Epilogue
    placement: Placement | None


class KernelChain:
    """Fills one `out`: `resize` each chunk of its crops, then `finish` once, all on one stream.

    `out`, `gain`, `bias` and `tile` are as for `resize.resize`. `table` is float32
    on the device, a row per row of `out`, which the frames of a clip share. A row has a pair for
    each substep, any warps, the lobes if it `draws_filter`, and then the `boxes` to erase. For a
    plain resize it may be None. `rounds` says that there are operations, and that all of them work
    in whole levels.

    Where sizes vary, `out` is flat. `placements` then say where the frames lie between launches,
    if there are several, and in `out`. Each frame must pass `check_stencils`.
    """

    def __init__(
        self,
        out: torch.Tensor,
        operations: Sequence[Operation],
        substeps: Substeps,
        table: torch.Tensor | None,
        *,
        gain: Sequence[float],
        bias: Sequence[float],
        boxes: int = 0,
        draws_filter: bool = False,
        rounds: bool = False,
        tile: Sequence[int] | None = None,
        placements: Sequence[Placement] = (),
    ) -> None:
        self._launches = launches_of(tuple(operations), substeps, boxes)
        self._between = placements[0] if placements else None
        self._last = placements[-1] if placements else None
        if self._between:
            images = len(self._between.extents) // self._between.form.frames
            self._rows, self._columns = self._between.tile
            self._tiles = self._between.tiles
            self._levels_shape: tuple[int, ...] = (self._between.values,)
        else:
            images, _, *sides = out.shape
            height, width = sides[-2:]
            check_stencils(operations, height, width)
            self._rows, self._columns = tile[:2] if tile else resize.fitted_tile(height, width)
            frames = images * math.prod(sides[:-2])
            self._tiles = frames * resize.count_tiles(height, width, self._rows, self._columns)
            self._levels_shape = images, 3, *sides
        extras = sum(
            max((getattr(operations[code - 1], "columns", 0) for code in codes), default=0)
            for codes in substeps
        )
        if columns := 2 * len(substeps) + extras + draws_filter + boxes * ERASURE.value:
            _check_table(table, (images, columns))
        self._out = out
        self._operations = operations
        self._table = table if columns else None
        self._boxes = boxes
        self._levels_type = torch.uint8 if rounds else torch.float32
        self._lobes_column = 2 * len(substeps) + extras if draws_filter else None
        self._gain = gain
        self._bias = bias
        self._tile = tile
        self._resized = self._destination(0)

    def resize(self, pixels: torch.Tensor, crops: torch.Tensor, **sampling: Any) -> None:
        """`sampling` are the keywords of `resize.resize` for its filter and its programs."""
        resize.resize(
            pixels,
            crops,
            self._resized.images,
            gain=self._resized.gain,
            bias=self._resized.bias,
            tile=self._tile,
            epilogue=self._resized.epilogue,
            placement=self._resized.placement,
            lobes_column=self._lobes_column,
            **sampling,
        )

    def finish(self) -> None:
        earlier = self._resized
        del self._resized  # So that the allocator can give its memory to the launch after next.
        for index, launch in enumerate(self._launches[1:], 1):
            tuning = resize.tuning()
            target = self._destination(index)
            images, placement = target.images, target.placement
            stencil = self._operations[launch.stencil - 1] if launch.stencil else _NO_STENCIL
            assert isinstance(stencil, Stencil)
            _recolour[(placement.tiles if placement else self._tiles,)](
                earlier.images,
                placement and len(placement.extents),
                self._between and self._between.extents,
                placement and placement.extents,
                earlier.epilogue.sums,
                self._tabulate(earlier.images, launch),
                target.epilogue.table,
                target.epilogue.sums,
                images,
                placement and placement.masks,
                *target.gain,
                *target.bias,
                target.epilogue.functions,
                stencil.function,
                tuple(map(self._function, launch.gathers)),
                **resize.shape_constants(images, placement),
                PARAMETERS=target.epilogue.parameters,
                BOXES=target.epilogue.boxes,
                FIRST=launch.first,
                STOP=launch.stop,
                CODES=launch.codes,
                STENCIL_CODE=launch.stencil,
                STENCIL_SUBSTEP=launch.stencil_substep,
                GATHER_CODES=launch.gathers,
                LOOKUP_CODES=launch.lookups,
                DOWN=stencil.down,
                ACROSS=stencil.across,
                ROWS=self._rows,
                COLUMNS=self._columns,
                num_warps=_warps(launch, placement, tuning["TENSOR_CORES"]),
                # A label map rounds each product of a warp, and must take the image's pixels.
                enable_fp_fusion=not launch.gathers,
                **tuning,
            )
            earlier = target

    def _tabulate(self, levels: torch.Tensor, launch: Launch) -> torch.Tensor | None:
        if self._table is None or not launch.lookups:
            return None
        functions = [self._function(code) for code in launch.lookups]
        return lookup.tabulate(
            levels, self._table, launch.first, functions, launch.lookups, self._between
        )

    def _function(self, code: int) -> Any:
        return self._operations[code - 1].function

    def _destination(self, index: int) -> _Destination:
        out = self._out
        launch = self._launches[index]
        functions = tuple(map(self._function, launch.codes))
        epilogue = Epilogue(self._table, launch.first, launch.stop, functions, launch.codes)
        if index + 1 == len(self._launches):
            epilogue = epilogue._replace(boxes=self._boxes)
            return _Destination(out, self._gain, self._bias, epilogue, self._last)
        if self._launches[index + 1].needs_mean:
            sums = torch.empty((self._tiles,), dtype=torch.float32, device=out.device)
            epilogue = epilogue._replace(sums=sums)
        levels = torch.empty(self._levels_shape, dtype=self._levels_type, device=out.device)
        return _Destination(levels, (1.0, 1.0, 1.0), (0.0, 0.0, 0.0), epilogue, self._between)


def _warps(launch: Launch, placement: Placement | None, tensor_cores: int) -> int:
    if launch.stencil:
        return _FEW_WARPS if tensor_cores else _WARPS
    # A thread that stores a value at a time has no registers for more of them.
    is_light = placement and placement.form.multiple > 1 and not launch.gathers
    return _FEW_WARPS if is_light else _WARPS


def check_stencils(operations: Sequence[Operation], height: int, width: int) -> None:
    stencils = [each for each in operations if isinstance(each, Stencil)]
    if any(stencil.down >= height or stencil.across >= width for stencil in stencils):
        raise ValueError(f"A stencil reaches further than a {height}x{width} image reflects.")


def _check_table(table: torch.Tensor | None, shape: tuple[int, int]) -> None:
    wanted = shape, torch.float32
    if table is None or (table.shape, table.dtype) != wanted or not table.is_contiguous():
        raise ValueError(f"The table must be contiguous float32 of shape {shape}.")


def recolour(
    pixels: torch.Tensor,
    crops: torch.Tensor,
    out: torch.Tensor,
    operations: Sequence[Operation],
    substeps: Substeps,
    table: torch.Tensor | None,
    *,
    gain: Sequence[float],
    bias: Sequence[float],
    boxes: int = 0,
    rounds: bool = False,
    **sampling: Any,
) -> None:
    """`resize.resize` with colour, for `crops` that name every frame of `out`."""
    chain = KernelChain(
        out, operations, substeps, table, gain=gain, bias=bias, boxes=boxes, rounds=rounds
    )
    chain.resize(pixels, crops, **sampling)
    chain.finish()
