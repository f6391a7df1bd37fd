"""Packing in a Dataset: the feed that puts packs in batches, and the stage that fills rows."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from gpuaug.cooking.cooker import Cooking, Packing
from gpuaug.cooking.packs import PackCursor, PackStream
from gpuaug.cooking.sample import CookedSample
from gpuaug.cooking.stage import CookedStage, CookingReader
from gpuaug.core import checks
from gpuaug.core.errors import DataError, Fault, SettingsError
from gpuaug.core.philox import RandomKey
from gpuaug.feeds.assigning import NEAR_CANDIDATES
from gpuaug.feeds.base import Assignment, Delivery, Feed, Pass
from gpuaug.feeds.plain import PlainFeed
from gpuaug.order.schedule import Cursor, GlobalBatch, Schedule
from gpuaug.pipeline.rows import RecordStage

VERSION = 1  # Of what packing adds to a state. See docs/internals/formats.md.
_FORM = "packed"  # A state with packing and one without refuse each other.
_CURSOR_KEYS = "window", "packs", "checksum"  # What a state calls a PackCursor's fields.


class PackingFeed(Feed):
    """Makes packs of another feed's samples. Its cursors and assignments count packs."""

    def __init__(
        self, inner: PlainFeed, reader: CookingReader, packing: Packing, *, skips: bool
    ) -> None:
        if not inner.batching.steps_per_epoch:
            raise SettingsError(
                "packing needs steps_per_epoch, since ranks make different numbers of packs from "
                "their samples. Give a number, or math.inf."
            )
        if inner.batching.start_offset:
            raise SettingsError("With packing, start_offset gives no pack. Load a state.")
        if inner.buckets:
            raise SettingsError(
                "packing makes new rows of the samples, so it cannot keep a Bucketed's batches. "
                "Give the source itself, with a layout in place of CropToBucket."
            )
        self.inner = inner
        self.batching = inner.batching
        self.reader = reader
        self.packing = packing
        self.skips = skips
        # The place in the stream, by a cursor's position. It has those before and after the last
        # batch, since the cursor stays behind if the batch fails on its way to the training loop.
        self.places = {0: PackCursor()}

    @property
    def damaged_shards(self) -> int:
        return self.inner.damaged_shards

    def schedule(self) -> Schedule:
        return self.inner.schedule()

    def start_of(self, epoch: int, cursor: Cursor) -> Cursor:
        """Refuse a jump, since the pack that begins an epoch depends on all packs before it."""
        if self.batching.endless:
            return self.inner.start_of(epoch, cursor)
        if not (cursor.step and epoch == cursor.epoch + 1):  # That one only ends an epoch early.
            raise SettingsError(
                f"With packing, set_epoch({epoch}) cannot go there from epoch {cursor.epoch}: "
                "each pack depends on those before it. Leave set_epoch out, and to resume, load "
                "a state."
            )
        return cursor._replace(epoch=epoch, step=0)

    def save(self, cursor: Cursor) -> dict[str, Any]:
        place = self.places[cursor.position]
        packing = {
            "version": VERSION,
            **dict(zip(_CURSOR_KEYS, place, strict=True)),
            **self._sizes(),
        }
        return self.inner.save(cursor, _FORM) | {"packing": packing}

    def restore(self, saved: Any) -> Cursor:
        place = self._parse_place(saved.get("packing") if isinstance(saved, Mapping) else None)
        cursor = self.inner.restore(saved, _FORM)
        self.places = {cursor.position: place}
        return cursor

    def open(self, cursor: Cursor, threads: int) -> Pass:
        return PackingPass(self, cursor, threads)

    def _sizes(self) -> dict[str, int]:
        """The settings, beside the inner feed's, that decide a rank's packs."""
        schedule = self.schedule()
        return {
            "world_size": schedule.world_size,
            "rank": schedule.rank,
            "batch_size": schedule.batch_size,
            "buffer_size": self.packing.buffer_size,
        }

    def _parse_place(self, saved: Any) -> PackCursor:
        if not isinstance(saved, Mapping):
            raise SettingsError("This is no state from a Dataset with packing.")
        if (version := saved.get("version")) != VERSION:
            raise SettingsError(
                f"The packing state has version {version!r}. Upgrade gpuaug to load it."
            )
        differences = [
            f"{name} was {saved.get(name)!r} and is now {value}"
            for name, value in self._sizes().items()
            if saved.get(name) != value
        ]
        if differences:
            raise SettingsError(
                f"A packing state loads only where it was saved, but {'; '.join(differences)}. "
                "Save one state on each rank, and resume with the same world size and sizes."
            )
        return PackCursor._make(
            checks.integer(f"The state's {key}", saved.get(key), 0, 2**40) for key in _CURSOR_KEYS
        )


class PackingPass(Pass):
    stream: PackStream  # From `start` on.

    def __init__(self, feed: PackingFeed, cursor: Cursor, threads: int) -> None:
        super().__init__(feed.schedule())
        self._feed = feed
        self._cursor = cursor
        self._thread_count = threads
        feed.inner.prepare()
        self.on_close(feed.inner.source.close_files)

    def start(self) -> Iterator[Assignment]:
        """Start to cook buffers: the batches that this rank would get at `buffer_size` rows."""
        feed = self._feed
        place = feed.places[self._cursor.position]
        size = feed.packing.buffer_size
        buffers = replace(self.schedule, batch_size=size, steps_per_epoch=math.inf)
        first_buffer = Cursor(position=place.buffer * buffers.global_size)
        self.stream = PackStream(
            self,
            feed.inner.assignments(self, buffers, first_buffer),
            reader=feed.reader,
            packing=feed.packing,
            place=place,
            first=self._cursor.position // self.schedule.world_size,
            threads=self._thread_count,
            skips=feed.skips,
        )
        self.on_close(self._drop_stream)
        assign = partial(_assign, self.schedule, feed.inner.shuffling.seed)
        return map(assign, self.schedule.batches(self._cursor))

    def first_samples(self) -> list[int]:
        return self._feed.inner.first_samples()

    def deliver(self, assignment: Assignment) -> Delivery:
        packs = [self.stream.take(number) for number in assignment.numbers]
        before = assignment.global_batch.at.position
        after = assignment.global_batch.after.position
        self._feed.places = {before: self._feed.places[before], after: packs[-1].after}
        numbers = [number for pack in packs for number in pack.numbers]
        self._feed.inner.judge_shards(numbers)
        return Delivery(len(numbers), [error for pack in packs for error in pack.errors])

    def _drop_stream(self) -> None:
        """Break the cycle between this pass and its stream, which would keep samples in memory."""
        del self.stream


def _assign(schedule: Schedule, seed: int, batch: GlobalBatch) -> Assignment:
    first = batch.share.positions.start
    start = first // schedule.global_size * schedule.batch_size  # Of this rank's packs.
    numbers = list(range(start, start + batch.share.rows))
    return Assignment(
        batch, numbers, RandomKey(seed, batch.lap, first), partial(_substitutes, numbers)
    )


def _substitutes(numbers: list[int], row: int) -> list[int]:
    """The packs of that row in the next batches. A distant one would need all before it made."""
    return [numbers[row] + len(numbers) * later for later in range(1, NEAR_CANDIDATES + 1)]


class PackedStage(CookedStage):
    """Fills each row from a pack, whose samples the `PackingPass` has cooked and grouped."""

    _pass: PackingPass  # From `start` on.

    def __init__(self, inner: RecordStage[Any], reader: CookingReader, cooking: Cooking) -> None:
        if inner.has_images and not (inner.has_layout or inner.image_shapes()):
            raise SettingsError(
                "packing needs a transform that fixes the size, a layout, or image=False."
            )
        super().__init__(inner, reader, cooking)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_pass"}

    def start(self, epoch_pass: Pass) -> None:
        assert isinstance(epoch_pass, PackingPass)
        self._pass = epoch_pass
        super().start(epoch_pass)

    def blame(self, fault: Fault, number: int) -> DataError:
        return self._pass.stream.pack(number).provenance.blame(fault)

    def _samples(self, numbers: list[int], key: RandomKey) -> Iterator[CookedSample | Fault]:
        assert self._cooking.packing is not None
        merge = self._cooking.packing.merge
        return (self._pass.stream.pack(number).merged(merge) for number in numbers)
