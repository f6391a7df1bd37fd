"""Counts and opens the shards on a local disk, and keeps their indexes in the cache."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from gpuaug.core.errors import Error, Fault
from gpuaug.core.system import cache
from gpuaug.core.system.locks import turn
from gpuaug.core.system.lru import Lru
from gpuaug.sources.base import Stamp
from gpuaug.sources.settings import Reading
from gpuaug.sources.shards import index, sidecars, tar, verify
from gpuaug.sources.shards.base import Busy, Place, Shard
from gpuaug.sources.shards.index import Index
from gpuaug.sources.shards.local_shard import LocalShard, OpenFiles
from gpuaug.sources.shards.manifest import Manifest
from gpuaug.sources.shards.unpacked import Copies
from gpuaug.sources.shards.verify import Expected, ShardFile

# As many shards as the first batches open anyway are scanned, whatever counts lie beside them.
_MAX_CHECKED = 96
_MAX_INDEX_BYTES = 256 << 20  # About 3 million samples.
_PATIENCE_SECONDS = 120  # With another process's scan. After that, this one scans too.

log = logging.getLogger("gpuaug")


class Disk(Place):
    opened: OpenFiles
    has_files = True

    def __init__(self, reading: Reading, open_files: OpenFiles) -> None:
        self.reading = reading
        self.opened = open_files
        self._versions = {}
        # Each shard's name in the cache and its index. They outlast its open file.
        self._indexes = Lru[tuple[str, Index]](_MAX_INDEX_BYTES)
        self._copies: Copies | None = None
        for kind in "indexes", "unpacked", "code", "synthetic":
            cache.remove_abandoned(reading.cache_dir, kind)

    @property
    def copies(self) -> Copies:
        """The unpacked copies, which only a compressed shard asks for."""
        if self._copies is None:
            self._copies = Copies(self.reading.cache_dir, self.reading.storage.size, self.opened)
        return self._copies

    def open(self, number: int, path: str, expected: Expected) -> Shard:
        if shard := self.opened.still_open(number):
            self.opened.keep(number, shard)
            return shard
        return self._open(number, path, expected)

    @contextmanager
    def file(
        self, path: str, key: str | None = None, manifest: Manifest | None = None
    ) -> Iterator["LocalFile"]:
        """`key` is the shard's name in the cache, if known, and `manifest` one that names it."""
        try:
            with ExitStack() as stack:
                yield LocalFile(path, key or cache.name_for(path), self, stack)
        except OSError as error:
            # Never skipped: it may be so on this rank alone, which the others would then wait for.
            named = f" It is named by {manifest.name}." if manifest else ""
            raise Error(f"{path}: the shard cannot be read ({error.strerror}).{named}") from error

    def count_all(self, paths: Sequence[str], trust_counts: bool) -> list[Expected]:
        if not trust_counts or len(paths) > _MAX_CHECKED:
            return super().count_all(paths, trust_counts)
        counts = super().count_all(paths, trust_counts=False)
        for path, scanned in zip(paths, counts, strict=True):
            with self.file(path) as file:
                verify.warn_of_wrong_count(file, scanned)
        return counts

    @contextmanager
    def whole(self, path: str) -> Iterator[tuple[BinaryIO, Index]]:
        with self.file(path) as file:
            found = file.scan()
            if found.signed(file.plain(found)) is not found:  # It may be from a stale DALI index.
                found = file.scan(stale=found)
            yield file.plain(found), found

    def stamp(self, path: str, expected: Expected) -> Stamp:
        real = os.path.realpath(path)
        return Stamp.of_files(real, [real])

    def close(self) -> None:
        self.opened.clear()
        if self._copies:
            self._copies.end_pass()

    def keep_more(self, shards: int, samples: int) -> None:
        self.opened.keep_more(shards)

    def _open(
        self, number: int, path: str, expected: Expected, stale: Index | None = None
    ) -> Shard:
        reading = self.reading
        key, known = self._indexes.get(number) or (None, None)
        with self.file(path, key, expected.manifest) as file:
            found = verify.trusted_index(file, expected, known, stale)
            # A compressed shard's copy is safe from eviction only while it is open.
            holds = self.opened.wants_files or found.summary.unpacked is not None
            seek_path = reading.cache_dir / "seek" / f"{file.key}.seek"
            shard = LocalShard(
                path,
                file.plain(found) if holds else None,
                found,
                reading.max_member_bytes,
                seek_path if reading.seek_index else None,
                renew=partial(self._open, number, path, expected),
            )
        if file.was_unpacked:
            self.copies.note_unpacked(number)
        size, modified, _ = file.stamp
        verify.check_version(self._versions, number, path, (size, modified), reading.keeps_images)
        self._indexes.put(number, (file.key, found), found.nbytes)
        self.opened.keep(number, shard)
        return shard


class LocalFile(ShardFile):
    """A local shard while it is counted or opened. Methods raise OSError if it is unreadable."""

    is_local = True

    def __init__(self, path: str, key: str, disk: Disk, stack: ExitStack) -> None:
        """`key` is its name in the cache. The files that it opens stay open on `stack`."""
        self.name = path
        self.key = key
        self._path = Path(path)
        status = self._path.stat()
        self.stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        self.was_unpacked = False
        self._disk = disk
        self._stack = stack
        self._cache_dir = disk.reading.cache_dir
        self._opened: BinaryIO | None = None
        self._copy: BinaryIO | None = None

    @property
    def size(self) -> int | None:
        return None if tar.compression_of(self.read(0, 16)) else self.stamp[0]

    def read(self, start: int, end: int) -> bytes:
        return os.pread(self._file.fileno(), end - start, start)

    def sidecar(self) -> sidecars.Sidecar | None:
        return sidecars.find(self._path.name, self._read_beside)

    def seconds_newer_than(self, sidecar: str) -> float:
        return self.stamp[1] / 1e9 - self._path.with_name(sidecar).stat().st_mtime

    def cached(self) -> Index | None:
        found = index.load(self._index_path)
        return found if found and found.summary.stamp == self.stamp else None

    def listed(self, build: Callable[[], Index | None], wait: bool = True) -> Index | None:
        if found := self.cached():
            return found
        with self._turn(wait):
            return self.cached() or ((built := build()) and self._save(built))

    def scan(self, wait: bool = True, stale: Index | None = None) -> Index:
        if (found := self.cached()) and found != stale:
            return found
        with self._turn(wait):
            if (found := self.cached()) and found != stale:
                return found
            if self.size is not None:
                return self._save(index.scan(self._file, self.stamp))
            copy, fault = self._unpack()
            return self._save(index.scan(copy, self.stamp, os.fstat(copy.fileno()).st_size, fault))

    def plain(self, found: Index) -> BinaryIO:
        """The tar that an index's offsets are in: the shard itself, or its unpacked copy."""
        if found.summary.unpacked is None:
            return self._file
        if copy := self._copy or self._find_copy():
            return copy
        with self._turn(wait=True):
            return self._find_copy() or self._unpack()[0]

    @property
    def _file(self) -> BinaryIO:
        """The shard, opened at first use, since counting by a cached index does not need it."""
        if self._opened is None:
            self._opened = self._stack.enter_context(self._path.open("rb", buffering=0))
        return self._opened

    @property
    def _index_path(self) -> Path:
        return self._cache_dir / "indexes" / f"{self.key}.index"

    @contextmanager
    def _turn(self, wait: bool) -> Iterator[None]:
        """Keep other processes from doing the same work on this shard."""
        self._cache_dir = cache.writable(self._cache_dir, "indexes")
        with turn(self._index_path.with_suffix(".lock"), _PATIENCE_SECONDS if wait else 0) as mine:
            if not (mine or wait):
                raise Busy
            yield

    def _save(self, built: Index) -> Index:
        try:
            with cache.writing(self._index_path, cache_dir=self._cache_dir) as out:
                built.save(out)
        except OSError as error:
            log.warning("The index of %s is not kept: %s.", self.name, error.strerror)
        return built

    def _find_copy(self) -> BinaryIO | None:
        if copy := self._disk.copies.find(self.key, self.stamp):
            self._copy = self._stack.enter_context(copy)
        return copy

    def _unpack(self) -> tuple[BinaryIO, Fault | None]:
        self._file.seek(0)
        making = self._disk.copies.make(self.key, self.stamp, self._file)
        try:
            self._copy, fault = self._stack.enter_context(making)
        except OSError as error:
            raise Error(
                f"{self.name}: cannot unpack the shard into {self._cache_dir} ({error.strerror}). "
                "Make room there, lower cache_size, or choose another cache_dir."
            ) from error
        self.was_unpacked = True
        return self._copy, fault

    def _read_beside(self, name: str, limit: int) -> bytes | None:
        path = self._path.with_name(name)
        try:
            if not path.is_file():  # Opening a pipe would wait for ever.
                return None
            if path.stat().st_size > limit:
                raise sidecars.TooLarge
            return path.read_bytes()
        except OSError:
            return None
