"""What a Dataset asks of a feed, and of each pass over it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpuaug.core.errors import DataError
from gpuaug.core.philox import RandomKey
from gpuaug.core.system.lifetime import Lifetime
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.layouts import Sizes
from gpuaug.core.values.record import RecordOrigin
from gpuaug.order.schedule import Batching, Cursor, GlobalBatch, Schedule
from gpuaug.sources.base import Source


class Assignment(NamedTuple):
    """What this rank loads for one global batch."""

    global_batch: GlobalBatch
    numbers: list[int]  # For each row but a filler, what the row stage loads.
    key: RandomKey
    # From a filler's or a bad sample's row to the numbers that are tried in turn for it.
    substitutes: Callable[[int], list[int]]
    bucket: Size | None = None  # With a Bucketed, the batch's shape.


class Delivery(NamedTuple):
    """How many samples were read to make a batch, and the errors among them."""

    samples: int
    errors: list[DataError]  # Of those that were left out before they had a row.


class Pass(Lifetime, ABC):
    """The rest of one epoch. It owns every thread, connection and file that serves it."""

    def __init__(self, schedule: Schedule) -> None:
        super().__init__()
        self.schedule = schedule

    @abstractmethod
    def start(self) -> Iterator[Assignment]:
        """Begin to read ahead. The result is advanced on the training loop's thread only."""

    @abstractmethod
    def first_samples(self) -> list[int]:
        """The numbers to try in turn for a look at the data. They are the same in every pass."""

    @abstractmethod
    def deliver(self, assignment: Assignment) -> Delivery:
        """Account for a batch that is about to reach the training loop. Batches come in order."""


class Feed(ABC):
    """Says which samples each global batch holds, and saves and restores a place among those."""

    batching: Batching
    buckets: Sequence[Size] = ()  # Of a Bucketed. They are known without the data.

    def photo_sizes(self, numbers: Sequence[int]) -> Sizes | None:
        """The upright sizes by which these samples got their buckets, for any thread.

        A size of (0, 0) is unknown, which makes the sample a bad one.
        """
        return None

    @property
    @abstractmethod
    def damaged_shards(self) -> int:
        """How many damaged shards `on_error` has let pass so far."""

    @abstractmethod
    def schedule(self) -> Schedule:
        """The batches of an epoch, for this rank. The first call scans the data."""

    @abstractmethod
    def start_of(self, epoch: int, cursor: Cursor) -> Cursor:
        """Where that epoch begins, for a loader that stands at `cursor`."""

    @abstractmethod
    def save(self, cursor: Cursor) -> dict[str, Any]: ...

    @abstractmethod
    def restore(self, saved: Any) -> Cursor:
        """The place in a saved state. One that is refused, by SettingsError, changes nothing."""

    @abstractmethod
    def open(self, cursor: Cursor, threads: int) -> Pass:
        """A pass from `cursor` on, which starts nothing yet. It may use so many `threads`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SourceOrigin(RecordOrigin):
    """The user's dataset that a sample is from, and where a cooker can look up other members."""

    source: Source  # Already scanned. It has all samples, whatever the subset.
    aux: Mapping[str, Any] = field(default_factory=dict)  # Sources, or names of shards or folders.
    loader: str = ""  # The file and the key that name Energon's sample loader, if there is one.
