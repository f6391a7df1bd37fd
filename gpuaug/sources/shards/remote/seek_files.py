"""Opens the files that hold remote shards' seek indexes, within the size of the cache."""

import contextlib
import os
import threading

from gpuaug.core.system.lru import Lru
from gpuaug.sources import seek_file
from gpuaug.sources.seek_file import SeekFile
from gpuaug.sources.shards.remote.mirror import Mirror
from gpuaug.sources.shards.remote.sizes import Sizes
from gpuaug.sources.storage.cache import RemoteCache

_MAX_OPEN = 128
_SHARE = 1 / 4  # Of the cache.


class SeekFiles:
    def __init__(self, cache: RemoteCache, sizes: Sizes, wanted: bool) -> None:
        self._cache = cache
        self._sizes = sizes
        self._wanted = wanted
        self._lock = threading.Lock()
        self._opened = Lru[tuple[SeekFile | None]](_MAX_OPEN)  # In a tuple, to remember None too.

    def of(self, mirror: Mirror) -> SeekFile | None:
        key = hash(mirror.folder)
        known = self._opened.get(key)
        if known is None:
            known = (self._open(mirror),)
            self._opened.put(key, known, 1)
        return known[0]

    def close(self) -> None:
        self._opened.clear()

    def _open(self, mirror: Mirror) -> SeekFile | None:
        """None where the indexes of all shards would not stay until the next epoch."""
        if not self._wanted or seek_file.size(self._sizes.total) > self._cache.size * _SHARE:
            return None
        path = mirror.folder / "jpegs.seek"
        with self._lock, contextlib.suppress(OSError):
            if not path.exists():
                size = seek_file.size(mirror.plain_size)
                with self._cache.partial(mirror.folder, size) as out:
                    out.truncate(size)
                    self._cache.publish(out, path.name)
            os.utime(path)
            return SeekFile(path, create=False)
        return None
