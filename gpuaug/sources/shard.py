"""Keeps a shard's index, and its decompressed copy if it needs one, fresh in the cache."""

import hashlib
import logging
import os
import tempfile
from functools import cache
from pathlib import Path
from typing import BinaryIO

from gpuaug.cache import writing
from gpuaug.errors import Error, Fault
from gpuaug.sources import compression, index, tar
from gpuaug.sources.grouping import group
from gpuaug.sources.index import Index

log = logging.getLogger("gpuaug")


class Shard:
    def __init__(self, path: Path, cache_dir: Path) -> None:
        self.path, self._cache_dir = path, cache_dir
        self._name = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:32]
        self.seek_path = cache_dir / "seek" / f"{self._name}.seek"

    def index(self, known: Index | None = None) -> tuple[Index, Path]:
        """The index, and the plain tar that its offsets are in. Raises OSError if unreadable."""
        status = self.path.stat()
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        found = known or index.load(self._index_path)
        if found and found.summary.stamp == stamp:
            if found.summary.unpacked is None:
                return found, self.path
            if self._spool.is_file() and self._spool.stat().st_size == found.summary.unpacked:
                return found, self._spool
        try:
            self._index_path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._index_path.parent).close()
        except OSError as error:
            self._cache_dir = Path(_temporary_cache(self._cache_dir, error.strerror).name)
        return self._scan(stamp)

    @property
    def _index_path(self) -> Path:
        return self._cache_dir / "indexes" / f"{self._name}.index"

    @property
    def _spool(self) -> Path:
        return self._cache_dir / "unpacked" / f"{self._name}.tar"

    def _scan(self, stamp: list[int]) -> tuple[Index, Path]:
        with self.path.open("rb") as file:
            packed = compression.detect(file.read(16)) is not None
            plain, fault = (self._spool, self._unpack(file)) if packed else (self.path, None)
        listing = tar.list_tar(plain)
        unpacked = plain.stat().st_size if packed else None
        fault = listing.fault if listing.cut else fault or listing.fault
        built = Index.build(*group(listing), fault, stamp, unpacked)
        try:
            with writing(self._index_path) as out:
                built.save(out)
        except OSError as error:
            log.warning("The index of %s is not kept: %s.", self.path, error.strerror)
        return built, plain

    def _unpack(self, file: BinaryIO) -> Fault | None:
        file.seek(0)
        try:
            with writing(self._spool) as out:
                return compression.decompress(file, out)
        except OSError as error:
            raise Error(
                f"{self.path}: cannot unpack the shard into {self._cache_dir} ({error.strerror}). "
                "Make room there, or choose another cache_dir."
            ) from error


@cache
def _temporary_cache(wanted: Path, reason: str) -> tempfile.TemporaryDirectory[str]:
    log.warning("Cannot write to %s (%s), so every run scans the shards anew.", wanted, reason)
    return tempfile.TemporaryDirectory(prefix="gpuaug-")
