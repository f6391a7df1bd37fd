"""What the compile checks launch of the resize kernel."""

from functools import partial
from types import ModuleType

import torch

from tests.support.compile_inputs import Batch, Case, Images, upload

_LAST, _LAST_3D = torch.channels_last, torch.channels_last_3d


def resize(
    images: Images, module: ModuleType, batch: Batch, cubic: bool = False, antialias: bool = True
) -> None:
    gain = [1.0 / batch.rows] * 3
    out = images.empty(batch.rows)
    module.resize(
        *upload(batch.rows), out, gain=gain, bias=gain, lobes=1 + cubic, antialias=antialias
    )


RESIZE_CASES: dict[str, Case] = {
    "float32-bilinear": partial(resize, Images(torch.float32)),
    "bfloat16-bicubic-video": partial(resize, Images(torch.bfloat16, (3, 224, 224)), cubic=True),
    "float16-last-plain-video": partial(
        resize, Images(torch.float16, (3, 96, 96), _LAST_3D), antialias=False
    ),
    "float32-last-bicubic": partial(resize, Images(torch.float32, memory_format=_LAST), cubic=True),
}
