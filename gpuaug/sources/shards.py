"""WebDataset shards on a local disk as a source."""

import hashlib
import logging
import weakref
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from gpuaug.errors import DataError, Error, Fault
from gpuaug.progress import progress
from gpuaug.record import Record
from gpuaug.sources.base import Contents, Source
from gpuaug.sources.catalog import Catalog
from gpuaug.sources.index import Index, Summary
from gpuaug.sources.lru import Lru
from gpuaug.sources.reader import Reader, changed
from gpuaug.sources.shard import Shard

MAX_MEMBER_BYTES = 256 << 20

# More than the window shuffle's lanes. At two files each, well within the usual limit of 1,024.
_MAX_OPEN = 128
_MAX_INDEX_BYTES = 256 << 20  # About 3 million samples.

_OPEN: "weakref.WeakSet[Reader]" = weakref.WeakSet()  # In this process.

log = logging.getLogger("gpuaug")


class Shards(Source):
    sharded = True

    def __init__(
        self, names: Sequence[Any], cache_dir: Path, max_member_bytes: int, seek_index: bool
    ) -> None:
        self._listed, self._cache_dir = Catalog(names), cache_dir
        self._max_member_bytes, self._seek_index = max_member_bytes, seek_index
        self._firsts: list[int] = []
        self._digests = [""] * len(self.paths)
        self._readers = Lru[Reader](_MAX_OPEN)
        self._indexes = Lru[tuple[Shard, Index]](_MAX_INDEX_BYTES)

    def __str__(self) -> str:
        others = len(self.paths) - 1
        return f"{self.paths[0]} and {others:,} more" if others else self.paths[0]

    @property
    def paths(self) -> list[str]:
        return self._listed.paths

    @property
    def crowded(self) -> bool:
        return len(_OPEN) > 2 * _MAX_OPEN

    def scan(self) -> Contents:
        scanned = self._scan_unlisted()
        warn_of_ignored({self.paths[number]: found for number, found in scanned.items()})
        counts, self._digests, faults = [], [], []
        for number, manifest in enumerate(self._listed.manifests):
            if manifest is None:
                found = scanned[number]
                count, digest, fault = found.count, found.digest, found.fault
            else:
                count, digest, fault = manifest.summary(self._listed.numbers[number])
            counts.append(count)
            self._digests.append(digest)
            if fault:
                faults.append(Fault(*fault).at(self.paths[number]))
        self._firsts = [0, *accumulate(counts)]
        digest = hashlib.sha256(" ".join(self._digests).encode()).hexdigest()[:16]
        return Contents(counts, digest, faults)

    def _scan_unlisted(self) -> dict[int, Summary]:
        """Pass over the shards that other ranks are scanning, and come back for their results."""
        numbers = [number for number, found in enumerate(self._listed.manifests) if found is None]
        summaries = {}
        try:
            for number in progress(numbers, "Indexing", "shard"):
                if found := self._shard(number).try_index():
                    summaries[number] = found.summary
            for number in numbers:
                if number not in summaries:
                    summaries[number] = self._shard(number).index()[0].summary
        except OSError as error:
            raise self._unreadable(number, error) from error
        return summaries

    def read(self, number: int) -> Record:
        shard = bisect_right(self._firsts, number) - 1
        reader = self._readers.get(shard) or self._open(shard)
        return reader.record(number - self._firsts[shard])

    def survey(self, shard: int) -> tuple[int, DataError | None]:
        """In place of `scan`: one shard's count, and its damage if it has any."""
        path, manifest, entry = self._listed[shard]
        if manifest is None:
            try:
                found = self._shard(shard).index()[0].summary
            except OSError as error:
                raise self._unreadable(shard, error) from error
            warn_of_ignored({path: found})
            count, self._digests[shard], fault = found.count, found.digest, found.fault
        else:
            count, self._digests[shard], fault = manifest.summary(entry)
        return count, Fault(*fault).at(path) if fault else None

    def read_in(self, shard: int, number: int) -> Record:
        """A sample of a shard that was surveyed."""
        return (self._readers.get(shard) or self._open(shard)).record(number)

    def close(self) -> None:
        self._readers.clear()

    def _unreadable(self, number: int, error: OSError) -> Error:
        """Never skipped: it may be so on this rank alone, which the others would then wait for."""
        path, manifest, _ = self._listed[number]
        named = f" It is named by {manifest.path}." if manifest else ""
        return Error(f"{path}: the shard cannot be read ({error.strerror}).{named}")

    def _shard(self, number: int) -> Shard:
        return Shard(Path(self.paths[number]), self._cache_dir)

    def _open(self, number: int) -> Reader:
        path, manifest, entry = self._listed[number]
        try:
            shard, index = self._indexes.get(number) or (self._shard(number), None)
            if index is None and manifest is not None:
                stored = manifest.index(entry, shard.path)
                index = shard.adopt(stored) if stored else None
            index, plain = shard.index(index)
            seeks = shard.seek_path if self._seek_index else None
            reader = Reader(path, plain, index, self._max_member_bytes, seeks)
        except OSError as error:
            raise self._unreadable(number, error) from error
        if index.summary.digest != self._digests[number]:
            if manifest is None:
                raise changed(path)
            raise Error(
                f"{path}: the shard is not as {manifest.path} says. Run gpuaug index again."
            )
        self._indexes.put(number, (shard, index), index.nbytes)
        self._readers.put(number, reader, 1)
        _OPEN.add(reader)
        return reader


def warn_of_ignored(summaries: dict[str, Summary]) -> None:
    if total := sum(summary.ignored_count for summary in summaries.values()):
        names = [
            f"{name!r} in {path}" for path, found in summaries.items() for name in found.ignored
        ]
        log.warning("Files that belong to no sample: %d (%s).", total, ", ".join(names[:3]))
