"""Decides who else may use what gpuaug makes in its cache: those with whom the cache is shared.

A folder is shared with those who may write to it. That they may read it tells nothing, since
`mkdir` allows that by default. To share a folder for reading only, its owner sets the sticky bit.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

_PARTS = "indexes", "unpacked", "remote", "seek", "gpuaug-native", "synthetic"


def make_folder(folder: Path, cache_dir: Path) -> None:
    """Make a folder within a cache. If `cache_dir` is missing too, it is made private."""
    if folder.is_dir():
        return
    make_folder(folder.parent, cache_dir)
    try:
        folder.mkdir(stat.S_IRWXU)
    except FileExistsError:  # Another process was quicker.
        return
    if cache_dir in folder.parents and (shared := _shared(folder.parent)):
        with suppress(PermissionError):  # Some file systems have no modes.
            folder.chmod(stat.S_IMODE(folder.stat().st_mode) | shared)


def opener(path: str | Path, flags: int, *, others_write: bool = True) -> int:
    """As `os.open`. A file that it makes is shared as its folder is, whatever the umask."""
    if not flags & os.O_EXCL:
        try:
            return os.open(path, flags & ~os.O_CREAT)
        except FileNotFoundError:
            if not flags & os.O_CREAT:
                raise
    shared = _shared(Path(path).parent) & (0o066 if others_write else 0o044)
    descriptor = os.open(path, flags, 0o600)
    if shared:
        with suppress(OSError):  # Another user was quicker, or the file system has no modes.
            os.fchmod(descriptor, 0o600 | shared)
    return descriptor


def protect(cache_dir: Path) -> None:
    """Close gpuaug's folders in a cache to those with whom it is not shared."""
    for part in _PARTS:
        folder = cache_dir / part
        with suppress(OSError):  # It is missing, or cannot be changed.
            status = folder.lstat()
            if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid():
                unwanted = 0o077 & ~(_shared(cache_dir) | _shared(folder))
                if status.st_mode & unwanted:
                    folder.chmod(stat.S_IMODE(status.st_mode) & ~unwanted)


def _shared(folder: Path) -> int:
    """The bits of its mode that it passes on."""
    mode = folder.stat().st_mode
    if mode & stat.S_ISVTX:
        return mode & (stat.S_ISVTX | 0o077)
    if mode & stat.S_IWOTH:
        return mode & 0o077
    return mode & stat.S_IRWXG if mode & stat.S_IWGRP else 0
