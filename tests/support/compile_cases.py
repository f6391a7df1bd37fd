"""What the compile checks launch.

A case is a function that calls a module's launchers for one batch, on empty host tensors. It runs
for each of BATCHES, and all must share the first one's compilations. To check a new module of
kernels, write its cases, list them in CASES, and give it a budget in tests/kernels/test_compile.py.
"""

from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import NamedTuple

import torch

from gpuaug import ColorJitter, GaussianBlur, RandomGrayscale, RandomSolarize
from gpuaug.core.payloads import PHOTO
from gpuaug.transforms.colour.base import PixelStep
from gpuaug.transforms.colour.recolouring import Recolouring


class Batch(NamedTuple):
    """What differs from batch to batch. Triton specializes on 1 and on multiples of 16."""

    rows: int
    seed: int
    size: int  # For any other number that varies.

    @property
    def position(self) -> dict[str, int]:
        return {"seed": self.seed, "stream": self.seed % 2**32, "first": self.seed % 2**41}


BATCHES = Batch(1, 1, 1), Batch(2, 2, 5), Batch(16, 2**40, 16), Batch(127, 2**64 - 1, 7)

Case = Callable[[ModuleType, Batch], None]


class Images(NamedTuple):
    dtype: torch.dtype
    sides: tuple[int, ...] = (224, 224)
    memory_format: torch.memory_format = torch.contiguous_format

    def empty(self, rows: int) -> torch.Tensor:
        return torch.empty(rows, 3, *self.sides, dtype=self.dtype, memory_format=self.memory_format)


def _upload(rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Pixels and descriptors in one buffer, so that their alignment depends on the rows."""
    buffer = torch.empty(1000 * rows + rows % 7, dtype=torch.uint8)
    return buffer, buffer[8 * rows : 80 * rows].view(torch.float64).view(-1, 9)


def resize(
    images: Images, module: ModuleType, batch: Batch, cubic: bool = False, antialias: bool = True
) -> None:
    gain = [1.0 / batch.rows] * 3
    out = images.empty(batch.rows)
    module.resize(*_upload(batch.rows), out, gain=gain, bias=gain, cubic=cubic, antialias=antialias)


def recolour(steps: Sequence[PixelStep], images: Images, module: ModuleType, batch: Batch) -> None:
    rows = batch.rows
    program = Recolouring(steps).program
    operations = [operation.load_kernel() for operation in program.operations]
    table = torch.empty(rows * (1 + program.width))[rows:].view(rows, -1)
    gain = [1.0 / rows] * 3
    options = {"gain": gain, "bias": gain, "cubic": True, "antialias": True}
    pixels, crops = _upload(rows)
    out = images.empty(rows)
    module.recolour(pixels, crops, out, operations, program.substeps, table, **options)


def multiblock(side: int, module: ModuleType, batch: Batch, published: bool = False) -> None:
    rows, size = batch.rows, batch.size
    module.multiblock(
        torch.empty(1, rows, size, dtype=torch.int64),
        torch.empty(4, rows, size * size, dtype=torch.int64),
        torch.empty(1, rows, dtype=torch.int64),
        torch.empty(rows, side * side, dtype=torch.bool),
        **batch.position,
        grid=(side, side),
        target_size=(size, size),
        context_size=(size, size),
        min_context=size,
        tries=64,
        published=published,
    )


def random_patch(module: ModuleType, batch: Batch) -> None:
    module.random_patch(
        torch.empty(batch.rows, batch.size, dtype=torch.int64),
        torch.empty(batch.rows, 196),
        torch.empty(batch.rows, 196, dtype=torch.int64),
        **batch.position,
    )


def tube(module: ModuleType, batch: Batch) -> None:
    rows, size = batch.rows, batch.size
    module.tube(
        torch.empty(rows, size, dtype=torch.int64),
        torch.empty(rows, size, dtype=torch.int64),
        torch.empty(rows, size * 256, dtype=torch.bool),
        **batch.position,
        first_draw=size,
        grid=(16, 16),
        blocks=size,
        size=(size, size),
        tries=64,
        published=size == 1,
    )


def blockwise(module: ModuleType, batch: Batch) -> None:
    rows, size = batch.rows, batch.size
    module.blockwise(
        torch.empty(2 * rows, 196, dtype=torch.bool),
        torch.empty(size - 1, dtype=torch.int64),
        torch.empty(size - 1),
        torch.empty(1, dtype=torch.int64),
        torch.empty(2 * rows, 2, dtype=torch.int64),
        **batch.position,
        batch=rows,
        grid=(14, 14),
        complete=size == 1,
    )


def jpeg(module: ModuleType, batch: Batch) -> None:
    rows, size = batch.rows, batch.size
    buffer = torch.empty(1000 * rows, dtype=torch.uint8)
    photos = buffer[8 * rows :][: rows * PHOTO.itemsize].view(torch.int32).view(rows, -1)
    module.decode(buffer[: 8 * (size + 1)], photos, buffer[size:], lanes=size, blocks=size)


_JITTER = ColorJitter(0.4, 0.4, 0.2, 0.1)
_DINO = [_JITTER, RandomGrayscale(), GaussianBlur(9), RandomSolarize(128)]
_POINTWISE = [ColorJitter(0.4, 0, 0.2, 0.1), RandomSolarize(128)]
_LAST, _LAST_3D = torch.channels_last, torch.channels_last_3d

# By the module's name in gpuaug.kernels.
CASES: dict[str, dict[str, Case]] = {
    "resize": {
        "float32-bilinear": partial(resize, Images(torch.float32)),
        "bfloat16-bicubic-video": partial(
            resize, Images(torch.bfloat16, (3, 224, 224)), cubic=True
        ),
        "float16-last-plain-video": partial(
            resize, Images(torch.float16, (3, 96, 96), _LAST_3D), antialias=False
        ),
        "float32-last-bicubic": partial(
            resize, Images(torch.float32, memory_format=_LAST), cubic=True
        ),
    },
    "recolour": {
        "every-operation": partial(
            recolour,
            [_JITTER, GaussianBlur(3), RandomSolarize(128)],
            Images(torch.float16, (2, 96, 96), _LAST_3D),
        ),
        "dino-bfloat16": partial(recolour, _DINO, Images(torch.bfloat16)),
        "dino-float16-last": partial(recolour, _DINO, Images(torch.float16, (96, 96), _LAST)),
        "video-float32-last": partial(
            recolour, [GaussianBlur(5), _JITTER], Images(torch.float32, (2, 256, 256), _LAST_3D)
        ),
        "pointwise-float16-last": partial(
            recolour, _POINTWISE, Images(torch.float16, memory_format=_LAST)
        ),
    },
    "multiblock": {
        "14x14": partial(multiblock, 14),
        "16x16-published": partial(multiblock, 16, published=True),
        "37x37": partial(multiblock, 37),
    },
    "jpeg": {"any": jpeg},
    "random_patch": {"14x14": random_patch},
    "tube": {"16x16": tube},
    "blockwise": {"14x14": blockwise},
}
