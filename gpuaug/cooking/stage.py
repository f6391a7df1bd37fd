"""Cooks records into samples, and has another row stage fill their rows."""

from collections.abc import Callable, Iterator, Sequence
from time import perf_counter
from typing import Any

from gpuaug.cooking.context import Context
from gpuaug.cooking.cooker import Cooker, Cooking
from gpuaug.cooking.sample import (
    CookedSample,
    Provenance,
    ProvenanceEntry,
    RawSample,
    StoreError,
    named,
)
from gpuaug.cooking.stores import Stores
from gpuaug.core.errors import DataError, Error, Fault, SettingsError
from gpuaug.core.native.buffers import Buffers
from gpuaug.core.philox import RandomKey
from gpuaug.core.system.lifetime import Lifetime
from gpuaug.core.values.batch import Batch
from gpuaug.core.values.batch_step import ImageShape
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.record import Record
from gpuaug.feeds.base import Assignment, Pass, SourceOrigin
from gpuaug.feeds.plain import PlainFeed
from gpuaug.pipeline.reading import RecordRun
from gpuaug.pipeline.rows import Loaded, RecordStage, Rows, RowStage, Seconds
from gpuaug.sources.base import blame
from gpuaug.sources.settings import Reading

_READ_BYTES = 1 << 20  # Of each thread's buffer, which the small members of most runs fit.


class CookingReader:
    """Reads records, and gives each to the cooker for its subflavors.

    Without cookers, it only notes the provenance.
    """

    def __init__(
        self, feed: PlainFeed, cookers: Sequence[Cooker], reading: Reading, *, provenance: bool
    ) -> None:
        self.source = feed.source
        self._cookers = cookers
        self._provenance = provenance
        self._decoder = reading.decoder
        self._buffers = Buffers(_READ_BYTES)
        self._only_origin = feed.origins[0]  # Outside a blend, records do not carry theirs.
        self._stores = Stores(feed.origins if cookers else [], reading)

    def start(self, lifetime: Lifetime) -> None:
        self._stores.start(lifetime)

    def samples(self, numbers: list[int], key: RandomKey) -> Iterator[CookedSample | Fault]:
        """Each sample, or what is wrong with it. Their positions begin at `key.first`."""
        for i, record in enumerate(self._records(numbers)):
            if isinstance(record, Fault):
                yield record
                continue
            try:
                yield self._cook(record, numbers[i], key, i)
            except Fault as fault:
                yield fault

    def blame(self, fault: Fault, number: int) -> DataError:
        return blame(self.source, fault, number)

    def _records(self, numbers: list[int]) -> Iterator[Record | Fault]:
        """Read records, with their small members in one call, since each call waits for the GIL."""
        run = RecordRun(self._buffers)
        records: list[Record | Fault] = []
        for count, number in enumerate(numbers, 1):
            before = run.size
            try:
                record = self.source.read(number)
                run.add_small_members(record)
                records.append(record)
            except Fault as fault:
                records.append(fault)
            # A record that adds nothing to read may have large members in memory.
            if count == len(numbers) or run.size == before or self.source.crowded:
                run.read()
                run.close()
                yield from records
                run = RecordRun(self._buffers)
                records = []

    def _cook(self, record: Record, number: int, key: RandomKey, row: int) -> CookedSample:
        sample = CookedSample(None, Provenance(record.shard, record.key), record)
        origin = record.origin if isinstance(record.origin, SourceOrigin) else self._only_origin
        if self._provenance:
            read = ProvenanceEntry(
                dataset=origin.dataset,
                shard=record.shard,
                index=self.source.own_number(number),
                key=record.key,
                members=[f"{record.key}.{name}" for name in record.stored.names],
            )
            sample.provenance.add(read)
        if self._cookers:
            cooker = self._choose(record)
            context = Context(self._stores, origin, sample.provenance, key, row)
            sample.cook("the cooker", cooker.cook, RawSample(record, self._decoder), context)
            sample.pending = cooker.finish
        return sample

    def _choose(self, record: Record) -> Cooker:
        has = record.subflavors.items()
        for cooker in self._cookers:
            if cooker.subflavors.items() <= has:
                return cooker
        # Never skipped, since a whole dataset would be lost.
        wanted = ", ".join(str(cooker.subflavors) for cooker in self._cookers)
        raise SettingsError(
            f"{record.shard}: sample {record.key!r} has no cooker. Its subflavors are {dict(has)}, "
            f"and the cookers are for {wanted}. Add a cooker, or correct the subflavors."
        )


class CookedStage(RowStage[Rows]):
    """Wraps a row stage, which then gets cooked samples in place of the source's records."""

    def __init__(self, inner: RecordStage[Any], reader: CookingReader, cooking: Cooking) -> None:
        self._inner = inner
        self._reader = reader
        self._cooking = cooking
        self.has_layout = inner.has_layout

    def image_shapes(self, bucket: Size | None = None) -> list[ImageShape]:
        return self._inner.image_shapes(bucket)

    def start(self, epoch_pass: Pass) -> None:
        self._reader.start(epoch_pass)
        self._inner.prepare(epoch_pass, self._record_for_size)

    def begin(self, assignment: Assignment, wake: Callable[[], None]) -> Rows:
        rows: Rows = self._inner.begin(assignment, wake)
        return rows

    def load(self, rows: Rows, first: int, numbers: list[int]) -> Loaded:
        began = perf_counter()
        samples = []
        for sample in self._samples(numbers, rows.random_key.from_row(first)):
            samples.append(sample)
            if rows.cancelled or self._reader.source.crowded:
                break
        # Only now are they finished, so that the run's lazy references have loaded side by side.
        records = [self._finish(sample, rows, row) for row, sample in enumerate(samples, first)]
        rows.seconds.append(Seconds(read=perf_counter() - began))

        faults: dict[int, Fault] = {}
        done = 0
        while done < len(records) and not rows.cancelled:
            loaded = self._inner.fill(rows, first + done, records[done:])
            faults |= {done + place: fault for place, fault in loaded.faults.items()}
            loaded.faults.clear()  # A fault's traceback holds this dict, which is a cycle.
            done += loaded.length
        length = len(records)
        samples.clear()  # A fault's traceback holds these two lists as well.
        records.clear()
        return Loaded(length, faults)

    def blame(self, fault: Fault, number: int) -> DataError:
        return self._reader.blame(fault, number)

    def collate(self, rows: Rows) -> Batch:
        batch = self._inner.collate(rows)
        samples: list[CookedSample] = [rows.cooked[row] for row in sorted(rows.cooked)]
        if "samples" in self._cooking.fields:
            batch.samples = self._collated(samples)
        if "provenance" in self._cooking.fields:  # Last, since collate may resolve lazy references.
            batch.provenance = [sample.provenance.reads() for sample in samples]
        return batch

    def _samples(self, numbers: list[int], key: RandomKey) -> Iterator[CookedSample | Fault]:
        return self._reader.samples(numbers, key)

    def _finish(self, sample: CookedSample | Fault, rows: Rows, row: int) -> Record | Fault:
        if isinstance(sample, Fault):
            return sample
        try:
            record = sample.record(has_image=self._inner.has_images)
        except Fault as fault:
            return fault
        rows.cooked[row] = sample
        return record

    def _record_for_size(self, number: int) -> Record:
        """A cooked record from which to learn the images' size, for which any key will do."""
        (sample,) = self._reader.samples([number], RandomKey(0, 0, 0))
        if isinstance(sample, Fault):
            raise sample
        return sample.record(has_image=True)

    def _collated(self, samples: list[CookedSample]) -> Any:
        values = [sample.value for sample in samples]
        try:
            return values if self._cooking.collate is None else self._cooking.collate(values)
        except StoreError as error:  # It is too late to skip its sample.
            raise DataError(error.problem, error.shard, error.key) from error
        except Exception as error:
            raise Error(f"collate raised {error!r} for {named(samples)}.") from error
