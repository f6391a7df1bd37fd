"""Values: numbers that do not depend on the image's geometry."""

import reprlib
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import Fault
from gpuaug.core.system import cuda
from gpuaug.core.values.geometry import Size
from gpuaug.targets.base import Target
from gpuaug.targets.numbers import numbers_of

_FLOATS = torch.float32, torch.float64, torch.float16, torch.bfloat16
_INTEGERS = torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8


@dataclass(frozen=True)
class Values(Target):
    """A score, a multi-label vector or any other array, as one tensor [B, ...].

        gpuaug.Dataset(shards, 256, targets={"json:scores": gpuaug.Values(torch.float32)})

    Args:
        dtype: Of the tensor. A value that it cannot hold is a bad sample.
        shape: Of one sample's values, so that a sample of another shape can be skipped. Without
            it, a batch in which they differ raises a DataError.
    """

    dtype: torch.dtype = torch.float32
    _: KW_ONLY
    shape: int | Sequence[int] | None = None

    def __post_init__(self) -> None:
        checks.choice("dtype", self.dtype, (*_FLOATS, *_INTEGERS, torch.bool))
        if self.shape is not None:
            sides = tuple(checks.integer("shape", side) for side in checks.items(self.shape))
            checks.settle(self, shape=sides)

    def read(self, content: Any, name: str) -> NDArray[Any]:
        numbers = numbers_of(content, name)
        if not numbers.size:
            raise Fault(f"has no value in its {name!r}", "Store a number that your loss masks")
        if self.shape is not None and numbers.shape != self.shape:
            problem = f"has a {name!r} of shape {numbers.shape}, and not {self.shape}"
            raise Fault(problem, "Correct it, or the shape given to Values")
        if not self._can_hold(numbers):
            shown = reprlib.repr(numbers.tolist())
            problem = f"has {shown} as its {name!r}, which {self.dtype} cannot hold"
            raise Fault(problem, "Give Values another dtype")
        return numbers.astype(np.float64 if self.dtype in _FLOATS else np.int64)

    def collate(self, rows: Sequence[Any], device: torch.device) -> torch.Tensor:
        return cuda.send(torch.from_numpy(np.stack(rows)).to(self.dtype), device)

    def made_up(self, size: Size) -> NDArray[Any]:
        return np.zeros(self.shape or ())

    def _can_hold(self, numbers: NDArray[Any]) -> bool:
        lowest = numbers.min().item()
        highest = numbers.max().item()
        if self.dtype in _FLOATS:
            return bool(max(-lowest, highest) <= torch.finfo(self.dtype).max)
        if numbers.dtype.kind == "f" and (numbers % 1).any():
            return False
        if self.dtype == torch.bool:
            return bool(lowest >= 0 and highest <= 1)
        limits = torch.iinfo(self.dtype)
        return bool(limits.min <= lowest and highest <= limits.max)
