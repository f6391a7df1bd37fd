"""The recipes of self-supervised methods, which need no labels."""

from __future__ import annotations

from typing import Any

import torch

import gpuaug
from gpuaug.backends.output import joined
from gpuaug.recipes.base import PAIR, PILLOW_TAPS, dataset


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
    return dataset(source, batch_size, published, options)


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
    return dataset(source, batch_size, published, options)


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
        "output": PAIR,
    }
    return dataset(source, batch_size, published, options)


def dino(
    source: Any, batch_size: int, *, size: int = 224, local_size: int = 96, **options: Any
) -> gpuaug.Dataset:
    """DINO's two global views of `size`, and eight local ones of `local_size`.

        for views, labels in dino(shards, 64): ...  # A list of ten tensors.

    `options` are Dataset keywords, which replace the published values.
    """
    views = gpuaug.Views(
        _dino_view(size, (0.4, 1.0), PILLOW_TAPS, blur=1.0),
        _dino_view(size, (0.4, 1.0), PILLOW_TAPS, blur=0.1, solarize=0.2),
        *[_dino_view(local_size, (0.05, 0.4), PILLOW_TAPS, blur=0.5)] * 8,
    )
    published = {"transform": views, "label": "optional", "drop_last": True, "output": PAIR}
    return dataset(source, batch_size, published, options)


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
    return dataset(source, batch_size, published, options)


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
