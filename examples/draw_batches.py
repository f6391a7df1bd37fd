"""Draw the README's picture: made-up scenes, and what several transforms make of them.

python examples/draw_batches.py docs/batch.jpg
"""

import sys
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

import gpuaug

SCENES = 7
SIDE = 160
GAP = 6
MARGIN = 130
PADDING = 255
CLASS_COLOURS = np.array([(40, 44, 60), (255, 190, 40), (230, 70, 90), (60, 190, 220)], np.uint8)


def scene(seed: int) -> dict[str, Any]:
    """Three shapes on a soft ground, with their classes and boxes."""
    rng = np.random.default_rng(seed)
    ground = Image.fromarray(rng.integers(50, 220, (3, 3, 3), np.uint8))
    image = ground.resize((320, 320), Image.Resampling.BICUBIC)
    classes = Image.new("L", image.size)
    boxes = []
    for number, sides in enumerate((40, 3, 4), 1):
        radius = int(rng.integers(40, 70))
        x, y = rng.integers(radius, 320 - radius, 2).tolist()
        shape = Image.new("1", image.size)
        ImageDraw.Draw(shape).regular_polygon((x, y, radius), sides, fill=1)
        image.paste(tuple(rng.integers(0, 256, 3).tolist()), mask=shape)
        classes.paste(number, mask=shape)
        boxes.append(shape.getbbox())
    return {"image": image, "label": seed, "classes": classes, "boxes": boxes}


def load(steps: list[Any], **options: Any) -> gpuaug.Batch:
    scenes = [scene(seed) for seed in range(SCENES)]
    settings = {"shuffle": False, "dtype": torch.uint8, "device": "cpu"}
    (batch,) = gpuaug.Dataset(scenes, SCENES, transform=steps, **settings, **options)
    return batch


def pictures(batch: gpuaug.Batch) -> list[Image.Image]:
    return [Image.fromarray(image.permute(1, 2, 0).numpy()) for image in batch.images]


def context_only() -> list[Image.Image]:
    batch = load([gpuaug.RandomResizedCrop(SIDE, (0.3, 1))], masks=gpuaug.MultiBlockMask(10))
    seen = torch.zeros(SCENES, 16 * 16).scatter(1, batch.context_masks[0], 1).view(-1, 1, 16, 16)
    light = torch.nn.functional.interpolate(seen, SIDE).clamp(min=0.2)
    batch.images = (batch.images * light).byte()
    return pictures(batch)


def with_targets() -> tuple[list[Image.Image], list[Image.Image]]:
    steps = [gpuaug.RandomResizedCrop(SIDE, (0.5, 1)), gpuaug.RandomRotation(25, "bilinear")]
    batch = load(steps, targets={"classes": gpuaug.LabelMap(PADDING), "boxes": gpuaug.Boxes()})
    images = pictures(batch)
    for image, row in zip(images, batch.targets["boxes"], strict=True):
        for box in row["boxes"].tolist():
            ImageDraw.Draw(image).rectangle(box, outline="white", width=2)
    colours = np.full((PADDING + 1, 3), 225, np.uint8)
    colours[: len(CLASS_COLOURS)] = CLASS_COLOURS
    return images, [Image.fromarray(colours[each.numpy()]) for each in batch.targets["classes"]]


def main(path: str) -> None:
    crop = gpuaug.RandomResizedCrop(SIDE, (0.4, 1))
    policy = [crop, gpuaug.RandAugment(2, 15, interpolation="bilinear"), gpuaug.RandomErasing(0.5)]
    boxed, maps = with_targets()
    rows = {
        "Stored": pictures(load([gpuaug.Resize(SIDE)])),
        "I-JEPA's\ncontext": context_only(),
        "RandAugment,\nerasing": pictures(load(policy)),
        "MixUp,\nCutMix": pictures(load([crop], mix=gpuaug.Mix(SCENES, mixup=4, cutmix=4))),
        "Boxes": boxed,
        "Label maps": maps,
    }
    cell = SIDE + GAP
    sheet = Image.new("RGB", (MARGIN + SCENES * cell, len(rows) * cell), "white")
    font = ImageFont.load_default(16)
    for row, (name, images) in enumerate(rows.items()):
        middle = MARGIN - 12, row * cell + SIDE // 2
        ImageDraw.Draw(sheet).text(middle, name, "black", font, anchor="rm", align="right")
        for column, image in enumerate(images):
            sheet.paste(image, (MARGIN + column * cell, row * cell))
    sheet.save(path, quality=90, subsampling=0)


if __name__ == "__main__":
    main(sys.argv[1])
