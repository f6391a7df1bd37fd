"""Cuts the order into global batches and epochs, and says where a loader stands among them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

from gpuaug.core import checks
from gpuaug.core.errors import EndlessError, SettingsError
from gpuaug.order.laps import Order, Shuffling


class Cursor(NamedTuple):
    """The next global batch.

    `position` counts samples from the start of the epoch, or of the stream if there is one.
    `layout` is the global batch size with which that began, or an order that runs on did.
    """

    epoch: int = 0
    step: int = 0
    position: int = 0
    layout: int | None = None

    def start(self, epoch: int, runs_on: bool) -> "Cursor":
        """Of an epoch that is one lap."""
        return Cursor(epoch, layout=self.layout if runs_on else None)


class Share(NamedTuple):
    """One rank's part of a global batch. Rows beyond `positions` are fillers."""

    positions: range
    rows: int

    @property
    def span(self) -> range:
        """The positions that key the rows' random draws, a filler's included."""
        return range(self.positions.start, self.positions.start + self.rows)


class Step(NamedTuple):
    """One global batch, as one rank sees it."""

    at: Cursor
    after: Cursor
    share: Share
    order: Order


def check_steps(steps_per_epoch: Any) -> float:
    if isinstance(steps_per_epoch, float) and steps_per_epoch == math.inf:
        return math.inf
    return checks.integer("steps_per_epoch, unless math.inf,", steps_per_epoch)


def length(steps_per_epoch: float) -> int:
    if steps_per_epoch == math.inf:
        raise EndlessError("An endless stream has no len(). Give steps_per_epoch a number.")
    return int(steps_per_epoch)


@dataclass(frozen=True)
class Schedule:
    """Without `steps_per_epoch`, an epoch is one lap of the data. With it, laps follow each other
    in one stream of full batches, and an epoch is just that many of them.
    """

    counts: Sequence[int]
    shuffling: Shuffling
    batch_size: int
    rank: int = 0
    world_size: int = 1
    drop_last: bool = False
    steps_per_epoch: float | None = None
    order: Callable[[Sequence[int], Shuffling, int, int], Order] = Order
    runs_on: bool = False  # Whether an epoch's order goes on from that of the last.

    def __len__(self) -> int:
        return length(self.steps_per_epoch or len(self._starts(0)))

    def after(self, samples: int) -> Cursor:
        """Where a loader stands once all ranks together have delivered this many samples."""
        if self.steps_per_epoch == math.inf:
            return Cursor(0, samples // self._size, samples)
        if self.steps_per_epoch:
            return Cursor(*divmod(samples // self._size, len(self)), samples)
        self._check_not_empty()
        epoch, position = divmod(samples, min(len(self) * self._size, sum(self.counts)))
        return Cursor(epoch, position // self._size, position)

    def jump(self, cursor: Cursor, epoch: int) -> Cursor:
        """The start of another epoch. An endless stream has only one, which is then renamed."""
        if self.steps_per_epoch == math.inf:
            return cursor._replace(epoch=epoch)
        steps = (epoch - cursor.epoch) * len(self) - cursor.step
        return Cursor(epoch, 0, max(cursor.position + steps * self._size, 0), cursor.layout)

    def settle(self, cursor: Cursor) -> Cursor:
        """With drop_last and a larger batch than before, no batch may be left of the epoch."""
        spent = not self.steps_per_epoch and cursor.position and not self._starts(cursor.position)
        return cursor.start(cursor.epoch + 1, self.runs_on) if spent else cursor

    def steps(self, cursor: Cursor) -> Iterator[Step]:
        """The rest of the cursor's epoch."""
        return self._stream(cursor) if self.steps_per_epoch else self._lap(cursor)

    def _lap(self, cursor: Cursor) -> Iterator[Step]:
        self._check_not_empty()
        cursor = self.settle(cursor)
        starts, layout = self._starts(cursor.position), cursor.layout or self._size
        order = self.order(self.counts, self.shuffling, cursor.epoch, layout)
        for start in starts:
            batch = range(start, min(start + self._size, order.size))
            after = Cursor(cursor.epoch, cursor.step + 1, batch.stop, layout)
            if start == starts[-1]:
                after = after.start(cursor.epoch + 1, self.runs_on)
            yield Step(cursor, after, self._share(batch), order)
            cursor = after

    def _stream(self, cursor: Cursor) -> Iterator[Step]:
        layout = cursor.layout or self._size
        order = self.order(self.counts, self.shuffling, 0, layout)
        for start in count(cursor.position, self._size):
            batch, last = range(start, start + self._size), cursor.step + 1 == self.steps_per_epoch
            after = Cursor(cursor.epoch + last, 0 if last else cursor.step + 1, batch.stop, layout)
            yield Step(cursor, after, self._share(batch), order)
            if last:
                return
            cursor = after

    @property
    def _size(self) -> int:
        return self.batch_size * self.world_size

    def _starts(self, position: int) -> range:
        samples = sum(self.counts)
        return range(position, samples - self._size + 1 if self.drop_last else samples, self._size)

    def _share(self, batch: range) -> Share:
        """Ranks take contiguous parts whose lengths differ by at most one."""
        rows, extra = divmod(len(batch), self.world_size)
        first = batch.start + self.rank * rows + min(self.rank, extra)
        return Share(range(first, first + rows + (self.rank < extra)), rows + (extra > 0))

    def _check_not_empty(self) -> None:
        if not len(self):
            raise SettingsError(
                f"drop_last=True leaves no batch: there are {sum(self.counts):,} samples, and a "
                f"step takes {self._size:,}."
            )
