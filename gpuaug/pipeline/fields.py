"""What takes the place of decoding and of the backend for batches of only labels and fields."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter

import torch

from gpuaug.backends.base import Backend, Canvas, Colours, Fill
from gpuaug.core import cuda
from gpuaug.core.errors import Fault
from gpuaug.core.geometry import Layout
from gpuaug.pipeline.rows import RowLoader, Rows
from gpuaug.transforms.plan import Draw


class FieldLoader(RowLoader):
    def load(
        self, canvas: Canvas, rows: Rows, draw: Draw, first: int, numbers: list[int]
    ) -> tuple[int, dict[int, Fault]]:
        began = perf_counter()
        try:
            for i, number in enumerate(numbers):
                record, row = self.source.read(number), first + i
                rows.keys[row], rows.labels[row] = record.key, self.members.label(record)
                rows.fields[row] = self.members.fields(record)
        except Fault as fault:
            return i + 1, {i: fault}
        finally:
            rows.seconds.append((perf_counter() - began, 0.0, 0.0))
        return len(numbers), {}


@dataclass(frozen=True)
class LabelBackend(Backend):
    device: torch.device

    def canvas(self, rows: int, colours: Colours, wake: Callable[[], None]) -> Canvas:
        return _LabelCanvas(self.device)


class _LabelCanvas(Canvas):
    def __init__(self, device: torch.device) -> None:
        self._device = device

    def _put_some(self, layout: Layout, first: int, fill: Fill) -> int:
        raise TypeError("A batch without images takes no pixels.")

    def send(self, labels: Sequence[int]) -> None:
        self._labels = torch.tensor(labels, dtype=torch.int64, device="cpu")

    def finish(self) -> tuple[list[torch.Tensor], torch.Tensor]:
        return [], cuda.send(self._labels, self._device)
