"""What the rest of gpuaug asks of a shard, and of the place where shards are stored."""

import contextlib
import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, NamedTuple, TypeAlias, TypeVar

from gpuaug.core.errors import Error
from gpuaug.core.progress import progress
from gpuaug.core.system.lifetime import Lifetime
from gpuaug.core.system.lru import Lru
from gpuaug.core.values.record import Extent, Record
from gpuaug.samples.members import Members
from gpuaug.sources.shards.ahead import Numbering, ReadAhead
from gpuaug.sources.shards.catalog import Catalog
from gpuaug.sources.shards.claim import Claim, Tally, changed
from gpuaug.sources.shards.index import Index
from gpuaug.sources.storage.pieces import ByteRange

T = TypeVar("T")

# The C strings that a record's extents point to, by the part of the tar that each file holds.
CPaths: TypeAlias = "dict[ByteRange, ctypes.Array[ctypes.c_char]]"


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
        """None if its samples cannot be looked up in bulk."""
        return None

    def renewed(self) -> "Shard":
        """The shard under a new index, since a header lacks the signature that a record gave.

        Its samples have the same numbers and members, or else this raises.
        """
        raise changed(self.name)


class Place(ABC):
    """Counts and opens those of a source's shards that are stored in one way."""

    opened: Lru[Shard]  # By their number in the source. The place bounds what they cost.
    has_files: bool  # Whether its shards are open files, which native code can read in bulk.

    @abstractmethod
    def open(self, number: int, path: str, claim: Claim) -> Shard:
        """Adds it to `opened`. The shard is checked against the claim before it gives a sample."""

    @abstractmethod
    def tally(self, path: str, trust_count: bool, wait: bool = True) -> Tally:
        """Count the samples of a shard that no manifest covers.

        With `trust_count`, a count that another tool left beside the shard takes a scan's place.
        Without `wait`, it raises Busy instead of waiting for another process's scan.
        """

    @abstractmethod
    def whole(self, path: str) -> AbstractContextManager[tuple[BinaryIO, Index]]:
        """The plain tar as an open file, and its index."""

    @abstractmethod
    def close(self) -> None:
        """Forget the open shards, so that the next pass checks whether they have changed."""

    @abstractmethod
    def keep_more(self, shards: int, samples: int) -> None:
        """Keep the indexes of so many more shards and samples than usual, to read at random."""

    def tally_all(self, paths: Sequence[str], trust_count: bool) -> list[Tally]:
        """Passes over the shards that other ranks are scanning, and comes back for the results."""

        def attempt(path: str) -> Tally | None:
            with contextlib.suppress(Busy):
                return self.tally(path, trust_count, wait=False)
            return None

        with self.mapping(attempt, paths) as attempts:
            tallies = list(progress(attempts, "Indexing", "shard", len(paths)))
            pairs = zip(paths, tallies, strict=True)
            return [tally or self.tally(path, trust_count) for path, tally in pairs]

    def mapping(
        self, work: Callable[[str], T], paths: Sequence[str]
    ) -> AbstractContextManager[Iterator[T]]:
        """`work` on each shard, as many at a time as suits the place, until the block ends."""
        return contextlib.nullcontext(map(work, paths))

    def find_manifests(self, catalog: Catalog) -> None:  # noqa: B027
        """Add those that the catalog could not look for without a request."""

    def note_size(self, samples: int, size: int) -> None:  # noqa: B027
        """Learn of one shard's samples and bytes."""

    def read_ahead(self, lifetime: Lifetime, numbering: Numbering, window: int) -> ReadAhead | None:
        """Start the threads that fetch samples before they are due, if that pays here."""
        return None
