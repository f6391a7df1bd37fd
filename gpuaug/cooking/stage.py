"""The row stage that cooks samples, and has another stage fill their rows."""

from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from gpuaug.cooking.kitchen import Kitchen
from gpuaug.cooking.sample import CookedSample, StoreError, named
from gpuaug.cooking.settings import Cooking
from gpuaug.core.errors import DataError, Error, Fault
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.batch import Batch
from gpuaug.core.values.batch_step import ImageShape
from gpuaug.core.values.record import Record
from gpuaug.feeds.base import Pass
from gpuaug.pipeline.rows import Loaded, RecordStage, Rows, RowStage
from gpuaug.pipeline.stats import Seconds
from gpuaug.transforms.plan import Plan


class CookedStage(RowStage[Rows]):
    def __init__(self, inner: RecordStage[Any], kitchen: Kitchen, cooking: Cooking) -> None:
        self._inner = inner
        self._kitchen = kitchen
        self._cooking = cooking

    @property
    def image_shapes(self) -> list[ImageShape]:
        return self._inner.image_shapes

    def with_plan(self, plan: Plan) -> "CookedStage":
        inner = self._inner.with_plan(plan)
        assert isinstance(inner, RecordStage)
        return type(self)(inner, self._kitchen, self._cooking)

    def start(self, epoch_pass: Pass) -> None:
        self._kitchen.start(epoch_pass)
        self._inner.prepare(epoch_pass, self._record_for_size)

    def begin(self, count: int, key: RandomKey, wake: Callable[[], None]) -> Rows:
        rows: Rows = self._inner.begin(count, key, wake)
        return rows

    def load(self, rows: Rows, first: int, numbers: list[int]) -> Loaded:
        began = perf_counter()
        samples = []
        for sample in self._samples(numbers, rows.random_key.from_row(first)):
            samples.append(sample)
            if rows.cancelled or self._kitchen.source.crowded:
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
        return self._kitchen.blame(fault, number)

    def collate(self, rows: Rows) -> Batch:
        batch = self._inner.collate(rows)
        samples: list[CookedSample] = [rows.cooked[row] for row in sorted(rows.cooked)]
        if "samples" in self._cooking.fields:
            batch.samples = self._collated(samples)
        if "provenance" in self._cooking.fields:  # Last, since collate may resolve lazy references.
            batch.provenance = [sample.provenance.reads() for sample in samples]
        return batch

    def _samples(self, numbers: list[int], key: RandomKey) -> Iterator[CookedSample | Fault]:
        return self._kitchen.samples(numbers, key)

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
        """Only its image's size matters, so any random key will do."""
        (sample,) = self._kitchen.samples([number], RandomKey(0, 0, 0))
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
