"""What the rest of gpuaug asks of a shard and of its place, and a sample's record."""

import contextlib
import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, NamedTuple, TypeAlias, TypeVar

from gpuaug.core.errors import Error, Fault
from gpuaug.core.native.transfer import UNCHECKED, signature
from gpuaug.core.progress import progress
from gpuaug.core.system.lifetime import Lifetime
from gpuaug.core.system.lru import Lru
from gpuaug.core.values.record import Extent, MemberExtent, Record
from gpuaug.samples.members import Members
from gpuaug.sources.base import Stamp
from gpuaug.sources.limit import check_size
from gpuaug.sources.seek_file import SeekFile
from gpuaug.sources.shards import columns, verify
from gpuaug.sources.shards.ahead import Fetcher, ReadAhead
from gpuaug.sources.shards.catalog import Catalog
from gpuaug.sources.shards.index import Index, TarSample
from gpuaug.sources.shards.tar import BLOCK, NOWHERE
from gpuaug.sources.shards.verify import Expected, ShardFile, changed
from gpuaug.sources.storage.pieces import ByteRange

T = TypeVar("T")

# The C strings that a record's extents point to, by the part of the tar that each file holds.
CPaths: TypeAlias = "dict[ByteRange, ctypes.Array[ctypes.c_char]]"
Excerpts = Sequence[tuple[int, bytes]]  # Bytes of a tar, each with its offset, in order.

_MAX_RENEWALS = 3  # Another thread's index, the cached one, and a scan.


class Busy(Error):
    """Another process is scanning the shard just now."""


class NativeShard(NamedTuple):
    """All that native code needs to look samples up."""

    row: bytes  # A SHARD of `lookup`.
    arrays: tuple[Any, ...]  # That its addresses point into.


class Shard(ABC):
    """An open shard: an index, and byte ranges of the plain tar. Many threads use it at once."""

    name: str  # As it may be shown.
    limit: int  # A member of more bytes is not read.
    holds_files = False  # Whether it keeps descriptors open.

    @abstractmethod
    def index(self) -> Index: ...

    @abstractmethod
    def record(self, number: int) -> Record:
        """A sample, by its number within this shard."""

    @abstractmethod
    def read(self, start: int, end: int) -> bytes: ...

    @abstractmethod
    def extent(self, offset: int, size: int, paths: CPaths) -> Extent | None:
        """Where native code can read these bytes, if anywhere. The caller keeps `paths` alive."""

    @abstractmethod
    def fetch(self, numbers: range) -> None:
        """Bring these samples to this machine, since they are due soon."""

    def peek(self, number: int) -> Record:
        """As `record`, for a look at a small member. The others are not fetched with it."""
        return self.record(number)

    def native(self, members: Members) -> NativeShard | None:
        """What native code needs to look samples up in bulk, or None if it cannot."""
        return None

    @abstractmethod
    def renewed(self) -> "Shard":
        """The shard under a new index, after a tar header has contradicted the present one.

        Its samples have the same numbers and members, or else this raises.
        """


class Place(ABC):
    """Counts and opens those of a source's shards that are stored in one way."""

    opened: Lru[Shard]  # By their number in the source. The place bounds what they cost.
    has_files: bool  # Whether its shards are open files, which native code can read in bulk.
    _versions: dict[int, Hashable]  # For `verify.check_version`.

    @abstractmethod
    def open(self, number: int, path: str, expected: Expected) -> Shard:
        """Open a shard and add it to `opened`. It gives no sample unless it is as expected."""

    @abstractmethod
    def file(self, path: str) -> AbstractContextManager[ShardFile]:
        """A shard as it is stored, for counting."""

    @abstractmethod
    def whole(self, path: str) -> AbstractContextManager[tuple[BinaryIO, Index]]:
        """The plain tar as an open file, and its index."""

    @abstractmethod
    def close(self) -> None:
        """Forget the open shards, so that the next pass checks whether they have changed."""

    @abstractmethod
    def keep_more(self, shards: int, samples: int) -> None:
        """Keep the indexes of so many more shards and samples than usual, to read at random."""

    def count(self, path: str, trust_count: bool, wait: bool = True) -> Expected:
        """As `verify.count`."""
        with self.file(path) as file:
            return verify.count(file, trust_count, wait)

    def count_all(self, paths: Sequence[str], trust_counts: bool) -> list[Expected]:
        """Count many shards. Those that other ranks are scanning are left for the end."""

        def attempt(path: str) -> Expected | None:
            with contextlib.suppress(Busy):
                return self.count(path, trust_counts, wait=False)
            return None

        with self.mapping(attempt, paths) as attempts:
            counts = list(progress(attempts, "Indexing", "shard", len(paths)))
            pairs = zip(paths, counts, strict=True)
            return [counted or self.count(path, trust_counts) for path, counted in pairs]

    def mapping(
        self, work: Callable[[str], T], paths: Sequence[str]
    ) -> AbstractContextManager[Iterator[T]]:
        """Run `work` on each shard, as many at a time as suits the place, until the block ends."""
        return contextlib.nullcontext(map(work, paths))

    @abstractmethod
    def stamp(self, path: str, expected: Expected) -> Stamp:
        """As a `Source`'s."""

    def find_manifests(self, catalog: Catalog) -> None:  # noqa: B027
        """Add the manifests that the catalog could not look for without a request."""

    def note_size(self, samples: int, size: int) -> None:  # noqa: B027
        """Learn of one shard's samples and bytes."""

    def read_ahead(self, lifetime: Lifetime, fetcher: Fetcher, window: int) -> ReadAhead | None:
        """Start the threads that fetch samples before they are due, if that pays here."""
        return None


class TarRecord(Record):
    """A shard's sample. It keeps the shard and the seek file open, so its extents stay valid."""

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
        super().__init__(shard.name, sample.key, columns.member_names(sample.names), {})
        self._tar = shard
        self._sample = sample
        self._seek_file = seek_file
        self._fetched = fetched
        self._signatures = signatures
        self._number = number
        self._paths: CPaths = {}

    def read(self, member: int) -> Any:
        record = self
        for _ in range(_MAX_RENEWALS + 1):
            place = member if record.names == self.names else record.place(self.names[member])
            if (data := record._read_checked(place)) is not None:
                return columns.value(self.names[member], data) if self._is_column(member) else data
            renewed = record._tar.renewed().record(self._number)
            assert isinstance(renewed, TarRecord)
            record = renewed
        raise changed(self.shard)

    def head(self, member: int, size: int) -> bytes | None:
        _, offset, whole = self._sample.members[member]
        if offset == NOWHERE or self._sample.sparse:
            return None
        if not self._signatures:
            return self._stored_bytes(offset, min(size, whole))
        with_header = self._tar.read(offset - BLOCK, offset + min(size, whole))
        is_right = signature(with_header) == self._signatures[self._sample.first + member]
        return with_header[BLOCK:] if is_right else None

    def _is_column(self, member: int) -> bool:
        return self.names[member] != self._sample.names[member]

    def _read_checked(self, member: int) -> bytes | None:
        """A member's bytes, or None if the header before them is not as the index says."""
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
        if self.names != self._sample.names:  # `read` decodes a column.
            return [None if self._is_column(i) else extent for i, extent in enumerate(extents)]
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


def cut(excerpts: Excerpts, offset: int, size: int) -> bytes:
    """The bytes at an offset of the tar, from the excerpt that has them."""
    for start, data in reversed(excerpts):
        if start <= offset:
            return data[offset - start : offset - start + size]
    return b""
