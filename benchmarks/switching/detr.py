"""DETR's training batches, against a DataLoader that does its steps with Pillow and torchvision."""

import contextlib
import io
import json
import random
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import torch
from PIL import Image
from torch.utils.data import RandomSampler
from torchvision.datasets import CocoDetection
from torchvision.ops import box_convert, clip_boxes_to_image
from torchvision.transforms import functional

import gpuaug
from benchmarks import peers
from benchmarks.switching import CPU

BATCH_SIZE = 2
_OBJECTS = 7  # In each photo, as in COCO on average.
_SIDES = range(480, 801, 32)
_MEAN_AND_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def prepare(options: Namespace) -> None:
    """The shards' photos as files, with made-up objects."""
    images: list[dict[str, Any]] = []
    objects: list[dict[str, Any]] = []
    settings = {"image": False, "label": None, "fields": "jpg;jpeg", "shuffle": False}
    with gpuaug.Dataset(options.paths, 1, cache_dir=options.cache, **settings) as photos:
        for number, batch in enumerate(photos):
            (data,) = batch.fields["jpg;jpeg"]
            (options.folder / f"{number}.jpg").write_bytes(data)
            images.append({"id": number, "file_name": f"{number}.jpg"})
            width, height = Image.open(io.BytesIO(data)).size
            for place in range(_OBJECTS):
                box = [place * width / 10, place * height / 10, width / 3, height / 3]
                own = {"bbox": box, "category_id": place}
                objects.append({"id": len(objects), "image_id": number, **own})
    options.annotations = options.folder / "instances.json"
    options.annotations.write_text(json.dumps({"images": images, "annotations": objects}))


def ours(options: Namespace) -> Iterator[Any]:
    settings = {"device": "cpu", "threads": options.threads, "cache_dir": options.cache}
    with gpuaug.recipes.detr(options.annotations, options.batch_size, **settings) as data:
        while True:
            for _, targets in data:
                yield targets


def theirs(options: Namespace) -> Iterator[Any]:
    with contextlib.redirect_stdout(None):
        source = CocoDetection(options.folder, options.annotations, transforms=_augmented)
    sampler = RandomSampler(source, replacement=True, num_samples=1 << 30)
    loader = peers.loader(
        source, options.batch_size, options.threads, CPU, sampler=sampler, collate_fn=_padded
    )
    for _, _, targets in loader:
        yield targets


def _augmented(image: Image.Image, objects: list[Any]) -> tuple[torch.Tensor, dict[str, Any]]:
    boxes = box_convert(torch.tensor([own["bbox"] for own in objects]), "xywh", "xyxy")
    labels = torch.tensor([own["category_id"] for own in objects])
    if random.random() < 0.5:
        image = functional.hflip(image)
        boxes[:, [0, 2]] = image.width - boxes[:, [2, 0]]
    if random.random() < 0.5:
        image, boxes = _resized(image, boxes, random.choice([400, 500, 600]), None)
        width, height = (random.randint(384, min(side, 600)) for side in image.size)
        left, top = random.randint(0, image.width - width), random.randint(0, image.height - height)
        image = functional.crop(image, top, left, height, width)
        boxes = clip_boxes_to_image(boxes - torch.tensor([left, top] * 2), (height, width))
    image, boxes = _resized(image, boxes, random.choice(_SIDES), 1333)
    kept = (boxes[:, 2:] > boxes[:, :2]).all(dim=1)
    shares = box_convert(boxes[kept], "xyxy", "cxcywh") / torch.tensor(image.size * 2)
    pixels = functional.normalize(functional.to_tensor(image), *_MEAN_AND_DEVIATION)
    return pixels, {"boxes": shares, "labels": labels[kept]}


def _resized(
    image: Image.Image, boxes: torch.Tensor, side: int, longest: int | None
) -> tuple[Image.Image, torch.Tensor]:
    resized = functional.resize(image, side, max_size=longest)
    return resized, boxes * torch.tensor(resized.size * 2) / torch.tensor(image.size * 2)


def _padded(samples: list[Any]) -> tuple[torch.Tensor, torch.Tensor, list[Any]]:
    size = [max(pixels.shape[axis] for pixels, _ in samples) for axis in (1, 2)]
    images = torch.zeros(len(samples), 3, *size)
    is_padding = torch.ones(len(samples), *size, dtype=torch.bool)
    for row, (pixels, _) in enumerate(samples):
        _, height, width = pixels.shape
        images[row, :, :height, :width] = pixels
        is_padding[row, :height, :width] = False
    return images, is_padding, [target for _, target in samples]
