"""Cuts the positions into global batches and epochs, and says where a loader stands among them."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

from gpuaug.core import checks, philox
from gpuaug.core.checks import MAX_POSITION, MAX_ROWS
from gpuaug.core.errors import EndlessError, SettingsError
from gpuaug.order.ranks import Ranks

# Far more than MAX_ROWS, since a huge batch_size is a way to take all the data in one batch.
MAX_BATCH_SIZE = 2**40


class Cursor(NamedTuple):
    """The next global batch.

    `position` counts samples from the start of the epoch, or of the stream if there is one.
    `first_batch_size` is the global batch size that the order is laid out for: the one with which
    the epoch or the stream began, or the whole run if the order goes on from epoch to epoch.
    """

    epoch: int = 0
    step: int = 0
    position: int = 0
    first_batch_size: int | None = None
    # With buckets: each position at which the rest was cut anew, and its global batch size.
    changes: tuple[tuple[int, int], ...] = ()

    def start(self, epoch: int, runs_on: bool) -> "Cursor":
        """The start of an epoch that is one lap."""
        return Cursor(epoch, first_batch_size=self.first_batch_size if runs_on else None)


class Share(NamedTuple):
    """One rank's share of a global batch. Rows beyond `positions` are fillers."""

    positions: range
    rows: int

    @property
    def row_positions(self) -> range:
        """The positions that key the rows' random draws, a filler's included."""
        return range(self.positions.start, self.positions.start + self.rows)


class GlobalBatch(NamedTuple):
    """The batch of all ranks together, as one rank sees it."""

    at: Cursor
    after: Cursor
    positions: range  # Of all ranks.
    share: Share
    lap: int  # The one that positions count from: the epoch, or 0 in a stream. It keys the draws.
    first_batch_size: int  # The global batch size that the order is laid out for.


def check_steps(steps_per_epoch: Any) -> float:
    if isinstance(steps_per_epoch, float) and steps_per_epoch == math.inf:
        return math.inf
    return checks.integer("steps_per_epoch, unless math.inf,", steps_per_epoch, 1, sys.maxsize)


def _check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise SettingsError(
            f"A batch would have {rows:,} rows, and the limit is {MAX_ROWS:,}. Lower batch_size."
        )


def length(steps_per_epoch: float) -> int:
    if steps_per_epoch == math.inf:
        raise EndlessError("An endless stream has no len(). Give steps_per_epoch a number.")
    return int(steps_per_epoch)


@dataclass(frozen=True, kw_only=True)
class Batching:
    """The settings of a schedule that are known before the data and the ranks are."""

    batch_size: int
    drop_last: bool
    steps_per_epoch: float | None
    start_offset: int
    ranks: Ranks

    def __post_init__(self) -> None:
        steps = self.steps_per_epoch
        checks.settle(
            self,
            batch_size=checks.integer("batch_size", self.batch_size, 1, MAX_BATCH_SIZE),
            drop_last=checks.flag("drop_last", self.drop_last),
            steps_per_epoch=None if steps is None else check_steps(steps),
            start_offset=checks.integer("start_offset", self.start_offset, 0, MAX_POSITION),
        )
        if steps is not None:
            _check_rows(self.batch_size)

    @property
    def endless(self) -> bool:
        return self.steps_per_epoch == math.inf

    def schedule(self, samples: int, *, runs_on: bool) -> "Schedule":
        # The ranks are looked up each time: len() may come before the process group exists.
        rank, world_size = self.ranks.resolve()
        return Schedule(
            samples=samples,
            batch_size=self.batch_size,
            rank=rank,
            world_size=world_size,
            drop_last=self.drop_last,
            steps_per_epoch=self.steps_per_epoch,
            runs_on=runs_on,
        )


@dataclass(frozen=True)
class Schedule:
    """Without `steps_per_epoch`, an epoch is one lap of the data. With it, laps follow each other
    in one stream of full batches, and an epoch is just that many of them.
    """

    samples: int  # In a lap.
    batch_size: int
    rank: int = 0
    world_size: int = 1
    drop_last: bool = False
    steps_per_epoch: float | None = None
    runs_on: bool = False  # Whether an epoch's order goes on from that of the last.

    def __post_init__(self) -> None:
        _check_rows(self.rows)
        checks.integer("batch_size times world_size", self.global_size, 1, MAX_BATCH_SIZE)

    def __len__(self) -> int:
        return length(self.steps_per_epoch or len(self._starts(0)))

    @property
    def global_size(self) -> int:
        return self.batch_size * self.world_size

    @property
    def rows(self) -> int:
        """How many rows a rank's largest batch has."""
        if self.steps_per_epoch:
            return self.batch_size
        return min(self.batch_size, -(-self.samples // self.world_size))

    def after(self, samples: int) -> Cursor:
        """Where a loader stands once all ranks together have delivered this many samples."""
        step = samples // self.global_size
        if self.steps_per_epoch == math.inf:
            return Cursor(0, step, samples)
        if self.steps_per_epoch:
            epoch, step = divmod(step, len(self))
            position = samples
        else:
            self._check_not_empty()
            epoch, position = divmod(samples, self._lap_samples)
            step = position // self.global_size
        if epoch > philox.MAX_EPOCH:
            raise SettingsError(
                f"start_offset={samples:,} lies in epoch {epoch:,}, and the last is "
                f"{philox.MAX_EPOCH:,}. Give the number of samples that have been delivered."
            )
        return Cursor(epoch, step, position)

    def jump(self, cursor: Cursor, epoch: int) -> Cursor:
        """The start of another epoch. An endless stream has only one, which is then renamed."""
        if self.steps_per_epoch == math.inf:
            return cursor._replace(epoch=epoch)
        steps = (epoch - cursor.epoch) * len(self) - cursor.step
        position = max(cursor.position + steps * self.global_size, 0)
        if position > MAX_POSITION:
            raise SettingsError(
                f"Epoch {epoch:,} begins after more than {MAX_POSITION:,} samples. Lower "
                "steps_per_epoch, or make it math.inf."
            )
        return Cursor(epoch, 0, position, cursor.first_batch_size)

    def settle(self, cursor: Cursor) -> Cursor:
        """Move on to the next epoch if no batch is left of this one.

        That happens with drop_last, when a run resumes with a larger batch.
        """
        spent = not self.steps_per_epoch and cursor.position and not self._starts(cursor.position)
        return cursor.start(cursor.epoch + 1, self.runs_on) if spent else cursor

    def batches(self, cursor: Cursor) -> Iterator[GlobalBatch]:
        """The rest of the cursor's epoch."""
        return self._stream(cursor) if self.steps_per_epoch else self._lap(cursor)

    def _lap(self, cursor: Cursor) -> Iterator[GlobalBatch]:
        self._check_not_empty()
        cursor = self.settle(cursor)
        starts = self._starts(cursor.position)
        first_batch_size = cursor.first_batch_size or self.global_size
        for start in starts:
            positions = range(start, min(start + self.global_size, self.samples))
            after = Cursor(cursor.epoch, cursor.step + 1, positions.stop, first_batch_size)
            if start == starts[-1]:
                after = after.start(cursor.epoch + 1, self.runs_on)
            yield GlobalBatch(
                cursor, after, positions, self._share(positions), cursor.epoch, first_batch_size
            )
            cursor = after

    def _stream(self, cursor: Cursor) -> Iterator[GlobalBatch]:
        first_batch_size = cursor.first_batch_size or self.global_size
        for start in count(cursor.position, self.global_size):
            positions = range(start, start + self.global_size)
            after = Cursor(cursor.epoch, cursor.step + 1, positions.stop, first_batch_size)
            if after.step == self.steps_per_epoch:
                after = after._replace(epoch=cursor.epoch + 1, step=0)
            yield GlobalBatch(cursor, after, positions, self._share(positions), 0, first_batch_size)
            if after.step == 0:
                return
            cursor = after

    @property
    def _lap_samples(self) -> int:
        """Those that are delivered."""
        return min(len(self) * self.global_size, self.samples)

    def _starts(self, position: int) -> range:
        end = self.samples - self.global_size + 1 if self.drop_last else self.samples
        return range(position, end, self.global_size)

    def _share(self, positions: range) -> Share:
        """Ranks take contiguous shares whose lengths differ by at most one."""
        rows, extra = divmod(len(positions), self.world_size)
        first = positions.start + self.rank * rows + min(self.rank, extra)
        own = rows + (self.rank < extra)
        return Share(range(first, first + own), rows + (extra > 0))

    def _check_not_empty(self) -> None:
        if not len(self):
            raise SettingsError(
                f"drop_last=True leaves no batch: there are {self.samples:,} samples, and a "
                f"step takes {self.global_size:,}."
            )
