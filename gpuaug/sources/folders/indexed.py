"""An ImageFolder or Files as one Dataset reads it: in runs, and with seek indexes in its cache."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gpuaug.core.native.transfer import measure
from gpuaug.core.values.record import SEEK_INDEX_RATIO, Record
from gpuaug.core.values.runs import ENTRY, IMAGE, LABEL, NO_SEEK_INDEX, RUN_BYTES, Entries
from gpuaug.samples.labels import NO_LABEL
from gpuaug.samples.members import Members
from gpuaug.sources.base import Contents, Source, Stamp
from gpuaug.sources.folders.base import JPEGS, FileList, member_name
from gpuaug.sources.folders.seeks import NO_OFFSET, FolderSeeks
from gpuaug.sources.settings import Reading


class IndexedFolder(Source):
    opens_each_image = True

    def __init__(self, folder: FileList, reading: Reading) -> None:
        self._folder = folder._taking(reading.members)
        self.classes = folder.classes or None
        self._reading = reading
        self._limit = reading.max_member_bytes
        self._record = self._folder._plain_record if reading.plain else self._folder._record

    def __reduce__(self) -> tuple[Any, ...]:
        return IndexedFolder, (self._folder, self._reading)

    def __str__(self) -> str:
        return str(self._folder)

    def scan(self) -> Contents:
        return self._contents

    def read(self, number: int) -> Record:
        record = self._record(number, self._limit)
        record.use_seeks(self._seeks, number)
        return record

    def bulk_entries(self, numbers: list[int], members: Members) -> Entries | None:
        if members.labels.member and not self._has_plain_labels:
            return None
        wanted = np.array(numbers)
        keys = self._folder._keys_of(numbers)
        extensions = [key.rpartition(".")[2] for key in keys]
        names = {extension: member_name(extension) for extension in set(extensions)}
        labels = self._folder._labels_of(wanted) if members.role("cls") == LABEL else None
        unlabelled = members.labels.needs_label and labels is None
        if unlabelled or any(members.role(name) != IMAGE for name in names.values()):
            return None
        root = f"{self._folder._root}/"
        joined = "".join([f"{key}\0" if key[0] == "/" else f"{root}{key}\0" for key in keys])
        paths = np.frombuffer(os.fsencode(joined), np.uint8)

        table = np.zeros(len(keys), ENTRY)
        table["file"], sizes = measure(paths, len(keys), RUN_BYTES)
        table["image_size"] = sizes
        table["label"] = NO_LABEL if labels is None else labels
        # The run ends before the first file that is empty, missing or too large. Its record
        # says what is wrong.
        plain = np.logical_and.accumulate((sizes > 0) & (sizes <= self._limit))
        table["seek_file"] = NO_SEEK_INDEX
        if seeks := self._seeks:
            indexed = plain & [names[extension] in JPEGS for extension in extensions]
            seek_sizes = np.where(indexed, sizes // SEEK_INDEX_RATIO, 0)
            offsets = seeks.offsets(wanted, seek_sizes)
            table["seek_file"][offsets != NO_OFFSET] = seeks.descriptor
            table["seek_at"] = offsets
            table["seek_writable"] = seeks.writable
        count = int(plain.sum())
        return Entries(table[:count], keys[:count], (paths, seeks)) if count else None

    def sample_keys(self) -> Iterator[str]:
        return iter(self._folder._keys_of(list(range(len(self._folder)))))

    def member_names(self) -> Iterator[str]:
        return super().member_names() if self._reading.plain else self._folder.member_names()

    def data_stamp(self, numbers: Sequence[int]) -> Stamp:
        root = self._folder._root.resolve()
        paths = [root / key for key in self._folder._keys_of(list(numbers))]
        # The first file tells lists apart. Later blocks are named by their place, so that a new
        # photo in a tree replaces their files in the cache, and adds none.
        first, *_ = self._folder._keys_of([0])
        return Stamp.of_files(f"{root / first} {numbers[0]}", paths)

    def close_files(self) -> None:
        vars(self).pop("_seeks", None)

    @cached_property
    def _contents(self) -> Contents:
        self._folder._find_members(plain=self._reading.plain)
        return self._folder.scan()

    @cached_property
    def _has_plain_labels(self) -> bool:
        return self._folder._has_plain_labels

    @cached_property
    def _seeks(self) -> FolderSeeks | None:
        if not self._reading.seek_index:
            return None
        path = self._folder._seek_path(self._reading.cache_dir, self._contents.digest)
        try:
            return FolderSeeks(path, len(self._folder))
        except OSError:
            return None
