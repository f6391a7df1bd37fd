"""What the compile checks launch for sizes that vary."""

from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import torch

import gpuaug
from gpuaug.backends.gpu.backend import GpuPass
from gpuaug.backends.gpu.placing import Placing
from gpuaug.core.values.geometry import BICUBIC, BOX, CROP_FIELDS, LANCZOS, ROW, Filter
from gpuaug.core.values.layouts import Padded, Patches, arrange
from gpuaug.transforms.policies.timm import deit_policy
from tests.support.compile_inputs import Batch, Case
from tests.support.placed import output_of

# Among these are sides of 1, and multiples of 16, on which Triton would specialize.
FORTY_SIZES = [(side, 41 - side) for side in range(1, 39)] + [(16, 32), (1, 1)]


def launch(sizes: np.ndarray, steps: Sequence[Any] = (), views: int = 1, **changes: Any) -> None:
    """The tables lie in one buffer, so that their alignment depends on the number of images."""
    output, _ = output_of(steps, **changes)
    images = len(sizes)
    placing = Placing([output] * views, [arrange(output.layout, sizes)] * views)
    crops = np.zeros((views, images * (output.frames or 1), CROP_FIELDS))
    crops[..., ROW] = np.arange(crops.shape[1])
    crops = placing.with_first_tiles(crops)
    buffer = torch.empty(images + crops.size + placing.extents.size, dtype=torch.int64)[images:]
    colours = torch.empty(images * (1 + views * output.table_width))[images:]
    launches = GpuPass([output] * views, images, colours, placing, buffer[crops.size :])
    on_device = buffer[: crops.size].view(torch.float64).view(crops.shape)
    launches.resize(buffer.view(torch.uint8), on_device, crops)
    launches.finish()


def each_image(unit: int, module: ModuleType, batch: Batch, **settings: Any) -> None:
    """The sides are multiples of `unit`. With 1, one of them is odd."""
    units = 5 + 2 * ((np.arange(2 * batch.rows) + batch.size) % 3).reshape(-1, 2)
    launch(unit * units, **settings)


def bucket(module: ModuleType, batch: Batch, **settings: Any) -> None:
    launch(np.tile([64, 16 * batch.size], (batch.rows, 1)), **settings)


def forty_sizes(module: ModuleType, batch: Batch, **settings: Any) -> None:
    for size in FORTY_SIZES if batch.rows == 1 else FORTY_SIZES[-3:]:
        launch(np.tile(size, (batch.rows, 1)), **settings)


_JITTER = gpuaug.ColorJitter(0.4, 0.4, 0.2, 0.1)
_DINO = [_JITTER, gpuaug.GaussianBlur(9), gpuaug.RandomSolarize(128)]
_DEIT = [deit_policy((0, 0, 0)), gpuaug.RandomErasing(value="random")]
_LAST = {"memory_format": torch.channels_last}
_CUBIC = {"filter": Filter(BICUBIC)}
_LETTERBOX = Padded(63, fill=114, center=True)
_QWEN = Patches(14, merge=2, frames=2)
_NAFLEX = Patches(16, length=256)

LAYOUT_CASES: dict[str, Case] = {
    "buckets": partial(bucket, dtype=torch.bfloat16, filter=Filter(BOX)),
    "buckets-lanczos": partial(bucket, filter=Filter(LANCZOS)),
    "buckets-last-views": partial(bucket, dtype=torch.float16, views=2, frames=2, **_LAST),
    "buckets-dino": partial(bucket, steps=_DINO, dtype=torch.bfloat16),
    "list": partial(each_image, 1, layout="list"),
    "list-deit": partial(each_image, 1, layout="list", steps=_DEIT),
    "padded": partial(each_image, 1, layout=Padded(multiple=32), **_CUBIC),
    "padded-dino": partial(each_image, 1, layout=Padded(multiple=32), steps=_DINO),
    "padded-jitter": partial(each_image, 1, layout=Padded(), steps=[_JITTER]),
    "naflex-erasing": partial(each_image, 16, layout=_NAFLEX, steps=_DEIT[1:]),
    "letterbox": partial(each_image, 1, layout=_LETTERBOX),
    "letterbox-uint8-last": partial(each_image, 1, layout=_LETTERBOX, dtype=torch.uint8, **_LAST),
    "naflex": partial(each_image, 16, layout=_NAFLEX),
    "naflex-deit": partial(each_image, 16, layout=_NAFLEX, steps=_DEIT, dtype=torch.bfloat16),
    "qwen": partial(each_image, 28, layout=_QWEN, **_CUBIC),
    "odd-patches": partial(each_image, 7, layout=Patches(7, length=99, channels_first=True)),
    "forty-sizes": partial(
        forty_sizes, layout="list", steps=[gpuaug.RandomEqualize(), gpuaug.ColorJitter(0, 0.5)]
    ),
}
