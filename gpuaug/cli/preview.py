"""Write a picture of a batch with its masks."""

import argparse
from pathlib import Path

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


def add_output(parser: argparse.ArgumentParser, default: str) -> None:
    about = f"the picture to write (default: {default})"
    parser.add_argument("-o", "--output", type=_picture_path, default=default, help=about)


def _picture_path(text: str) -> Path:
    path = Path(text)
    if Image.registered_extensions().get(path.suffix.lower()) not in Image.SAVE:
        raise argparse.ArgumentTypeError(f"must name a picture, such as batch.png, not {text!r}")
    return path


def run(options: argparse.Namespace) -> None:
    with shared.dataset(options, options.count, prefetch=1, shuffle="global") as data:
        sheet = picture.draw(next(iter(data)), options.patch_size)
    try:
        options.output.parent.mkdir(parents=True, exist_ok=True)
        sheet.save(options.output)
    except OSError as error:
        raise gpuaug.Error(f"Cannot write {options.output}: {error.strerror or error}.") from error
    print(f"Wrote {options.output}")
