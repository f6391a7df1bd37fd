"""Stores find a member by its whole name, in a dataset or in a folder."""

import os
import stat
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from gpuaug.cooking.sample import Read
from gpuaug.errors import Fault
from gpuaug.native import Integers
from gpuaug.record import Record
from gpuaug.sources import Source, Storage, as_source
from gpuaug.sources.remote.session import Session
from gpuaug.workers import Workers

_THREADS = 8  # They wait for disks and servers, and take little of a core.
_ADVICE = "Add it there, or correct the name"


class Store(ABC):
    """Shared by the threads. A Fault continues "sample 'x' needs 'name' from a store, which"."""

    name: str

    @abstractmethod
    def has(self, name: str) -> bool: ...

    @abstractmethod
    def read(self, name: str) -> tuple[Any, Read]: ...


class SourceStore(Store):
    def __init__(self, source: Source, scanned: bool) -> None:
        self.source, self.name, self._scanned = source, str(source), scanned
        self._lock = threading.Lock()
        # The keys' sorted hashes and their samples' numbers: 16 bytes a sample.
        self._table: tuple[Integers, Integers] | None = None
        self._damage = ""

    def has(self, name: str) -> bool:
        return any(self._find(name))

    def read(self, name: str) -> tuple[Any, Read]:
        found = list(self._find(name))
        if not found:
            raise Fault(f"has no such member{self._damage}", _ADVICE)
        if len(found) > 1:
            shards = " and ".join(record.shard for record, _, _ in found[:2])
            raise Fault(f"has it more than once, in {shards}", "Give each sample its own key")
        ((record, member, number),) = found
        shard, index = record.shard, self.source.own_number(number)
        read = Read(dataset=self.name, shard=shard, index=index, key=record.key, members=[name])
        return record[member], read

    def _find(self, name: str) -> Iterator[tuple[Record, str, int]]:
        hashes, numbers = self._table or self._list()
        dot = name.rfind("/")
        while (dot := name.find(".", dot + 1)) >= 0:  # Only in shards has a key no dot.
            key, member = name[:dot], name[dot + 1 :]
            at = int(hashes.searchsorted(hash(key)))
            while at < len(hashes) and hashes[at] == hash(key):
                record = self.source.read(number := int(numbers[at]))
                spelled = member if member in record else member.lower()
                if record.key == key and spelled in record:
                    yield record, spelled, number
                at += 1

    def _list(self) -> tuple[Integers, Integers]:
        with self._lock:
            if not self._table:
                if not self._scanned and (faults := self.source.scan().faults):
                    self._damage = f", maybe because {faults[0].shard} is damaged"
                hashes = np.fromiter(map(hash, self.source.sample_keys()), np.int64)
                numbers = hashes.argsort(kind="stable")
                self._table = hashes[numbers], numbers
            return self._table


class FolderStore(Store):
    """Names come from the data, so neither they nor links may lead out of the folder."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.name, self._real, self._limit = str(folder), folder.resolve(), limit
        self._advice = _ADVICE
        if next(folder.glob("*.tar*"), None):
            self._advice += f', or name the shards in the folder, as "{folder}/*.tar"'

    def has(self, name: str) -> bool:
        return self._path(name).is_file()

    def read(self, name: str) -> tuple[Any, Read]:
        path = self._path(name)
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for ever.
                raise Fault("has no plain file of that name", _ADVICE)
            if status.st_size > self._limit:
                problem = f"has it in {status.st_size:,} bytes, over the limit of {self._limit:,}"
                raise Fault(problem, "Raise max_member_bytes")
            data = path.read_bytes()
        except OSError as error:
            raise Fault(f"cannot read it ({error.strerror})", self._advice) from error
        return data, Read(dataset=self.name, shard=self.name, index=None, key=name, members=[name])

    def _path(self, name: str) -> Path:
        if "\0" not in name and not Path(name).is_absolute():
            path = Path(os.path.realpath(self._real / name))
            if path.is_relative_to(self._real):
                return path
        raise Fault("is a folder that no name or link may leave", "Name a file inside it")


class Stores:
    """A Dataset's stores, each opened when first asked for, and the threads that load from them."""

    def __init__(self, cache_dir: Path, limit: int, storage: Storage) -> None:
        self._cache_dir, self._limit, self._storage = cache_dir, limit, storage
        self._opened: dict[Hashable, Store] = {}
        self._lock = threading.RLock()  # The garbage collector may end a pass at any point.
        self._running = False
        self._workers: Workers | None = None
        self._session: Session | None = None
        self._stack = ExitStack()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty: hashes differ between processes."""
        return Stores, (self._cache_dir, self._limit, self._storage)

    def get(self, given: Any, scanned: bool = False) -> Store:
        """For a folder, or for anything that a Dataset takes as its source."""
        key = given if isinstance(given, str | Path) else id(given)
        with self._lock:
            store = self._opened[key] = self._opened.get(key) or self._open(given, scanned)
            if self._running and not self._session and isinstance(store, SourceStore):
                # One set of connections serves the whole pass.
                self._session = self._stack.enter_context(self._storage.network.held())
            return store

    def submit(self, task: Callable[[], None]) -> None:
        """Run it in the background. Outside a pass, it is dropped."""
        with self._lock:
            if self._running:
                if not self._workers:
                    self._workers = Workers(_THREADS)
                    self._workers.start()
                self._workers.submit(task)

    def start(self) -> None:
        self._running = True

    def interrupt(self) -> bool:
        """As a source's."""
        with self._lock:
            self._running, workers, session = False, self._workers, self._session
        if workers:
            workers.stop()
        if session:
            session.end()
        on_session = session and session.thread is threading.current_thread()
        return not (on_session or (workers and workers.here))

    def close(self) -> None:
        if self.interrupt():
            if self._workers:
                self._workers.join()
            self._workers = self._session = None
            self._stack.close()
            for store in list(self._opened.values()):
                if isinstance(store, SourceStore):
                    store.source.close()

    def _open(self, given: Any, scanned: bool) -> Store:
        if isinstance(given, str | os.PathLike):
            folder = os.path.expanduser(given)  # noqa: PTH111
            # Path.is_dir raises for a long command or URL.
            if os.path.isdir(folder):  # noqa: PTH112
                return FolderStore(Path(folder), self._limit)
        source = as_source(given, self._cache_dir, self._limit, False, self._storage)
        return SourceStore(source, scanned)
