"""The unpacked copies of compressed local shards, which are checked, evicted and made again."""

import fcntl
import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from gpuaug.core.errors import Fault
from gpuaug.core.system.cache import KINDS, writing
from gpuaug.core.system.locks import lock
from gpuaug.core.system.lru import Lru
from gpuaug.sources.shards import compression
from gpuaug.sources.shards.base import Shard
from gpuaug.sources.storage import checksum
from gpuaug.sources.storage.cache import UNPACKED, BoundedCache

VERSION = 1

# An order thrashes once so many shards were unpacked anew, with so few samples for each unpacking.
_MAX_REPEATS = 8
_MIN_SAMPLES = 16
_KEPT_PER_REPEAT = 2  # Shards that stay open.

log = logging.getLogger("gpuaug")


class Copies:
    """Finds and makes a source's copies. One whose file is open is not evicted.

    So unpacking a shard first closes the others. A shard that has to be unpacked twice in a pass
    shows that the order reads more shards at once than fit, so each such repeat leaves more open.

    `name` is a shard's name in the cache, and `stamp` is as in the summary of its index.
    """

    def __init__(self, cache_dir: Path, cache_size: int | None, opened: Lru[Shard]) -> None:
        self._cache_dir = cache_dir
        self._cache = BoundedCache(cache_dir, cache_size)
        self._opened = opened
        self._unpacked: set[int] = set()  # The numbers of the shards, in this pass.
        self._repeats = 0

    def find(self, name: str, stamp: list[int]) -> BinaryIO | None:
        """The copy of the shard as it is now, if there is one and it is sound."""
        if found := _open_if_sound(_path(self._cache_dir, name), stamp):
            return found
        root = self._cache.root  # A cache that cannot be written may still have the copy.
        return None if root == self._cache_dir else _open_if_sound(_path(root, name), stamp)

    @contextmanager
    def make(
        self, name: str, stamp: list[int], packed: BinaryIO
    ) -> Iterator[tuple[BinaryIO, Fault | None]]:
        """The new copy, and what is wrong with the shard. Raises OSError if the disk is full."""
        while len(self._opened) > 1 + _KEPT_PER_REPEAT * self._repeats:
            self._opened.drop_oldest()
        unpackings = len(self._unpacked) + self._repeats
        thrashes = (
            self._repeats >= _MAX_REPEATS and self._opened.lookups < _MIN_SAMPLES * unpackings
        )
        if thrashes:
            _warn_of_excess(self._cache_dir)
        path = _path(self._cache.root, name)
        with self._cache.partial_copy(evict=not thrashes) as out:
            fault = compression.decompress(packed, out)
            out.finish()
            # Opened anew, since the lock on `out` is released for all of its duplicates.
            with _reopened(out.path, out.file) as plain:
                note = {"version": VERSION, "stamp": stamp, "checksum": checksum.compute(plain)}
                self._cache.publish(out, path.name)
                with writing(path.with_suffix(".sum"), cache_dir=self._cache.root) as file:
                    file.write(json.dumps(note).encode())
                yield plain, fault

    def note_unpacked(self, number: int) -> None:
        """Record that opening this shard took an unpacking."""
        self._repeats += number in self._unpacked
        self._unpacked.add(number)

    def end_pass(self) -> None:
        """Evict what is over the cache's size. Call it once the shards are closed."""
        self._unpacked = set()
        self._repeats = self._opened.lookups = 0
        self._cache.trim()


@cache
def _warn_of_excess(cache_dir: Path) -> None:
    log.warning(
        "This order reads more compressed shards at once than cache_size has room for, so their "
        "copies in %s exceed it until the epoch ends. Raise cache_size.",
        cache_dir,
    )


def _path(root: Path, name: str) -> Path:
    return root / KINDS["unpacked"].folder / f"{name}{UNPACKED}"


@contextmanager
def _reopened(path: Path, file: BinaryIO) -> Iterator[BinaryIO]:
    """The file opened anew and locked, or `file` itself if the cache has been deleted."""
    with ExitStack() as stack:
        with suppress(FileNotFoundError):
            file = stack.enter_context(path.open("rb", buffering=0))
            lock(file.fileno(), fcntl.LOCK_SH)
        yield file


def _open_if_sound(path: Path, stamp: list[int]) -> BinaryIO | None:
    """Open a copy if it matches its checksum. One that has none counts as missing."""
    with ExitStack() as stack, suppress(OSError, ValueError, LookupError, TypeError):
        plain = stack.enter_context(path.open("rb", buffering=0))
        lock(plain.fileno(), fcntl.LOCK_SH)
        note = json.loads(path.with_suffix(".sum").read_bytes())
        if note["version"] != VERSION or note["stamp"] != stamp:
            return None
        if checksum.matches(plain, note["checksum"]):
            checksum.mark_used(path)
            stack.pop_all()
            return plain
        path.unlink()
        log.warning(checksum.DAMAGED, path)
    return None
