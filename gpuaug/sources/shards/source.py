"""WebDataset shards as a source, wherever they are stored."""

import hashlib
import logging
import os
import threading
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from gpuaug.core.entries import Entries
from gpuaug.core.errors import DataError, Error, Fault
from gpuaug.core.lifetime import Lifetime
from gpuaug.core.lru import Lru
from gpuaug.core.members import Members
from gpuaug.core.native import Integers
from gpuaug.core.progress import progress
from gpuaug.core.record import Record
from gpuaug.sources.base import Contents, FileSource
from gpuaug.sources.settings import Reading
from gpuaug.sources.shards import sidecars
from gpuaug.sources.shards.catalog import Catalog
from gpuaug.sources.shards.claim import Claim
from gpuaug.sources.shards.index import Index, Summary
from gpuaug.sources.shards.reader import Reader
from gpuaug.sources.shards.remote.shards import RemoteShards
from gpuaug.sources.shards.shard import Shard
from gpuaug.sources.shards.sidecars import Count
from gpuaug.sources.shards.tar_entries import Lookup
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.store import Store

T = TypeVar("T")

# More than the window shuffle's lanes. At two files each, well within the usual limit of 1,024.
_MAX_OPEN = 128
_MAX_OPEN_IN_BLEND = 512  # If the process may have 8 times as many files. Reopening takes 75 µs.
# As many local shards as the first batches open anyway are scanned, whatever counts they have.
_MAX_CHECKED = 96
_MAX_INDEX_BYTES = 256 << 20  # About 3 million samples.

_COUNTED = "counts-"  # Begins a digest of the counts alone.

_LOOKING = threading.Lock()  # For manifests beside remote shards.

log = logging.getLogger("gpuaug")


class _Alive(weakref.WeakSet[Reader]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty."""
        return _Alive, ()


class Shards(FileSource):
    def __init__(self, names: Sequence[Any] | Catalog, reading: Reading, at_once: int = 0) -> None:
        """`at_once` is how many shards a blend's order reads side by side."""
        storage, cache_dir = reading.storage, reading.cache_dir
        max_member_bytes, seek_index = reading.max_member_bytes, reading.seek_index
        self._listed = names if isinstance(names, Catalog) else Catalog(names, storage)
        self._cache_dir = cache_dir
        self._max_member_bytes, self._seek_index = max_member_bytes, seek_index
        self._firsts: list[int] = []
        self._first_array = np.zeros(0, np.int64)  # The same, to search for many numbers at once.
        self._claims: dict[int, Claim] = {}  # Of the shards that no manifest speaks for.
        allowed = min(os.sysconf("SC_OPEN_MAX") // 8, _MAX_OPEN_IN_BLEND)
        self._max_open = max(min(at_once, allowed), _MAX_OPEN)
        self._readers, self._alive = Lru[Reader](self._max_open), _Alive()
        self._indexes = Lru[tuple[Shard, Index]](_MAX_INDEX_BYTES)
        self.paths = self._listed.paths  # As they may be shown.
        self._remote: RemoteShards | None = None
        self._network, self._looked_beside = storage.network, False
        if count := sum(map(urls.is_remote, self.paths)):
            store, settings = Store(cache_dir, storage.size), (max_member_bytes, seek_index)
            self._remote = RemoteShards(storage.network, store, count, *settings)
            self.paths = [urls.shown(p) if urls.is_remote(p) else p for p in self.paths]

    def __str__(self) -> str:
        others = len(self.paths) - 1
        return f"{self.paths[0]} and {others:,} more" if others else self.paths[0]

    @property
    def crowded(self) -> bool:
        return len(self._alive) > self._max_open

    @property
    def remote(self) -> bool:
        return self._remote is not None

    def scan(self, exact: bool = False) -> Contents:
        """Unless `exact`, a count that lies beside a shard is taken on trust for now."""
        found = self._scan_unlisted(counts=not exact)
        warn_of_ignored({self.paths[n]: s for n, (s, _) in found.items() if isinstance(s, Summary)})
        counts, digests, faults = [], [], []
        for shard in range(len(self.paths)):
            count, digest, fault = self._accept(shard, found.get(shard))
            counts.append(count)
            digests.append(digest)
            if fault:
                faults.append(Fault(*fault).at(self.paths[shard]))
        self._firsts = [0, *accumulate(counts)]
        self._first_array = np.array(self._firsts)
        return Contents(counts, self._counted() if None in digests else _digest(digests), faults)

    def recognises(self, digest: str) -> bool:
        """A state may be from a run that knew only the counts, or that knew more than this one."""
        if digest.startswith(_COUNTED):
            return digest == self._counted()
        if all(claim.digest for claim in self._claims.values()):
            return False
        log.warning("The state has a digest of the shards' contents, so %s are scanned.", self)
        scanned = self._scan_unlisted(counts=False).items()
        known = {n: found.digest for n, (found, _) in scanned if isinstance(found, Summary)}
        shards = range(len(self.paths))
        return digest == _digest(known.get(n) or self._claim(n).digest for n in shards)

    def survey(self, shard: int) -> tuple[int, DataError | None]:
        """In place of `scan`: one shard's count, and its damage if it has any."""
        self._look_beside()
        path, manifest, _ = self._listed[shard]
        found: tuple[Summary | Count, int] | None = None
        if manifest is None and self._remote and urls.is_remote(path):
            found = self._remote.survey(path, counts=True)
        elif manifest is None:
            try:
                found = self._shard(shard).count() or self._shard(shard).index()[0].summary, 0
            except OSError as error:
                raise self._unreadable(shard, error) from error
        if found and isinstance(found[0], Summary):
            warn_of_ignored({self.paths[shard]: found[0]})
        count, _, fault = self._accept(shard, found)
        return count, Fault(*fault).at(self.paths[shard]) if fault else None

    def read(self, number: int) -> Record:
        shard = bisect_right(self._firsts, number) - 1
        if self._remote:
            self._remote.wait(number)
            return self.read_in(shard, number - self._firsts[shard])
        return self._reader(shard).record(number - self._firsts[shard])

    def read_in(self, shard: int, within: int) -> Record:
        """A sample of a shard that was surveyed."""
        if self._remote and urls.is_remote(self._listed.paths[shard]):
            return self._remote.record(self._remote.shard(shard, self._describe), within)
        return self._reader(shard).record(within)

    def entries(self, numbers: list[int], members: Members) -> Entries | None:
        wanted = np.array(numbers, np.int64)
        shards = self._first_array.searchsorted(wanted, "right") - 1
        return self.entries_in(shards, wanted - self._first_array[shards], members)

    def entries_in(self, shards: Integers, within: Integers, members: Members) -> Entries | None:
        """As `read_in` is to `read`."""
        if self._remote:
            return None
        lookup = Lookup(shards, within, members)
        while (shard := lookup.next_shard) is not None:
            lookup.advance(self._reader(shard))
            if self.crowded:
                break
        return lookup.entries()

    def sample_keys(self) -> Iterator[str]:
        for shard in range(len(self.paths)):
            yield from self.index(shard).sample_keys()

    def index(self, shard: int) -> Index:
        if self._remote and urls.is_remote(self._listed.paths[shard]):
            return self._remote.shard(shard, self._describe).index()
        return self._reader(shard).index

    def read_ahead(
        self,
        lifetime: Lifetime,
        batches: Iterator[T],
        numbers_of: Callable[[T], list[int]],
        window: int,
    ) -> Iterator[T]:
        """Pass the batches on, and fetch their remote samples well before each is given.

        Neighbouring samples are due within `window` samples of each other, if they are due at all.
        """
        window = min(window, self._firsts[-1])
        return self.read_ahead_as(
            lifetime, batches, numbers_of, window, self._fetch, self._shard_of
        )

    def read_ahead_as(
        self,
        lifetime: Lifetime,
        batches: Iterator[T],
        numbers_of: Callable[[T], list[int]],
        window: int,
        fetch: Callable[[range], None],
        shard_of: Callable[[int], range],
    ) -> Iterator[T]:
        """For any numbering. `shard_of` gives the numbers that share a shard with a number."""
        if not self._remote:
            return batches
        numbered = ((batch, numbers_of(batch)) for batch in batches)
        return (
            batch for batch, _ in self._remote.follow(lifetime, numbered, fetch, shard_of, window)
        )

    def fetch_in(self, shard: int, within: range) -> None:
        """Have the cache hold these samples of a shard that was surveyed, if it is remote."""
        if self._remote and urls.is_remote(self._listed.paths[shard]):
            self._remote.fetch(self._remote.shard(shard, self._describe), within)

    def wait(self, number: int) -> None:
        """Until a sample that is being fetched ahead is in."""
        if self._remote:
            self._remote.wait(number)

    def close(self) -> None:
        self._readers.clear()
        if self._remote:
            self._remote.close()

    def _shard_of(self, number: int) -> range:
        end = bisect_right(self._firsts, number)
        return range(self._firsts[end - 1], self._firsts[end])

    def _fetch(self, numbers: range) -> None:
        shard = bisect_right(self._firsts, numbers.start) - 1
        first = self._firsts[shard]
        self.fetch_in(shard, range(numbers.start - first, numbers.stop - first))

    def _look_beside(self) -> None:
        if self._remote and not self._looked_beside:
            with _LOOKING, self._network.held():
                if not self._looked_beside:
                    self._listed.look_beside_remote(self._network)
                    self._looked_beside = True

    def _scan_unlisted(self, counts: bool) -> dict[int, tuple[Summary | Count, int]]:
        """What is found of each shard that has no manifest, and its size if it is remote."""
        self._look_beside()
        paths = self._listed.paths
        unlisted = [n for n, manifest in enumerate(self._listed.manifests) if manifest is None]
        local = self._scan_local([n for n in unlisted if not urls.is_remote(paths[n])], counts)
        found = {shard: (summary, 0) for shard, summary in local.items()}
        if self._remote and (rest := [shard for shard in unlisted if shard not in found]):
            surveys = self._remote.survey_all([paths[shard] for shard in rest], counts)
            found.update(zip(rest, surveys, strict=True))
        return found

    def _scan_local(self, numbers: list[int], counts: bool) -> dict[int, Summary | Count]:
        """Pass over the shards that other ranks are scanning, and come back for their results."""
        summaries: dict[int, Summary] = {}
        counted: dict[int, Count] = {}
        busy: list[int] = []
        try:
            for number in progress(numbers, "Indexing", "shard"):
                if counts and (count := self._shard(number).count()):
                    counted[number] = count._replace(offsets=None)
                    if len(numbers) > _MAX_CHECKED:
                        continue
                if found := self._shard(number).try_index():
                    summaries[number] = found.summary
                else:
                    busy.append(number)
            for number in busy:
                summaries[number] = self._shard(number).index()[0].summary
        except OSError as error:
            raise self._unreadable(number, error) from error
        for number in sorted(counted.keys() & summaries.keys()):
            if counted[number].samples != summaries[number].count:
                log.warning(sidecars.DISAGREES, counted[number].file)
        return counted | summaries

    def _accept(
        self, shard: int, found: tuple[Summary | Count, int] | None
    ) -> tuple[int, str | None, list[str] | None]:
        """Note what was found of a shard. Returns its count, digest and fault."""
        said: tuple[int, str | None, list[str] | None]
        if found is None:
            manifest, entry = self._listed.manifests[shard], self._listed.numbers[shard]
            assert manifest
            said, size = manifest.summary(entry), manifest.column("size")[entry]
        elif isinstance(about := found[0], Count):
            said, size = (about.samples, None, None), found[1]
            self._claims[shard] = Claim(about.samples, None, about.file)
        else:
            said, size = (about.count, about.digest, about.fault), found[1]
            self._claims[shard] = Claim(about.count, about.digest)
        if self._remote and urls.is_remote(self._listed.paths[shard]):
            self._remote.note(said[0], size)
        return said

    def _claim(self, shard: int) -> Claim:
        _, manifest, entry = self._listed[shard]
        if manifest is None:
            return self._claims[shard]
        return Claim(*manifest.summary(entry)[:2], manifest=manifest, number=entry)

    def _describe(self, shard: int) -> tuple[str, Claim]:
        return self._listed.paths[shard], self._claim(shard)

    def _counted(self) -> str:
        return _COUNTED + _digest(self._firsts)

    def _unreadable(self, number: int, error: OSError) -> Error:
        """Never skipped: it may be so on this rank alone, which the others would then wait for."""
        path, manifest, _ = self._listed[number]
        named = f" It is named by {manifest.path}." if manifest else ""
        return Error(f"{path}: the shard cannot be read ({error.strerror}).{named}")

    def _shard(self, number: int) -> Shard:
        return Shard(Path(self.paths[number]), self._cache_dir)

    def _reader(self, number: int) -> Reader:
        return self._readers.get(number) or self._open(number)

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
        self._claim(number).check(path, index.summary)
        self._indexes.put(number, (shard, index), index.nbytes)
        self._readers.put(number, reader, 1)
        self._alive.add(reader)
        # A thread's records keep their shards open after the cache has let them go.
        while self.crowded and self._readers:
            self._readers.drop_oldest()
        return reader


def _digest(parts: Iterable[object]) -> str:
    return hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()[:16]


def warn_of_ignored(summaries: dict[str, Summary]) -> None:
    if total := sum(summary.ignored_count for summary in summaries.values()):
        names = [
            f"{name!r} in {path}" for path, found in summaries.items() for name in found.ignored
        ]
        log.warning("Files that belong to no sample: %d (%s).", total, ", ".join(names[:3]))
