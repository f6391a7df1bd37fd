"""The remote ones among a source's shards, and the threads and files that a pass over them uses."""

import contextlib
import logging
import os
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from gpuaug.core import launcher
from gpuaug.core.errors import Error
from gpuaug.core.lifetime import Lifetime
from gpuaug.core.lru import Lru
from gpuaug.core.progress import progress
from gpuaug.core.record import Record
from gpuaug.sources import seek_file
from gpuaug.sources.seek_file import SeekFile
from gpuaug.sources.shards.claim import Claim
from gpuaug.sources.shards.index import Index, Summary
from gpuaug.sources.shards.remote.ahead import THREADS, Ahead
from gpuaug.sources.shards.remote.copy import Busy, Copy, Gate
from gpuaug.sources.shards.remote.shard import RemoteShard, Said, survey
from gpuaug.sources.shards.sidecars import Count
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.network import Found, Network
from gpuaug.sources.storage.store import Store, discard

T = TypeVar("T")
U = TypeVar("U")

_REQUEST_BYTES = 4 << 20
_MAX_SAMPLES = 3 << 20  # Whose indexes are kept in memory.
_MAX_SEEK_FILES = 128
_MAX_HORIZON = 1 << 18
# Of the cache: what the ranks of a machine may know of ahead, and what seek indexes may take.
_AHEAD_SHARE = _SEEK_SHARE = 1 / 4

log = logging.getLogger("gpuaug")


class RemoteShards:
    def __init__(
        self,
        network: Network,
        store: Store,
        count: int,
        limit: int,
        seek_index: bool,
        token: str = "",
    ) -> None:
        self._network, self._store, self._limit = network, store, limit
        self._count, self._seek_index = count, seek_index
        self._known = 0, 0, 0  # Shards whose size is known, their samples and their bytes.
        # A stream has no version, so what it gave is good for this Dataset and its copies only.
        self._token = token or uuid.uuid4().hex
        self._stdin: Copy | None = None
        self._lock, self._gate = threading.RLock(), Gate()
        self._shards = Lru[RemoteShard](_MAX_SAMPLES)
        self._kept = Lru[Said](_MAX_SAMPLES)
        self._seeks = Lru[tuple[SeekFile | None]](_MAX_SEEK_FILES)
        self._ahead: Ahead | None = None
        self._leftovers: set[Path] = set()
        self._warned = False
        self._pins = ExitStack()
        weakref.finalize(self, _tidy, os.getpid(), self._pins, self._leftovers)

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self._network, self._store, self._count, self._limit, self._seek_index
        return RemoteShards, (*settings, self._token), {"_known": self._known}

    def note(self, samples: int, size: int) -> None:
        """One shard's measures, from which those of the rest are guessed."""
        self._known = self._known[0] + 1, self._known[1] + samples, self._known[2] + size

    def copy(self, name: str) -> Copy:
        if not urls.is_stream(name):
            return Copy(self._network.find(name), self._network, self._store, self._gate)
        found = Found(name, None, self._token, False, b"")
        copy = Copy(found, self._network, self._store, self._gate)
        self._leftovers.add(copy.folder)
        if name != urls.STDIN:
            return copy
        with self._lock:
            if not self._stdin:
                self._stdin = copy
                self._pins.enter_context(copy.whole())
            if not self._stdin.scanned():
                raise Error("Reading standard input broke off, and it cannot be read again.")
            return self._stdin

    @contextmanager
    def mapping(self, work: Callable[[T], U], items: Sequence[T]) -> Iterator[Iterator[U]]:
        """Many at a time. The threads end with the block, also in the middle of a request."""
        with self._network.held() as session:
            pool = ThreadPoolExecutor(THREADS, "gpuaug-scan")
            try:
                yield pool.map(work, items)
            except BaseException:
                session.end()
                raise
            finally:
                pool.shutdown(cancel_futures=True)

    def survey(self, name: str, counts: bool, wait: bool = True) -> tuple[Summary | Count, int]:
        """What is known of a shard, and its size. Raises Busy unless it may `wait`."""
        with self._network.held():
            copy = self.copy(name)
            found = survey(copy, self._network, counts, wait)
        short = found.summary if isinstance(found, Index) else found._replace(offsets=None)
        return short, copy.plain_size

    def survey_all(self, names: list[str], counts: bool) -> list[tuple[Summary | Count, int]]:
        """Pass over the shards that other ranks are scanning, and come back for their results."""

        def attempt(name: str) -> tuple[Summary | Count, int] | None:
            with contextlib.suppress(Busy):
                return self.survey(name, counts, wait=False)
            return None

        with self._network.held(), self.mapping(attempt, names) as results:
            first = list(progress(results, "Indexing", "shard", len(names)))
            return [found or self.survey(n, counts) for n, found in zip(names, first, strict=True)]

    def wait(self, number: int) -> None:
        if ahead := self._ahead:
            ahead.wait(number)

    def record(self, shard: RemoteShard, number: int) -> Record:
        return shard.record(number, self._seek_file)

    def shard(self, number: int, describe: Callable[[int], tuple[str, Claim]]) -> RemoteShard:
        if shard := self._shards.get(number):
            return shard
        with self._lock:
            if not (shard := self._shards.get(number)):
                name, claim = describe(number)
                copy = partial(self.copy, name)
                shard = RemoteShard(copy, self._network, claim, self._limit, self._kept)
                self._shards.put(number, shard, claim.samples)
            return shard

    def fetch(self, shard: RemoteShard, numbers: range) -> None:
        try:
            shard.fetch(numbers)
        except OSError as error:
            if not self._warned:
                self._warned = True
                folder = self._store.folder
                log.warning("Cannot fetch ahead into %s (%s), so reading is slow.", folder, error)

    def follow(
        self,
        lifetime: Lifetime,
        batches: Iterator[tuple[T, list[int]]],
        fetch: Callable[[range], None],
        shard_of: Callable[[int], range],
        window: int,
    ) -> Iterator[tuple[T, list[int]]]:
        self.close()
        each = max(self._known[2] // max(self._known[1], 1), 1)
        room = self._store.size * _AHEAD_SHARE / launcher.local_ranks()
        horizon = max(min(2 * window, int(room / each), _MAX_HORIZON), 1)
        self._network.hold_for(lifetime)
        longest = max(_REQUEST_BYTES // each, 1)
        self._ahead = Ahead(lifetime.start_workers(THREADS), fetch, shard_of, horizon, longest)
        return self._ahead.follow(batches)

    def close(self) -> None:
        self._ahead = None
        self._shards.clear()  # So the next pass asks whether they have changed.
        self._seeks.clear()

    def _seek_file(self, copy: Copy) -> SeekFile | None:
        """None where the indexes of all shards would not stay until the next epoch."""
        key = hash(copy.folder)
        if not (found := self._seeks.get(key)):
            seeks, path = None, copy.folder / "jpegs.seek"
            total = self._known[2] * self._count // max(self._known[0], 1)
            fits = seek_file.size(total) <= self._store.size * _SEEK_SHARE
            if self._seek_index and fits:
                with self._lock, contextlib.suppress(OSError):
                    if not path.exists():
                        size = seek_file.size(copy.plain_size)
                        with self._store.partial(copy.folder, size) as out:
                            out.truncate(size)
                            self._store.publish(out, path.name)
                    os.utime(path)
                    seeks = SeekFile(path, create=False)
            self._seeks.put(key, found := (seeks,), 1)
        return found[0]


def _tidy(owner: int, pins: ExitStack, folders: set[Path]) -> None:
    if os.getpid() == owner:
        pins.close()
        for folder in folders:
            discard(folder)
