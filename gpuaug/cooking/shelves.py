"""Finds a member by its whole name, in a source or in a folder."""

import os
import stat
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpuaug.cooking.trail import Provenance, cite
from gpuaug.errors import Fault, SettingsError
from gpuaug.native import Integers
from gpuaug.record import Record
from gpuaug.sources import Source

_ADVICE = "Add it there, or correct the name"


class Shelf(ABC):
    """Shared by the threads. A Fault continues "sample 'x' needs 'name' from a store, which"."""

    @abstractmethod
    def has(self, name: str) -> bool: ...

    @abstractmethod
    def read(self, name: str) -> tuple[Any, Provenance]: ...


class SourceShelf(Shelf):
    def __init__(self, source: Source, dataset: str, scanned: bool) -> None:
        self.source, self._dataset, self._scanned = source, dataset, scanned
        self._lock = threading.Lock()
        # The keys' sorted hashes and their samples' numbers: a tenth of the memory of a dict.
        self._table: tuple[Integers, Integers] | None = None
        self._damage = ""

    def __str__(self) -> str:
        return self._dataset

    def has(self, name: str) -> bool:
        return any(self._find(name))

    def read(self, name: str) -> tuple[Any, Provenance]:
        found = list(self._find(name))
        if not found:
            raise Fault(f"has no such member{self._damage}", _ADVICE)
        if len(found) > 1:
            shards = " and ".join(record.shard for record, _, _ in found[:2])
            raise Fault(f"has it more than once, in {shards}", "Give each sample its own key")
        ((record, member, number),) = found
        index = self.source.own_number(number)
        return record[member], cite(self._dataset, record.shard, index, record.key, [name])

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


class FolderShelf(Shelf):
    """Names come from the data, so neither they nor links may lead out of the folder."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder, self._real, self._limit = folder, Path(os.path.realpath(folder)), limit
        if not self._real.is_dir():
            raise SettingsError(f"{folder}: there is no such folder for an auxiliary store.")

    def __str__(self) -> str:
        return str(self._folder)

    def has(self, name: str) -> bool:
        return self._path(name).is_file()

    def read(self, name: str) -> tuple[Any, Provenance]:
        path = self._path(name)
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for ever.
                raise Fault("has no plain file of that name", _ADVICE)
            if status.st_size > self._limit:
                problem = f"has it in {status.st_size:,} bytes, over the limit of {self._limit:,}"
                raise Fault(problem, "Raise max_member_bytes")
            return path.read_bytes(), cite(str(self), str(self), None, name, [name])
        except OSError as error:
            raise Fault(f"cannot read it ({error.strerror})", _ADVICE) from error

    def _path(self, name: str) -> Path:
        if "\0" not in name and not Path(name).is_absolute():
            path = Path(os.path.realpath(self._real / name))
            if path.is_relative_to(self._real):
                return path
        raise Fault("is a folder that no name or link may leave", "Name a file inside it")
