"""Rewords the library's advice, which names Python keywords, as a command's own options."""

import inspect
import re

import gpuaug

_LOADING = "inspect", "preview", "bench"
_BEGIN = r"Begin the transform with gpuaug\."
# The keyword as a pattern, the option, and the commands that have it. Earlier rows go first.
_OPTIONS = [
    (r'on_error="skip"', "--on-error skip", ("preview", "bench", "index", "pack")),
    (r'decode_on="(\w+)"', r"--decode-on \1", ("bench",)),
    (r"allow_pipe=True", "--allow-pipe", _LOADING),
    (r'encoding="([^"]+)"', r"--encoding \1", _LOADING),
    (rf"{_BEGIN}ToRGB\(value_range=\(black, white\)\)", "Pass --value-range LOW HIGH", _LOADING),
    (r"or with \((\d+), (\d+)\) to", r"or --value-range \1 \2 to", _LOADING),
    (rf"{_BEGIN}ToRGB\(background=(\d+)\)", r"Pass --background \1", _LOADING),
    (rf"{_BEGIN}ToRGB\(drop_extras=True\)", "Pass --drop-extras", _LOADING),
    (r"ToRGB\(drop_extras=True\)", "--drop-extras", _LOADING),
    (r"image= \(False for none\)", "--image EXT (none if there is no image)", ("inspect",)),
    (r'image="([^"]+)"', r"--image \1", (*_LOADING, "index")),
    (r"image=( \(False for none\))?(?!\w)", "--image EXT", (*_LOADING, "index")),
    (r"label=None", "--label none", _LOADING),
    (r'label="([^"]+)"', r"--label \1", _LOADING),
    (r"(?<!function as )label=(?!\w)", "--label", _LOADING),
    (r"classes=\[\]", "--label none", ("pack",)),
    (r"classes=(?!\w)", "--classes FILE", ("pack",)),
]


def for_command(message: str, command: str) -> str:
    """On one line. It says so if a keyword remains, for which the command has no option."""
    message = " ".join(message.splitlines())
    for keyword, option, commands in _OPTIONS:
        if command in commands:
            message = re.sub(rf"(?<= ){keyword}", option, message)
    keywords = inspect.signature(gpuaug.Dataset).parameters
    if left := [f"{name}=" for name in keywords if f" {name}=" in message]:
        return f"{message} Only gpuaug.Dataset, in Python, takes {' and '.join(left)}."
    return message
