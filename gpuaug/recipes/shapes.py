"""The recipes whose images keep their shape: buckets, native resolution and padded batches."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

import torch

import gpuaug
from gpuaug.core import checks
from gpuaug.feeds.buckets.bucketed import buckets_of
from gpuaug.recipes import coco
from gpuaug.recipes.base import dataset

_HALVES = 0.5, 0.5, 0.5  # As the mean and the deviation, they give -1..1.
_DETR_SIDES = range(480, 801, 32)
_DETR_LONGEST = 1333


def sdxl(
    source: Any,
    batch_size: int,
    *,
    size: int = 1024,
    random_crop: bool = True,
    flip: bool = False,
    **options: Any,
) -> gpuaug.Dataset:
    """SDXL's buckets of about `size` squared pixels, and its conditioning, as diffusers names it.

        for batch in sdxl(shards, 8, fields="txt"):
            images, captions = batch["pixel_values"], batch["txt"]  # In -1..1, and a list.

    "original_sizes", "crop_top_lefts" and "target_sizes" are lists with a pair for each row. Each
    of `fields` and `targets` comes under its own name. A `Bucketed` source keeps its own buckets.
    `options` are Dataset keywords, which replace the published values.
    """
    if not buckets_of(source):
        size = checks.integer("size", size, 4)
        step = min(64, size // 4)
        buckets = gpuaug.aspect_buckets(size, step=step, min_side=size // 4, max_side=2 * size)
        source = gpuaug.Bucketed(source, buckets)
    flips = [gpuaug.RandomHorizontalFlip()] if checks.flag("flip", flip) else []
    crop = gpuaug.CropToBucket(random=checks.flag("random_crop", random_crop))
    published = {
        "transform": [crop, *flips, gpuaug.Normalize(_HALVES, _HALVES)],
        "label": None,
        "output": _sdxl_batch,
    }
    return dataset(source, batch_size, published, options, delivers=("fields", "targets"))


def _sdxl_batch(batch: gpuaug.Batch) -> dict[str, Any]:
    """The pairs are tuples, because the script joins them with +."""
    pairs = {
        "original_sizes": batch.original_sizes,
        "crop_top_lefts": batch.crop_offsets,
        "target_sizes": batch.sizes,
    }
    return {
        **batch.fields,
        **batch.get("targets", {}),
        "pixel_values": batch.images,
        **{name: list(map(tuple, values.tolist())) for name, values in pairs.items()},
    }


def naflex(
    source: Any,
    batch_size: int,
    *,
    patch_size: int = 16,
    length: int = 576,
    train: bool = True,
    **options: Any,
) -> gpuaug.Dataset:
    """timm's NaFlex images: at most `length` patches each, in their own proportions.

        for inputs, labels in naflex(shards, 64): logits = model(inputs)

    `inputs` has "patches", "patch_coord", "patch_valid" and "seq_len". With `train=False`, whole
    photos come in order. `options` are Dataset keywords, which replace the published values.
    """
    train = checks.flag("train", train)
    layout = gpuaug.Patches(patch_size, length=length)
    steps: list[Any] = [gpuaug.ResizeToPatches(patch_size, length, "bicubic")]
    if train:
        jitter = gpuaug.ColorJitter(0.4, 0.4, 0.4)
        steps = [gpuaug.RandomResizedCrop(None), *steps, gpuaug.RandomHorizontalFlip(), jitter]
    published = {
        "transform": [*steps, gpuaug.Normalize(_HALVES, _HALVES)],
        "layout": layout,
        "label": "cls",
        "shuffle": train,
        "drop_last": train,
        "output": _naflex_batch,
    }
    return dataset(source, batch_size, published, options)


def _naflex_batch(batch: gpuaug.Batch) -> tuple[dict[str, Any], torch.Tensor]:
    inputs = {
        "patches": batch.images,
        "patch_coord": batch.patch_coords,
        "patch_valid": batch.patch_mask,
        "seq_len": batch.images.shape[1],
    }
    return inputs, batch.labels


def detr(
    source: Any, batch_size: int, *, train: bool = True, masks: bool = False, **options: Any
) -> gpuaug.Dataset:
    """DETR's padded images and their objects, from COCO's annotation file.

        for samples, targets in detr("coco/annotations/instances_train2017.json", 2): ...

    `samples` has `tensors` and a `mask` that is true on padding. `targets` has DETR's dict for each
    row, with "masks" if `masks`. With `train=False`, whole photos come in order. `root=` names the
    images' folder, unless that is where COCO has it or holds the file. `source` may also be a plain
    CocoDetection, or any source whose samples have a .json with an "image_id" and "annotations".
    `options` are Dataset keywords, which replace the published values.
    """
    train = checks.flag("train", train)
    if isinstance(layout := options.get("layout"), gpuaug.Padded) and layout.center:
        raise gpuaug.SettingsError("DETR's boxes need images at the top left, so not center=True.")
    objects = coco.CocoObjects(checks.flag("masks", masks))
    if isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".json"):
        source = coco.open_file(source, options.pop("root", None), masks=masks)
    elif coco.is_dataset(source):
        source = coco.open_dataset(source)
    resize = gpuaug.RandomShortestSize(
        _DETR_SIDES if train else _DETR_SIDES[-1], _DETR_LONGEST, rounding="detr"
    )
    steps: list[Any] = [resize]
    if train:
        first = gpuaug.RandomShortestSize([400, 500, 600], rounding="detr")
        cropped = [first, gpuaug.RandomSizeCrop(384, 600), resize]
        steps = [gpuaug.RandomHorizontalFlip(), gpuaug.RandomChoice([resize, cropped])]
    published = {
        "transform": [*steps, gpuaug.Normalize()],
        "layout": gpuaug.Padded(),
        "targets": {"json": objects},
        "label": None,
        "exif": False,  # COCO's objects lie on the photos as they are stored.
        "shuffle": train,
        "drop_last": train,
        "output": _detr_batch,
    }
    return dataset(source, batch_size, published, options)


class PaddedImages(NamedTuple):
    """What DETR's code asks of its NestedTensor. A list would be taken for unpadded images."""

    tensors: torch.Tensor
    mask: torch.Tensor  # True on padding.

    def to(self, *arguments: Any, **options: Any) -> PaddedImages:
        tensors = self.tensors.to(*arguments, **options)
        return PaddedImages(tensors, self.mask.to(tensors.device, non_blocking=tensors.is_cuda))

    def decompose(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.tensors, self.mask


def _detr_batch(batch: gpuaug.Batch) -> tuple[PaddedImages, list[dict[str, torch.Tensor]]]:
    return PaddedImages(batch.images, ~batch.pixel_mask), batch.targets["json"]
