"""The unpacked copies of compressed local shards, which are checked, evicted and made again."""

import fcntl
import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from gpuaug.core.errors import Fault
from gpuaug.core.system.cache import writing
from gpuaug.core.system.locks import lock
from gpuaug.sources.shards import compression
from gpuaug.sources.storage import checksum, contents
from gpuaug.sources.storage.cache import UNPACKED, RemoteCache

VERSION = 1

log = logging.getLogger("gpuaug")


class Copies:
    """A copy is not evicted while its file, or a duplicate of the descriptor, is open.

    `name` is a shard's name in the cache, and `stamp` is as in the summary of its index.
    """

    def __init__(self, cache_dir: Path, cache_size: int | None = None) -> None:
        self._cache_dir = cache_dir
        self.cache = RemoteCache(cache_dir, cache_size)
        self.evicting = True
        self.made = 0  # How many times a shard has been unpacked.
        self._is_tidy = False

    def __getstate__(self) -> dict[str, Any]:
        """`gpuaug index` sends a copy with each shard, and tidying lists the whole cache."""
        return vars(self) | {"_is_tidy": True}

    def tidy(self) -> None:
        """Remove what killed processes left. Only the first call does any work."""
        if not self._is_tidy:
            self._is_tidy = True
            for kind in "indexes", "unpacked", "code", "synthetic":
                contents.remove_abandoned(self._cache_dir, kind)

    def find(self, name: str, stamp: list[int]) -> BinaryIO | None:
        """The copy of the shard as it is now, if there is one and it is sound."""
        if found := _open_if_sound(_path(self._cache_dir, name), stamp):
            return found
        root = self.cache.root  # A cache that cannot be written may still have the copy.
        return None if root == self._cache_dir else _open_if_sound(_path(root, name), stamp)

    @contextmanager
    def make(
        self, name: str, stamp: list[int], packed: BinaryIO
    ) -> Iterator[tuple[BinaryIO, Fault | None]]:
        """The new copy, and what is wrong with the shard. Raises OSError if the disk is full."""
        self.made += 1
        path = _path(self.cache.root, name)
        with self.cache.partial_copy(self.evicting) as out:
            fault = compression.decompress(packed, out)
            out.finish()
            # Opened anew, since the lock on `out` is released for all of its duplicates.
            with _reopened(out.path, out.file) as plain:
                note = {"version": VERSION, "stamp": stamp, "checksum": checksum.compute(plain)}
                self.cache.publish(out, path.name)
                with writing(path.with_suffix(".sum"), cache_dir=self.cache.root) as file:
                    file.write(json.dumps(note).encode())
                yield plain, fault


def _path(root: Path, name: str) -> Path:
    return root / contents.KINDS["unpacked"].folder / f"{name}{UNPACKED}"


@contextmanager
def _reopened(path: Path, file: BinaryIO) -> Iterator[BinaryIO]:
    """`file` itself if the cache has been deleted, and it no longer has a path."""
    with ExitStack() as stack:
        with suppress(FileNotFoundError):
            file = stack.enter_context(path.open("rb", buffering=0))
            lock(file.fileno(), fcntl.LOCK_SH)
        yield file


def _open_if_sound(path: Path, stamp: list[int]) -> BinaryIO | None:
    """A copy with no checksum counts as missing, since the shard is at hand to make another."""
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
