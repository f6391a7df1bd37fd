"""The empty tensors, and the batches, on which the compile checks launch kernels."""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import torch


class Batch(NamedTuple):
    """What differs from batch to batch. Triton specializes on 1 and on multiples of 16."""

    rows: int
    seed: int
    size: int  # For any other number that varies.

    @property
    def position(self) -> dict[str, int]:
        return {"seed": self.seed, "stream": self.seed % 2**32, "first": self.seed % 2**41}


BATCHES = Batch(1, 1, 1), Batch(2, 2, 5), Batch(16, 2**40, 16), Batch(127, 2**64 - 1, 7)

Case = Callable[[ModuleType, Batch], None]


class Images(NamedTuple):
    dtype: torch.dtype
    sides: tuple[int, ...] = (224, 224)
    memory_format: torch.memory_format = torch.contiguous_format

    def empty(self, rows: int) -> torch.Tensor:
        return torch.empty(rows, 3, *self.sides, dtype=self.dtype, memory_format=self.memory_format)


def upload(rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Pixels and descriptors in one buffer, so that their alignment depends on the rows."""
    buffer = torch.empty(1000 * rows + rows % 7, dtype=torch.uint8)
    return buffer, buffer[8 * rows : 80 * rows].view(torch.float64).view(-1, 9)
