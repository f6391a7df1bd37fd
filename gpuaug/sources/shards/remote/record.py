"""A remote sample, and whether its bytes are those that were expected."""

import ctypes
import os
from typing import NamedTuple

from gpuaug.core.record import Extent, Record
from gpuaug.sources.seek_file import SeekFile
from gpuaug.sources.shards import tar
from gpuaug.sources.shards.reader import read_member
from gpuaug.sources.shards.remote.copy import Copy
from gpuaug.sources.shards.tar import BLOCK, NOWHERE
from gpuaug.sources.storage.pieces import GAP, Span, merged

Parts = list[tuple[int, bytes]]  # Bytes of the shard, each with its offset, in order.


class Layout(NamedTuple):
    """A sample as an index gives it."""

    key: str
    names: tuple[str, ...]
    members: list[list[int]]  # Each is an extension's number, an offset and a size.
    sparse: dict[str, list[tuple[int, int]]]

    def spans(self, limit: int) -> list[Span]:
        """The members that may be read, with their headers."""
        spans = []
        for _, at, size in self.members:
            if at != NOWHERE and size <= limit:
                runs = self.sparse.get(str(at)) if self.sparse else None
                stored = size if runs is None else sum(length for _, length in runs)
                spans.append((max(at - BLOCK, 0), at + stored))
        return merged(spans, GAP)

    def matches_headers(self, parts: Parts, limit: int) -> bool:
        return all(
            tar.announces(_cut(parts, at - BLOCK, BLOCK), f"{self.key}.{name}", size)
            for name, (_, at, size) in zip(self.names, self.members, strict=True)
            if at != NOWHERE and size <= limit and str(at) not in self.sparse
        )


class RemoteRecord(Record):
    """It holds no file open, so the cache may evict its bytes, which are then fetched again."""

    def __init__(
        self, copy: Copy, layout: Layout, parts: Parts, limit: int, seeks: SeekFile | None
    ) -> None:
        """`parts` has all of its bytes, or none."""
        super().__init__(copy.name, layout.key, layout.names, {})
        self._copy, self._layout, self._parts, self._limit = copy, layout, parts, limit
        self._seeks = seeks
        self._paths: dict[Span, ctypes.Array[ctypes.c_char]] = {}  # What extents point to.

    def read(self, member: int) -> bytes:
        _, offset, size = self._layout.members[member]
        runs = self._layout.sparse.get(str(offset))
        return read_member(self.names[member], offset, size, runs, self._limit, self._bytes)

    def extents(self) -> list[Extent | None]:
        if self._parts or self._layout.sparse:
            return [None] * len(self.names)
        return [self._extent(at, size) for _, at, size in self._layout.members]

    def seek_index(self, member: int) -> tuple[Extent, bool] | None:
        seeks, (_, offset, size) = self._seeks, self._layout.members[member]
        return (seeks.part(offset, size), seeks.writable) if seeks else None

    def lose_seek_index(self) -> None:
        if self._seeks:
            self._seeks.writable = False

    def _extent(self, at: int, size: int) -> Extent | None:
        pieces = self._copy.pieces
        if at == NOWHERE or size > self._limit or not (piece := pieces.holding(at, at + size)):
            return None
        if piece not in self._paths:
            self._paths[piece] = ctypes.create_string_buffer(os.fsencode(pieces.path(piece)))
        return -ctypes.addressof(self._paths[piece]), at - piece[0], size

    def _bytes(self, offset: int, size: int) -> bytes:
        if self._parts or not size:
            return _cut(self._parts, offset, size)
        return self._copy.read(offset, offset + size)


def _cut(parts: Parts, offset: int, size: int) -> bytes:
    for start, data in reversed(parts):
        if start <= offset:
            return data[offset - start : offset - start + size]
    return b""
