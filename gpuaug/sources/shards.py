"""WebDataset shards on a local disk as a source."""

import hashlib
import logging
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from gpuaug.errors import Fault
from gpuaug.progress import progress
from gpuaug.record import Record
from gpuaug.sources.base import Contents, Source
from gpuaug.sources.index import Index
from gpuaug.sources.lru import Lru
from gpuaug.sources.paths import find_shards
from gpuaug.sources.reader import Reader, changed, unreadable
from gpuaug.sources.shard import Shard

MAX_MEMBER_BYTES = 256 << 20

# More than the window shuffle's lanes. At two files each, well within the usual limit of 1,024.
_MAX_OPEN = 128
_MAX_INDEX_BYTES = 256 << 20  # About 3 million samples.

log = logging.getLogger("gpuaug")


class Shards(Source):
    sharded = True

    def __init__(
        self, names: Sequence[Any], cache_dir: Path, max_member_bytes: int, seek_index: bool
    ) -> None:
        self.paths = find_shards(names)
        self._shards = [Shard(path, cache_dir) for path in self.paths]
        self._max_member_bytes, self._seek_index = max_member_bytes, seek_index
        self._firsts: list[int] = []
        self._digests: list[str] = []
        self._readers = Lru[Reader](_MAX_OPEN)
        self._indexes = Lru[Index](_MAX_INDEX_BYTES)

    def __str__(self) -> str:
        others = len(self.paths) - 1
        return f"{self.paths[0]} and {others:,} more" if others else str(self.paths[0])

    def scan(self) -> Contents:
        counts, digests, faults, ignored, examples = [], [], [], 0, []
        for shard in progress(self._shards, "Indexing", "shard"):
            try:
                summary = shard.index()[0].summary
            except OSError as error:
                counts.append(0)
                digests.append("")
                faults.append(unreadable(error).at(str(shard.path)))
                continue
            counts.append(summary.count)
            digests.append(summary.digest)
            if summary.fault:
                faults.append(Fault(*summary.fault).at(str(shard.path)))
            ignored += summary.ignored_count
            examples += [f"{name!r} in {shard.path.name}" for name in summary.ignored]
        if ignored:
            log.warning(
                "Files that belong to no sample: %d (%s).", ignored, ", ".join(examples[:3])
            )
        self._firsts, self._digests = [0, *accumulate(counts)], digests
        return Contents(counts, hashlib.sha256(" ".join(digests).encode()).hexdigest()[:16], faults)

    def read(self, number: int) -> Record:
        shard = bisect_right(self._firsts, number) - 1
        reader = self._readers.get(shard) or self._open(shard)
        return reader.record(number - self._firsts[shard])

    def close(self) -> None:
        self._readers.clear()

    def _open(self, number: int) -> Reader:
        shard = self._shards[number]
        try:
            index, plain = shard.index(self._indexes.get(number))
            seeks = shard.seek_path if self._seek_index else None
            reader = Reader(str(shard.path), plain, index, self._max_member_bytes, seeks)
        except OSError as error:
            raise unreadable(error).at(str(shard.path)) from error
        if index.summary.digest != self._digests[number]:
            raise changed(str(shard.path))
        self._indexes.put(number, index, index.nbytes)
        self._readers.put(number, reader, 1)
        return reader
