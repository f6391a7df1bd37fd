"""The row stage of `image=False`, whose batches have only labels and fields."""

from collections.abc import Callable, Iterable
from time import perf_counter

import torch

from gpuaug.core.errors import Fault
from gpuaug.core.philox import RandomKey
from gpuaug.core.system import cuda
from gpuaug.core.values.batch import Batch
from gpuaug.core.values.record import Record
from gpuaug.feeds.base import Pass
from gpuaug.pipeline.placement import Placement
from gpuaug.pipeline.rows import Loaded, RecordStage, Rows
from gpuaug.pipeline.stats import Seconds
from gpuaug.pipeline.targets import Targets
from gpuaug.samples.members import Members
from gpuaug.sources.base import Source


class FieldStage(RecordStage[Rows]):
    has_images = False

    def __init__(
        self, source: Source, members: Members, targets: Targets, placement: Placement
    ) -> None:
        super().__init__(source, members, targets)
        self._placement = placement

    def prepare(self, epoch_pass: Pass, read: Callable[[int], Record]) -> None:
        """There is no size to find."""

    def begin(self, count: int, key: RandomKey, wake: Callable[[], None]) -> Rows:
        return Rows(count, key)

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
