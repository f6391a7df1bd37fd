"""Looks a run of plain samples up in their shards' indexes, with one native call for each shard."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.entries import ENTRY, IMAGE, LABEL, Entries
from gpuaug.core.members import NO_LABEL, Members
from gpuaug.core.native import Bytes, Integers, brief, helper
from gpuaug.core.record import SEEK_INDEX_RATIO
from gpuaug.sources.shards.base import Shard
from gpuaug.sources.shards.index import ANY_BYTES
from gpuaug.sources.shards.tar import NOWHERE

_KEY_BYTES = 512  # On average over a run. Longer keys end it early.
_MAX_LABEL_BYTES = 64


class Lookup:
    """Goes through the samples in order. Each is a shard's number, and its own within that."""

    def __init__(self, shards: Integers, within: Integers, members: Members) -> None:
        self._shards = shards
        self._within = within
        self._members = members
        self._table = np.empty(len(shards), ENTRY)
        self._keys = np.empty(_KEY_BYTES * len(shards), np.uint8)  # Each ends in a zero.
        self._owners: list[Shard] = []
        self._done = 0
        self._key_end = 0
        self._stopped = False

    @property
    def next_shard(self) -> int | None:
        """None at the end, or at a sample that is not plain."""
        ended = self._stopped or self._done == len(self._shards)
        return None if ended else int(self._shards[self._done])

    def advance(self, shard: Shard) -> None:
        """Through the next samples, as long as they are in this shard."""
        native = shard.native(self._members)
        if native is None:
            self._stopped = True
            return
        self._owners.append(shard)
        # Field by field and by position: numba is slow to take named tuples and keywords, and
        # with the global shuffle there is a call for each sample.
        self._done, self._key_end, self._stopped = _advance(
            native.starts,
            native.members,
            native.signatures,
            native.keys,
            native.roles,
            native.file,
            native.seek_file,
            native.seek_writable,
            native.limit,
            self._shards,
            self._within,
            self._members.needs_label,
            self._table,
            self._keys,
            self._done,
            self._key_end,
        )

    def entries(self) -> Entries | None:
        keys = self._keys[: self._key_end].tobytes().decode(errors=ANY_BYTES).split("\0")[:-1]
        return Entries(self._table[: self._done], keys, self._owners) if keys else None


@brief
def _advance(
    starts: NDArray[Any],
    members: NDArray[Any],
    signatures: Integers,
    keys: Bytes,
    roles: Integers,
    file: int,
    seek_file: int,
    seek_writable: bool,
    limit: int,
    shards: Integers,
    within: Integers,
    needs_label: bool,
    table: NDArray[Any],
    found_keys: Bytes,
    done: int,
    key_end: int,
) -> tuple[int, int, bool]:
    """Returns the new `done` and `key_end`, and whether it met a sample that is not plain."""
    shard = shards[done]
    while done < len(shards) and shards[done] == shard:
        start = starts[within[done]]
        end = starts[within[done] + 1]
        key = keys[start.key : end.key]
        entry = table[done]
        rows = slice(start.member, end.member)
        plain = _find_members(members[rows], signatures[rows], roles, limit, needs_label, entry)
        if not (plain and _copy_key(key, found_keys[key_end:])):
            return done, key_end, True
        entry.file = file
        entry.seek_file = seek_file
        entry.seek_at = entry.image_at // SEEK_INDEX_RATIO
        entry.seek_writable = seek_writable
        done += 1
        key_end += len(key) + 1
    return done, key_end, False


@helper
def _find_members(
    members: NDArray[Any],
    signatures: Integers,
    roles: Integers,
    limit: int,
    needs_label: bool,
    entry: Any,
) -> bool:
    """Fill in where the image and the label lie. Returns whether the sample is plain."""
    images = 0
    labels = 0
    entry.label_at = 0
    entry.label_size = 0
    entry.label = NO_LABEL
    for i in range(len(members)):
        role = roles[members[i]["extension"]]
        offset = members[i]["offset"]
        size = members[i]["size"]
        if role and (offset == NOWHERE or not 0 < size <= limit):
            return False
        if role & IMAGE:
            entry.image_at = offset
            entry.image_size = size
            entry.image_signature = signatures[i]
            images += 1
        if role & LABEL:
            entry.label_at = offset
            entry.label_size = size
            entry.label_signature = signatures[i]
            labels += 1
    labelled_well = labels == 1 or (labels == 0 and not needs_label)
    return bool(images == 1 and labelled_well and entry.label_size <= _MAX_LABEL_BYTES)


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
