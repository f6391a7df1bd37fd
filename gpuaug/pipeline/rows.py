"""The rows of one batch in the making, and the interface of the stages that fill them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch

from gpuaug.core.errors import DataError, Fault, SettingsError
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.batch import Batch
from gpuaug.core.values.batch_step import ImageShape
from gpuaug.core.values.record import Record
from gpuaug.feeds.base import Pass
from gpuaug.pipeline.stats import Seconds, Stats
from gpuaug.pipeline.targets import RowTargets, Targets
from gpuaug.samples.members import NO_LABEL, Members
from gpuaug.sources.base import Source, blame, is_crowded
from gpuaug.transforms.plan import Plan


class Rows:
    """Each thread writes rows of its own. The methods are for the training loop's thread."""

    # Whether rows may take so little time that tasks must be sized by measuring it.
    quick = False

    def __init__(self, count: int, key: RandomKey) -> None:
        self.random_key = key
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
        """The row is about to be loaded alone. Its faults must be found then, and not later."""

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

    @property
    def image_shapes(self) -> list[ImageShape]:
        """Of each view. Those that depend on the data are known only after `start`."""
        return []

    def with_plan(self, plan: Plan) -> "RowStage[R]":
        """A stage like this one, for another transform."""
        raise SettingsError("image=False gives no images, so no transform.")

    @abstractmethod
    def start(self, epoch_pass: Pass) -> None:
        """Called on the training loop's thread, before a pass's first batch."""

    @abstractmethod
    def begin(self, count: int, key: RandomKey, wake: Callable[[], None]) -> R:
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

    def __init__(self, source: Source, members: Members, targets: Targets) -> None:
        self._source = source
        self._members = members
        self._targets = targets

    @abstractmethod
    def prepare(self, epoch_pass: Pass, read: Callable[[int], Record]) -> None:
        """As `start`, where `read` gives the record of any of the schedule's samples."""

    @abstractmethod
    def fill(self, rows: R, first: int, records: Iterable[Record | Fault]) -> Loaded:
        """As `load`. It takes no more of the records than it reports."""

    def start(self, epoch_pass: Pass) -> None:
        self.prepare(epoch_pass, self._source.read)

    def load(self, rows: R, first: int, numbers: list[int]) -> Loaded:
        return self.fill(rows, first, read_records(self._source, numbers))

    def blame(self, fault: Fault, number: int) -> DataError:
        return blame(self._source, fault, number)

    def _fill_fields(self, rows: R, row: int, record: Record) -> None:
        """Fill in the key, the label, the fields and the targets. Raises the sample's Fault."""
        rows.sample_keys[row] = record.key
        rows.labels[row] = self._members.label(record)
        if self._members.names:
            rows.fields[row] = self._members.fields(record)
        if self._targets:
            rows.targets[row] = self._targets.read(self._members, record)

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
            )
        return batch


def read_records(source: Source, numbers: Iterable[int]) -> Iterator[Record | Fault]:
    """Each sample's record, or what is wrong with it. It ends early if too many files are open."""
    for number in numbers:
        try:
            yield source.read(number)
        except Fault as fault:
            yield fault
        if is_crowded(source):
            return
