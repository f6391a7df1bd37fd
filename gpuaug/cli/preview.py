"""Write a picture of a batch with its masks."""

import argparse
import inspect
from pathlib import Path
from typing import Any

import torch
from PIL import Image

import gpuaug
from gpuaug.cli import options as shared
from gpuaug.cli import picture


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_shards(parser)
    add_output(parser, "gpuaug-preview.png")
    parser.add_argument("--count", type=shared.positive, default=8, help="images (default: 8)")
    shared.add_loader(parser)
    shared.add_on_error(parser)
    about = "draw a recipe's batch, with its own size and patch size unless they are given"
    parser.add_argument("--recipe", choices=gpuaug.recipes.__all__, help=about)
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
    settings = {"prefetch": 1, "shuffle": "global"}
    open_dataset = _recipe if options.recipe else _usual
    with open_dataset(options, settings) as data:
        batch = next(iter(data))
    if options.recipe in ("deit", "deit3"):  # Their training loop mixes like this.
        mix = gpuaug.Mix(1, mixup=0.8, cutmix=1.0)
        batch.mixed, _ = mix(batch.images, torch.zeros_like(batch.labels), seed=options.seed)
    sheet = picture.draw(batch, options.patch_size)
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


def _recipe(options: argparse.Namespace, settings: dict[str, Any]) -> gpuaug.Dataset:
    recipe = getattr(gpuaug.recipes, options.recipe)
    settings = settings | shared.loading(options) | {"drop_last": False, "output": None}
    if options.size:
        settings["size"] = options.size
    if own := inspect.signature(recipe).parameters.get("patch_size"):
        options.patch_size = options.patch_size or own.default
        settings["patch_size"] = options.patch_size
    elif recipe is gpuaug.recipes.mae:  # Its model draws masks like these.
        options.patch_size = options.patch_size or shared.PATCH_SIZE
        settings["masks"] = gpuaug.RandomPatchMask(options.patch_size)
    elif options.patch_size:
        raise gpuaug.SettingsError(f"{options.recipe} has no masks. Leave --patch-size out.")
    data: gpuaug.Dataset = recipe(shared.source(options), options.count, **settings)
    if (first := shared.to_rgb(options)) != gpuaug.ToRGB():
        steps = data.transform if isinstance(data.transform, list) else [data.transform]
        data.dataset.transform = [first, *steps]
    return data
