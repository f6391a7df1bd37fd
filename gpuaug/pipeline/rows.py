"""The rows of one batch in the making, what they count, and the stages that fill them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from time import perf_counter
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch

from gpuaug.core.errors import DataError, Fault
from gpuaug.core.system import cuda
from gpuaug.core.values.batch import Batch
from gpuaug.core.values.batch_step import ImageShape
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.layouts import Arrangement
from gpuaug.core.values.record import Record
from gpuaug.feeds.base import Assignment, Pass
from gpuaug.pipeline.rendering import Placement
from gpuaug.pipeline.targets import RowTargets, Targets
from gpuaug.samples.labels import NO_LABEL
from gpuaug.samples.members import Members
from gpuaug.sources.base import Source, blame

Stats = dict[str, float]

# What `Dataset.stats()` reports.
STAT_NAMES = (
    "batches",
    "samples",
    "skipped",
    "seek_decodes",
    "ordinary_decodes",
    "cache_hits",
    "device_decodes",
    "device_batches",
    "handed_back",
    "damaged_shards",
    "read_seconds",
    "decode_seconds",
    "copy_seconds",
    "wait_seconds",
)


class Seconds(NamedTuple):
    """How long a thread took over some rows."""

    read: float = 0.0
    decode: float = 0.0
    copy: float = 0.0  # In the backend: staging for the device, or resizing on the CPU.


class Rows:
    """One batch's rows. Each decode thread writes its own, and the loop calls the methods."""

    arrangements: Sequence[Arrangement] | None = None  # By view, unless the size is fixed.

    def __init__(self, assignment: Assignment, *, quick: bool = False) -> None:
        count = assignment.global_batch.share.rows
        self.random_key = assignment.key
        self.bucket = assignment.bucket
        # The sample that each row holds. A filler's is chosen later.
        self.numbers = assignment.numbers + [-1] * (count - len(assignment.numbers))
        self.quick = quick  # Whether rows take so little time that tasks are sized by measuring it.
        self.sample_keys = [""] * count
        self.labels = [NO_LABEL] * count
        self.fields: list[Sequence[Any]] = [()] * count
        self.targets: dict[int, RowTargets] = {}  # By row.
        self.valid = np.ones(count, np.bool_)
        self.ignored: set[int] = set()  # The rows that are to add nothing to a loss.
        self.cooked: dict[int, Any] = {}  # By row, with cookers or provenance.
        self.seconds: list[Seconds] = []  # One entry for each run.
        self.waited = 0.0  # Seconds that the training loop spent waiting for this batch.
        self.cancelled = False

    def ignore(self, row: int) -> None:
        self.labels[row] = NO_LABEL
        self.ignored.add(row)

    def cancel(self) -> None:
        """Make the threads that work on these rows return soon."""
        self.cancelled = True

    def make_room(self) -> None:
        """Answer a thread that has woken the training loop."""

    def send(self) -> None:
        """Every row is filled: start the copy to the device."""

    def keep_on_host(self, row: int) -> None:
        """Have the host decode a row that is about to be loaded alone, so faults show at once."""

    def withdraw_from_device(self) -> list[int]:
        """Before `send`: the rows in which only the device would have found damage."""
        return []

    def doubtful(self) -> list[int]:
        """After `send`: the rows that the device hands back. They must be loaded and sent again."""
        return []

    def total_seconds(self) -> Seconds:
        return Seconds(*(sum(part) for part in zip(*self.seconds, strict=True)))

    def stats(self) -> Stats:
        seconds = self.total_seconds()
        return {
            "batches": 1,
            "samples": int(self.valid.sum()),
            "read_seconds": seconds.read,
            "decode_seconds": seconds.decode,
            "copy_seconds": seconds.copy,
            "wait_seconds": self.waited,
        }


R = TypeVar("R", bound=Rows)


class Loaded(NamedTuple):
    """The outcome of a run: consecutive rows that one thread loads together."""

    length: int
    faults: dict[int, Fault]  # Of the bad samples, by their place in the run.


class RowStage(ABC, Generic[R]):
    """Fills runs of rows. It neither raises for a bad sample nor replaces one: `Job` does."""

    has_layout = False  # Whether its rows are `LaidOutRows`, which are filled in two phases.

    def image_shapes(self, bucket: Size | None = None) -> list[ImageShape]:
        """Each view's shape. Shapes that depend on the data are known only after `start`."""
        return []

    @abstractmethod
    def start(self, epoch_pass: Pass) -> None:
        """Called on the training loop's thread, before a pass's first batch."""

    @abstractmethod
    def begin(self, assignment: Assignment, wake: Callable[[], None]) -> R:
        """Empty rows for one batch. `wake` asks the training loop to call their `make_room`."""

    @abstractmethod
    def load(self, rows: R, first: int, numbers: list[int]) -> Loaded:
        """Fill the rows from `first` on with one or more of these samples, in order.

        It is called from many threads, and again for a row that needs a substitute.
        """

    @abstractmethod
    def blame(self, fault: Fault, number: int) -> DataError:
        """The error that names the sample."""

    @abstractmethod
    def collate(self, rows: R) -> Batch:
        """The batch, on the device. Called on the training loop's thread, after `send`."""


class RecordStage(RowStage[R]):
    """Fills rows from records: those of its source, or those that another stage has cooked."""

    has_images: bool

    def __init__(
        self, source: Source, members: Members, targets: Targets, placement: Placement
    ) -> None:
        self._source = source
        self._members = members
        self._targets = targets
        self._placement = placement

    @abstractmethod
    def prepare(self, epoch_pass: Pass, read: Callable[[int], Record]) -> None:
        """Get ready for a pass, as `start` does. `read` gives any of its samples' records."""

    @abstractmethod
    def fill(self, rows: R, first: int, records: Iterable[Record | Fault]) -> Loaded:
        """Fill rows from records, as `load` does. It takes no more records than it reports."""

    def start(self, epoch_pass: Pass) -> None:
        self.prepare(epoch_pass, self._source.read)

    def load(self, rows: R, first: int, numbers: list[int]) -> Loaded:
        return self.fill(rows, first, read_records(self._source, numbers))

    def blame(self, fault: Fault, number: int) -> DataError:
        return blame(self._source, fault, number)

    def _fill_fields(self, rows: R, row: int, record: Record) -> None:
        """Fill in the key, the label, the fields and the targets. Raises the sample's Fault."""
        rows.sample_keys[row] = record.key
        rows.labels[row] = self._members.labels.read(record)
        if self._members.names:
            rows.fields[row] = self._members.fields(record)
        if self._targets:
            rows.targets[row] = self._targets.read(self._members, record, self._source)

    def _collate_fields(self, rows: R, labels: torch.Tensor, *, listed: bool = False) -> Batch:
        """A batch of what `_fill_fields` filled in. If `listed`, there is a list of views."""
        names = self._members.names
        batch = Batch(
            labels=labels,
            sample_keys=rows.sample_keys,
            valid=torch.from_numpy(rows.valid),
            fields={name: [row[i] for row in rows.fields] for i, name in enumerate(names)},
        )
        if self._targets:
            batch.targets = self._targets.collate(
                [rows.targets[row] for row in range(len(rows.labels))],
                rows.sample_keys,
                ignored=rows.ignored,
                listed=listed,
                device=labels.device,
                arrangements=rows.arrangements,
            )
        return batch


def read_records(source: Source, numbers: Iterable[int]) -> Iterator[Record | Fault]:
    """Each sample's record, or what is wrong with it. It ends early if too many files are open."""
    for number in numbers:
        try:
            yield source.read(number)
        except Fault as fault:
            yield fault
        if source.crowded:
            return


class FieldStage(RecordStage[Rows]):
    """The stage of image=False, whose batches have only labels and fields."""

    has_images = False

    def prepare(self, epoch_pass: Pass, read: Callable[[int], Record]) -> None:
        """There is no size to find."""

    def begin(self, assignment: Assignment, wake: Callable[[], None]) -> Rows:
        return Rows(assignment)

    def fill(self, rows: Rows, first: int, records: Iterable[Record | Fault]) -> Loaded:
        began = perf_counter()
        faults: dict[int, Fault] = {}
        length = 0
        for record in records:
            if isinstance(record, Fault):
                faults[length] = record
            else:
                try:
                    self._fill_fields(rows, first + length, record)
                except Fault as fault:
                    faults[length] = fault
            length += 1
        rows.seconds.append(Seconds(read=perf_counter() - began))
        return Loaded(length, faults)

    def collate(self, rows: Rows) -> Batch:
        labels = torch.tensor(rows.labels, dtype=torch.int64, device="cpu")
        return self._collate_fields(rows, cuda.send(labels, self._placement.device))
