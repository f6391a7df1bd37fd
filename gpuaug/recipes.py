"""Datasets with the settings and the form of batch of published training loops.

    data = gpuaug.recipes.ijepa("train-{000..099}.tar", 128, patch_size=14)
    for (images, labels), masks_enc, masks_pred in data:
        ...

A recipe returns a Dataset that yields what the published loop unpacks, already on the device.
`source` and `batch_size` are the Dataset's, and `size` is the side of the images. Any other Dataset
keyword replaces the published value. docs/start/recipes.md lists those values.
"""

from __future__ import annotations

from typing import Any

import torch

import gpuaug
from gpuaug.backends.output import joined
from gpuaug.transforms.policies.timm import deit_policy

__all__ = [
    "deit",
    "deit3",
    "dino",
    "dinov2",
    "ijepa",
    "imagenet_eval",
    "imagenet_train",
    "mae",
    "vjepa",
]

_PAIR = "images", "labels"
_PILLOW_TAPS = 13  # Three sigmas each way, for Pillow's blur at a radius of up to 2.
_MEAN_COLOUR = 124, 116, 104  # ImageNet's.


def ijepa(
    source: Any, batch_size: int, *, size: int = 224, patch_size: int = 14, **options: Any
) -> gpuaug.Dataset:
    """I-JEPA's crops and block masks. `patch_size` must be the model's.

        for (images, labels), masks_enc, masks_pred in ijepa(shards, 128, patch_size=14): ...

    The masks are lists of one and of four int64 [B, K] tensors of patch indices. `options` are
    Dataset keywords, which replace the published values.
    """
    published = {
        "transform": [gpuaug.RandomResizedCrop(size, scale=(0.3, 1.0)), gpuaug.Normalize()],
        "masks": gpuaug.MultiBlockMask.published(patch_size),
        "label": "optional",
        "drop_last": True,
        "output": _ijepa_batch,
    }
    return _dataset(source, batch_size, published, options)


# The outputs are module-level functions, and not lambdas, so that the Datasets pickle.
def _ijepa_batch(batch: gpuaug.Batch) -> tuple[Any, ...]:
    return [batch.images, batch.labels], batch.context_masks, batch.target_masks


def vjepa(
    source: Any, batch_size: int, *, size: int = 256, patch_size: int = 16, **options: Any
) -> gpuaug.Dataset:
    """V-JEPA 2's clips of 16 frames at 4 fps, and tube masks. `patch_size` must be the model's.

        for [([[clips], labels, [frame_indices]], masks_enc, masks_pred)] in vjepa(videos, 24): ...

    The masks are lists of two int64 [B, K] tensors of token indices. `options` are Dataset
    keywords, which replace the published values.
    """
    crop = gpuaug.RandomResizedCrop(size, scale=(0.3, 1.0), ratio=(0.75, 1.35), antialias=False)
    published = {
        "transform": [crop, gpuaug.RandomHorizontalFlip(), gpuaug.Normalize()],
        "clip": gpuaug.Clip(frames=16, fps=4),
        "masks": gpuaug.TubeMask.published(patch_size),
        "label": "optional",
        "drop_last": True,
        "output": _vjepa_batch,
    }
    return _dataset(source, batch_size, published, options)


def _vjepa_batch(batch: gpuaug.Batch) -> list[tuple[Any, ...]]:
    """The outer list has an entry for each clip length, and the inner ones for each clip."""
    samples = [[batch.images], batch.labels, [batch.frame_indices]]
    return [(samples, batch.context_masks, batch.target_masks)]


def mae(source: Any, batch_size: int, *, size: int = 224, **options: Any) -> gpuaug.Dataset:
    """MAE's bicubic crops and flips. There are no masks, because the model draws them.

        for images, labels in mae(shards, 64): ...

    `options` are Dataset keywords, which replace the published values.
    """
    crop = gpuaug.RandomResizedCrop(size, scale=(0.2, 1.0), interpolation="bicubic")
    published = {
        "transform": [crop, gpuaug.RandomHorizontalFlip(), gpuaug.Normalize()],
        "label": "optional",
        "drop_last": True,
        "output": _PAIR,
    }
    return _dataset(source, batch_size, published, options)


def dino(
    source: Any, batch_size: int, *, size: int = 224, local_size: int = 96, **options: Any
) -> gpuaug.Dataset:
    """DINO's two global views of `size`, and eight local ones of `local_size`.

        for views, labels in dino(shards, 64): ...  # A list of ten tensors.

    `options` are Dataset keywords, which replace the published values.
    """
    views = gpuaug.Views(
        _dino_view(size, (0.4, 1.0), _PILLOW_TAPS, blur=1.0),
        _dino_view(size, (0.4, 1.0), _PILLOW_TAPS, blur=0.1, solarize=0.2),
        *[_dino_view(local_size, (0.05, 0.4), _PILLOW_TAPS, blur=0.5)] * 8,
    )
    published = {"transform": views, "label": "optional", "drop_last": True, "output": _PAIR}
    return _dataset(source, batch_size, published, options)


def _dino_view(
    side: int, scale: tuple[float, float], taps: int, blur: float, solarize: float = 0
) -> list[Any]:
    return [
        gpuaug.RandomResizedCrop(side, scale=scale, interpolation="bicubic"),
        gpuaug.RandomHorizontalFlip(),
        gpuaug.RandomApply([gpuaug.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8),
        gpuaug.RandomGrayscale(p=0.2),
        gpuaug.RandomApply([gpuaug.GaussianBlur(taps, sigma=(0.1, 2.0))], p=blur),
        gpuaug.RandomSolarize(128, p=solarize),
        gpuaug.Normalize(),
    ]


def dinov2(
    source: Any,
    batch_size: int,
    *,
    size: int = 224,
    local_size: int = 96,
    patch_size: int = 16,
    **options: Any,
) -> gpuaug.Dataset:
    """DINOv2's two global views of `size`, eight local ones of `local_size`, and iBOT's masks.

        for batch in dinov2(shards, 64):
            crops = batch["collated_global_crops"]  # float16 [2 * B, 3, size, size], view by view

    The dict also has "collated_local_crops" and the fields of BlockwiseMask. `patch_size` must be
    the model's. `options` are Dataset keywords, which replace the published values.
    """
    if local_size == size:
        raise gpuaug.SettingsError(f"local_size must differ from size, which is {size} too.")
    # The published code names blurs of 1, 0.1 and 0.5, and applies them at one minus that.
    local_views = [_dino_view(local_size, (0.05, 0.32), taps=9, blur=0.5)] * 8
    views = gpuaug.Views(
        _dino_view(size, (0.32, 1.0), taps=9, blur=0.0),
        _dino_view(size, (0.32, 1.0), taps=9, blur=0.9, solarize=0.2),
        *local_views,
    )
    published = {
        "transform": views,
        "masks": gpuaug.BlockwiseMask.published(patch_size),
        "label": None,
        "dtype": torch.float16,
        "drop_last": True,
        "output": _dinov2_batch,
    }
    return _dataset(source, batch_size, published, options)


def _dinov2_batch(batch: gpuaug.Batch) -> dict[str, Any]:
    views = batch.images
    masked = len(batch.collated_masks) // len(batch.labels)  # The global views, which come first.
    if not isinstance(views, list) or len({view.shape for view in views[masked:]}) != 1:
        raise gpuaug.SettingsError(
            "dinov2's transform must be Views: global ones of one size, then local ones of another."
        )
    return {
        "collated_global_crops": joined(views[:masked]),
        "collated_local_crops": joined(views[masked:]),
        **{name: batch[name] for name in gpuaug.BlockwiseMask().fields},
    }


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
        gpuaug.GaussianBlur(_PILLOW_TAPS, sigma=(0.1, 2.0)),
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
    published = {"transform": steps, "label": "cls", "drop_last": True, "output": _PAIR}
    repeated = source if repeats == 1 else gpuaug.Repeated(source, repeats)
    return _dataset(repeated, batch_size, published, options)


def imagenet_train(
    source: Any, batch_size: int, *, size: int = 224, **options: Any
) -> gpuaug.Dataset:
    """Random crops and flips for supervised training, as in PyTorch's ImageNet example.

        for images, labels in imagenet_train(shards, 256): ...

    `options` are Dataset keywords, which replace the published values.
    """
    steps = [gpuaug.RandomResizedCrop(size), gpuaug.RandomHorizontalFlip(), gpuaug.Normalize()]
    published = {"transform": steps, "label": "cls", "output": _PAIR}
    return _dataset(source, batch_size, published, options)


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
        "output": _PAIR,
    }
    return _dataset(source, batch_size, published, options)


def _dataset(
    source: Any, batch_size: int, published: dict[str, Any], options: dict[str, Any]
) -> gpuaug.Dataset:
    settings = published | options
    data = gpuaug.Dataset(source, batch_size, **settings)
    if "output" not in options and (lost := _misfit(published, settings)):
        raise gpuaug.SettingsError(
            f"The recipe's output does not fit {lost}={settings[lost]!r}. Pass output too: "
            "None for a Batch with every field, or a function of that."
        )
    return data


def _misfit(published: dict[str, Any], settings: dict[str, Any]) -> str | None:
    """A keyword whose results the published output would drop, or could not be filled from."""
    wanted = getattr(published.get("masks"), "fields", ())
    found = getattr(settings.get("masks"), "fields", ())
    if wanted != found:
        return "masks"
    dropped = "fields", "collate", "provenance", "targets"
    return next((name for name in dropped if settings.get(name)), None)
