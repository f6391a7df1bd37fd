"""Finds the shards that a path, brace pattern, glob or folder names."""

import glob
import logging
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gpuaug.errors import SettingsError
from gpuaug.record import IMAGE_EXTENSIONS, kind
from gpuaug.sources import compression

_SHARD_NAME = re.compile(r"\.(tar(\.(gz|bz2|xz|zst|zstd))?|tgz|tbz2?|txz|tzst)$", re.IGNORECASE)
_LEFTOVER_NAME = re.compile(r"\.(tar|tgz)[.~]", re.IGNORECASE)  # As a.tar.part or a.tar.1.
_URL = re.compile(r"(pipe:|[a-z][a-z0-9+]+://)", re.IGNORECASE)

log = logging.getLogger("gpuaug")


def find_shards(names: Sequence[Any]) -> list[Path]:
    if not names:
        raise SettingsError("The list of shards is empty.")
    return [path.absolute() for name in names for path in _expand(name)]


def _expand(given: Any) -> list[Path]:
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        found = "nothing" if isinstance(given, str) else type(given)
        raise SettingsError(
            f"A shard is named by a path, not by {found}. "
            "For images in memory, pass gpuaug.InMemory(images)."
        )
    name = os.path.expanduser(os.fspath(given))  # noqa: PTH111
    if url := _URL.match(name):
        raise SettingsError(f"Only local shards can be read, not {url[0]} ones.")
    if os.path.exists(name) or not re.search(r"\{|::", name):  # noqa: PTH110
        return _match(name)

    from webdataset.shardlists import expand_urls

    try:
        parts = expand_urls(name)
    except (ValueError, AssertionError) as error:
        raise SettingsError(f"{name}: the pattern cannot be expanded ({error}).") from None
    return [path for part in parts for path in _match(part)]


def _match(name: str) -> list[Path]:
    path = Path(name)
    try:
        if path.is_dir():
            return _in_folder(path)
        if path.is_file():
            return [path]
        if path.exists():
            raise SettingsError(f"{name}: not a regular file. Save the stream to a file first.")
        if not re.search(r"[*?[]", name):
            raise SettingsError(f"{name}: no such file or folder.")
        matches = _sorted(map(Path, glob.glob(name, recursive=True)))  # noqa: PTH207
        # "train-*" also matches the checksums and statistics that lie beside shards.
        shards = [match for match in matches if _is_shard(match)]
        if not matches:
            raise SettingsError(f"{name}: no file matches this pattern.")
        return shards or [shard for match in matches for shard in _match(str(match))]
    except OSError as error:
        raise SettingsError(f"{error.filename or name}: {error.strerror}.") from None


def _in_folder(folder: Path) -> list[Path]:
    shards = _sorted(path for path in folder.iterdir() if path.name[0] != "." and _is_shard(path))
    if not shards:
        raise SettingsError(
            f"{folder}: this folder holds no tar shards. For shards in folders below it, "
            f"pass '{folder}/**/*.tar'. For image files, pass gpuaug.ImageFolder(folder) or run "
            "gpuaug pack."
        )
    return shards


def _is_shard(path: Path) -> bool:
    """By its name, so that a broken shard is reported, or else by its content."""
    if _SHARD_NAME.search(path.name):
        return not path.is_dir()
    if kind(path.name.lower()) in IMAGE_EXTENSIONS or not path.is_file():
        return False
    with path.open("rb") as file:
        if compression.head(file)[257:262] != b"ustar":
            return False
    if _LEFTOVER_NAME.search(path.name):
        log.warning("%s is left out, as a copy or an unfinished download.", path)
        return False
    return True


def _sorted(paths: Iterable[Path]) -> list[Path]:
    """With numbers in order, as a brace pattern gives them: 2 before 10."""

    def natural(path: Path) -> tuple[list[Any], Path]:
        parts = re.split(r"(\d+)", str(path))
        return [int(part) if i % 2 else part for i, part in enumerate(parts)], path

    return sorted(paths, key=natural)
