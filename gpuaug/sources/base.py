"""What the rest of gpuaug asks of a source."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from gpuaug.core.errors import DataError, Fault
from gpuaug.core.system.lifetime import Lifetime
from gpuaug.core.values.record import Record
from gpuaug.core.values.runs import Entries
from gpuaug.samples.member_decoder import find
from gpuaug.samples.members import Members

# The samples that `member_names` reads: so many at the start, and so many spread over all.
_FIRST_SAMPLES = 16
_SPREAD_SAMPLES = 48

T = TypeVar("T")


class Contents(NamedTuple):
    counts: list[int]  # Samples per shard, or just the total. Samples are numbered through all.
    digest: str  # Tells this data from other data wherever it is stored, so states can be checked.
    faults: list[DataError]  # Shards that are damaged. Their whole samples are counted.


class Stamp(NamedTuple):
    """Names some samples in the cache."""

    name: str
    version: str  # It changes when they do.

    @classmethod
    def of_files(cls, name: str, paths: Iterable[str | Path]) -> "Stamp":
        hashed = hashlib.sha256()
        for path in paths:
            hashed.update(os.fsencode(path))
            with suppress(OSError, ValueError):  # It is reported when it is due.
                status = Path(path).stat()
                hashed.update(
                    b"%d %d %d" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
                )
        return cls(name, hashed.hexdigest()[:32])


class Source(ABC):
    """Records by number. A subclass needs `scan` and `read`, and should pickle.

    All else has a default that suits a source without open files or shards, so that no caller has
    to know which kind it holds. Its `str()` names it in errors.
    """

    # The class names in the order of their labels, if they are known. They need no `scan`.
    classes: list[str] | None = None
    opens_each_image = False  # Whether `bulk_entries` opens each file to learn its size.

    def __str__(self) -> str:
        return type(self).__name__

    @abstractmethod
    def scan(self) -> Contents:
        """Count the samples. It is called before the first `read`."""

    @abstractmethod
    def read(self, number: int) -> Record:
        """A sample, for any thread. It may raise a Fault only if `locate` is overridden."""

    def locate(self, number: int) -> tuple[str, str]:
        """The shard and the key that name a sample in an error."""
        record = self.read(number)
        return record.shard, record.key

    def own_number(self, number: int) -> int | None:
        """A sample's number in the user's dataset that it is from, if that is known."""
        return number

    def sample_keys(self) -> Iterator[str]:
        """The keys of all samples in order, after `scan`."""
        return (self.locate(number)[1] for number in range(sum(self.scan().counts)))

    def member_names(self) -> Iterator[str]:
        """Names that samples have, with repeats. They show whether there are labels.

        They come from the same samples on every rank, and from all only where that is cheap.
        """
        count = sum(self.scan().counts)
        spread = ((count - 1) * i // _SPREAD_SAMPLES for i in range(_SPREAD_SAMPLES + 1))
        for number in dict.fromkeys([*range(min(count, _FIRST_SAMPLES)), *spread] if count else []):
            with suppress(Fault):  # It is reported when it is due.
                record = self.read(number)
                yield from (name for name in record if name not in record.unlabelled)

    def has_member(self, wanted: str) -> bool:
        """Whether `member_names` has a member that this name finds."""
        return any(find(Record("", "", (name,), {}), wanted) for name in self.member_names())

    def recognises(self, digest: str) -> bool:
        """Whether a state's digest, which differs from that of `scan`, is of the same data."""
        return False

    # For a source that reads files.

    def bulk_entries(self, numbers: list[int], members: Members) -> Entries | None:
        """Where the first few of these samples lie, for a read in bulk. None says to `read`."""
        return None

    @property
    def crowded(self) -> bool:
        """Whether records hold so many files open that a thread should take no more for now."""
        return False

    def data_stamp(self, numbers: Sequence[int]) -> Stamp | None:
        """Of one whole shard, or without shards of any samples. None if a change would not show."""
        return None

    def close_files(self) -> None:  # noqa: B027
        """Let go of open files. A later `read` opens them again."""

    # For a source of shards, which are cheapest to read in runs and may be remote.

    @property
    def shown_shard_paths(self) -> Sequence[str]:
        """The paths of its shards as they may be shown. Empty if reading at random is free."""
        return ()

    def read_at_random(self, shards: int, samples: int) -> None:  # noqa: B027
        """Expect the next pass to jump among so many shards, which hold so many samples."""

    def listed_sizes(self, numbers: range) -> bytes | None:
        """What a manifest has stored of the sizes of one whole shard's photos."""
        return None

    def fetch_ahead(self, numbers: range) -> None:  # noqa: B027
        """Bring these samples of one shard to this machine, since they are about to be read."""

    def peeking(self) -> AbstractContextManager[None]:
        """Surrounds a look at a few samples outside any pass, for which little is fetched."""
        return nullcontext()

    def read_ahead(
        self,
        lifetime: Lifetime,
        batches: Iterator[T],
        numbers_of: Callable[[T], list[int]],
        window: int,
    ) -> Iterator[T]:
        """Pass the batches on, and fetch their remote samples well before each is given.

        Neighbouring samples are due within `window` samples of each other, if they are due at all.
        """
        return batches


def blame(source: Source, fault: Fault, number: int) -> DataError:
    """The error that names a sample and says what is wrong with it."""
    shard, key = source.locate(number)
    return fault.at(shard, key)
