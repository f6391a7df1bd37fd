"""What a backend is given, and what the pipeline asks of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.coded import Coded
from gpuaug.core.geometry import Filter, Layout, Regions, Size
from gpuaug.core.native import Bytes, Integers

_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_MEMORY_FORMATS = (torch.contiguous_format, torch.channels_last)

# Writes these regions of a slice of the photos into a buffer, at these offsets.
Fill = Callable[[slice, Regions, Bytes, Integers], None]
# For each view, what `Recolouring.draw` gave for the batch.
Colours = Sequence[NDArray[np.float32]]


def check_format(
    dtype: torch.dtype, memory_format: torch.memory_format, clips: bool = False
) -> None:
    checks.choice("dtype", dtype, _DTYPES)
    if not (clips and memory_format == torch.channels_last_3d):
        checks.choice("memory_format", memory_format, _MEMORY_FORMATS)


@dataclass(frozen=True)
class Output:
    """One view's images. A value is level * gain + bias, per channel."""

    size: Size
    filter: Filter
    gain: Sequence[float]
    bias: Sequence[float]
    dtype: torch.dtype
    memory_format: torch.memory_format
    device: torch.device
    slots: tuple[tuple[int, int, int], ...] = ()  # Of its `Recolouring`.
    frames: int | None = None  # Of a clip.

    @property
    def planar(self) -> bool:
        return self.memory_format == torch.contiguous_format

    def allocate(self, rows: int, empty: Callable[..., torch.Tensor] | None = None) -> torch.Tensor:
        """[rows, 3, H, W] or [rows, 3, T, H, W] in the memory format."""
        sides = (self.frames, *self.size) if self.frames else self.size
        shape = (rows, 3, *sides) if self.planar else (rows, *sides, 3)
        empty = empty or torch.empty  # Looked up now, so that a test's replacement is seen.
        images = empty(shape, dtype=self.dtype, device=self.device)
        return images if self.planar else images.movedim(-1, 1)


class Canvas(ABC):
    """One batch in the making. Decode threads call `put`, and the consumer the rest."""

    cancelled = False
    decodes_jpegs = False  # Whether it has `put_coded`.

    def put(self, layout: Layout, fill: Fill) -> None:
        """Have a few photos decoded, and take them into their rows. A row may be put again."""
        done = 0
        while done < len(layout.regions) and not self.cancelled:
            done = self._put_some(layout, done, fill)

    @abstractmethod
    def _put_some(self, layout: Layout, first: int, fill: Fill) -> int:
        """Take as many from `first` on as there is room for, and return the next."""

    def put_coded(self, layout: Layout, jpegs: Coded) -> None:
        """Take those of the layout's photos that `jpegs` holds, for the device to decode."""
        raise TypeError("This backend takes only pixels.")

    def make_room(self) -> None:  # noqa: B027
        """Answer a `put` that woke the consumer."""

    def cancel(self) -> None:
        """Make every `put` return soon."""
        self.cancelled = True

    @abstractmethod
    def send(self, labels: Sequence[int]) -> None:
        """Every row has been put: start the copy to the device."""

    @abstractmethod
    def finish(self) -> tuple[list[torch.Tensor], torch.Tensor]:
        """Each view's images, and the labels, ready for use on the current stream."""


class Backend(ABC):
    @abstractmethod
    def canvas(self, rows: int, colours: Colours, wake: Callable[[], None]) -> Canvas:
        """`wake` asks the consumer to call `make_room`."""
