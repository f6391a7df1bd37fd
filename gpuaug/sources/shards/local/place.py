"""Counts and opens the shards that lie on a local disk."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from gpuaug.core.errors import Error
from gpuaug.core.system.lru import Lru
from gpuaug.sources.settings import Reading
from gpuaug.sources.shards import sidecars
from gpuaug.sources.shards.base import Place, Shard
from gpuaug.sources.shards.claim import Claim, Tally
from gpuaug.sources.shards.index import Index
from gpuaug.sources.shards.local.open_files import OpenFiles
from gpuaug.sources.shards.local.shard import LocalShard
from gpuaug.sources.shards.local.tar_file import TarFile
from gpuaug.sources.shards.local.turnover import Turnover
from gpuaug.sources.shards.local.unpacked import Copies
from gpuaug.sources.shards.manifest import Manifest
from gpuaug.sources.shards.versions import Versions

# As many shards as the first batches open anyway are scanned, whatever counts lie beside them.
_MAX_CHECKED = 96
_MAX_INDEX_BYTES = 256 << 20  # About 3 million samples.

log = logging.getLogger("gpuaug")


class Disk(Place):
    opened: OpenFiles
    has_files = True

    def __init__(self, reading: Reading, open_files: OpenFiles) -> None:
        self._reading = reading
        self.opened = open_files
        self._indexes = Lru[tuple[TarFile, Index]](_MAX_INDEX_BYTES)  # They outlast open files.
        self._versions = Versions(reading.keeps_images)
        self._copies = Copies(reading.cache_dir, reading.storage.size)
        self._turnover = Turnover(self._copies, open_files)

    def open(self, number: int, path: str, claim: Claim) -> Shard:
        shard = self.opened.still_open(number) or self._open(number, path, claim)
        self.opened.keep(number, shard)
        return shard

    def tally(self, path: str, trust_count: bool, wait: bool = True) -> Tally:
        if trust_count and (counted := self._counted(path)):
            return counted
        try:
            index = self._file(path).index(wait=wait)
        except OSError as error:
            raise _unreadable(path, error) from error
        self._turnover.note_size(index.summary.unpacked)
        return Tally.indexed(index)

    def tally_all(self, paths: Sequence[str], trust_count: bool) -> list[Tally]:
        if not trust_count or len(paths) > _MAX_CHECKED:
            return super().tally_all(paths, trust_count)
        counts = [self._counted(path) for path in paths]
        tallies = super().tally_all(paths, trust_count=False)
        for counted, scanned in zip(counts, tallies, strict=True):
            if counted and counted.claim.samples != scanned.claim.samples:
                log.warning(sidecars.DISAGREES, counted.claim.sidecar)
        return tallies

    @contextmanager
    def whole(self, path: str) -> Iterator[tuple[BinaryIO, Index]]:
        try:
            file = self._file(path)
            with file.plain() as (plain, index):
                if index.signed(plain) is not index:  # It may be from a stale DALI index.
                    index = file.instead_of(index)
                yield plain, index
        except OSError as error:
            raise Error(f"{path}: cannot be read ({error.strerror}).") from None

    def close(self) -> None:
        self.opened.clear()
        self._turnover.end_pass()

    def keep_more(self, shards: int, samples: int) -> None:
        self.opened.keep_more(shards)

    def _file(self, path: str) -> TarFile:
        return TarFile(Path(path), self._reading.cache_dir, self._copies)

    def _counted(self, path: str) -> Tally | None:
        try:
            count = self._file(path).count()
        except OSError as error:
            raise _unreadable(path, error) from error
        return Tally.counted(count, size=0) if count else None

    def _renew(self, number: int, path: str, claim: Claim, stale: Index) -> Shard:
        shard = self._open(number, path, claim, stale)
        self.opened.keep(number, shard)
        return shard

    def _open(self, number: int, path: str, claim: Claim, stale: Index | None = None) -> Shard:
        try:
            file, known = self._indexes.get(number) or (self._file(path), None)
            checked = known
            if known is None and claim.manifest:
                known = file.index_in(claim.manifest, claim.row)
            if stale and (known := file.index(known)) == stale:
                known = file.instead_of(stale)
            seek_path = file.seek_path if self._reading.seek_index else None
            limit = self._reading.max_member_bytes
            renew = partial(self._renew, number, path, claim)
            with self._turnover.opening(number), file.plain(known) as (plain, index):
                # A compressed shard's copy is safe from eviction only while it is open.
                holds = self.opened.wants_files or index.summary.unpacked is not None
                shard = LocalShard(path, plain if holds else None, index, limit, seek_path, renew)
            self._turnover.note_size(index.summary.unpacked)
            if index is not checked:
                claim.check(path, index, file.from_dali)
        except OSError as error:
            raise _unreadable(path, error, claim.manifest) from error
        size, modified, _ = index.summary.stamp
        self._versions.note(number, path, (size, modified))
        self._indexes.put(number, (file, index), index.nbytes)
        return shard


def _unreadable(path: str, error: OSError, manifest: Manifest | None = None) -> Error:
    """Never skipped: it may be so on this rank alone, which the others would then wait for."""
    named = f" It is named by {manifest.name}." if manifest else ""
    return Error(f"{path}: the shard cannot be read ({error.strerror}).{named}")
