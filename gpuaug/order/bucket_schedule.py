"""The schedule of samples in buckets: which bucket each global batch is from, and how far into it.

A bucket's samples are cut into global batches, of which the last may be short. Its batch j is due
at the time (j + phase) / rate, so all buckets advance evenly and end together. With 10 samples in
a, 3 in b and batches of 4:

    the batches are [a0 a1 a2 a3], [b0 b1 b2], [a4 a5 a6 a7] and [a8 a9]

When a run goes on at another global batch size, what is left of each bucket is cut anew. The cursor
lists those changes, from which follows how many samples each bucket has given.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.errors import SettingsError
from gpuaug.order.base import Numbers
from gpuaug.order.schedule import Cursor, GlobalBatch, Schedule

_SPAN = 1024  # About so many batches are put in order at once.

Phases = NDArray[np.float64]  # For each bucket, from 0 up to 1.


class Slice(NamedTuple):
    """A global batch's samples: so many of one bucket, after its `first`."""

    bucket: int
    first: int
    length: int


class _Place(NamedTuple):
    given: Numbers  # The samples that each bucket has given.
    batches: int  # The whole ones so far.
    is_between: bool  # Whether a batch begins here.


@dataclass(frozen=True)
class _Cut:
    """What is left of the buckets at the position `start`, in global batches of `size`."""

    start: int
    size: int
    given: Numbers  # By each bucket, before `start`.
    left: Numbers | None  # For each bucket to give. A stream has no end.
    rates: NDArray[np.float64]  # Each bucket's share of the batches.
    phases: Phases

    @property
    def end(self) -> int | None:
        return None if self.left is None else self.start + int(self.left.sum())

    def place(self, position: int) -> _Place:
        span = self._span_at(position)
        buckets, _, lengths = self._slices(span)
        before = self._before(span)
        within = position - self.start - int(before.sum())
        taken = np.clip(within - (lengths.cumsum() - lengths), 0, lengths)
        given = self.given + before
        np.add.at(given, buckets, taken)
        batches = int((-(-before // self.size)).sum() + (taken == lengths).sum())
        return _Place(given, batches, bool(np.all((taken == 0) | (taken == lengths))))

    def slices(self, position: int) -> Iterator[Slice]:
        """The batches from this position on, at which one must begin."""
        first_span = self._span_at(position)
        at = self.start + int(self._before(first_span).sum())
        end = self.end
        for span in count(first_span):
            if at == end:
                return
            for found in map(Slice, *(column.tolist() for column in self._slices(span))):
                if at >= position:
                    yield found
                at += found.length

    def _before(self, span: int) -> Numbers:
        """The samples that each bucket gives in earlier spans."""
        samples = np.ceil(span * _SPAN * self.rates - self.phases).astype(np.int64) * self.size
        return samples if self.left is None else np.minimum(samples, self.left)

    def _span_at(self, position: int) -> int:
        offset = position - self.start
        # Each bucket may be a batch behind its rate, and may have a short one.
        spans = range((offset // self.size + 2 * len(self.rates)) // _SPAN + 1)
        return bisect_right(spans, offset, key=lambda span: int(self._before(span).sum())) - 1

    def _slices(self, span: int) -> tuple[Numbers, Numbers, Numbers]:
        """The fields of a span's slices, in their order."""
        before, after = self._before(span), self._before(span + 1)
        batches = -(-(after - before) // self.size)
        buckets = np.repeat(np.arange(len(batches)), batches)
        turns = np.arange(len(buckets)) - (batches.cumsum() - batches)[buckets]
        firsts = before[buckets] + turns * self.size
        times = (firsts // self.size + self.phases[buckets]) / self.rates[buckets]
        order = times.argsort(kind="stable")
        buckets, firsts = buckets[order], firsts[order]
        return buckets, self.given[buckets] + firsts, np.minimum(after[buckets] - firsts, self.size)


@dataclass(frozen=True, kw_only=True)
class BucketSchedule(Schedule):
    """In a stream, each bucket goes on from lap to lap by itself, so all batches are full."""

    counts: Numbers  # Each bucket's samples in a lap.
    phases: Callable[[int, int], Phases]  # Of a lap, and the position from which they hold.

    def __len__(self) -> int:
        if self.steps_per_epoch:
            return super().__len__()
        return int((-(-self._usable(self.counts, self.global_size) // self.global_size)).sum())

    @property
    def rows(self) -> int:
        if self.steps_per_epoch:
            return self.batch_size
        return min(self.batch_size, -(-int(self.counts.max()) // self.world_size))

    def after(self, samples: int) -> Cursor:
        cursor = super().after(samples)
        if self.steps_per_epoch:
            return cursor
        return cursor._replace(step=self._cut_at(cursor).place(cursor.position).batches)

    def jump(self, cursor: Cursor, epoch: int) -> Cursor:
        cursor, _ = self._continued(cursor)
        to = super().jump(cursor, epoch)
        changes = tuple((start, size) for start, size in cursor.changes if start <= to.position)
        return to._replace(changes=changes)

    def settle(self, cursor: Cursor) -> Cursor:
        if self.steps_per_epoch or not cursor.position:
            return cursor
        _, cut = self._continued(cursor)
        return cursor if cursor.position < (cut.end or 0) else Cursor(cursor.epoch + 1)

    def batches(self, cursor: Cursor) -> Iterator[GlobalBatch]:
        return (batch for batch, _ in self.sliced(cursor))

    def sliced(self, cursor: Cursor) -> Iterator[tuple[GlobalBatch, Slice]]:
        """The rest of the cursor's epoch, with each batch's samples."""
        if not self.steps_per_epoch:
            self._check_not_empty()
        cursor = self.settle(cursor)
        continued, cut = self._continued(cursor)
        first_batch_size = cursor.first_batch_size or self.global_size
        lap = 0 if self.steps_per_epoch else cursor.epoch
        end = cut.end
        for found in cut.slices(cursor.position):
            positions = range(cursor.position, cursor.position + found.length)
            step = cursor.step + 1
            after = Cursor(cursor.epoch, step, positions.stop, first_batch_size, continued.changes)
            if step == self.steps_per_epoch:
                after = after._replace(epoch=cursor.epoch + 1, step=0)
            elif positions.stop == end:
                after = Cursor(cursor.epoch + 1)
            share = self._share(positions)
            yield GlobalBatch(cursor, after, positions, share, lap, first_batch_size), found
            if not after.step:
                return
            cursor = after

    @property
    def _lap_samples(self) -> int:
        return int(self._usable(self.counts, self.global_size).sum())

    def _usable(self, left: Numbers, size: int) -> Numbers:
        return left - left % size if self.drop_last else left

    def _continued(self, cursor: Cursor) -> tuple[Cursor, _Cut]:
        """The cursor and its batches, which are cut anew unless one of this size begins there."""
        cut = self._cut_at(cursor)
        if cut.size == self.global_size and cut.place(cursor.position).is_between:
            return cursor, cut
        earlier = (change for change in cursor.changes if change[0] < cursor.position)
        cursor = cursor._replace(
            first_batch_size=cursor.first_batch_size or self.global_size,
            changes=(*earlier, (cursor.position, self.global_size)),
        )
        return cursor, self._cut_at(cursor)

    def _cut_at(self, cursor: Cursor) -> _Cut:
        """The batches that have led to the cursor."""
        lap = 0 if self.steps_per_epoch else cursor.epoch
        cut = self._cut(lap, 0, cursor.first_batch_size or self.global_size, 0 * self.counts)
        for start, size in cursor.changes:
            cut = self._cut(lap, start, size, cut.place(start).given)
        return cut

    def _cut(self, lap: int, start: int, size: int, given: Numbers) -> _Cut:
        left = None if self.steps_per_epoch else self._usable(self.counts - given, size)
        amounts = self.counts if left is None else -(-left // size)
        rates = amounts / max(amounts.sum(), 1)
        return _Cut(start, size, given, left, rates, self.phases(lap, start))

    def _check_not_empty(self) -> None:
        if not len(self):
            raise SettingsError(
                f"drop_last=True leaves no batch: the fullest bucket has {self.counts.max():,} "
                f"samples, and a step takes {self.global_size:,}. Lower batch_size, or give fewer "
                "buckets."
            )
