"""Draws images that keep their shape, from what a batch in each layout holds."""

from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

import gpuaug
from gpuaug.core.values.layouts import Layout

NAMES = "buckets", "list", "padded", "letterbox", "patches", "packed"

_OUTLINE = "#00c7ff"  # Of an image within its padding.
_BOX = "#ff3b30"
_GRID = 255, 255, 255, 90
_NOTE_HEIGHT = 16


def example(name: str, source: Any, size: int, patch_size: int) -> tuple[Any, Any, Layout]:
    """The source, the resize and the layout that `--layout` stands for."""
    if name == "buckets":
        step = patch_size * max(size // (8 * patch_size), 1)
        buckets = gpuaug.aspect_buckets(size, step=step, min_side=step, max_side=4 * size)
        return gpuaug.Bucketed(source, buckets), gpuaug.CropToBucket(), None
    if name == "patches":
        length = max(size // patch_size, 1) ** 2
        layout = gpuaug.Patches(patch_size, length=length)
        return source, gpuaug.ResizeToPatches(patch_size, length), layout
    if name == "packed":
        block = 2 * patch_size
        resize = gpuaug.ResizeToArea(size**2, min_pixels=block**2, multiple=block)
        return source, resize, gpuaug.Patches(patch_size, merge=2, frames=2)
    layouts: dict[str, Layout] = {
        "list": "list",
        "padded": gpuaug.Padded(),
        "letterbox": gpuaug.Padded(size, fill=114, center=True),
    }
    return source, gpuaug.Resize(None, max_size=size), layouts[name]


def levels(image: torch.Tensor, normalize: gpuaug.Normalize) -> np.ndarray:
    """A normalized image or clip as levels from 0 to 255, with its channels last."""
    values = image.float().cpu().movedim(0, -1).numpy() * normalize.std + normalize.mean
    return np.asarray(255 * values.clip(0, 1))


def panels(
    batch: gpuaug.Batch, layout: Layout, normalize: gpuaug.Normalize, side: int
) -> list[Image.Image]:
    """A square for each row, all at one scale, with the image's height and width below it."""
    images = _unpatched(batch, layout) if isinstance(layout, gpuaug.Patches) else batch.images
    room = side - _NOTE_HEIGHT
    scale = min(min(room / image.shape[1], side / image.shape[2]) for image in images)
    drawn = []
    for row, image in enumerate(images):
        picture = Image.fromarray(levels(image, normalize).round().astype(np.uint8))
        picture = picture.resize([max(round(length * scale), 1) for length in picture.size])
        pen = ImageDraw.Draw(picture, "RGBA")
        height, width = batch.sizes[row].tolist() if layout else image.shape[1:]
        note = f"{height} x {width}"
        if isinstance(layout, gpuaug.Patches):
            _draw_grid(pen, picture.size, layout.size * scale)
            note += f", {height * width // layout.size**2} patches"
        elif isinstance(layout, gpuaug.Padded):
            top, left = divmod(int(batch.pixel_mask[row].byte().argmax()), image.shape[2])
            _draw_box(pen, np.array([left, top, left + width, top + height]) * scale, _OUTLINE)
            note += f" in {image.shape[1]} x {image.shape[2]}"
        for objects in batch.get("targets", {}).values():  # DETR's, as shares of the image.
            for centre, sides in objects[row]["boxes"].cpu().numpy().reshape(-1, 2, 2):
                corners = np.array([centre - sides / 2, centre + sides / 2]) * (width, height)
                _draw_box(pen, corners.ravel() * scale, _BOX)

        panel = Image.new("RGB", (side, side), "white")
        panel.paste(picture)
        font = ImageFont.load_default(11)
        ImageDraw.Draw(panel).text((0, picture.height + 2), note, fill="gray", font=font)
        drawn.append(panel)
    return drawn


def _unpatched(batch: gpuaug.Batch, layout: gpuaug.Patches) -> list[torch.Tensor]:
    """[3, H, W] for each image, from the first frame of its patches."""
    side, merge = layout.size, layout.merge
    counts = (batch.sizes // side).prod(1).tolist()
    listed = batch.images if layout.length else batch.images.split(counts)
    images = []
    for values, count, (height, width) in zip(listed, counts, batch.sizes.tolist(), strict=True):
        if layout.channels_first:
            patches = values[:count].view(count, 3, layout.frames, side, side)[:, :, 0]
        else:
            patches = values[:count].view(count, layout.frames, side, side, 3)[:, 0].movedim(3, 1)
        blocks = patches.reshape(height // (side * merge), -1, merge, merge, 3, side, side)
        images.append(blocks.permute(4, 0, 2, 5, 1, 3, 6).reshape(3, height, width))
    return images


def _draw_grid(pen: ImageDraw.ImageDraw, size: tuple[int, int], step: float) -> None:
    width, height = size
    for x in np.arange(step, width - 1, step):
        pen.line((x, 0, x, height), _GRID)
    for y in np.arange(step, height - 1, step):
        pen.line((0, y, width, y), _GRID)


def _draw_box(pen: ImageDraw.ImageDraw, corners: np.ndarray, colour: str) -> None:
    left, top, right, bottom = corners.round().tolist()
    pen.rectangle((left, top, max(right - 1, left), max(bottom - 1, top)), outline=colour)
