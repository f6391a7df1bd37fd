"""The folder for what can be made again: indexes, copies of shards, code and demo data."""

import fcntl
import hashlib
import logging
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

from gpuaug.core.errors import SettingsError
from gpuaug.core.system import sharing
from gpuaug.core.system.locks import lock
from gpuaug.core.system.sharing import PARTIAL

T = TypeVar("T")

_ATTEMPTS = 20  # At making a file in a folder that another process is deleting.

log = logging.getLogger("gpuaug")


class Kind(NamedTuple):
    """One kind of gpuaug's own files, which are told from any others by their place and name."""

    about: str
    folder: str
    names: str  # A pattern for the paths within the folder.


class CachedFile(NamedTuple):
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
    "sizes": Kind("photos' sizes, for buckets", "sizes", rf"{_HASH}\.(sizes|lock)"),
    "code": Kind("compiled code", "gpuaug-native", r".+-[0-9a-f]{16}\.(code|lock)"),
    "triton": Kind("your compiled GPU kernels", f"triton-{os.geteuid()}", r"[\w-]{32,}/[^/]+"),
    "synthetic": Kind("synthetic shards", "synthetic", r"synthetic\w*-n\d+-c\d+-s.+-of-\d+\.tar"),
}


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
    """Open a file, for writing if possible, without which NFS gives no exclusive lock."""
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


def files(cache_dir: Path, kind: str) -> Iterator[CachedFile]:
    """The files of one kind, finished or not. Links within the kind's folder are not followed."""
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
                        yield CachedFile(max(status.st_atime_ns, status.st_mtime_ns), status, path)


def remove_abandoned(cache_dir: Path, kind: str) -> None:
    """Remove the files of one kind that killed processes were writing."""
    folder = cache_dir / KINDS[kind].folder
    with suppress(OSError):
        for name in os.listdir(folder):  # noqa: PTH208 (A Path for each index would be slow.)
            if name.endswith(PARTIAL) and re.fullmatch(_IN_THE_MAKING, name):
                remove_unused(folder / name)
