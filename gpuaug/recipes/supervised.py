"""The recipes of classifiers that take one size."""

from __future__ import annotations

from typing import Any

import gpuaug
from gpuaug.recipes.base import PAIR, PILLOW_TAPS, dataset
from gpuaug.transforms.policies.timm import deit_policy

_MEAN_COLOUR = 124, 116, 104  # ImageNet's.


def deit(
    source: Any, batch_size: int, *, size: int = 224, repeats: int = 3, **options: Any
) -> gpuaug.Dataset:
    """DeiT's RandAugment, erasing and repeated augmentation. `repeats=1` is MAE's fine-tuning.

        mix = gpuaug.Mix(1000, mixup=0.8, cutmix=1.0, smoothing=0.1)
        for images, soft_labels in deit(shards, 256, mix=mix): ...

    Leave `mix` out if the loop mixes, as the published one does. `options` are Dataset keywords,
    which replace the published values.
    """
    steps = [
        gpuaug.RandomResizedCrop(size, interpolation="bicubic"),
        gpuaug.RandomHorizontalFlip(),
        deit_policy(fill=_MEAN_COLOUR),
        gpuaug.Normalize(),
        gpuaug.RandomErasing(0.25, scale=(0.02, 1 / 3), ratio=(0.3, 1 / 0.3), value="random"),
    ]
    return _repeated(source, batch_size, steps, repeats, options)


def deit3(
    source: Any, batch_size: int, *, size: int = 224, repeats: int = 3, **options: Any
) -> gpuaug.Dataset:
    """DeiT III's 3-Augment (grey, solarize or blur), colour jitter and repeated augmentation.

        for images, labels in deit3(shards, 256): ...

    Pass `mix` unless the loop mixes, as the published one does. `options` are Dataset keywords,
    which replace the published values.
    """
    three = [
        gpuaug.RandomGrayscale(p=1.0),
        gpuaug.RandomSolarize(128, p=1.0),
        gpuaug.GaussianBlur(PILLOW_TAPS, sigma=(0.1, 2.0)),
    ]
    steps = [
        gpuaug.RandomResizedCrop(size, interpolation="bicubic"),
        gpuaug.RandomHorizontalFlip(),
        gpuaug.RandomChoice(three),
        gpuaug.ColorJitter(0.3, 0.3, 0.3),
        gpuaug.Normalize(),
    ]
    return _repeated(source, batch_size, steps, repeats, options)


def _repeated(
    source: Any, batch_size: int, steps: list[Any], repeats: int, options: dict[str, Any]
) -> gpuaug.Dataset:
    published = {"transform": steps, "label": "cls", "drop_last": True, "output": PAIR}
    repeated = source if repeats == 1 else gpuaug.Repeated(source, repeats)
    return dataset(repeated, batch_size, published, options)


def imagenet_train(
    source: Any, batch_size: int, *, size: int = 224, **options: Any
) -> gpuaug.Dataset:
    """Random crops and flips for supervised training, as in PyTorch's ImageNet example.

        for images, labels in imagenet_train(shards, 256): ...

    `options` are Dataset keywords, which replace the published values.
    """
    steps = [gpuaug.RandomResizedCrop(size), gpuaug.RandomHorizontalFlip(), gpuaug.Normalize()]
    published = {"transform": steps, "label": "cls", "output": PAIR}
    return dataset(source, batch_size, published, options)


def imagenet_eval(
    source: Any, batch_size: int, *, size: int = 224, **options: Any
) -> gpuaug.Dataset:
    """Photos in order, resized to 256 and cropped to the middle 224, or in proportion to `size`.

        for images, labels in imagenet_eval(shards, 256): ...

    `options` are Dataset keywords, which replace the published values.
    """
    crop = gpuaug.CenterCrop(size)
    if not hasattr(size, "__index__"):
        raise gpuaug.SettingsError(f"size must be one number, not {size!r}. Or pass a transform.")
    published = {
        "transform": [gpuaug.Resize(size * 256 // 224), crop, gpuaug.Normalize()],
        "label": "cls",
        "shuffle": False,
        "output": PAIR,
    }
    return dataset(source, batch_size, published, options)
