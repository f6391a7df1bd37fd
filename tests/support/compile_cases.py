"""What the compile checks launch.

A case is a function that calls a module's launchers for one batch, on empty host tensors. It runs
for each of BATCHES, and all must share the first one's compilations. To check a new module of
kernels, write its cases, list them in CASES, and give it a budget in tests/kernels/test_compile.py.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType

import torch

from gpuaug import ColorJitter, GaussianBlur, RandomGrayscale, RandomSolarize
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.payloads import PHOTO
from gpuaug.core.values.step import ERASURE_COLUMNS
from gpuaug.transforms.colour.base import PixelStep
from gpuaug.transforms.colour.recolouring import Recolouring
from gpuaug.transforms.policies.timm import deit_policy
from tests.support.compile_inputs import Batch, Case, Images, upload
from tests.support.compile_layouts import LAYOUT_CASES
from tests.support.resize_cases import RESIZE_CASES


def recolour(
    steps: Sequence[PixelStep], images: Images, module: ModuleType, batch: Batch, boxes: int = 0
) -> None:
    rows = batch.rows
    program = Recolouring(steps).program
    operations = [operation.load_kernel() for operation in program.operations]
    table = torch.empty(rows * (1 + program.width + boxes * ERASURE_COLUMNS))[rows:].view(rows, -1)
    gain = [1.0 / rows] * 3
    options = {"gain": gain, "bias": gain, "lobes": 2, "antialias": True, "boxes": boxes}
    options["rounds"] = {operation.rounds for operation in program.operations} == {True}
    pixels, crops = upload(rows)
    out = images.empty(rows)
    module.recolour(pixels, crops, out, operations, program.substeps, table, **options)


def mix(images: Images, module: ModuleType, batch: Batch) -> None:
    rows = batch.rows
    module.mix(
        images.empty(rows), images.empty(rows), torch.empty(rows, 1000), torch.empty(rows, 11)
    )


def multiblock(grid: Size, module: ModuleType, batch: Batch, published: bool = False) -> None:
    rows, size = batch.rows, batch.size
    module.multiblock(
        torch.empty(1, rows, size, dtype=torch.int64),
        torch.empty(4, rows, size * size, dtype=torch.int64),
        torch.empty(1, rows, dtype=torch.int64),
        torch.empty(rows, math.prod(grid), dtype=torch.bool),
        **batch.position,
        grid=grid,
        target_size=(size, size),
        context_size=(size, size),
        min_context=size,
        tries=64,
        published=published,
    )


def random_patch(grid: Size, module: ModuleType, batch: Batch) -> None:
    module.random_patch(
        torch.empty(batch.rows, batch.size, dtype=torch.int64),
        torch.empty(batch.rows, math.prod(grid)),
        torch.empty(batch.rows, math.prod(grid), dtype=torch.int64),
        **batch.position,
    )


def tube(grid: Size, module: ModuleType, batch: Batch) -> None:
    rows, size = batch.rows, batch.size
    module.tube(
        torch.empty(rows, size, dtype=torch.int64),
        torch.empty(rows, size, dtype=torch.int64),
        torch.empty(rows, size * math.prod(grid), dtype=torch.bool),
        **batch.position,
        first_draw=size,
        grid=grid,
        blocks=size,
        size=(size, size),
        tries=64,
        published=size == 1,
    )


def blockwise(grid: Size, module: ModuleType, batch: Batch) -> None:
    rows, size = batch.rows, batch.size
    module.blockwise(
        torch.empty(2 * rows, math.prod(grid), dtype=torch.bool),
        torch.empty(size - 1, dtype=torch.int64),
        torch.empty(size - 1),
        torch.empty(1, dtype=torch.int64),
        torch.empty(2 * rows, 2, dtype=torch.int64),
        **batch.position,
        batch=rows,
        grid=grid,
        complete=size == 1,
    )


def jpeg(module: ModuleType, batch: Batch) -> None:
    rows, size = batch.rows, batch.size
    buffer = torch.empty(1000 * rows, dtype=torch.uint8)
    photos = buffer[8 * rows :][: rows * PHOTO.itemsize].view(torch.int32).view(rows, -1)
    payloads = buffer[: 8 * (size + 1)]
    lookups, points = module.search(payloads, photos, pieces=16 * (size + 1))
    totals = {"chunk": slice(size % rows, rows), "blocks": size, "tiles": size}
    module.decode(payloads, photos, lookups, points[16 * size :], buffer[8 * size :], **totals)


def mix_of_patches(grid: Size, module: ModuleType, batch: Batch) -> None:
    mix(Images(torch.float32, (4 * grid[0], 4 * grid[1])), module, batch)


def forty_buckets(case: Callable[..., None], module: ModuleType, batch: Batch) -> None:
    """Grids of about one area, from a single row to a single column."""
    for rows in [*range(1, 39), 128, 256]:
        case((rows, 256 // rows if rows != 128 else 1), module, batch)


_JITTER = ColorJitter(0.4, 0.4, 0.2, 0.1)
_DINO = [_JITTER, RandomGrayscale(), GaussianBlur(9), RandomSolarize(128)]
_POINTWISE = [ColorJitter(0.4, 0, 0.2, 0.1), RandomSolarize(128)]
_LAST, _LAST_3D = torch.channels_last, torch.channels_last_3d

# By the module's name in gpuaug.kernels.
CASES: dict[str, dict[str, Case]] = {
    "resize": RESIZE_CASES,
    "recolour": {
        "every-operation": partial(
            recolour,
            [_JITTER, GaussianBlur(3), RandomSolarize(128)],
            Images(torch.float16, (2, 96, 96), _LAST_3D),
            boxes=2,
        ),
        "deit": partial(recolour, [deit_policy((0, 0, 0))], Images(torch.float16), boxes=1),
        "deit-last": partial(
            recolour, [deit_policy((0, 0, 0))], Images(torch.float32, memory_format=_LAST), boxes=1
        ),
        "erasing": partial(recolour, [], Images(torch.float32), boxes=1),
        "uint8": partial(recolour, [_JITTER], Images(torch.uint8)),
        "uint8-last": partial(recolour, [], Images(torch.uint8, memory_format=_LAST)),
        "dino-bfloat16": partial(recolour, _DINO, Images(torch.bfloat16)),
        "dino-float16-last": partial(recolour, _DINO, Images(torch.float16, (96, 96), _LAST)),
        "video-float32-last": partial(
            recolour, [GaussianBlur(5), _JITTER], Images(torch.float32, (2, 256, 256), _LAST_3D)
        ),
        "pointwise-float16-last": partial(
            recolour, _POINTWISE, Images(torch.float16, memory_format=_LAST)
        ),
    },
    "extents": LAYOUT_CASES,
    "mix": {
        "forty-buckets": partial(forty_buckets, mix_of_patches),
        "float32": partial(mix, Images(torch.float32)),
        "uint8-last": partial(mix, Images(torch.uint8, memory_format=_LAST)),
    },
    "multiblock": {
        "14x14": partial(multiblock, (14, 14)),
        "16x16-published": partial(multiblock, (16, 16), published=True),
        "37x37": partial(multiblock, (37, 37)),
        "forty-buckets": partial(forty_buckets, multiblock),
    },
    "jpeg": {"any": jpeg},
    "random_patch": {
        "14x14": partial(random_patch, (14, 14)),
        "forty-buckets": partial(forty_buckets, random_patch),
    },
    "tube": {"16x16": partial(tube, (16, 16)), "forty-buckets": partial(forty_buckets, tube)},
    "blockwise": {
        "14x14": partial(blockwise, (14, 14)),
        "forty-buckets": partial(forty_buckets, blockwise),
    },
}
