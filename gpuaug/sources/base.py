"""What the rest of gpuaug asks of a source."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from gpuaug.core.entries import Entries
from gpuaug.core.errors import DataError
from gpuaug.core.members import Members
from gpuaug.core.record import Record
from gpuaug.order.laps import Order, Shuffling

T = TypeVar("T")


class Contents(NamedTuple):
    counts: list[int]  # Samples per shard. Samples are numbered through all shards.
    digest: str  # Tells this data from other data, wherever it is stored.
    faults: list[DataError]  # Shards that are damaged. Their whole samples are counted.


class Source(ABC):
    sharded = False  # Whether neighbouring samples are cheaper to read than distant ones.
    runs_on = False  # Whether an epoch's order goes on from that of the last.

    @property
    def crowded(self) -> bool:
        """Whether records hold so many files open that a thread should take only one at a time."""
        return False

    @abstractmethod
    def scan(self) -> Contents:
        """Called before the first `read`."""

    @abstractmethod
    def read(self, number: int) -> Record:
        """Called from many threads. It may raise a Fault only if `locate` is overridden."""

    def entries(self, numbers: list[int], members: Members) -> Entries | None:
        """Of the first few of these samples, as long as they are plain. None says to `read`."""
        return None

    def lap(self, counts: list[int]) -> list[int]:
        """From the counts of `scan`, those that `order` takes. Their sum is an epoch's length."""
        return counts

    def order(self, counts: Sequence[int], shuffling: Shuffling, epoch: int, layout: int) -> Order:
        return Order(counts, shuffling, epoch, layout)

    def locate(self, number: int) -> tuple[str, str]:
        """The shard and the key that name a sample in an error."""
        record = self.read(number)
        return record.shard, record.key

    def sample_keys(self) -> Iterator[str]:
        """Of all samples in order, after `scan`."""
        return (self.locate(number)[1] for number in range(sum(self.scan().counts)))

    def own_number(self, number: int) -> int | None:
        """A sample's number in the dataset that it is from."""
        return number

    def follow(
        self, batches: Iterator[tuple[T, list[int]]], window: int
    ) -> Iterator[tuple[T, list[int]]]:
        """Pass on batches with their samples' numbers, and so learn what will be read.

        Neighbouring samples are due within `window` samples of each other, if they are due at all.
        """
        return batches

    def interrupt(self) -> bool:
        """Make every `read` that waits raise, until `close`. False on a thread of the source's."""
        return True

    def recognises(self, digest: str) -> bool:
        """Whether a digest other than that of `scan` is of the same data."""
        return False

    def close(self) -> None:  # noqa: B027
        """Let go of open files. A later `read` opens them again."""
