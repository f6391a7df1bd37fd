"""What a backend is given, and what the pipeline asks of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from gpuaug import checks
from gpuaug.geometry import Box, Filter, Pixels, View

_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_MEMORY_FORMATS = (torch.contiguous_format, torch.channels_last)


def check_format(dtype: torch.dtype, memory_format: torch.memory_format) -> None:
    checks.choice("dtype", dtype, _DTYPES)
    checks.choice("memory_format", memory_format, _MEMORY_FORMATS)


@dataclass(frozen=True)
class Output:
    """The images to make. A value is level * gain + bias, per channel."""

    size: tuple[int, int]
    filter: Filter
    gain: Sequence[float]
    bias: Sequence[float]
    dtype: torch.dtype
    memory_format: torch.memory_format
    device: torch.device

    @property
    def planar(self) -> bool:
        return self.memory_format == torch.contiguous_format

    def allocate(self, rows: int, empty: Callable[..., torch.Tensor] = torch.empty) -> torch.Tensor:
        """[rows, 3, H, W] in the memory format."""
        shape = (rows, 3, *self.size) if self.planar else (rows, *self.size, 3)
        images = empty(shape, dtype=self.dtype, device=self.device)
        return images if self.planar else images.permute(0, 3, 1, 2)


class Canvas(ABC):
    """One batch in the making. Decode threads call `region` and `put`, the consumer the rest."""

    @abstractmethod
    def region(self, view: View) -> Box:
        """The part of the photo that `put` needs."""

    @abstractmethod
    def put(self, row: int, view: View, region: Box, pixels: Pixels) -> None: ...

    def make_room(self) -> None:  # noqa: B027
        """Answer a `put` that woke the consumer."""

    def cancel(self) -> None:  # noqa: B027
        """Make a waiting `put` return."""

    @abstractmethod
    def send(self, labels: Sequence[int]) -> None:
        """Every row has been put: start the copy to the device."""

    @abstractmethod
    def finish(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The images and the labels, ready for use on the current stream."""


class Backend(ABC):
    @abstractmethod
    def canvas(self, rows: int, wake: Callable[[], None]) -> Canvas:
        """`wake` asks the consumer to call `make_room`."""
