"""Keeps a local shard's index, and its unpacked copy if it needs one, fresh in the cache."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

from gpuaug.core.errors import Error, Fault
from gpuaug.core.system.cache import name_for, writable, writing
from gpuaug.core.system.locks import turn
from gpuaug.sources.shards import compression, index, sidecars
from gpuaug.sources.shards.base import Busy
from gpuaug.sources.shards.index import Index
from gpuaug.sources.shards.local.unpacked import Copies
from gpuaug.sources.shards.manifest import Manifest
from gpuaug.sources.shards.sidecars import DaliIndex, SidecarCount
from gpuaug.sources.shards.tar import Listing

_PATIENCE_SECONDS = 120  # With another process's scan. After that, this one scans too.
_COPYING_SECONDS = 3600  # By so much, a copy of a shard may be newer than that of its count.

log = logging.getLogger("gpuaug")


class TarFile:
    """Its methods raise OSError if the shard cannot be read."""

    def __init__(self, path: Path, cache_dir: Path, copies: Copies | None = None) -> None:
        self._copies = copies or Copies(cache_dir)
        self._path = path
        self._cache_dir = cache_dir
        self._name = name_for(path)
        self.seek_path = cache_dir / "seek" / f"{self._name}.seek"

    def index(self, known: Index | None = None, wait: bool = True) -> Index:
        """`known` or the cached index while it is fresh, and else a new one.

        Without `wait`, it raises Busy instead of waiting for another process's scan.
        """
        self._copies.tidy()
        if found := self._fresh(known):
            return found
        with self._turn(wait), ExitStack() as stack:
            return self._fresh() or self._scan(stack)[1]

    @contextmanager
    def plain(self, known: Index | None = None) -> Iterator[tuple[BinaryIO, Index]]:
        """The tar that the index's offsets are in, and the index, as `index` gives it."""
        self._copies.tidy()
        with ExitStack() as stack:
            found = self._stored(stack, known)
            if not found:
                with self._turn(wait=True):
                    found = self._stored(stack, known) or self._scan(stack, self._fresh(known))
            yield found

    def instead_of(self, stale: Index) -> Index:
        """For an index that a header contradicts: another from the cache, or else from a scan."""
        with self._turn(wait=True), ExitStack() as stack:
            cached = self._fresh()
            return cached if cached and cached != stale else self._scan(stack, trust_dali=False)[1]

    def from_dali(self) -> Index | None:
        with self._path.open("rb") as file:
            listing = self._dali_listing(file)
        return listing and index.build(listing, self._stamp())

    def index_in(self, manifest: Manifest, row: int) -> Index | None:
        """The manifest's index if it matches the file, stamped as being of the file as it is."""
        found = manifest.index(row, self._path)
        return found and replace(found, summary=replace(found.summary, stamp=self._stamp()))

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

    def _stamp(self) -> list[int]:
        status = self._path.stat()
        return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]

    def _fresh(self, known: Index | None = None) -> Index | None:
        found = known or index.load(self._index_path)
        return found if found and found.summary.stamp == self._stamp() else None

    @contextmanager
    def _turn(self, wait: bool) -> Iterator[None]:
        self._cache_dir = writable(self._cache_dir, "indexes")
        patience = _PATIENCE_SECONDS if wait else 0
        with turn(self._index_path.with_suffix(".lock"), patience) as mine:
            if not (mine or wait):
                raise Busy
            yield

    def _stored(self, stack: ExitStack, known: Index | None) -> tuple[BinaryIO, Index] | None:
        """What `plain` gives, if that takes no scan and no unpacking."""
        found = self._fresh(known) or (known and self._fresh())
        if not found:
            return None
        if found.summary.unpacked is None:
            return stack.enter_context(self._path.open("rb")), found
        copy = self._copies.find(self._name, found.summary.stamp)
        return (stack.enter_context(copy), found) if copy else None

    def _scan(
        self, stack: ExitStack, known: Index | None = None, trust_dali: bool = True
    ) -> tuple[BinaryIO, Index]:
        """The plain tar stays open on `stack`. A shard whose index is `known` is only unpacked."""
        stamp = self._stamp()
        plain: BinaryIO = stack.enter_context(self._path.open("rb"))
        if compression.detect(plain.read(16)):
            plain, fault = self._unpack(stack, plain, stamp)
            if known and known.summary.stamp == stamp:
                return plain, known
            size = os.fstat(plain.fileno()).st_size
            built = index.scan(plain, stamp, size, fault)
        elif trust_dali and (listing := self._dali_listing(plain)):
            built = index.build(listing, stamp)
        else:
            built = index.scan(plain, stamp)
        try:
            with writing(self._index_path, cache_dir=self._cache_dir) as out:
                built.save(out)
        except OSError as error:
            log.warning("The index of %s is not kept: %s.", self._path, error.strerror)
        return plain, built

    def _unpack(
        self, stack: ExitStack, packed: BinaryIO, stamp: list[int]
    ) -> tuple[BinaryIO, Fault | None]:
        packed.seek(0)
        try:
            return stack.enter_context(self._copies.make(self._name, stamp, packed))
        except OSError as error:
            raise Error(
                f"{self._path}: cannot unpack the shard into {self._cache_dir} ({error.strerror}). "
                "Make room there, lower cache_size, or choose another cache_dir."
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
