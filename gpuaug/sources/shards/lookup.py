"""Looks a run of plain samples up in their shards' indexes, with one native call."""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native.addresses import pointer
from gpuaug.core.native.decorators import Bytes, Integers, helper, native_with_gil
from gpuaug.core.values.record import SEEK_INDEX_RATIO
from gpuaug.core.values.runs import ENTRY, IMAGE, LABEL, Entries
from gpuaug.samples.labels import NO_LABEL
from gpuaug.samples.members import Members
from gpuaug.sources.shards.base import NativeShard, Shard
from gpuaug.sources.shards.index import ANY_BYTES, MEMBER, START, Index
from gpuaug.sources.shards.tar import NOWHERE

_KEY_BYTES = 512  # On average over a run. Longer keys end it early.
_MAX_LABEL_BYTES = 64

# Addresses of an index's arrays, and of its extensions' roles.
_ARRAYS = "starts", "members", "signatures", "keys", "roles"
_LENGTHS = "start_count", "member_count", "signature_count", "key_count", "role_count"
_NUMBERS = "file", "seek_file", "seek_writable", "limit"
SHARD = np.dtype([(name, np.int64) for name in (*_ARRAYS, *_LENGTHS, *_NUMBERS)])


def describe(
    index: Index, members: Members, *, file: int, seek_file: int, seek_writable: bool, limit: int
) -> NativeShard:
    """The files are as in an `Extent`."""
    keys = np.frombuffer(index.keys, np.uint8)
    roles = np.array([members.role(name) for name in index.extensions], np.int64)
    arrays = index.starts, index.members, index.signatures, keys, roles
    addresses = [array.ctypes.data for array in arrays]
    row = np.array([*addresses, *map(len, arrays), file, seek_file, seek_writable, limit], np.int64)
    return NativeShard(row.tobytes(), arrays)


def look_up(shards: list[Shard], within: Integers, members: Members) -> Entries | None:
    """The entries of the leading plain samples. Sample i is number `within[i]` of `shards[i]`."""
    rows = []
    for shard in shards:
        if (native := shard.native(members)) is None:
            break
        rows.append(native.row)
    table = np.empty(len(rows), ENTRY)
    keys = np.empty(_KEY_BYTES * len(rows), np.uint8)  # Each ends in a zero.
    described = np.frombuffer(b"".join(rows), SHARD)
    done, key_end = _look_up(described, within, members.labels.needs_label, table, keys)
    found = keys[:key_end].tobytes().decode(errors=ANY_BYTES).split("\0")[:-1]
    return Entries(table[:done], found, shards) if done else None


@native_with_gil
def _look_up(
    shards: NDArray[Any], within: Integers, needs_label: bool, table: NDArray[Any], keys: Bytes
) -> tuple[int, int]:
    """Returns how many samples are plain, and where their keys end."""
    key_end = 0
    for done in range(len(shards)):
        shard = shards[done]
        starts = numba.carray(pointer(shard.starts), shard.start_count, START)
        start = starts[within[done]]
        end = starts[within[done] + 1]
        rows = slice(start.member, end.member)
        members = numba.carray(pointer(shard.members), shard.member_count, MEMBER)[rows]
        signatures = numba.carray(pointer(shard.signatures), shard.signature_count, np.int64)[rows]
        roles = numba.carray(pointer(shard.roles), shard.role_count, np.int64)
        key = numba.carray(pointer(shard.keys), shard.key_count, np.uint8)[start.key : end.key]
        entry = table[done]
        plain = _find_members(members, signatures, roles, shard.limit, needs_label, entry)
        if not (plain and _copy_key(key, keys[key_end:])):
            return done, key_end
        entry.file = shard.file
        entry.seek_file = shard.seek_file
        entry.seek_at = entry.image_at // SEEK_INDEX_RATIO
        entry.seek_writable = shard.seek_writable
        key_end += len(key) + 1
    return len(shards), key_end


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
