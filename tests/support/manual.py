"""Reads the manual's code blocks, and runs them as a user would."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from gpuaug.cli import main
from tests.support.shards import picture

CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    code: str


def blocks(text):
    return [Block(*found) for found in CODE_BLOCK.findall(text)]


def run(block, names):
    """Python runs with `names` as its globals. Each line of a shell block is a gpuaug command."""
    if block.language == "python":
        exec(block.code, names)
        return
    for line in block.code.splitlines():
        program, *arguments = shlex.split(line, comments=True)
        assert program == "gpuaug", line
        assert main(arguments) == 0, line


def write_image_folder():
    """The manual's imagenet/train, in the working folder: one batch of 64 in two classes."""
    for number in range(64):
        folder = Path(f"imagenet/train/{number % 2}")
        folder.mkdir(parents=True, exist_ok=True)
        picture(number).save(folder / f"{number}.JPEG")
