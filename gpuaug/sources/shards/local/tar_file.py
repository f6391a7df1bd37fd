"""Keeps a local shard's index, and its unpacked copy if it needs one, fresh in the cache."""

import logging
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

from gpuaug.core.cache import name_for, writable, writing
from gpuaug.core.errors import Error, Fault
from gpuaug.core.locks import turn
from gpuaug.sources.shards import compression, index, sidecars
from gpuaug.sources.shards.base import Busy
from gpuaug.sources.shards.index import Index
from gpuaug.sources.shards.manifest import Manifest
from gpuaug.sources.shards.sidecars import DaliIndex, SidecarCount
from gpuaug.sources.shards.tar import Listing

_PATIENCE_SECONDS = 120  # With another process's scan. After that, this one scans too.
_COPYING_SECONDS = 3600  # By so much, a copy of a shard may be newer than that of its count.

log = logging.getLogger("gpuaug")


class TarFile:
    """Its methods raise OSError if the shard cannot be read."""

    def __init__(self, path: Path, cache_dir: Path) -> None:
        self._path = path
        self._cache_dir = cache_dir
        self._name = name_for(path)
        self.seek_path = cache_dir / "seek" / f"{self._name}.seek"

    def index(self, known: Index | None = None, wait: bool = True) -> Index:
        """`known` or the cached index while it is fresh, and else a new one.

        Without `wait`, it raises Busy instead of waiting for another process's scan.
        """
        if found := self._fresh(known):
            return found
        self._cache_dir = writable(self._cache_dir, "indexes")
        patience = _PATIENCE_SECONDS if wait else 0
        with turn(self._index_path.with_suffix(".lock"), patience) as mine:
            if not (mine or wait):
                raise Busy
            return self._fresh() or self._scan()

    def instead_of(self, stale: Index) -> Index:
        """For an index that a header contradicts: another from the cache, or else from a scan."""
        self._cache_dir = writable(self._cache_dir, "indexes")
        with turn(self._index_path.with_suffix(".lock"), _PATIENCE_SECONDS):
            cached = self._fresh()
            return cached if cached and cached != stale else self._scan(trust_dali=False)

    def from_dali(self) -> Index | None:
        with self._path.open("rb") as file:
            listing = self._dali_listing(file)
        return listing and index.build(listing, self._stamp())

    def index_in(self, manifest: Manifest, row: int) -> Index | None:
        """The manifest's index if it matches the file, stamped as being of the file as it is."""
        found = manifest.index(row, self._path)
        return found and replace(found, summary=replace(found.summary, stamp=self._stamp()))

    def plain_path(self, found: Index) -> Path:
        """The tar that the offsets of its index are in."""
        return self._path if found.summary.unpacked is None else self._unpacked_path

    def count(self) -> SidecarCount | None:
        """What a file beside the shard gives as its number of samples."""
        count = sidecars.find(self._path.name, self._read_beside)
        if not isinstance(count, SidecarCount):
            return None
        counted_at = self._path.with_name(count.file).stat().st_mtime
        status = self._path.stat()
        if status.st_mtime > counted_at + _COPYING_SECONDS:  # It may have been filtered since.
            return None
        with self._path.open("rb") as file:
            size = None if compression.detect(file.read(16)) else status.st_size
            return count if sidecars.believable(count, size, partial(_read, file)) else None

    @property
    def _index_path(self) -> Path:
        return self._cache_dir / "indexes" / f"{self._name}.index"

    @property
    def _unpacked_path(self) -> Path:
        return self._cache_dir / "unpacked" / f"{self._name}.tar"

    def _stamp(self) -> list[int]:
        status = self._path.stat()
        return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]

    def _fresh(self, known: Index | None = None) -> Index | None:
        found = known or index.load(self._index_path)
        if not found or found.summary.stamp != self._stamp():
            return None
        if found.summary.unpacked is None:
            return found
        copy = self._unpacked_path
        whole = copy.is_file() and copy.stat().st_size == found.summary.unpacked
        return found if whole else None

    def _scan(self, trust_dali: bool = True) -> Index:
        stamp = self._stamp()
        with self._path.open("rb") as file:
            if compression.detect(file.read(16)):
                fault = self._unpack(file)
                copy = self._unpacked_path
                built = index.scan(copy, stamp, copy.stat().st_size, fault)
            elif trust_dali and (listing := self._dali_listing(file)):
                built = index.build(listing, stamp)
            else:
                built = index.scan(self._path, stamp)
        try:
            with writing(self._index_path) as out:
                built.save(out)
        except OSError as error:
            log.warning("The index of %s is not kept: %s.", self._path, error.strerror)
        return built

    def _unpack(self, file: BinaryIO) -> Fault | None:
        file.seek(0)
        try:
            with writing(self._unpacked_path) as out:
                return compression.decompress(file, out)
        except OSError as error:
            raise Error(
                f"{self._path}: cannot unpack the shard into {self._cache_dir} ({error.strerror}). "
                "Make room there, or choose another cache_dir."
            ) from error

    def _dali_listing(self, file: BinaryIO) -> Listing | None:
        sidecar = sidecars.find(self._path.name, self._read_beside)
        if not isinstance(sidecar, DaliIndex):
            return None
        return sidecars.listing(sidecar, os.fstat(file.fileno()).st_size, partial(_read, file))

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


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    return os.pread(file.fileno(), end - start, start)
