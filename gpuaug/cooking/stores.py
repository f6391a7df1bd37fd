"""Opens a Dataset's stores, and keeps the threads and connections that a pass over them uses."""

import os
import threading
from collections.abc import Callable, Hashable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gpuaug.cooking.store import FolderStore, SourceStore, Store
from gpuaug.core.errors import SettingsError
from gpuaug.core.record import Origin
from gpuaug.core.threads import Workers
from gpuaug.feeds.blends.blend import Part
from gpuaug.feeds.blends.shard_set import ShardSet
from gpuaug.feeds.formats.files import Files
from gpuaug.feeds.formats.metadataset import FOLDER
from gpuaug.feeds.formats.prepared import Prepared
from gpuaug.feeds.opening import as_source
from gpuaug.sources.shards.paths import resolve
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.session import Session
from gpuaug.sources.storage.settings import Storage

_THREADS = 8  # They wait for disks and servers, and take little of a core.


class Stores:
    def __init__(self, cache_dir: Path, limit: int, storage: Storage) -> None:
        self._cache_dir, self._limit, self._storage = cache_dir, limit, storage
        self._named: dict[tuple[Origin, str | None], Store] = {}  # None names the primary.
        self._lock = threading.RLock()  # The garbage collector may end a pass at any point.
        self._running = False
        self._workers: Workers | None = None
        self._session: Session | None = None
        self._stack = ExitStack()

    def __reduce__(self) -> tuple[Any, ...]:
        return Stores, (self._cache_dir, self._limit, self._storage), {"_named": self._named}

    def open(self, origins: Iterable[Origin]) -> None:
        """What is named twice is opened once. No data is read yet."""
        opened: dict[Hashable, Store] = {}
        for origin in origins:
            for name, given in (None, origin.source), *origin.aux.items():
                key = _identify(given)
                try:
                    opened[key] = opened.get(key) or self._open(given, scanned=name is None)
                except SettingsError as error:
                    raise SettingsError(f"The aux {name!r} of {origin.dataset}: {error}") from None
                self._named[origin, name] = opened[key]

    def get(self, origin: Origin, name: str | None) -> Store:
        store = self._named[origin, name]
        if not self._session and isinstance(store, SourceStore):
            with self._lock:
                if self._running and not self._session:  # Its connections serve the whole pass.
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
        """On the loop's thread, where Ctrl-C can end a long scan."""
        for store in self._datasets():
            store.scan()
        self._running = True

    def interrupt(self) -> bool:
        """As a source's."""
        with self._lock:
            self._running, workers, session = False, self._workers, self._session
        for store in self._datasets():
            store.interrupted = True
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
            for store in self._datasets():
                store.close()

    def _datasets(self) -> list[SourceStore]:
        return [s for s in dict.fromkeys(self._named.values()) if isinstance(s, SourceStore)]

    def _open(self, given: Any, scanned: bool) -> Store:
        if isinstance(given, str | os.PathLike) and (name := os.fspath(given)):
            path = resolve(name.removeprefix(FOLDER), self._storage)
            if is_folder := os.path.isdir(path):  # noqa: PTH112  # Path's raises for a long name.
                path = str(Path(path).absolute())
            if name.startswith(FOLDER) and not is_folder:
                raise SettingsError(f"{urls.shown(path)} is no folder on this machine.")
            look = (is_folder or urls.scheme(path)) and not name.startswith(FOLDER)
            if look and (prepared := Prepared.find(Files(self._storage.network, False), path)):
                return self._open(prepared.whole(), scanned)
            if is_folder:
                return FolderStore(Path(path), self._limit)
        given = Part(given) if isinstance(given, ShardSet) else given
        source = as_source(given, self._cache_dir, self._limit, False, self._storage)
        return SourceStore(source, scanned)


def _identify(given: Any) -> Hashable:
    if isinstance(given, ShardSet):
        return tuple(given.names)
    return given if isinstance(given, str | Path) else id(given)
