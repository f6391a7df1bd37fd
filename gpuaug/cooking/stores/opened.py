"""Opens a Dataset's stores, and keeps the threads and connections that a pass over them uses."""

import os
import threading
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuaug.cooking.stores.store import FolderStore, SourceStore, Store
from gpuaug.core.errors import SettingsError
from gpuaug.core.system.lifetime import Lifetime
from gpuaug.core.system.threads import Workers
from gpuaug.feeds.base import SourceOrigin
from gpuaug.feeds.blends.blend import Part
from gpuaug.feeds.blends.shard_set import ShardSet
from gpuaug.feeds.formats.files import DescriptionFiles
from gpuaug.feeds.formats.metadataset import FOLDER
from gpuaug.feeds.formats.prepared import PreparedFolder
from gpuaug.feeds.opening import as_source
from gpuaug.sources.settings import Reading
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.network import Network
from gpuaug.sources.storage.resolving import resolve

_THREADS = 8  # They wait for disks and servers, and take little of a core.


class Stores:
    def __init__(self, origins: Iterable[SourceOrigin], reading: Reading) -> None:
        """What is named twice is opened once. No data is read yet."""
        self._reading = replace(reading, seek_index=False, videos=False)
        self.decoder = reading.decoder
        self._named: dict[tuple[SourceOrigin, str | None], Store] = {}  # None names the primary.
        self._services: _Services | None = None  # During a pass.
        opened: dict[Hashable, Store] = {}
        for origin in origins:
            for name, given in (None, origin.source), *origin.aux.items():
                key = _identify(given)
                try:
                    opened[key] = opened.get(key) or self._open(given, scanned=name is None)
                except SettingsError as error:
                    raise SettingsError(f"The aux {name!r} of {origin.dataset}: {error}") from None
                self._named[origin, name] = opened[key]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_services": None}

    def start(self, lifetime: Lifetime) -> None:
        """On the training loop's thread, where Ctrl-C can end a long scan."""
        for store in self._datasets():
            store.start(lifetime)
        self._services = _Services(lifetime, self._reading.storage.network)
        lifetime.on_close(self._forget_services)

    def get(self, origin: SourceOrigin, name: str | None) -> Store:
        store = self._named[origin, name]
        if (services := self._services) and isinstance(store, SourceStore):
            services.keep_connections()
        return store

    def submit(self, task: Callable[[], None]) -> None:
        """Run it in the background. Outside a pass, it is dropped."""
        if services := self._services:
            services.submit(task)

    def _forget_services(self) -> None:
        self._services = None

    def _datasets(self) -> list[SourceStore]:
        return [s for s in dict.fromkeys(self._named.values()) if isinstance(s, SourceStore)]

    def _open(self, given: Any, scanned: bool) -> Store:
        if isinstance(given, str | os.PathLike) and (name := os.fspath(given)):
            path = resolve(name.removeprefix(FOLDER), self._reading.storage)
            if is_folder := os.path.isdir(path):  # noqa: PTH112  # Path's raises for a long name.
                path = str(Path(path).absolute())
            if name.startswith(FOLDER) and not is_folder:
                raise SettingsError(f"{urls.shown(path)} is no folder on this machine.")
            look = (is_folder or urls.scheme(path)) and not name.startswith(FOLDER)
            if look and (
                prepared := PreparedFolder.find(
                    DescriptionFiles(self._reading.storage.network, path), path
                )
            ):
                return self._open(prepared.whole(), scanned)
            if is_folder:
                return FolderStore(Path(path), self._reading.max_member_bytes)
        given = Part(given) if isinstance(given, ShardSet) else given
        source = as_source(given, self._reading)
        return SourceStore(source, scanned)


class _Services:
    """A pass's connections and background threads. Most cookers need neither, so they come late."""

    def __init__(self, lifetime: Lifetime, network: Network) -> None:
        self._lifetime = lifetime
        self._network = network
        self._lock = threading.Lock()
        self._connected = False
        self._workers: Workers | None = None

    def keep_connections(self) -> None:
        if not self._connected:
            with self._lock:
                if not (self._connected or self._lifetime.ended):
                    self._network.hold_for(self._lifetime)
                    self._connected = True

    def submit(self, task: Callable[[], None]) -> None:
        with self._lock:
            if not self._lifetime.ended:
                self._workers = self._workers or self._lifetime.start_workers(_THREADS)
                self._workers.submit(task)


def _identify(given: Any) -> Hashable:
    if isinstance(given, ShardSet):
        return tuple(given.names)
    return given if isinstance(given, str | Path) else id(given)
