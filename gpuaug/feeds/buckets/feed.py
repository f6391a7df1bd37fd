"""The feed of a source that has a Bucketed in it."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import fields
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpuaug.core.checks import MAX_POSITION
from gpuaug.core.errors import OnError, SettingsError
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.layouts import Sizes
from gpuaug.feeds.base import Assignment
from gpuaug.feeds.blends.blended import Blended, BlendFeed
from gpuaug.feeds.buckets.sorted_samples import Measure, SortedSamples
from gpuaug.feeds.plain import Ordering
from gpuaug.order import buckets as order_of_buckets
from gpuaug.order.base import Shuffling
from gpuaug.order.bucket_schedule import BucketSchedule, Phases
from gpuaug.order.buckets import BucketOrder
from gpuaug.order.schedule import Batching, Cursor, GlobalBatch, Schedule
from gpuaug.sources.base import Contents

# A substitute is sought in the bucket's next batches, then all over it, and last in the fullest.
_NEAR_CANDIDATES = 4
_FAR_CANDIDATES = 32

log = logging.getLogger("gpuaug")


class BucketFeed(BlendFeed):
    """A lone source is a blend of one, so that Subset, Weighted and Blend nest in any way."""

    _runs_on = False
    _has_warned = False

    def __init__(
        self,
        source: Blended,
        buckets: Sequence[Size],
        measure: Measure,
        ordering: Ordering,
        batching: Batching,
        on_error: OnError,
    ) -> None:
        super().__init__(source, ordering, batching, on_error)
        self.buckets = buckets
        self._measure = measure

    def photo_sizes(self, numbers: Sequence[int]) -> Sizes:
        return self._sorted.sizes(numbers)

    def schedule(self) -> BucketSchedule:
        plain = super().schedule()
        settings = {field.name: getattr(plain, field.name) for field in fields(plain)}
        return BucketSchedule(**settings, counts=self._sorted.counts, phases=self._phases)

    def prepare(self) -> None:
        """Also warn, once, of the buckets that drop_last empties in every epoch."""
        super().prepare()
        schedule = self.schedule()
        if self._has_warned or schedule.rank or schedule.steps_per_epoch or not schedule.drop_last:
            return
        unused = int(schedule.counts[schedule.counts < schedule.global_size].sum())
        if 0 < unused < schedule.samples:  # With no batch at all, there is an error.
            self._has_warned = True
            log.warning(
                "drop_last=True never gives %s of the %s samples, whose buckets have fewer than "
                "the %s of a step. To keep them, give fewer buckets or drop_last=False.",
                *(f"{count:,}" for count in (unused, schedule.samples, schedule.global_size)),
            )

    def first_samples(self) -> list[int]:
        return self._spread(self._new_order(Shuffling(False), 1), self._fullest, 0)

    @cached_property
    def _sorted(self) -> SortedSamples:
        _ = self._contents  # It scans.
        return SortedSamples(self.source, self.buckets, self._measure)

    @property
    def _fullest(self) -> int:
        return int(self._sorted.counts.argmax())

    def _lap_size(self, contents: Contents) -> int:
        return int(self._sorted.counts.sum())

    def _phases(self, lap: int, position: int) -> Phases:
        return order_of_buckets.phases(self.shuffling, len(self.buckets), lap, position)

    def _identity(self, shuffling: Shuffling, form: str) -> dict[str, Any]:
        return super()._identity(shuffling, "bucketed") | self._sorted.digests

    def _assign(self, schedule: Schedule, cursor: Cursor) -> Iterator[Assignment]:
        assert isinstance(schedule, BucketSchedule)
        order = None
        for batch, (bucket, first, length) in schedule.sliced(cursor):
            if order is None:
                _check_lap(batch.lap, schedule.samples)
                order = self._new_order(self.shuffling, batch.first_batch_size)
            first += batch.lap * int(schedule.counts[bucket])
            whole = range(first, first + length)
            own = batch.share.positions
            offset = own.start - batch.positions.start
            yield Assignment(
                batch,
                order.samples(bucket, whole[offset : offset + len(own)]),
                RandomKey(self.shuffling.seed, batch.lap, own.start),
                partial(self._substitutes, order, batch, bucket, whole),
                self.buckets[bucket],
            )

    def _new_order(self, shuffling: Shuffling, first_batch_size: int) -> BucketOrder:
        sharded = set(self._sharded if shuffling.kind == "window" else ())
        sharded.difference_update(shuffling.global_parts)
        sources = self._sorted.sources(bool(self.shuffling.kind), sharded)
        stream = bool(self.batching.steps_per_epoch)
        return BucketOrder(sources, self._sorted.counts, shuffling, first_batch_size, stream=stream)

    def _substitutes(
        self, order: BucketOrder, batch: GlobalBatch, bucket: int, whole: range, row: int
    ) -> list[int]:
        """As in `assigning`: from the same slot of later batches, and for a filler from its own.

        The fullest bucket is the last resort, since a bad sample may be alone in its bucket.
        """
        own = batch.share.positions
        slot = own.start - batch.positions.start + row
        taken = order.samples(bucket, whole)
        lap = int(self._sorted.counts[bucket])
        near = []
        for ahead in range(_NEAR_CANDIDATES if lap > len(whole) else 0):
            later = whole.stop + (slot + ahead * len(whole)) % (lap - len(whole))
            position = whole.start - whole.start % lap + later % lap
            near += order.samples(bucket, range(position, position + 1))
        salt = batch.positions.start + slot
        outside = np.array(near + self._spread(order, bucket, salt))
        fresh = outside[~np.isin(outside, taken)].tolist()
        inside = taken[:_FAR_CANDIDATES]
        found = fresh + inside if row < len(own) else inside + fresh
        return list(dict.fromkeys(found + self._spread(order, self._fullest, salt)))

    @staticmethod
    def _spread(order: BucketOrder, bucket: int, salt: int) -> list[int]:
        return list(dict.fromkeys(order.spread(bucket, _FAR_CANDIDATES, salt)))


def _check_lap(lap: int, samples: int) -> None:
    if lap * samples > MAX_POSITION:
        raise SettingsError(
            f"Epoch {lap:,} begins after more than {MAX_POSITION:,} samples. Count epochs from 0."
        )
