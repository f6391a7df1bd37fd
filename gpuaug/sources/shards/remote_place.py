"""Counts and opens remote shards, and starts the threads that fetch them ahead."""

import os
import threading
import uuid
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from gpuaug.core.errors import Error
from gpuaug.core.system import launcher
from gpuaug.core.system.lifetime import Lifetime
from gpuaug.core.system.lru import Lru
from gpuaug.sources import seek_file
from gpuaug.sources.base import Stamp
from gpuaug.sources.seek_file import SeekFile
from gpuaug.sources.settings import Reading
from gpuaug.sources.shards import verify
from gpuaug.sources.shards.ahead import Fetcher, ReadAhead
from gpuaug.sources.shards.base import Place, Shard
from gpuaug.sources.shards.catalog import Catalog
from gpuaug.sources.shards.index import Index
from gpuaug.sources.shards.mirror import Downloads, Mirror
from gpuaug.sources.shards.remote_shard import Offsets, RemoteShard
from gpuaug.sources.shards.verify import Expected
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.cache import BoundedCache, discard
from gpuaug.sources.storage.network import RemoteFile

T = TypeVar("T")

_THREADS = 32  # Requests in flight. At 30 ms each, that is 1,000 a second.
_REQUEST_BYTES = 4 << 20
_MAX_SAMPLES = 3 << 20  # Whose indexes are kept in memory.
_MAX_HORIZON = 1 << 18
_AHEAD_SHARE = 1 / 4  # Of the cache: what the ranks of a machine may know of ahead.
_SEEK_SHARE = 1 / 4  # Of the cache: what the seek files of all shards may take.
_MAX_SEEK_FILES = 128  # That are open.

_LOOKING = threading.Lock()  # For manifests.


class Remote(Place):
    has_files = False

    def __init__(self, reading: Reading, shards: int) -> None:
        self._reading = reading
        self._network = reading.storage.network
        self._cache = BoundedCache(reading.cache_dir, reading.storage.size)
        self._shards = shards
        self._counted = Counter[str]()  # The shards, samples and bytes that are known so far.
        self._has_found_manifests = False
        # A stream has no version, so what it gave is good for this Dataset and its copies only.
        self._stream_version = uuid.uuid4().hex
        self._start_afresh()

    def __getstate__(self) -> dict[str, Any]:
        kept = "_reading _network _cache _shards _counted _has_found_manifests _stream_version"
        return {name: vars(self)[name] for name in kept.split()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_afresh()

    def _start_afresh(self) -> None:
        """Make what a copy of the Dataset does not inherit."""
        self.opened = Lru[Shard](_MAX_SAMPLES)
        self._lock = threading.RLock()
        self._downloads = Downloads()
        self._versions = {}
        self._offsets = Lru[Offsets](_MAX_SAMPLES)  # They outlast a pass, to be downloaded once.
        self._seek_files = Lru[tuple[SeekFile | None]](_MAX_SEEK_FILES)  # A tuple may hold None.
        self._seek_lock = threading.Lock()
        self._stdin: Mirror | None = None
        self._pins = ExitStack()  # Keeps what standard input gave in the cache.
        self._stream_folders: set[Path] = set()
        weakref.finalize(self, _discard_streams, os.getpid(), self._pins, self._stream_folders)

    def open(self, number: int, path: str, expected: Expected) -> Shard:
        with self._lock:
            shard = self.opened.get(number)  # Another thread may have been quicker.
            if shard is None:
                shard = RemoteShard(
                    name=urls.shown(path),
                    expected=expected,
                    limit=self._reading.max_member_bytes,
                    connect=partial(self._connect, number, path),
                    believed_offsets=self._believed_offsets,
                    seek_file=self._seek_file,
                )
                self.opened.put(number, shard, expected.samples)
            return shard

    @contextmanager
    def file(self, path: str) -> Iterator[Mirror]:
        with self._network.held():
            yield self._mirror(path)

    def whole(self, path: str) -> AbstractContextManager[tuple[BinaryIO, Index]]:
        return self._mirror(path).whole()

    def stamp(self, path: str, expected: Expected) -> Stamp:
        if urls.is_stream(path):
            return Stamp(path, str(expected.digest))
        return Stamp(path, self._mirror(path).folder.name)

    def close(self) -> None:
        self.opened.clear()
        self._seek_files.clear()

    def keep_more(self, shards: int, samples: int) -> None:
        self.opened.budget = _MAX_SAMPLES + samples

    @contextmanager
    def mapping(self, work: Callable[[str], T], paths: Sequence[str]) -> Iterator[Iterator[T]]:
        """The threads end with the block, also in the middle of a request."""
        with self._network.held() as session:
            pool = ThreadPoolExecutor(_THREADS, "gpuaug-scan")
            try:
                yield pool.map(work, paths)
            except BaseException:
                session.end()
                raise
            finally:
                pool.shutdown(cancel_futures=True)

    def find_manifests(self, catalog: Catalog) -> None:
        if not self._has_found_manifests:
            with _LOOKING, self._network.held():
                if not self._has_found_manifests:
                    catalog.find_remote_manifests(self._network)
                    self._has_found_manifests = True

    def note_size(self, samples: int, size: int) -> None:
        self._counted["shards"] += 1
        self._counted["samples"] += samples
        self._counted["bytes"] += size

    def read_ahead(self, lifetime: Lifetime, fetcher: Fetcher, window: int) -> ReadAhead:
        self.close()
        sample_bytes = max(self._counted["bytes"] // max(self._counted["samples"], 1), 1)
        room = self._cache.size * _AHEAD_SHARE / launcher.local_ranks()
        horizon = max(min(2 * window, int(room / sample_bytes), _MAX_HORIZON), 1)
        longest = max(_REQUEST_BYTES // sample_bytes, 1)
        self._network.hold_for(lifetime)
        return ReadAhead(lifetime.start_workers(_THREADS), fetcher, horizon, longest)

    def _connect(self, number: int, path: str) -> Mirror:
        mirror = self._mirror(path)
        keeps_images = self._reading.keeps_images
        verify.check_version(self._versions, number, mirror.name, mirror.folder.name, keeps_images)
        return mirror

    def _believed_offsets(self, mirror: Mirror, expected: Expected) -> Offsets | None:
        key = hash((mirror.folder, expected.samples, expected.digest))
        known = self._offsets.get(key)
        if known is None and (known := verify.believed_offsets(mirror, expected)):
            self._offsets.put(key, known, expected.samples)
        return known

    def _seek_file(self, mirror: Mirror) -> SeekFile | None:
        key = hash(mirror.folder)
        known = self._seek_files.get(key)
        if known is None:
            known = (self._open_seek_file(mirror) if self._reading.seek_index else None,)
            self._seek_files.put(key, known, 1)
        return known[0]

    def _open_seek_file(self, mirror: Mirror) -> SeekFile | None:
        """A shard's seek file, or None if those of all shards would not last for an epoch."""
        all_bytes = self._counted["bytes"] * self._shards // max(self._counted["shards"], 1)
        if seek_file.size(all_bytes) > self._cache.size * _SEEK_SHARE:
            return None
        path = mirror.folder / "jpegs.seek"
        with self._seek_lock, suppress(OSError):
            if not path.exists():
                size = seek_file.size(mirror.plain_size)
                with self._cache.partial(mirror.folder, size) as out:
                    out.truncate(size)
                    self._cache.publish(out, path.name)
            os.utime(path)
            return SeekFile(path, create=False)
        return None

    def _mirror(self, path: str) -> Mirror:
        if not urls.is_stream(path):
            return Mirror(self._network.find(path), self._network, self._cache, self._downloads)
        stream = RemoteFile(path, size=None, version=self._stream_version, ranges=False, head=b"")
        mirror = Mirror(stream, self._network, self._cache, self._downloads)
        self._stream_folders.add(mirror.folder)
        if path != urls.STDIN:
            return mirror
        with self._lock:
            if not self._stdin:
                self._stdin = mirror
                self._pins.enter_context(mirror.whole())
            if not self._stdin.cached():
                raise Error("Reading standard input broke off, and it cannot be read again.")
            return self._stdin


def _discard_streams(owner: int, pins: ExitStack, folders: set[Path]) -> None:
    """Remove the copies of streams. A forked child leaves that to the process that owns them."""
    if os.getpid() == owner:
        pins.close()
        for folder in folders:
            discard(folder)
