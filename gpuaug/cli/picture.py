"""Draws a batch: each image, what the encoder sees of it, and the blocks to be predicted."""

from itertools import cycle

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import gpuaug

_COLUMNS, _SIDE, _GAP, _MARGIN, _CAPTION = 8, 168, 6, 70, 22
_ROWS = ("image", "context", "targets")
_TARGET_COLOURS = ("#ff3b30", "#00c7ff", "#ffd60a", "#e14bff")
_DIMMED = 0.15


def draw(batch: gpuaug.Batch, patch_size: int) -> Image.Image:
    """`batch` is normalized with ImageNet's mean and std."""
    usual = gpuaug.Normalize()
    images = batch.images.float().cpu().permute(0, 2, 3, 1).numpy() * usual.std + usual.mean
    rows = [row for row, valid in enumerate(batch.valid) if valid] or range(len(images))
    cell, band = _SIDE + _GAP, _CAPTION + len(_ROWS) * (_SIDE + _GAP)
    size = _MARGIN + min(len(rows), _COLUMNS) * cell, -(-len(rows) // _COLUMNS) * band
    sheet = Image.new("RGB", size, "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)

    for place, row in enumerate(rows):
        x, y = _MARGIN + place % _COLUMNS * cell, place // _COLUMNS * band + _CAPTION
        label = int(batch.labels[row])
        key = ascii(batch.sample_keys[row])[1:-1][-14:]
        pen.text((x, y - 4), key if label == -100 else f"{key}: {label}", "black", font, "ld")
        context = batch.context_masks[0][row].tolist()
        targets = [mask[row].tolist() for mask in batch.target_masks]
        panels = (
            _panel(images[row], None, patch_size),
            _panel(images[row], context, patch_size),
            _outlined(images[row], targets, patch_size),
        )
        for i, (name, panel) in enumerate(zip(_ROWS, panels, strict=True)):
            sheet.paste(panel, (x, y + i * cell))
            if x == _MARGIN:
                pen.text((x - 8, y + i * cell + _SIDE // 2), name, "black", font, "rm")
    return sheet


def _panel(image: np.ndarray, patches: list[int] | None, patch_size: int) -> Image.Image:
    """The image, dimmed outside `patches`."""
    side = len(image) // patch_size
    lit = np.isin(np.arange(side * side), patches) if patches else np.ones(side * side)
    light = np.where(lit, 1, _DIMMED).reshape(side, side, 1)
    pixels = 255 * image.clip(0, 1) * light.repeat(patch_size, 0).repeat(patch_size, 1)
    return Image.fromarray(pixels.round().astype(np.uint8)).resize((_SIDE, _SIDE))


def _outlined(image: np.ndarray, blocks: list[list[int]], patch_size: int) -> Image.Image:
    panel = _panel(image, [patch for block in blocks for patch in block], patch_size)
    side = len(image) // patch_size
    unit = _SIDE / side
    for block, colour in zip(blocks, cycle(_TARGET_COLOURS)):
        (top, left), (bottom, right) = divmod(block[0], side), divmod(block[-1], side)
        corners = left * unit, top * unit, (right + 1) * unit - 1, (bottom + 1) * unit - 1
        ImageDraw.Draw(panel).rectangle(corners, outline=colour, width=2)
    return panel
