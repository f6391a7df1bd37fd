"""The folder for what can be made again: indexes, copies of shards, code and demo data."""

import hashlib
import logging
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import BinaryIO

from gpuaug.core.errors import SettingsError

log = logging.getLogger("gpuaug")


def folder(chosen: str | os.PathLike[str] | None = None) -> Path:
    """`chosen`, else $GPUAUG_CACHE_DIR, else gpuaug's folder in the user's cache."""
    if not isinstance(chosen, str | os.PathLike | None):
        raise SettingsError(f"cache_dir must be a path, not {chosen!r}.")
    chosen = chosen or os.environ.get("GPUAUG_CACHE_DIR")
    base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    # Unlike Path.expanduser, this does not raise for a user without a home.
    return Path(os.path.expanduser(chosen or f"{base}/gpuaug")).absolute()  # noqa: PTH111


def name_for(path: str | os.PathLike[str]) -> str:
    """The name in the cache of a shard or a folder, the same through every link to it."""
    return hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:32]


def writable(cache_dir: Path, part: str) -> Path:
    """`cache_dir` if its subfolder `part` can be written, and else a temporary cache."""
    try:
        (cache_dir / part).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_dir / part).close()
    except OSError as error:
        cache_dir = Path(_temporary(cache_dir, error.strerror).name)
        (cache_dir / part).mkdir(parents=True, exist_ok=True)
    return cache_dir


@cache
def _temporary(wanted: Path, reason: str) -> tempfile.TemporaryDirectory[str]:
    log.warning("Cannot write to %s (%s), so every run scans the shards anew.", wanted, reason)
    return tempfile.TemporaryDirectory(prefix="gpuaug-")


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that other processes see whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
