"""Where one sample lies in a tar, and whether the headers there match that."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuaug.sources.shards import tar
from gpuaug.sources.shards.grouping import group
from gpuaug.sources.shards.tar import BLOCK, NOWHERE
from gpuaug.sources.storage.pieces import ByteRange, merged

GAP = 8 * BLOCK  # Bytes between members that are fetched along: padding and long headers.

Excerpts = Sequence[tuple[int, bytes]]  # Bytes of a tar, each with its offset, in order.
SparseMaps = dict[str, list[tuple[int, int]]]  # Each sparse member's runs, by its offset.


@dataclass(slots=True)
class TarSample:
    key: str
    names: tuple[str, ...]
    members: list[tuple[int, int, int]]  # Each is an extension's number, an offset and a size.
    sparse: SparseMaps
    first: int = 0  # Its first member's row in the index.

    def ranges(self, limit: int) -> list[ByteRange]:
        """Of the members that may be read, with their headers."""
        ranges = []
        for name, (_, offset, size) in zip(self.names, self.members, strict=True):
            if offset != NOWHERE and size <= limit:
                runs = self.sparse.get(str(offset)) if self.sparse else None
                stored = size if runs is None else sum(length for _, length in runs)
                ranges.append((tar.headers_start(f"{self.key}.{name}", offset), offset + stored))
        return merged(ranges, GAP)

    def matches_headers(self, excerpts: Excerpts, limit: int) -> bool:
        """`excerpts` cover the sample's `ranges`."""
        for extension, (_, offset, size) in zip(self.names, self.members, strict=True):
            if offset != NOWHERE and size <= limit:
                name = f"{self.key}.{extension}"
                start = tar.headers_start(name, offset)
                if not tar.announces(cut(excerpts, start, offset - start), name, size):
                    return False
        return True


def parse_sample(start: int, data: bytes) -> TarSample | None:
    """The one plain sample that these bytes should hold. They begin at `start` in their tar."""
    listing = tar.list_bytes(data + bytes(2 * BLOCK))
    groups, _ = group(listing)
    if listing.fault or len(groups) != 1:
        return None
    key, members = groups[0]
    if any(member.offset == NOWHERE or member.sparse is not None for _, member in members):
        return None
    names = tuple(name for name, _ in members)
    rows = [(0, start + member.offset, member.size) for _, member in members]
    return TarSample(key, names, rows, sparse={})


def cut(excerpts: Excerpts, offset: int, size: int) -> bytes:
    for start, data in reversed(excerpts):
        if start <= offset:
            return data[offset - start : offset - start + size]
    return b""
