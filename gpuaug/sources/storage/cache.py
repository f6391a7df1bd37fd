"""The part of the cache that `cache_size` bounds: remote files, and unpacked copies of shards.

A file takes its room before it is written: it is made at full length, under a lock, and added to
a running total that all processes share. So the folders are walked only when the total says that
they are full. A file that is in use holds a shared lock, which goes when its process dies.
"""

import contextlib
import errno
import fcntl
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO

from gpuaug.core.system import cache, sharing
from gpuaug.core.system.cache import (
    KINDS,
    CachedFile,
    create_pinned,
    in_folder,
    open_to_lock,
    remove_unused,
    writable,
)
from gpuaug.core.system.locks import lock, release
from gpuaug.core.system.sharing import PARTIAL

PIECE = ".piece"  # A remote file's own bytes.
UNPACKED = ".tar"

_OVERHEAD = 8 << 10  # For a file's last block and its folder.
_LOW_WATER = 0.9  # A sweep frees the cache down to this share, so that sweeps are rare.
# Up to this share of the cache, indexes are evicted after shards' bytes. They are small and costly
# to make, and an epoch that is larger than the cache would otherwise flush them all.
_INDEX_SHARE = 1 / 3
_MAX_STEP = 16 << 20  # By which a file of unknown size takes room.
_POLL_SECONDS = 0.05
# Files that are under way may be waiting for each other's room. After this, they go over the size.
_DEADLOCK_SECONDS = 3.0


class NoRoom(OSError):
    pass


class PartialFile:
    """A file of the cache that is being written, front to back. It takes room as it needs it."""

    def __init__(
        self,
        path: Path,
        file: BinaryIO,
        room: int,
        grow: Callable[[int, int], int],
        check: Callable[[], None],
    ) -> None:
        """`grow` takes the file's present room and the room needed, and returns the new room."""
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

    def finish(self) -> int:
        """Cut the file to what was written, and return its size."""
        if self._room != self._end:
            self._room = self.file.truncate(self._end)
        return self._end


class BoundedCache:
    """Gives files room, and evicts the least recently used.

    Its folders may be deleted at any moment, which is like evicting all that they hold.
    """

    def __init__(self, cache_dir: Path, size: int | None) -> None:
        self._cache_dir = cache_dir
        self._size = size

    @cached_property
    def root(self) -> Path:
        """`cache_dir`, or a temporary folder if that cannot be written."""
        return writable(self._cache_dir, KINDS["remote"].folder)

    @cached_property
    def folder(self) -> Path:
        """The folder of the remote files."""
        return self.root / KINDS["remote"].folder

    @cached_property
    def size(self) -> int:
        """The bound in bytes. Its first use evicts what is over the bound."""
        self._trim(self._bound, fcntl.LOCK_EX)
        return self._bound

    @cached_property
    def _bound(self) -> int:
        """`cache_size`, or by default half of the room that the disk has for the cache."""
        if self._size is not None:
            return self._size
        disk = in_folder(self.folder, self.root, partial(shutil.disk_usage, self.folder))
        return (disk.free + sum(map(_cost, self._files()))) // 2

    def trim(self) -> None:
        """Evict what is over the size.

        It does not wait for the lock, whose holder the garbage collector may have interrupted.
        """
        with contextlib.suppress(OSError):
            if self.folder.exists():  # A cache that was deleted is not made again for this.
                self._trim(self._bound, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def partial(
        self,
        folder: Path,
        size: int,
        patience: float = 0,
        check: Callable[[], None] = lambda: None,
        beside: int = 0,
    ) -> AbstractContextManager[PartialFile]:
        """A file that is deleted unless it is published. Raises OSError if it has no room.

        For `patience` seconds, it waits for room that files in use are taking. `beside` is the size
        of a file that the caller keeps in use meanwhile.
        """
        overdue = False

        @contextmanager
        def room(more: int, had: int) -> Iterator[None]:
            nonlocal overdue
            if beside + had + more > self.size:
                raise self._no_room()
            under_way = patience > 0 and beside + had > 0
            deadline = time.monotonic() + (_DEADLOCK_SECONDS if under_way else patience)
            while True:
                with self._ledger() as ledger:
                    total = self._make_room(ledger, more, count_copies_in_use=False)
                    if total + more <= self.size or overdue:
                        _note(ledger, total + more)
                        yield
                        return
                if time.monotonic() < deadline:
                    time.sleep(_POLL_SECONDS)
                    check()
                elif under_way:
                    overdue = True
                else:
                    raise self._no_room()

        return self._partial(folder, size, room, check, largest=self.size - beside - _OVERHEAD)

    def partial_copy(self, evict: bool) -> AbstractContextManager[PartialFile]:
        """As `partial`, for a local shard's unpacked copy, which goes over the size if it must."""

        @contextmanager
        def room(more: int, had: int) -> Iterator[None]:
            nonlocal evict
            size = self.size
            with self._ledger() as ledger:
                total = self._make_room(ledger, more) if evict else _noted(ledger, size)
                evict = evict and total + more <= size  # Else all that is left is in use.
                _note(ledger, total + more)
                yield

        return self._partial(self.root / KINDS["unpacked"].folder, 0, room, lambda: None)

    def publish(self, file: PartialFile, name: str) -> None:
        """Give a file its final name, under the lock, or a sweep could miss it under both names.

        If the cache was deleted meanwhile, the file can still be read for as long as it is open.
        """
        file.finish()
        with self._ledger(), contextlib.suppress(FileNotFoundError):
            file.path.replace(file.path.with_name(name))

    def lock(self, folder: Path) -> Path:
        """A lock file for work on a shard's folder. They are few and empty, and stay."""
        return self.folder / f"{folder.name[:3]}.lock"

    @contextmanager
    def _partial(
        self,
        folder: Path,
        size: int,
        room: Callable[[int, int], AbstractContextManager[None]],
        check: Callable[[], None],
        largest: int = 1 << 63,
    ) -> Iterator[PartialFile]:
        """A new file. `room(more, had)` reserves bytes, and runs its block under the lock."""
        path = folder / f".{uuid.uuid4().hex}{PARTIAL}"
        with ExitStack() as stack:
            stack.callback(path.unlink, missing_ok=True)
            with room(size + _OVERHEAD, 0):
                # Seek files are filled in by all who share the cache.
                file = create_pinned(path, self.root, buffering=0, others_write=True)
                stack.enter_context(_released(file))
                file.truncate(size)

            def grow(had: int, needed: int) -> int:
                step = min(max(self.size // 64, had // 8), _MAX_STEP)
                wanted = max(needed, min(had + step, largest))
                with room(wanted - had, had + _OVERHEAD):
                    return file.truncate(wanted)

            yield PartialFile(path, file, size, grow, check)

    def _no_room(self) -> NoRoom:
        return NoRoom(errno.ENOSPC, f"there is no room within a cache_size of {self.size:,} bytes")

    @contextmanager
    def _ledger(self, how: int = fcntl.LOCK_EX) -> Iterator[int]:
        """The locked descriptor of the file that holds the running total."""
        opened = partial(sharing.opener, self.folder / "total", os.O_RDWR | os.O_CREAT)
        ledger = in_folder(self.folder, self.root, opened)
        try:
            if not lock(ledger, how):
                raise BlockingIOError
            yield ledger
        finally:
            lock(ledger, fcntl.LOCK_UN)  # A forked child may have a copy of the descriptor.
            os.close(ledger)

    def _trim(self, size: int, how: int) -> None:
        with contextlib.suppress(OSError), self._ledger(how) as ledger:
            _note(ledger, self._sweep(size, size))

    def _make_room(self, ledger: int, more: int, count_copies_in_use: bool = True) -> int:
        """Evict if `more` bytes would not fit. Returns the total."""
        size = self.size
        total = _noted(ledger, size)
        if total + more <= size:
            return total
        return self._sweep(size, min(size - more, int(size * _LOW_WATER)), count_copies_in_use)

    def _sweep(self, size: int, goal: int, count_copies_in_use: bool = True) -> int:
        """Remove what dead processes left, then the least recently used. Returns the total.

        A download passes `count_copies_in_use=False`, which leaves the open copies of local shards
        out of the total. Those may stay open for a whole epoch, and it cannot wait so long.
        """
        files = [f for f in self._files() if not (f.path.suffix == PARTIAL and remove(f.path))]
        if not count_copies_in_use:
            files = [file for file in files if not _is_copy_in_use(file.path)]
        total = sum(map(_cost, files))
        indexes = 0
        spared = set()
        for file in sorted(files, key=lambda file: -file.used):
            if file.path.suffix not in (PIECE, UNPACKED, PARTIAL):
                indexes += _cost(file)
                if indexes <= size * _INDEX_SHARE:
                    spared.add(file.path)
        for file in sorted(files, key=lambda file: (file.path in spared, file.used)):
            if total > goal and remove(file.path):
                total -= _cost(file)
        return total

    def _files(self) -> Iterator[CachedFile]:
        yield from cache.files(self.root, "remote")
        for file in cache.files(self.root, "unpacked"):
            if file.path.suffix in (UNPACKED, PARTIAL):  # A copy's checksum goes with the copy.
                yield file


def pinned(path: str) -> AbstractContextManager[BinaryIO]:
    """An open file, which is not evicted meanwhile."""
    file = Path(path).open("rb", buffering=0)  # noqa: SIM115
    lock(file.fileno(), fcntl.LOCK_SH)
    return _released(file)


def discard(folder: Path) -> None:
    """Remove a shard's files, unless its bytes are in use."""
    with contextlib.suppress(FileNotFoundError):
        for path in sorted(folder.iterdir(), key=lambda path: path.suffix != PIECE):
            if not remove(path):
                break


def remove(path: Path) -> bool:
    """Remove a file unless it is in use, and with it what has no use without it."""
    if not remove_unused(path):
        return False
    with contextlib.suppress(OSError):
        if path.suffix == UNPACKED:
            path.with_suffix(".sum").unlink()
        elif path.parent.parent.match(KINDS["remote"].folder):
            path.parent.rmdir()
    return True


@contextmanager
def _released(file: BinaryIO) -> Iterator[BinaryIO]:
    opener = os.getpid()
    with file:
        try:
            yield file
        finally:
            if os.getpid() == opener:
                release(file)


def _is_copy_in_use(path: Path) -> bool:
    if path.parent.name != KINDS["unpacked"].folder:
        return False
    with contextlib.suppress(OSError), open_to_lock(path) as file:
        return not lock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
    return False


def _cost(file: CachedFile) -> int:
    return file.status.st_size + _OVERHEAD


def _noted(ledger: int, size: int) -> int:
    """The running total. A new ledger counts as full, so that a sweep finds the true total."""
    noted = os.pread(ledger, 8, 0)
    return int.from_bytes(noted, "little") if len(noted) == 8 else size


def _note(ledger: int, total: int) -> None:
    os.pwrite(ledger, total.to_bytes(8, "little"), 0)
