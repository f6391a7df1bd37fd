"""Options that several subcommands share, and how they correspond to the arguments of Dataset."""

import argparse
import inspect
import re
import sys
from typing import Any

import gpuaug
from gpuaug.core.errors import Fault
from gpuaug.core.system import machine
from gpuaug.pixels.rgb import BEGIN_WITH
from gpuaug.sources.shards.paths import is_description

SIZE = 224
PATCH_SIZE = 16

_LOADING = "inspect", "preview", "bench"
# Python's spelling of an argument as a pattern, its option, and the commands that have the option.
_ARGUMENTS = [
    (r'on_error="skip"', "--on-error skip", ("preview", "bench", "index", "pack")),
    (r'decode_on="(\w+)"', r"--decode-on \1", ("bench",)),
    (r"allow_pipe=True", "--allow-pipe", _LOADING),
    (r'encoding="([^"]+)"', r"--encoding \1", _LOADING),
    (r"ToRGB\(value_range=\(black, white\)\)", "--value-range LOW HIGH", _LOADING),
    (r"value_range=\((\d+), (\d+)\)", r"--value-range \1 \2", _LOADING),
    (r"ToRGB\(background=(\d+)\)", r"--background \1", _LOADING),
    (r"ToRGB\(drop_extras=True\)", "--drop-extras", _LOADING),
    (r'image="([^"]+)"', r"--image \1", (*_LOADING, "index")),
    (r"label=None", "--label none", _LOADING),
    (r'label="([^"]+)"', r"--label \1", _LOADING),
    (r'caption="txt" or "json:FIELD"', "--caption txt or json:FIELD", ("preview",)),
    (r'labels="([^"]+)"', r"--label \1", ("pack",)),
    (r"classes=\[\]", "--label none", ("pack",)),
    (r"classes=(?!\w)", "--classes FILE", ("pack",)),
]
# For a keyword that a message names without a value: its option, by command.
_KEYWORDS = {
    "image": dict.fromkeys((*_LOADING, "index"), "--image EXT, and an image is needed")
    | {"inspect": "--image EXT (none if there is no image)"},
    "label": dict.fromkeys(_LOADING, "--label, which takes no function"),
}


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


def add_paths(parser: argparse.ArgumentParser) -> None:
    about = "paths, URLs, brace patterns, globs or folders"
    parser.add_argument("shards", nargs="+", metavar="SHARDS", help=about)


def add_shards(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
    add = parser.add_argument
    add("--split", help="of a metadataset (default: train), or of a prepared folder")
    add("--allow-pipe", action="store_true", help="run the commands that a YAML file names")
    add("--image", metavar="EXT", help="the member with the image (default: found)")
    add("--label", default="auto", help="auto (default), optional, a member, json:FIELD or none")
    add("--encoding", help="of labels and other text (default: UTF-8)")
    about = "ToRGB's value_range, for images of more than 8 bits"
    add("--value-range", type=float, nargs=2, metavar=("LOW", "HIGH"), help=about)
    add("--background", type=int, metavar="LEVEL", help="ToRGB's, for transparent images")
    add("--drop-extras", action="store_true", help="ToRGB's, for further bands and pages")


def add_masks(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--size", type=positive, default=SIZE, help=f"side of the images (default: {SIZE})")
    about = f"side of a mask's patches (default: {PATCH_SIZE})"
    add("--patch-size", type=positive, default=PATCH_SIZE, help=about)


def add_loader(parser: argparse.ArgumentParser) -> None:
    add_masks(parser)
    add = parser.add_argument
    add("--device", help="such as cpu or cuda:0 (default: a GPU if there is one)")
    add("--backend", choices=machine.BACKENDS, default="auto")
    add("--threads", type=positive, help="decode threads (default: the usable cores)")
    add("--seed", type=int, default=0)


def add_on_error(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--on-error", choices=("raise", "skip"), default="raise", help="what a bad sample does"
    )


def judge_damage(
    fault: list[str] | None, shard: str, on_error: str, key: str | None = None
) -> None:
    """Raise or print the damage that a scan found, given as the arguments of a Fault."""
    if fault:
        error = Fault(*fault).at(shard, key)
        if on_error == "raise":
            raise error
        print(f"Damaged: {error.problem}", file=sys.stderr)


def source(options: argparse.Namespace) -> Any:
    """The shards' names, or the blend that a YAML file or a prepared folder describes."""
    if not (options.split or any(is_description(str(name)) for name in options.shards)):
        return options.shards
    if len(options.shards) > 1:
        raise gpuaug.SettingsError("Name one YAML file or prepared folder, and no other shards.")
    split = options.split or "train"
    return gpuaug.open_source(options.shards[0], split=split, allow_pipe=options.allow_pipe)


def label(options: argparse.Namespace) -> str | None:
    return None if options.label == "none" else str(options.label)


def to_rgb(options: argparse.Namespace) -> gpuaug.ToRGB:
    return gpuaug.ToRGB(
        value_range=options.value_range,
        background=options.background,
        drop_extras=options.drop_extras,
    )


def dataset(options: argparse.Namespace, batch_size: int, **settings: Any) -> gpuaug.Dataset:
    """I-JEPA's crops and masks, with a flip."""
    crop = gpuaug.RandomResizedCrop(options.size, scale=(0.3, 1.0))
    return gpuaug.Dataset(
        source(options),
        batch_size,
        transform=[to_rgb(options), crop, gpuaug.RandomHorizontalFlip(), gpuaug.Normalize()],
        masks=gpuaug.MultiBlockMask(options.patch_size),
        **loading(options),
        **settings,
    )


def loading(options: argparse.Namespace) -> dict[str, Any]:
    """The Dataset's keywords that say what to read, and where to put it."""
    names = "image", "encoding", "on_error", "device", "backend", "threads", "seed"
    given = {name: getattr(options, name) for name in names}
    return given | {"label": label(options), "rank": 0, "world_size": 1}


def for_command(message: str, command: str) -> str:
    """An error's message on one line, with Python's arguments spelt as the command's options.

    Only the spelling of arguments is matched, and never the sentence around them.
    """
    message = " ".join(message.splitlines())
    if command in _LOADING:
        message = message.replace(BEGIN_WITH, "Pass ")
    for argument, option, commands in _ARGUMENTS:
        if command in commands:
            message = re.sub(rf"(?<= ){argument}", option, message)
    left = [name for name in inspect.signature(gpuaug.Dataset).parameters if f" {name}=" in message]
    for name in left:
        if own := _KEYWORDS.get(name, {}).get(command):
            message += f" Here, {name}= is {own}."
        else:
            message += f" Only gpuaug.Dataset, in Python, takes {name}=."
    return message
