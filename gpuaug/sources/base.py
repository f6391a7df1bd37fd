"""What the rest of gpuaug asks of a source."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from gpuaug.core.errors import DataError, Fault
from gpuaug.core.values.entries import Entries
from gpuaug.core.values.record import Record
from gpuaug.samples.members import Members

# The samples that `member_names` reads: so many at the start, and so many spread over all.
_FIRST_SAMPLES = 16
_SPREAD_SAMPLES = 48


class Contents(NamedTuple):
    counts: list[int]  # Samples per shard, or just the total. Samples are numbered through all.
    digest: str  # Tells this data from other data wherever it is stored, so states can be checked.
    faults: list[DataError]  # Shards that are damaged. Their whole samples are counted.


class Source(ABC):
    """Records by number. A subclass needs `scan` and `read`, and should pickle.

    Its `str()` names it in errors.
    """

    # The class names in the order of their labels, if they are known. They need no `scan`.
    classes: list[str] | None = None

    def __str__(self) -> str:
        return type(self).__name__

    @abstractmethod
    def scan(self) -> Contents:
        """Count the samples. It is called before the first `read`."""

    @abstractmethod
    def read(self, number: int) -> Record:
        """Called from many threads. It may raise a Fault only if `locate` is overridden."""

    def locate(self, number: int) -> tuple[str, str]:
        """The shard and the key that name a sample in an error."""
        record = self.read(number)
        return record.shard, record.key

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


class FileSource(Source):
    """A source that keeps files open, and can say where samples lie in them without reading any."""

    opens_each_image = False  # Whether `entries` opens each image's file to learn its size.

    @abstractmethod
    def entries(self, numbers: list[int], members: Members) -> Entries | None:
        """Of the first few of these samples, as long as they are plain. None says to `read`."""

    @abstractmethod
    def sample_keys(self) -> Iterator[str]:
        """Of all samples in order, after `scan`."""

    @property
    def crowded(self) -> bool:
        """Whether records hold so many files open that a thread should take no more for now."""
        return False

    @abstractmethod
    def close(self) -> None:
        """Let go of open files. A later `read` opens them again."""


def blame(source: Source, fault: Fault, number: int) -> DataError:
    """The error that names a sample and says what is wrong with it."""
    shard, key = source.locate(number)
    return fault.at(shard, key)


def is_crowded(source: Source) -> bool:
    return isinstance(source, FileSource) and source.crowded


def close_files(source: Source) -> None:
    if isinstance(source, FileSource):
        source.close()


def sample_keys(source: Source) -> Iterator[str]:
    """Of all samples in order, after `scan`."""
    if isinstance(source, FileSource):
        return source.sample_keys()
    return (source.locate(number)[1] for number in range(sum(source.scan().counts)))
