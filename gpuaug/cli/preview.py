"""Write a picture of a batch, with its masks or in its layout."""

import argparse
import inspect
import math
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

import gpuaug
from gpuaug.cli import options as shared
from gpuaug.cli import preview_layouts
from gpuaug.samples.labels import NO_LABEL

_COLUMNS = 8  # Samples side by side. Further ones start a new band below.
# In pixels:
_SIDE = 168  # Of a panel.
_GAP = 6  # Between panels.
_MARGIN = 70  # On the left, for the panels' names.
_CAPTION = 22  # Above a band, for the samples' keys and labels.

_KEY_LENGTH = 14  # Of a longer key, only the end fits.
_TEXT_LENGTH = 24  # Of a longer text, only the start.
_TARGET_COLOURS = ("#ff3b30", "#00c7ff", "#ffd60a", "#e14bff")
_DIMMED = 0.15
_BUCKETS = 4  # So many shapes are drawn,
_SEARCHED = 32  # of those in so many batches.

Panels = Iterator[tuple[str, Image.Image]]  # Each with the name to print in the margin.
Column = tuple[str, list[tuple[str, Image.Image]]]  # A sample's caption, and its panels.


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_shards(parser)
    add_output(parser, "gpuaug-preview.png")
    parser.add_argument("--count", type=shared.positive, default=8, help="images (default: 8)")
    shared.add_loader(parser)
    shared.add_on_error(parser)
    about = "draw a recipe's batch, with its own size and patch size unless they are given"
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--recipe", choices=gpuaug.recipes.__all__, help=about)
    about = "draw images that keep their shape, in about --size pixels a side"
    choice.add_argument("--layout", choices=preview_layouts.NAMES, help=about)
    parser.add_argument("--root", help="the folder of the images, with --recipe detr")
    parser.add_argument("--caption", help="a member or json:FIELD, with --recipe clip")
    parser.set_defaults(size=None, patch_size=None)


def add_output(parser: argparse.ArgumentParser, default: str) -> None:
    about = f"the picture to write (default: {default})"
    parser.add_argument("-o", "--output", type=_picture_path, default=default, help=about)


def _picture_path(text: str) -> Path:
    path = Path(text)
    if Image.registered_extensions().get(path.suffix.lower()) not in Image.SAVE:
        raise argparse.ArgumentTypeError(f"must name a picture, such as batch.png, not {text!r}")
    return path


def run(options: argparse.Namespace) -> None:
    settings: dict[str, Any] = {"prefetch": 1, "shuffle": "global"}
    if options.root:
        settings["root"] = options.root
    if options.caption:
        if options.recipe != "clip":
            raise gpuaug.SettingsError("Only --recipe clip has captions. Leave --caption out.")
        settings["caption"] = options.caption
    open_dataset = _recipe if options.recipe else _in_layout if options.layout else _usual
    with open_dataset(options, settings) as data:
        if options.layout or options.recipe in ("clip", "sdxl", "naflex", "detr"):
            sheet = _draw_shapes(data)
        else:
            batch = next(iter(data))
            if options.recipe in ("deit", "deit3"):  # Their training loop mixes like this.
                mix = gpuaug.Mix(1, mixup=0.8, cutmix=1.0)
                labels = torch.zeros_like(batch.labels)
                batch.mixed, _ = mix(batch.images, labels, seed=options.seed)
            sheet = draw(batch, options.patch_size)
    try:
        options.output.parent.mkdir(parents=True, exist_ok=True)
        sheet.save(options.output)
    except OSError as error:
        raise gpuaug.Error(f"Cannot write {options.output}: {error.strerror or error}.") from error
    print(f"Wrote {options.output}")


def _usual(options: argparse.Namespace, settings: dict[str, Any]) -> gpuaug.Dataset:
    options.size = options.size or shared.SIZE
    options.patch_size = options.patch_size or shared.PATCH_SIZE
    return shared.dataset(options, options.count, **settings)


def _in_layout(options: argparse.Namespace, settings: dict[str, Any]) -> gpuaug.Dataset:
    size, patch_size = options.size or shared.SIZE, options.patch_size or shared.PATCH_SIZE
    source, step, layout = preview_layouts.example(
        options.layout, shared.source(options), size, patch_size
    )
    steps = [shared.to_rgb(options), step, gpuaug.Normalize()]
    settings = settings | shared.loading(options)
    return gpuaug.Dataset(source, options.count, transform=steps, layout=layout, **settings)


def _recipe(options: argparse.Namespace, settings: dict[str, Any]) -> gpuaug.Dataset:
    recipe = getattr(gpuaug.recipes, options.recipe)
    settings = settings | shared.loading(options) | {"drop_last": False, "output": None}
    parameters = inspect.signature(recipe).parameters
    if options.size:
        if "size" not in parameters:
            raise gpuaug.SettingsError(f"{options.recipe} has no one size. Leave --size out.")
        settings["size"] = options.size
    if own := parameters.get("patch_size"):
        options.patch_size = options.patch_size or own.default
        settings["patch_size"] = options.patch_size
    elif recipe is gpuaug.recipes.mae:  # Its model draws masks like these.
        options.patch_size = options.patch_size or shared.PATCH_SIZE
        settings["masks"] = gpuaug.RandomPatchMask(options.patch_size)
    elif options.patch_size:
        raise gpuaug.SettingsError(f"{options.recipe} has no masks. Leave --patch-size out.")
    source = options.shards[0] if _is_coco_file(options) else shared.source(options)
    data: gpuaug.Dataset = recipe(source, options.count, **settings)
    if (first := shared.to_rgb(options)) != gpuaug.ToRGB():
        steps = data.transform if isinstance(data.transform, list) else [data.transform]
        data.dataset.transform = [first, *steps]
    return data


def _is_coco_file(options: argparse.Namespace) -> bool:
    """Other commands take a .json for a blend's description."""
    names = options.shards
    return options.recipe == "detr" and len(names) == 1 and names[0].lower().endswith(".json")


def _draw_shapes(data: gpuaug.Dataset) -> Image.Image:
    """Draw the first batch as its layout has it. With buckets, add batches of other shapes."""

    layout = data._wiring.settings.rendering.layout
    *_, normalize = cast(list[Any], data.transform)
    by_shape: dict[Any, gpuaug.Batch] = {}
    for batch in islice(data, _SEARCHED if data._feed.buckets else 1):
        by_shape.setdefault(layout or batch.images.shape[2:], batch)
        if len(by_shape) == _BUCKETS:
            break
    columns: list[Column | None] = []
    for batch in by_shape.values():
        columns += [None] * (-len(columns) % _COLUMNS)  # Each batch begins a band.
        panels = preview_layouts.panels(batch, layout, normalize, _SIDE)
        columns += [(_caption(batch, row), [("image", panels[row])]) for row in _rows(batch)]
    return _sheet(columns)


def draw(batch: gpuaug.Batch, patch_size: int) -> Image.Image:
    """Draw a column for each sample, with its views or frames and what its masks show.

    `batch` has square images or clips, normalized with ImageNet's mean and std.
    """
    rows = _rows(batch)
    return _sheet([(_caption(batch, row), list(_panels(batch, row, patch_size))) for row in rows])


def _rows(batch: gpuaug.Batch) -> Sequence[int]:
    return [row for row, valid in enumerate(batch.valid) if valid] or range(len(batch.valid))


def _sheet(columns: Sequence[Column | None]) -> Image.Image:
    """None leaves a column empty."""
    filled = {place: column for place, column in enumerate(columns) if column}
    cell = _SIDE + _GAP
    band = _CAPTION + len(filled[0][1]) * cell
    width = _MARGIN + (max(place % _COLUMNS for place in filled) + 1) * cell
    height = math.ceil(len(columns) / _COLUMNS) * band
    sheet = Image.new("RGB", (width, height), "white")
    pen = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(13)

    for place, (caption, panels) in filled.items():
        x = _MARGIN + place % _COLUMNS * cell
        y = _CAPTION + place // _COLUMNS * band
        pen.text((x, y - 4), caption, fill="black", font=font, anchor="ld")
        for i, (name, panel) in enumerate(panels):
            top = y + i * cell
            sheet.paste(panel, (x, top))
            if x == _MARGIN:
                pen.text((x - 8, top + _SIDE // 2), name, fill="black", font=font, anchor="rm")
    return sheet


def _caption(batch: gpuaug.Batch, row: int) -> str:
    """The sample's text if the batch has one, and else its key and label."""
    for texts in batch.fields.values():
        return _escaped(texts[row])[:_TEXT_LENGTH]
    key = _escaped(batch.sample_keys[row])[-_KEY_LENGTH:]
    label = int(batch.labels[row])
    return key if label == NO_LABEL else f"{key}: {label}"


def _escaped(text: str) -> str:
    return ascii(text)[1:-1]  # Without the quotes. The font is ASCII only.


def _panels(batch: gpuaug.Batch, row: int, patch_size: int) -> Panels:
    listed = batch.images if isinstance(batch.images, list) else [batch.images]
    views = [_pixels(view[row]) for view in listed]
    if views[0].ndim == 4:
        yield from _clip(batch, row, views[0], patch_size)
        return
    large = [view for view in views if view.shape == views[0].shape]
    for number, view in enumerate(large, 1):
        yield f"view {number}" if len(views) > 1 else "image", _panel(view)
        if "collated_masks" in batch:
            hidden = batch.collated_masks[(number - 1) * len(batch.valid) + row]
            yield "masked", _panel(view, (~hidden).nonzero().flatten().tolist(), patch_size)
    for first in range(len(large), len(views), 4):
        four = views[first : first + 4]
        yield f"{first + 1} to {first + len(four)}", _quartered(four)
    if "mixed" in batch:
        yield "mixed", _panel(_pixels(batch.mixed[row]))
    if "ids_keep" in batch:
        yield "visible", _panel(views[0], batch.ids_keep[row].tolist(), patch_size)
    if "target_union" in batch:
        yield "context", _panel(views[0], batch.context_masks[0][row].tolist(), patch_size)
        targets = [mask[row].tolist() for mask in batch.target_masks]
        yield "targets", _outlined(views[0], targets, patch_size)


def _clip(batch: gpuaug.Batch, row: int, frames: np.ndarray, patch_size: int) -> Panels:
    """Three frames, then each mask on the first frame, whose tokens have the lowest numbers."""
    for frame in sorted({0, len(frames) // 2, len(frames) - 1}):
        yield f"frame {frame}", _panel(frames[frame])
    for kind, masks in enumerate(zip(batch.context_masks, batch.target_masks, strict=True), 1):
        for name, mask in zip(("context", "target"), masks, strict=True):
            yield f"{name} {kind}", _panel(frames[0], mask[row].tolist(), patch_size)


def _pixels(image: torch.Tensor) -> np.ndarray:
    """A normalized image or clip as levels from 0 to 255, with its channels last."""
    return preview_layouts.levels(image, gpuaug.Normalize())


def _panel(
    image: np.ndarray, patches: list[int] | None = None, patch_size: int = 1, side: int = _SIDE
) -> Image.Image:
    """The image, dimmed outside `patches`."""
    if patches is not None:
        across = len(image) // patch_size
        light = np.where(np.isin(np.arange(across * across), patches), 1, _DIMMED)
        image = image * light.reshape(across, across, 1).repeat(patch_size, 0).repeat(patch_size, 1)
    return Image.fromarray(image.round().astype(np.uint8)).resize((side, side))


def _quartered(images: list[np.ndarray]) -> Image.Image:
    """Up to four small views in one panel."""
    panel = Image.new("RGB", (_SIDE, _SIDE), "white")
    step = _SIDE // 2 + 1
    for i, image in enumerate(images):
        panel.paste(_panel(image, side=step - 2), (i % 2 * step, i // 2 * step))
    return panel


def _outlined(image: np.ndarray, blocks: list[list[int]], patch_size: int) -> Image.Image:
    panel = _panel(image, [patch for block in blocks for patch in block], patch_size)
    side = len(image) // patch_size
    unit = _SIDE / side
    for block, colour in zip(blocks, cycle(_TARGET_COLOURS)):
        top, left = divmod(block[0], side)
        bottom, right = divmod(block[-1], side)
        corners = left * unit, top * unit, (right + 1) * unit - 1, (bottom + 1) * unit - 1
        ImageDraw.Draw(panel).rectangle(corners, outline=colour, width=2)
    return panel
