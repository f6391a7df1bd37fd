"""Decides who else may use what gpuaug makes in its cache: those with whom the cache is shared.

A folder is shared with those who may write to it. That they may read it tells nothing, since
`mkdir` allows that by default. To share a folder for reading only, its owner sets the sticky bit.

A shared file or folder gets its mode before it gets its name. A folder's mode decides the modes of
what is made in it, so a thread that saw it while it was still private would make private files.
"""

import os
import stat
import uuid
from contextlib import suppress
from pathlib import Path

PARTIAL = ".partial"  # Ends the name of a file that is being written.

_PARTS = "indexes", "unpacked", "remote", "seek", "gpuaug-native", "synthetic"


def draft_of(path: Path) -> Path:
    """A unique, hidden name beside `path`, under which to prepare it."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex}{PARTIAL}")


def make_folder(folder: Path, cache_dir: Path) -> None:
    """Make a folder within a cache. If `cache_dir` is missing too, it is made private.

    This may replace an empty folder that another process has just made. To that process it is as
    if the folder had been deleted, which `cache.in_folder` copes with.
    """
    if folder.is_dir():
        return
    make_folder(folder.parent, cache_dir)
    shared = _shared(folder.parent) if cache_dir in folder.parents else 0
    if not shared:
        with suppress(FileExistsError):  # Another process was quicker.
            folder.mkdir(stat.S_IRWXU)
        return
    draft = draft_of(folder)
    draft.mkdir(stat.S_IRWXU)
    try:
        with suppress(PermissionError):  # Some file systems have no modes.
            draft.chmod(stat.S_IMODE(draft.stat().st_mode) | shared)
        if not folder.exists():
            draft.rename(folder)
    except OSError:
        if not folder.exists():  # Else another process was quicker.
            raise
    finally:
        with suppress(FileNotFoundError):
            draft.rmdir()


def opener(path: str | Path, flags: int, *, others_write: bool = True) -> int:
    """As `os.open`. A file that it makes is shared as its folder is, whatever the umask.

    O_EXCL is for drafts, whose names no other process knows.
    """
    if not flags & os.O_EXCL:
        try:
            return os.open(path, flags & ~os.O_CREAT)
        except FileNotFoundError:
            if not flags & os.O_CREAT:
                raise
    shared = _shared(Path(path).parent) & (0o066 if others_write else 0o044)
    if shared and not flags & os.O_EXCL:
        draft = draft_of(Path(path))
        os.close(opener(draft, flags | os.O_EXCL, others_write=others_write))
        with suppress(OSError):  # Another process was quicker, or there are no hard links here.
            os.link(draft, path)
        draft.unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            return os.open(path, flags & ~os.O_CREAT)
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
