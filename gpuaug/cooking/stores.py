"""Stores, in which a cooker looks up members by name: datasets and folders."""

import os
import stat
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from gpuaug.cooking.sample import ProvenanceEntry
from gpuaug.core.errors import Error, Fault, SettingsError
from gpuaug.core.native.decorators import Integers
from gpuaug.core.system.lifetime import Lifetime, Workers
from gpuaug.core.values.record import Record
from gpuaug.feeds.base import SourceOrigin
from gpuaug.feeds.blends.blend import Part
from gpuaug.feeds.blends.shard_set import ShardSet, blamed
from gpuaug.feeds.formats.files import DescriptionFiles
from gpuaug.feeds.formats.metadataset import FOLDER
from gpuaug.feeds.formats.prepared import PreparedFolder
from gpuaug.feeds.opening import as_source
from gpuaug.sources.base import Source
from gpuaug.sources.settings import Reading
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.network import Network
from gpuaug.sources.storage.settings import resolve

_ADVICE = "Add it there, or correct the name"
_THREADS = 8  # They wait for disks and servers, and take little of a core.


class Store(ABC):
    """Finds a member by its whole name, for any thread.

    The problem of a Fault that it raises continues "sample 'x' needs 'name' from a store, which".
    """

    name: str
    may_be_remote = False

    def start(self, lifetime: Lifetime) -> None:  # noqa: B027
        """Get ready for a pass."""

    @abstractmethod
    def has(self, name: str) -> bool: ...

    @abstractmethod
    def read(self, name: str) -> tuple[Any, ProvenanceEntry]: ...


class SourceStore(Store):
    """The members of a dataset, whose keys are listed at the first look-up."""

    may_be_remote = True

    def __init__(self, source: Source, scanned: bool) -> None:
        self.source = source
        self.name = str(source)
        self._scanned = scanned
        self._lock = threading.Lock()
        # The keys' sorted hashes and their samples' numbers: 16 bytes a sample.
        self._table: tuple[Integers, Integers] | None = None
        self._damage = ""
        self._interrupted = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy lists the keys again: hashes differ between processes."""
        return SourceStore, (self.source, self._scanned), {"_damage": self._damage}

    def start(self, lifetime: Lifetime) -> None:
        self._interrupted = False
        lifetime.on_interrupt(self._interrupt)
        lifetime.on_close(self._close)
        if not self._scanned and (faults := self.source.scan().faults):
            self._damage = f", maybe because {faults[0].shard} is damaged"
        self._scanned = True

    def has(self, name: str) -> bool:
        return any(self._find(name))

    def read(self, name: str) -> tuple[Any, ProvenanceEntry]:
        found = list(self._find(name))
        if not found:
            raise Fault(f"has no such member{self._damage}", _ADVICE)
        if len(found) > 1:
            shards = " and ".join(record.shard for record, _, _ in found[:2])
            raise Fault(f"has it more than once, in {shards}", "Give each sample its own key")
        ((record, member, number),) = found
        index = self.source.own_number(number)
        read = ProvenanceEntry(
            dataset=self.name, shard=record.shard, index=index, key=record.key, members=[name]
        )
        return record[member], read

    def _interrupt(self) -> None:
        """End a listing of the keys, which may take long."""
        self._interrupted = True

    def _close(self) -> None:
        self._interrupted = False  # A lazy reference may outlive the pass, and then list the keys.
        self.source.close_files()

    def _find(self, name: str) -> Iterator[tuple[Record, str, int]]:
        hashes, numbers = self._table or self._list()
        name = name.removeprefix("./")  # Energon keeps it in keys.
        dot = name.rfind("/")
        while (dot := name.find(".", dot + 1)) >= 0:  # Outside shards, a key may have dots.
            key, member = name[:dot], name[dot + 1 :]
            at = int(hashes.searchsorted(hash(key)))
            while at < len(hashes) and hashes[at] == hash(key):
                record = self.source.read(number := int(numbers[at])).stored
                spelled = member if member in record else member.lower()
                if record.key == key and spelled in record:
                    yield record, spelled, number
                at += 1

    def _list(self) -> tuple[Integers, Integers]:
        with self._lock:
            if not self._table:
                keys = takewhile(lambda _: not self._interrupted, self.source.sample_keys())
                hashes = np.fromiter(map(hash, keys), np.int64)
                if self._interrupted:
                    raise Error("The iterator was closed.")
                numbers = hashes.argsort(kind="stable")
                self._table = hashes[numbers], numbers
            return self._table


class FolderStore(Store):
    """The files of a folder. Names come from the data, so no name or link may lead out of it."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.name = str(folder)
        self._real = folder.resolve()
        self._limit = limit

    @cached_property
    def _advice(self) -> str:
        if next(self._real.glob("*.tar*"), None):
            return f'{_ADVICE}, or name the shards in the folder, as "{self.name}/*.tar"'
        return _ADVICE

    def has(self, name: str) -> bool:
        return os.path.isfile(self._path(name))  # noqa: PTH113  # Path's raises for a long name.

    def read(self, name: str) -> tuple[Any, ProvenanceEntry]:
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
        return data, ProvenanceEntry(
            dataset=self.name, shard=self.name, index=None, key=name, members=[name]
        )

    def _path(self, name: str) -> Path:
        if "\0" not in name and not Path(name).is_absolute():
            path = Path(os.path.realpath(self._real / name))
            if path.is_relative_to(self._real):
                return path
        raise Fault("is a folder that no name or link may leave", "Name a file inside it")


class Stores:
    """All of a Dataset's stores: each origin's own dataset, and its auxiliary ones."""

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
                if key not in opened:
                    with blamed(f"The aux {name!r} of {origin.dataset}"):
                        opened[key] = self._open(given, scanned=name is None)
                self._named[origin, name] = opened[key]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_services": None}

    def start(self, lifetime: Lifetime) -> None:
        """Begin a pass. It runs on the training loop's thread, where Ctrl-C can end a long scan."""
        for store in dict.fromkeys(self._named.values()):
            store.start(lifetime)
        self._services = _Services(lifetime, self._reading.storage.network)
        lifetime.on_close(self._forget_services)

    def get(self, origin: SourceOrigin, name: str | None) -> Store:
        store = self._named[origin, name]
        if (services := self._services) and store.may_be_remote:
            services.keep_connections()
        return store

    def submit(self, task: Callable[[], None]) -> None:
        """Run it in the background. Outside a pass, it is dropped."""
        if services := self._services:
            services.submit(task)

    def _forget_services(self) -> None:
        self._services = None

    def _open(self, given: Any, scanned: bool) -> Store:
        if isinstance(given, str | os.PathLike) and (name := os.fspath(given)):
            storage = self._reading.storage
            only_folder = name.startswith(FOLDER)
            path = resolve(name.removeprefix(FOLDER), storage)
            if is_folder := os.path.isdir(path):  # noqa: PTH112  # Path's raises for a long name.
                path = str(Path(path).absolute())
            elif only_folder:
                raise SettingsError(f"{urls.shown(path)} is no folder on this machine.")
            if (is_folder or urls.scheme(path)) and not only_folder:
                files = DescriptionFiles(storage.network, path)
                if prepared := PreparedFolder.find(files, path):
                    return self._open(prepared.whole(), scanned)
            if is_folder:
                return FolderStore(Path(path), self._reading.max_member_bytes)
        given = Part(given) if isinstance(given, ShardSet) else given
        return SourceStore(as_source(given, self._reading), scanned)


class _Services:
    """A pass's connections and background threads, started on demand: most cookers need neither."""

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
