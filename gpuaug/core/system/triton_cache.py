"""Gives Triton a cache that it can write to, where its own is not one.

Triton loads every kernel and launcher from its cache, so it cannot run without one. A container
often has a read-only home, or a user without any.
"""

import logging
import os
import stat
import tempfile
from functools import cache
from pathlib import Path

from gpuaug.core.system.cache import folder as cache_folder

_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH

log = logging.getLogger("gpuaug")


def make_writable() -> None:
    """Move the cache for this whole process, if need be. Raises OSError if no folder will do."""
    import triton

    settings = triton.knobs.cache
    if settings.manager_class is None and not _is_writable(Path(settings.dir)):
        settings.dir = str(_replacement(Path(settings.dir)))


def _replacement(wanted: Path) -> Path:
    # What an image brings stays in use, through links. Those must not outlive the image.
    entries = tuple(wanted.absolute().glob("*")) if os.access(wanted, os.R_OK | os.X_OK) else ()
    lasting = cache_folder() / f"triton-{os.geteuid()}"
    if not entries and _is_private(lasting) and _is_writable(lasting):
        return lasting
    return Path(_temporary(wanted, entries).name)


@cache  # It also keeps the folder, until the process ends.
def _temporary(wanted: Path, entries: tuple[Path, ...]) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="gpuaug-triton-")
    for entry in entries:
        Path(folder.name, entry.name).symlink_to(entry)
    log.warning(
        "Cannot write to %s, so every run compiles the kernels that are not there. To keep them, "
        "set TRITON_CACHE_DIR to a folder that can be written.",
        wanted,
    )
    return folder


def _is_private(folder: Path) -> bool:
    """Make the folder, and tell whether it is this user's alone. Triton runs what it holds."""
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        own, around = folder.lstat(), folder.parent.stat()
    except OSError:
        return False
    replaceable = around.st_mode & _OTHERS_WRITE and not around.st_mode & stat.S_ISVTX
    return own.st_uid == os.geteuid() and not own.st_mode & _OTHERS_WRITE and not replaceable


@cache
def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"\0")  # An empty file fits on a full disk, and within a spent quota.
    except OSError:
        return False
    return True
