"""Opens a Dataset's auxiliary stores when first asked for, and owns what a pass over them uses."""

import threading
import weakref
from collections.abc import Hashable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from gpuaug.cooking.shelves import FolderShelf, Shelf, SourceShelf
from gpuaug.cooking.stores import Lazy, preload
from gpuaug.sources import Storage, as_source
from gpuaug.sources.remote.session import Session
from gpuaug.workers import Workers

_THREADS = 8  # They wait for disks and servers, and take little of a core.


class Pantry:
    def __init__(self, cache_dir: Path, limit: int, storage: Storage) -> None:
        self._cache_dir, self._limit, self._storage = cache_dir, limit, storage
        self._shelves: dict[Hashable, Shelf] = {}
        self._lock = threading.RLock()  # The garbage collector may end a pass at any point.
        self._running = self._remote = False
        self._workers: Workers | None = None
        self._session: Session | None = None
        self._stack = ExitStack()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty: hashes differ between processes."""
        return Pantry, (self._cache_dir, self._limit, self._storage)

    def shelf(self, given: Any, primary: str | None = None) -> Shelf:
        """For a source, the names of shards, or a folder's Path.

        `primary` names a source that the Dataset itself reads, and so has scanned.
        """
        key = given if isinstance(given, str | Path) else id(given)
        with self._lock:
            if key not in self._shelves:
                self._shelves[key] = self._open(given, primary)
            if self._remote and self._running and not self._session:
                # One set of connections serves the whole pass.
                self._session = self._stack.enter_context(self._storage.network.held())
            return self._shelves[key]

    def preload(self, lazy: Lazy) -> None:
        with self._lock:
            if self._running:
                if not self._workers:
                    self._workers = Workers(_THREADS)
                    self._workers.start()
                self._workers.submit(partial(_preload, weakref.ref(lazy)))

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
            for shelf in list(self._shelves.values()):
                if isinstance(shelf, SourceShelf):
                    shelf.source.close()

    def _open(self, given: Any, primary: str | None) -> Shelf:
        if isinstance(given, Path) and not given.is_file():
            return FolderShelf(given, self._limit)
        source = as_source(given, self._cache_dir, self._limit, False, self._storage)
        self._remote |= source.remote
        return SourceShelf(source, primary or str(source), scanned=primary is not None)


def _preload(reference: "weakref.ref[Lazy]") -> None:
    if lazy := reference():  # Its sample may be gone by now.
        preload(lazy)
