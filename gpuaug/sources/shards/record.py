"""The record of a shard's sample, wherever the shard is stored."""

from collections.abc import Sequence

from gpuaug.core.errors import Fault
from gpuaug.core.values.record import Extent, MemberExtent, Record
from gpuaug.samples.headers import UNCHECKED, signature
from gpuaug.sources.limit import check_size
from gpuaug.sources.seek_file import SeekFile
from gpuaug.sources.shards.base import CPaths, Shard
from gpuaug.sources.shards.claim import changed
from gpuaug.sources.shards.sample import Excerpts, TarSample, cut
from gpuaug.sources.shards.tar import BLOCK, NOWHERE

_MAX_RENEWALS = 3  # Another thread's index, the cached one, and a scan.


class TarRecord(Record):
    """It keeps its shard and its seek file open, so that its extents stay valid."""

    def __init__(
        self,
        shard: Shard,
        sample: TarSample,
        seek_file: SeekFile | None,
        fetched: Excerpts = (),
        signatures: Sequence[int] = (),
        number: int = 0,
    ) -> None:
        """`fetched` has all of the sample's bytes, if they are in memory already.

        With the index's `signatures`, each member's header is checked as it is read. If that
        fails, the sample with this `number` in the renewed shard gives the member.
        """
        super().__init__(shard.name, sample.key, sample.names, {})
        self._tar = shard
        self._sample = sample
        self._seek_file = seek_file
        self._fetched = fetched
        self._signatures = signatures
        self._number = number
        self._paths: CPaths = {}

    def read(self, member: int) -> bytes:
        record = self
        for _ in range(_MAX_RENEWALS + 1):
            place = member if record.names == self.names else record.place(self.names[member])
            if (data := record._read_checked(place)) is not None:
                return data
            renewed = record._tar.renewed().record(self._number)
            assert isinstance(renewed, TarRecord)
            record = renewed
        raise changed(self.shard)

    def _read_checked(self, member: int) -> bytes | None:
        """None if the header before the member is not as the index says."""
        name = self.names[member]
        _, offset, size = self._sample.members[member]
        if offset == NOWHERE:
            raise Fault(f"has a link to outside the shard as its .{name}", "Pack with tar -h")
        check_size(f"a .{name}", size, self._tar.limit)
        runs = self._sample.sparse.get(str(offset))
        if self._signatures:
            with_header = self._tar.read(offset - BLOCK, offset + size if runs is None else offset)
            if signature(with_header) != self._signatures[self._sample.first + member]:
                return None
            if runs is None:
                return with_header[BLOCK:]
        if runs is None:
            return self._stored_bytes(offset, size)
        data = bytearray(size)
        for start, length in runs:
            if min(start, length) < 0 or start + length > size:
                raise Fault(f"has a sparse .{name} with a damaged map")
            data[start : start + length] = self._stored_bytes(offset, length)
            offset += length
        return bytes(data)

    def extents(self) -> list[MemberExtent | None]:
        if self._fetched:
            return [None] * len(self.names)
        tar = self._tar
        sparse = self._sample.sparse
        signatures = self._signatures
        extents: list[MemberExtent | None] = []
        for row, (_, offset, size) in enumerate(self._sample.members, self._sample.first):
            if offset == NOWHERE or not 0 < size <= tar.limit or (sparse and str(offset) in sparse):
                extents.append(None)  # `read` puts it together, or says what is wrong.
            else:
                extent = tar.extent(offset, size, self._paths)
                extents.append(extent and (*extent, signatures[row] if signatures else UNCHECKED))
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
