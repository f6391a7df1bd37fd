"""Looks a run of plain samples up in their shards' indexes, with one native call for each shard."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.entries import ENTRY, IMAGE, LABEL, NO_SEEK_INDEX, Entries
from gpuaug.core.members import NO_LABEL, Members
from gpuaug.core.native import Bytes, Integers, brief, helper
from gpuaug.core.record import SEEK_INDEX_RATIO
from gpuaug.sources.shards.index import ANY_BYTES
from gpuaug.sources.shards.reader import Reader
from gpuaug.sources.shards.tar import NOWHERE

_KEY_BYTES = 512  # On average over a run. Longer keys end it early.
_MAX_LABEL_BYTES = 64


class Lookup:
    """Goes through the samples in order. Each is a shard's number, and its own within that."""

    def __init__(self, shards: Integers, within: Integers, members: Members) -> None:
        self._shards, self._within, self._members = shards, within, members
        self._table = np.empty(len(shards), ENTRY)
        self._keys = np.empty(_KEY_BYTES * len(shards), np.uint8)  # Each ends in a zero.
        self._readers: list[Reader] = []
        self._done = self._key_end = 0
        self._stopped = False

    @property
    def next_shard(self) -> int | None:
        """None at the end, or at a sample that is not plain."""
        ended = self._stopped or self._done == len(self._shards)
        return None if ended else int(self._shards[self._done])

    def advance(self, reader: Reader) -> None:
        """Through the samples of the next shard, which `reader` reads."""
        seeks, limit = reader.seeks, min(reader.limit, sys.maxsize)
        self._readers.append(reader)
        self._stopped = bool(reader.index.sparse)
        if not self._stopped:
            self._done, self._key_end, self._stopped = _advance(
                reader.arrays,
                reader.roles(self._members),
                (reader.file, seeks.descriptor if seeks else NO_SEEK_INDEX, limit),
                bool(seeks and seeks.writable),
                self._members.needs_label,
                (self._shards, self._within),
                self._table,
                self._keys,
                self._done,
                self._key_end,
            )

    def entries(self) -> Entries | None:
        keys = self._keys[: self._key_end].tobytes().decode(errors=ANY_BYTES).split("\0")[:-1]
        return Entries(self._table[: self._done], keys, self._readers) if keys else None


@brief
def _advance(
    index: tuple[Integers, Integers, Bytes],
    roles: Integers,
    source: tuple[int, int, int],
    writable: bool,
    needs_label: bool,
    samples: tuple[Integers, Integers],
    table: NDArray[Any],
    keys: Bytes,
    done: int,
    key_end: int,
) -> tuple[int, int, bool]:
    """Returns the new `done` and `key_end`, and whether it met a sample that is not plain."""
    starts, members, joined_keys = index
    file, seek_file, limit = source
    shards, within = samples
    shard = shards[done]
    while done < len(shards) and shards[done] == shard:
        number, entry = within[done], table[done]
        own = members[starts[number, 0] : starts[number + 1, 0]]
        key = joined_keys[starts[number, 1] : starts[number + 1, 1]]
        plain = _find_members(own, roles, limit, needs_label, entry)
        if not (plain and _copy_key(key, keys[key_end:])):
            return done, key_end, True
        entry.file, entry.seek_file, entry.seek_writable = file, seek_file, writable
        entry.seek_at = entry.image_at // SEEK_INDEX_RATIO
        done, key_end = done + 1, key_end + len(key) + 1
    return done, key_end, False


@helper
def _find_members(
    members: Integers, roles: Integers, limit: int, needs_label: bool, entry: Any
) -> bool:
    """Whether the sample is plain."""
    images = labels = 0
    entry.label_at, entry.label_size, entry.label = 0, 0, NO_LABEL
    for i in range(len(members)):
        role, at, size = roles[members[i, 0]], members[i, 1], members[i, 2]
        if role and (at == NOWHERE or not 0 < size <= limit):
            return False
        if role & IMAGE:
            entry.image_at, entry.image_size = at, size
            images += 1
        if role & LABEL:
            entry.label_at, entry.label_size = at, size
            labels += 1
    return bool(images == 1 and needs_label <= labels <= 1 and entry.label_size <= _MAX_LABEL_BYTES)


@helper
def _copy_key(key: Bytes, out: Bytes) -> bool:
    """With a zero after it. False if there is no room, or if it holds a zero itself."""
    if len(key) >= len(out):
        return False
    for i in range(len(key)):
        if not key[i]:
            return False
        out[i] = key[i]
    out[len(key)] = 0
    return True
