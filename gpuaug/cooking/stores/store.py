"""Stores find a member by its whole name, in a dataset or in a folder."""

import os
import stat
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from gpuaug.cooking.sample import ProvenanceEntry
from gpuaug.core.errors import Error, Fault
from gpuaug.core.native.decorators import Integers
from gpuaug.core.system.lifetime import Lifetime
from gpuaug.core.values.record import Record
from gpuaug.sources.base import Source

_ADVICE = "Add it there, or correct the name"


class Store(ABC):
    """Shared by the threads. A Fault continues "sample 'x' needs 'name' from a store, which"."""

    name: str

    @abstractmethod
    def has(self, name: str) -> bool: ...

    @abstractmethod
    def read(self, name: str) -> tuple[Any, ProvenanceEntry]: ...


class SourceStore(Store):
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
        self.source.close()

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
    """Names come from the data, so neither they nor links may lead out of the folder."""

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
