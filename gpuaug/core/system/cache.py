"""The folder for what can be made again: indexes, copies of shards, code and demo data."""

import fcntl
import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO, TypeVar

from gpuaug.core.errors import SettingsError
from gpuaug.core.system import sharing
from gpuaug.core.system.locks import lock

T = TypeVar("T")

_ATTEMPTS = 20  # At making a file in a folder that another process is deleting.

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
    inner = cache_dir / part
    try:
        in_folder(inner, cache_dir, partial(tempfile.TemporaryFile, dir=inner)).close()
    except OSError as error:
        cache_dir = Path(_temporary(cache_dir, error.strerror).name)
        sharing.make_folder(cache_dir / part, cache_dir)
    return cache_dir


@cache
def _temporary(wanted: Path, reason: str) -> tempfile.TemporaryDirectory[str]:
    log.warning("Cannot write to %s (%s), so every run scans the shards anew.", wanted, reason)
    return tempfile.TemporaryDirectory(prefix="gpuaug-")


def in_folder(folder: Path, cache_dir: Path | None, action: Callable[[], T]) -> T:
    """Do what needs a folder, which is made if it is missing or is deleted meanwhile.

    `cache_dir` is the cache that it is in. Outside a cache, the umask decides who may use it.
    """
    for _ in range(_ATTEMPTS):
        with suppress(FileNotFoundError):
            return action()
        with suppress(FileNotFoundError, FileExistsError):
            if cache_dir is None:
                folder.mkdir(parents=True, exist_ok=True)
            else:
                sharing.make_folder(folder, cache_dir)
    return action()


def create_pinned(
    path: Path, cache_dir: Path | None, *, buffering: int = -1, others_write: bool = False
) -> BinaryIO:
    """A new file, which `remove_unused` spares while it is open."""
    opener = None if cache_dir is None else partial(sharing.opener, others_write=others_write)

    def create() -> BinaryIO:
        return open(path, "x+b", buffering, opener=opener)

    while True:
        file = in_folder(path.parent, cache_dir, create)
        lock(file.fileno(), fcntl.LOCK_SH)
        if path.exists():  # Else it was taken for a killed process's, before it had its lock.
            return file
        file.close()


def open_to_lock(path: Path) -> BinaryIO:
    """NFS gives an exclusive lock only on a file that is open for writing."""
    return path.open("r+b") if os.access(path, os.W_OK) else path.open("rb")


def remove_unused(path: Path) -> bool:
    """Remove a file, unless a process has a lock on it. Returns whether it is gone."""
    try:
        with open_to_lock(path) as file:
            if not lock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB):
                return False
            path.unlink()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True


@contextmanager
def writing(path: Path, *, cache_dir: Path | None = None) -> Iterator[BinaryIO]:
    """Write a file that other processes see whole or not at all, even if its folder is deleted.

    `cache_dir` is the cache that it is in. Outside a cache, the umask decides who may read it.
    """
    draft = sharing.draft_of(path)
    try:
        with create_pinned(draft, cache_dir) as file:
            yield file
            file.flush()
            try:
                draft.replace(path)
            except FileNotFoundError:
                file.seek(0)
                with writing(path, cache_dir=cache_dir) as again:
                    shutil.copyfileobj(file, again)
    finally:
        draft.unlink(missing_ok=True)
