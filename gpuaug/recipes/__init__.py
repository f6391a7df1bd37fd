"""Datasets with the settings and the form of batch of published training loops.

    data = gpuaug.recipes.ijepa("train-{000..099}.tar", 128, patch_size=14)
    for (images, labels), masks_enc, masks_pred in data:
        ...

A recipe returns a Dataset that yields what the published loop unpacks, already on the device.
`source` and `batch_size` are the Dataset's, and `size` is the side of the images. Any other Dataset
keyword replaces the published value. docs/start/recipes.md lists those values.
"""

from gpuaug.recipes.contrastive import clip
from gpuaug.recipes.self_supervised import dino, dinov2, ijepa, mae, vjepa
from gpuaug.recipes.shapes import detr, naflex, sdxl
from gpuaug.recipes.supervised import deit, deit3, imagenet_eval, imagenet_train

__all__ = [
    "clip",
    "deit",
    "deit3",
    "detr",
    "dino",
    "dinov2",
    "ijepa",
    "imagenet_eval",
    "imagenet_train",
    "mae",
    "naflex",
    "sdxl",
    "vjepa",
]
