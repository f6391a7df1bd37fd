"""What the compile checks launch of the resize kernel."""

from functools import partial
from types import ModuleType
from typing import Any

import torch

from gpuaug.core.values.geometry import BICUBIC, BILINEAR, LANCZOS, NEAREST
from gpuaug.core.values.spans import REFLECT
from tests.support.compile_inputs import Batch, Case, Images, upload

_LAST, _LAST_3D = torch.channels_last, torch.channels_last_3d


def resize(
    images: Images, module: ModuleType, batch: Batch, views: int = 1, **settings: Any
) -> None:
    gain = [1.0 / batch.rows] * 3
    out = images.empty(views * batch.rows)
    pixels, crops = upload(views * batch.rows)
    settings = {"lobes": BILINEAR, "antialias": True} | settings
    module.resize(pixels, crops.view(views, batch.rows, -1), out, gain=gain, bias=gain, **settings)


RESIZE_CASES: dict[str, Case] = {
    "float32-bilinear": partial(resize, Images(torch.float32)),
    "bfloat16-bicubic-video": partial(resize, Images(torch.bfloat16, (3, 224, 224)), lobes=BICUBIC),
    "float16-last-plain-video": partial(
        resize, Images(torch.float16, (3, 96, 96), _LAST_3D), antialias=False
    ),
    "float32-last-bicubic-views": partial(
        resize, Images(torch.float32, memory_format=_LAST), views=2, lobes=BICUBIC
    ),
    "float32-lanczos-reflect": partial(
        resize, Images(torch.float32), lobes=LANCZOS, padding_mode=REFLECT
    ),
    "float32-nearest-fill": partial(
        resize, Images(torch.float32), lobes=NEAREST, antialias=False, fill=(124, 116, 104)
    ),
}
