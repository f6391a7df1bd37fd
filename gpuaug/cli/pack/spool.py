"""Shuffles samples that can only be read in order, through the disk.

Each is appended to a file for its shard, which is deleted when that shard has been written. So the
disk holds the data once, and memory holds one sample.
"""

import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from gpuaug.cli.pack.base import Packed
from gpuaug.order.base import Numbers

_ABSENT = -1


class Spool:
    def __init__(self, folder: Path, parts: Sequence[Numbers]) -> None:
        """`parts` has each shard's samples, and each number from 0 on is in one of them."""
        self._folder = folder
        self._parts = parts
        self._part_of = np.empty(sum(map(len, parts)), np.int64)
        for part, numbers in enumerate(parts):
            self._part_of[numbers] = part
        self._offsets = np.full_like(self._part_of, _ABSENT)

    def add(self, sample: Packed) -> None:
        # There may be more shards than a process can have open files.
        with self._path(self._part_of.item(sample.number)).open("ab") as file:
            self._offsets[sample.number] = file.tell()
            pickle.dump(sample.members, file)

    def take(self, part: int) -> Iterator[Packed]:
        """Those of its samples that were added, in the part's order."""
        numbers = self._parts[part]
        added = numbers[self._offsets[numbers] != _ABSENT]
        if not len(added):
            return
        with self._path(part).open("rb") as file:
            for number in added.tolist():
                file.seek(self._offsets.item(number))
                yield Packed(number, pickle.load(file))
        self._path(part).unlink()

    def _path(self, part: int) -> Path:
        return self._folder / str(part)
