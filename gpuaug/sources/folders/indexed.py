"""An ImageFolder as one Dataset reads it: in runs, and with seek indexes in that one's cache."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from gpuaug.core.entries import ENTRY, IMAGE, LABEL, NO_SEEK_INDEX, RUN_BYTES, Entries
from gpuaug.core.members import NO_LABEL, Members
from gpuaug.core.native import Integers
from gpuaug.core.record import SEEK_INDEX_RATIO, Extent, Record
from gpuaug.core.transfer import measure
from gpuaug.sources.base import Contents, FileSource, sample_keys
from gpuaug.sources.folders.seeks import NO_PART, FolderSeeks, path_for
from gpuaug.sources.folders.source import FileRecord, ImageFolder, member_name
from gpuaug.sources.settings import Reading

_JPEGS = frozenset(("jpg", "jpe", "jfi", "jfif", "jif"))


class IndexedFolder(FileSource):
    opens_each_image = True

    def __init__(self, folder: ImageFolder, reading: Reading) -> None:
        self._folder = folder
        self._reading = reading
        self._limit = reading.max_member_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return IndexedFolder, (self._folder, self._reading)

    def __str__(self) -> str:
        return str(self._folder)

    def scan(self) -> Contents:
        return self._contents

    def read(self, number: int) -> Record:
        key, label = self._folder._sample(number)
        return _IndexedRecord(str(self), key, label, self._limit, self._seeks, number)

    def entries(self, numbers: list[int], members: Members) -> Entries | None:
        wanted = np.array(numbers)
        all_keys, _ = self._folder._files
        keys = [all_keys[number] for number in numbers]
        extensions = [key.rpartition(".")[2] for key in keys]
        names = {extension: member_name(extension) for extension in set(extensions)}
        labelled = bool(self._folder.classes) and members.role("cls") == LABEL
        unlabelled = members.needs_label and not labelled
        if unlabelled or any(members.role(name) != IMAGE for name in names.values()):
            return None
        root = f"{self}/"
        joined = os.fsencode("".join([f"{root}{key}\0" for key in keys]))
        paths = np.frombuffer(joined, np.uint8)

        table = np.zeros(len(keys), ENTRY)
        table["file"], sizes = measure(paths, len(keys), RUN_BYTES)
        table["image_size"] = sizes
        table["label"] = self._class_ends.searchsorted(wanted, "right") if labelled else NO_LABEL
        # The run ends before the first file that is empty, missing or too large. Its record
        # says what is wrong.
        plain = np.logical_and.accumulate((sizes > 0) & (sizes <= self._limit))
        table["seek_file"] = NO_SEEK_INDEX
        if seeks := self._seeks:
            indexed = plain & [names[extension] in _JPEGS for extension in extensions]
            seek_sizes = np.where(indexed, sizes // SEEK_INDEX_RATIO, 0)
            offsets = seeks.parts(wanted, seek_sizes)
            table["seek_file"][offsets != NO_PART] = seeks.descriptor
            table["seek_at"] = offsets
            table["seek_writable"] = seeks.writable
        count = int(plain.sum())
        return Entries(table[:count], keys[:count], (paths, seeks)) if count else None

    def sample_keys(self) -> Iterator[str]:
        return sample_keys(self._folder)

    def close(self) -> None:
        vars(self).pop("_seeks", None)

    @cached_property
    def _class_ends(self) -> Integers:
        _, ends = self._folder._files
        return np.array(ends)

    @cached_property
    def _contents(self) -> Contents:
        return self._folder.scan()

    @cached_property
    def _seeks(self) -> FolderSeeks | None:
        if not self._reading.seek_index:
            return None
        path = path_for(self._reading.cache_dir, str(self), self._contents.digest)
        try:
            return FolderSeeks(path, len(self._folder))
        except OSError:
            return None


class _IndexedRecord(FileRecord):
    def __init__(
        self,
        root: str,
        key: str,
        label: int | None,
        limit: int,
        seeks: FolderSeeks | None,
        number: int,
    ) -> None:
        super().__init__(root, key, label, limit)
        self._seeks = seeks
        self._number = number

    def seek_index(self, member: int) -> tuple[Extent, bool] | None:
        if self._seeks is None or self.names[member] not in _JPEGS:
            return None
        size = len(self.read(member)) // SEEK_INDEX_RATIO
        offset = self._seeks.parts(np.array([self._number]), np.array([size])).item()
        if offset == NO_PART:
            return None
        return (self._seeks.descriptor, offset, size), self._seeks.writable

    def lose_seek_index(self) -> None:
        if self._seeks:
            self._seeks.writable = False
