"""Tells gpuaug's own files in a cache folder from any others, by their place and name."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpuaug.core.system.cache import remove_unused
from gpuaug.core.system.sharing import PARTIAL


class Kind(NamedTuple):
    about: str
    folder: str
    names: str  # A pattern for the paths within the folder.


class Stored(NamedTuple):
    used: int  # When, in nanoseconds.
    status: os.stat_result
    path: Path


_HASH = "[0-9a-f]{32}"
_IN_THE_MAKING = rf"\.(.+\.)?{_HASH}\{PARTIAL}"

KINDS = {
    "indexes": Kind("where samples lie in local shards", "indexes", rf"{_HASH}\.(index|lock)"),
    "unpacked": Kind("copies of compressed local shards", "unpacked", rf"{_HASH}\.(tar|sum)"),
    "remote": Kind(
        "remote shards' bytes and indexes",
        "remote/v1",
        rf"{_HASH}/(\d+-\d+(-[0-9a-f]{{16}})?\.piece|(scanned|listed)\.index|jpegs\.seek"
        rf"|\.?{_HASH}\{PARTIAL})",
    ),
    "seek": Kind("seek indexes of local JPEGs", "seek", rf"{_HASH}(\.seek|-[0-9a-f]+\.folder\d+)"),
    "code": Kind("compiled code", "gpuaug-native", r".+-[0-9a-f]{16}\.(code|lock)"),
    "triton": Kind("your compiled GPU kernels", f"triton-{os.geteuid()}", r"[\w-]{32,}/[^/]+"),
    "synthetic": Kind("synthetic shards", "synthetic", r"synthetic\w*-n\d+-c\d+-s.+-of-\d+\.tar"),
}


def files(cache_dir: Path, kind: str) -> Iterator[Stored]:
    """Those of one kind, finished or not. Links within the kind's folder are not followed."""
    ours = re.compile(f"{KINDS[kind].names}|{_IN_THE_MAKING}")
    top = cache_dir / KINDS[kind].folder
    for folder, _, names in os.walk(top):  # Unlike a glob, it passes over folders that vanish.
        within = Path(folder).relative_to(top)
        for name in names:
            if ours.fullmatch(str(within / name)):
                path = Path(folder, name)
                with suppress(FileNotFoundError):
                    status = path.lstat()
                    if stat.S_ISREG(status.st_mode):
                        yield Stored(max(status.st_atime_ns, status.st_mtime_ns), status, path)


def remove_abandoned(cache_dir: Path, kind: str) -> None:
    """Remove the files of one kind that killed processes were writing."""
    folder = cache_dir / KINDS[kind].folder
    with suppress(OSError):
        for name in os.listdir(folder):  # noqa: PTH208 (A Path for each index would be slow.)
            if name.endswith(PARTIAL) and re.fullmatch(_IN_THE_MAKING, name):
                remove_unused(folder / name)
