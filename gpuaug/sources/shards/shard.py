"""Keeps a shard's index, and its decompressed copy if it needs one, fresh in the cache."""

import logging
import os
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

from gpuaug.core.cache import name_for, writable, writing
from gpuaug.core.errors import Error, Fault
from gpuaug.core.locks import turn
from gpuaug.sources.shards import compression, index, sidecars, tar
from gpuaug.sources.shards.grouping import group
from gpuaug.sources.shards.index import Index
from gpuaug.sources.shards.sidecars import Count, Members
from gpuaug.sources.shards.tar import Listing

_PATIENCE_SECONDS = 120  # With another process's scan. After that, this one scans too.
_COPYING_SECONDS = 3600  # By so much, a copy of a shard may be newer than that of its count.

log = logging.getLogger("gpuaug")


class Shard:
    def __init__(self, path: Path, cache_dir: Path) -> None:
        self.path, self._cache_dir = path, cache_dir
        self._name = name_for(path)
        self.seek_path = cache_dir / "seek" / f"{self._name}.seek"

    def index(self, known: Index | None = None) -> tuple[Index, Path]:
        """The index, and the plain tar that its offsets are in. Raises OSError if unreadable."""
        if found := self._fresh(known):
            return found
        with self._turn(_PATIENCE_SECONDS):
            return self._fresh() or self._scan()

    def try_index(self) -> Index | None:
        """None if another process is scanning the shard just now."""
        if found := self._fresh():
            return found[0]
        with self._turn(0) as mine:
            return (self._fresh() or self._scan())[0] if mine else None

    def count(self) -> Count | None:
        """What a file beside the shard gives as its number of samples."""
        found = sidecars.find(self.path.name, self._beside)
        if not isinstance(found, Count):
            return None
        counted = self.path.with_name(found.file).stat().st_mtime
        if self.path.stat().st_mtime > counted + _COPYING_SECONDS:  # It may have been filtered.
            return None
        with self.path.open("rb") as file:
            size = None if compression.detect(file.read(16)) else self.path.stat().st_size
            return found if sidecars.believable(found, size, partial(_bytes, file)) else None

    def adopt(self, found: Index) -> Index:
        """Stamp an index from a manifest as being of the file as it is now."""
        return replace(found, summary=replace(found.summary, stamp=self._stamp()))

    def _beside(self, name: str) -> bytes | None:
        try:
            return self.path.with_name(name).read_bytes()
        except OSError:
            return None

    def _listed(self, file: BinaryIO, size: int) -> Listing | None:
        found = sidecars.find(self.path.name, self._beside)
        if not isinstance(found, Members):
            return None
        return sidecars.listing(found, size, partial(_bytes, file))

    def _stamp(self) -> list[int]:
        status = self.path.stat()
        return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]

    def _fresh(self, known: Index | None = None) -> tuple[Index, Path] | None:
        found = known or index.load(self._index_path)
        if not found or found.summary.stamp != self._stamp():
            return None
        if found.summary.unpacked is None:
            return found, self.path
        whole = self._spool.is_file() and self._spool.stat().st_size == found.summary.unpacked
        return (found, self._spool) if whole else None

    def _turn(self, patience: float) -> AbstractContextManager[bool]:
        self._cache_dir = writable(self._cache_dir, "indexes")
        return turn(self._index_path.with_suffix(".lock"), patience)

    @property
    def _index_path(self) -> Path:
        return self._cache_dir / "indexes" / f"{self._name}.index"

    @property
    def _spool(self) -> Path:
        return self._cache_dir / "unpacked" / f"{self._name}.tar"

    def _scan(self) -> tuple[Index, Path]:
        stamp = self._stamp()
        with self.path.open("rb") as file:
            packed = compression.detect(file.read(16)) is not None
            plain, fault = (self._spool, self._unpack(file)) if packed else (self.path, None)
            listed = None if packed else self._listed(file, stamp[0])
        listing = listed or tar.list_tar(plain)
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


def _bytes(file: BinaryIO, start: int, end: int) -> bytes:
    return os.pread(file.fileno(), end - start, start)
