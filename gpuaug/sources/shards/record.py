"""The record of a shard's sample, wherever the shard is stored."""

from gpuaug.core.errors import Fault
from gpuaug.core.record import Extent, Record
from gpuaug.sources.limit import check_size
from gpuaug.sources.seek_file import SeekFile
from gpuaug.sources.shards.base import CPaths, Shard
from gpuaug.sources.shards.sample import Excerpts, TarSample, cut
from gpuaug.sources.shards.tar import NOWHERE


class TarRecord(Record):
    """It keeps its shard and its seek file open, so that its extents stay valid."""

    def __init__(
        self, shard: Shard, sample: TarSample, seek_file: SeekFile | None, fetched: Excerpts = ()
    ) -> None:
        """`fetched` has all of the sample's bytes, if they are in memory already."""
        super().__init__(shard.name, sample.key, sample.names, {})
        self._tar = shard
        self._sample = sample
        self._seek_file = seek_file
        self._fetched = fetched
        self._paths: CPaths = {}

    def read(self, member: int) -> bytes:
        name = self.names[member]
        _, offset, size = self._sample.members[member]
        if offset == NOWHERE:
            raise Fault(f"has a link to outside the shard as its .{name}", "Pack with tar -h")
        check_size(f"a .{name}", size, self._tar.limit)
        runs = self._sample.sparse.get(str(offset))
        if runs is None:
            return self._stored_bytes(offset, size)
        data = bytearray(size)
        for start, length in runs:
            if min(start, length) < 0 or start + length > size:
                raise Fault(f"has a sparse .{name} with a damaged map")
            data[start : start + length] = self._stored_bytes(offset, length)
            offset += length
        return bytes(data)

    def extents(self) -> list[Extent | None]:
        if self._fetched:
            return [None] * len(self.names)
        tar = self._tar
        sparse = self._sample.sparse
        extents: list[Extent | None] = []
        for _, offset, size in self._sample.members:
            if offset == NOWHERE or size > tar.limit or (sparse and str(offset) in sparse):
                extents.append(None)  # `read` puts it together, or says what is wrong.
            else:
                extents.append(tar.extent(offset, size, self._paths))
        return extents

    def seek_index(self, member: int) -> tuple[Extent, bool] | None:
        if self._seek_file is None:
            return None
        _, offset, size = self._sample.members[member]
        return self._seek_file.part(offset, size), self._seek_file.writable

    def lose_seek_index(self) -> None:
        if self._seek_file:  # A full disk costs speed only.
            self._seek_file.writable = False

    def _stored_bytes(self, offset: int, size: int) -> bytes:
        if self._fetched or not size:
            return cut(self._fetched, offset, size)
        return self._tar.read(offset, offset + size)
