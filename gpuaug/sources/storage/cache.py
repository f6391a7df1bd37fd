"""The part of the cache that holds remote files, whose size all processes keep to together.

A file takes its room before it is written: it is made at full length, under a lock, and added to
a running total. So the folder is never over its size, and is walked only when the total says that
it is full. A file that is in use holds a shared lock, which goes when its process dies.
"""

import contextlib
import errno
import fcntl
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from gpuaug.core.cache import writable
from gpuaug.core.locks import release

VERSION = 1
PIECE = ".piece"  # A remote file's own bytes. All other files are indexes of them.

_PARTIAL = ".partial"
_OVERHEAD = 8 << 10  # For a file's last block and its folder.
_LOW_WATER = 0.9  # A sweep frees the cache down to this share, so that sweeps are rare.
# Up to this share of the cache, indexes are evicted after pieces. They are small and costly to
# make, and an epoch that is larger than the cache would otherwise flush them all.
_INDEX_SHARE = 1 / 3
_MAX_STEP = 16 << 20  # By which a file of unknown size takes room.
_POLL_SECONDS = 0.05


class NoRoom(OSError):
    pass


class _File(NamedTuple):
    used: int  # When, in nanoseconds.
    cost: int  # In bytes.
    path: Path


class RemoteCache:
    def __init__(self, cache_dir: Path, size: int | None) -> None:
        self._cache_dir = cache_dir
        self._size = size

    @cached_property
    def folder(self) -> Path:
        return writable(self._cache_dir, f"remote/v{VERSION}") / f"remote/v{VERSION}"

    @cached_property
    def size(self) -> int:
        """By default, half of the room that the disk has for it."""
        size = self._size
        if size is None:
            used = sum(file.cost for file in self._files())
            size = (shutil.disk_usage(self.folder).free + used) // 2
        with contextlib.suppress(OSError), self._ledger() as ledger:
            _note(ledger, self._sweep(size, size))
        return size

    @contextmanager
    def partial(
        self, folder: Path, size: int, patience: float = 0, check: Callable[[], None] = lambda: None
    ) -> Iterator["PartialFile"]:
        """A file that is deleted unless it is published. Raises OSError if it has no room.

        For `patience` seconds, it waits for room that files in use are taking.
        """
        path = folder / f"{uuid.uuid4().hex}{_PARTIAL}"
        with contextlib.ExitStack() as stack:
            stack.callback(path.unlink, missing_ok=True)
            with self._room(size + _OVERHEAD, 0, patience, check):
                folder.mkdir(parents=True, exist_ok=True)
                file = stack.enter_context(pinned(path, "x+b"))
                file.truncate(size)

            def grow(room: int, needed: int) -> int:
                more = max(needed - room, min(self.size // 64, _MAX_STEP))
                with self._room(more, room, patience, check):
                    return file.truncate(room + more)

            yield PartialFile(path, file, size, grow, check)

    def lock(self, folder: Path) -> Path:
        """A lock file for work on a shard's folder. They are few and empty, and stay."""
        return self.folder / f"{folder.name[:3]}.lock"

    @contextmanager
    def _room(
        self, more: int, had: int, patience: float, check: Callable[[], None]
    ) -> Iterator[None]:
        """Take `more` bytes for a file that `had` some. The block runs under the lock."""
        size = self.size
        deadline = time.monotonic() + patience
        while had + more <= size:
            with self._ledger() as ledger:
                noted = os.pread(ledger, 8, 0)
                total = int.from_bytes(noted, "little") if len(noted) == 8 else size
                if total + more > size:
                    total = self._sweep(size, min(size - more, int(size * _LOW_WATER)))
                if total + more <= size:
                    _note(ledger, total + more)
                    yield
                    return
            if time.monotonic() >= deadline:
                break
            time.sleep(_POLL_SECONDS)
            check()
        raise NoRoom(errno.ENOSPC, f"there is no room within a cache_size of {size:,} bytes")

    @contextmanager
    def _ledger(self) -> Iterator[int]:
        """The locked descriptor of the file that holds the running total."""
        self.folder.mkdir(parents=True, exist_ok=True)
        ledger = os.open(self.folder / "total", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            _lock(ledger, fcntl.LOCK_EX)
            yield ledger
        finally:
            _lock(ledger, fcntl.LOCK_UN)  # A forked child may have a copy of the descriptor.
            os.close(ledger)

    def _sweep(self, size: int, goal: int) -> int:
        """Remove what dead processes left, then the least recently used. Returns the total."""
        files = [f for f in self._files() if not (f.path.suffix == _PARTIAL and _remove(f.path))]
        total = sum(file.cost for file in files)
        indexes = 0
        spared = set()
        for file in sorted(files, reverse=True):
            if file.path.suffix not in (PIECE, _PARTIAL):
                indexes += file.cost
                if indexes <= size * _INDEX_SHARE:
                    spared.add(file)
        for file in sorted(files, key=lambda file: (file in spared, file.used)):
            if total > goal and _remove(file.path):
                total -= file.cost
        return total

    def _files(self) -> Iterator[_File]:
        for path in self.folder.glob("*/*"):
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                yield _File(status.st_mtime_ns, status.st_size + _OVERHEAD, path)

    def publish(self, partial: "PartialFile", name: str) -> Path:
        """Under the lock, or a sweep could miss the file under both of its names."""
        partial.file.truncate(partial.tell())
        with self._ledger():
            return partial.path.replace(partial.path.with_name(name))


class PartialFile:
    """Is written from front to back, and takes more room as it needs it."""

    def __init__(
        self,
        path: Path,
        file: BinaryIO,
        room: int,
        grow: Callable[[int, int], int],
        check: Callable[[], None],
    ) -> None:
        self.path = path
        self.file = file
        self._room = room
        self._grow = grow
        self._check = check
        self._end = 0

    def write(self, data: bytes) -> None:
        self._check()
        if self._end + len(data) > self._room:
            self._room = self._grow(self._room, self._end + len(data))
        left = memoryview(data)
        while left:
            done = os.pwrite(self.file.fileno(), left, self._end)
            left = left[done:]
            self._end += done

    def tell(self) -> int:
        return self._end

    def truncate(self, end: int) -> None:
        self._end = end


@contextmanager
def pinned(path: Path, mode: Literal["rb", "x+b"]) -> Iterator[BinaryIO]:
    """An open file, which is not removed meanwhile."""
    opener = os.getpid()
    with path.open(mode, buffering=0) as file:
        _lock(file.fileno(), fcntl.LOCK_SH)
        try:
            yield file
        finally:
            if os.getpid() == opener:
                release(file)


def discard(folder: Path) -> None:
    """Remove a shard's files, unless its bytes are in use."""
    files = sorted(folder.glob("*"), key=lambda path: path.suffix != PIECE)
    for path in files:
        if not _remove(path):
            break


def _lock(descriptor: int, how: int) -> bool:
    try:
        fcntl.flock(descriptor, how)
    except BlockingIOError:
        return False
    except OSError:  # Some network file systems have no locks.
        pass
    return True


def _note(ledger: int, total: int) -> None:
    os.pwrite(ledger, total.to_bytes(8, "little"), 0)


def _remove(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            if not _lock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB):
                return False
            path.unlink()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    with contextlib.suppress(OSError):
        path.parent.rmdir()
    return True
