"""A remote sample, whose bytes have been read, and whether they are those that were expected."""

from typing import NamedTuple

from gpuaug.record import Extent, Record
from gpuaug.sources import tar
from gpuaug.sources.reader import read_member
from gpuaug.sources.remote.pieces import Span, merged
from gpuaug.sources.seek_file import SeekFile
from gpuaug.sources.tar import BLOCK, NOWHERE

GAP = 8 * BLOCK  # Bytes between members that are fetched along: padding and long headers.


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


class RemoteRecord(Record):
    """It holds bytes and no file, so the cache may evict what it came from."""

    def __init__(
        self,
        shard: str,
        layout: Layout,
        parts: list[tuple[int, bytes]],
        limit: int,
        seeks: SeekFile | None,
    ) -> None:
        super().__init__(shard, layout.key, layout.names, {})
        self._layout, self._parts, self._limit = layout, parts, limit
        self._seeks = seeks

    def matches_headers(self) -> bool:
        return all(
            tar.announces(self._bytes(at - BLOCK, BLOCK), f"{self.key}.{name}", size)
            for name, (_, at, size) in zip(self.names, self._layout.members, strict=True)
            if at != NOWHERE and size <= self._limit and str(at) not in self._layout.sparse
        )

    def read(self, member: int) -> bytes:
        _, offset, size = self._layout.members[member]
        runs = self._layout.sparse.get(str(offset))
        return read_member(self.names[member], offset, size, runs, self._limit, self._bytes)

    def scratch(self, member: int) -> tuple[Extent, bool] | None:
        seeks, (_, offset, size) = self._seeks, self._layout.members[member]
        return (seeks.part(offset, size), seeks.writable) if seeks else None

    def lose_scratch(self) -> None:
        if self._seeks:
            self._seeks.writable = False

    def _bytes(self, offset: int, size: int) -> bytes:
        for start, data in reversed(self._parts):
            if start <= offset:
                return data[offset - start : offset - start + size]
        return b""
