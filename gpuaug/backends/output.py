"""What a backend is to make of one view."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from gpuaug.core import checks
from gpuaug.core.values.erasure import ERASURE_COLUMNS
from gpuaug.core.values.geometry import Filter, Size
from gpuaug.core.values.step import Floats, PixelProgram

_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.uint8)
_MEMORY_FORMATS = (torch.contiguous_format, torch.channels_last)


# For each view, its table for one batch: that of its `PixelProgram`, the lobes of a random filter,
# and then the boxes to erase.
Colours = Sequence[Floats]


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
    program: PixelProgram  # What follows the resize.
    frames: int | None = None  # Of a clip.
    boxes: int = 0  # The most that are erased in one image.
    channels: int = 3  # Or 1, to keep only the first.

    @property
    def table_width(self) -> int:
        return self.program.width + self.filter.random + self.boxes * ERASURE_COLUMNS

    @property
    def rounds(self) -> bool:
        """Whether it has pixel steps, and all of them work in whole levels."""
        return {operation.rounds for operation in self.program.operations} == {True}

    @property
    def planar(self) -> bool:
        return self.memory_format == torch.contiguous_format or self.channels == 1

    @property
    def shape(self) -> tuple[int, ...]:
        """Of a row."""
        sides = (self.frames, *self.size) if self.frames else self.size
        return self.channels, *sides

    def allocate(self, rows: int, empty: Callable[..., torch.Tensor] | None = None) -> torch.Tensor:
        """[rows, C, H, W] or [rows, C, T, H, W] in the memory format."""
        channels, *sides = self.shape
        shape = (rows, channels, *sides) if self.planar else (rows, *sides, channels)
        empty = empty or torch.empty  # Looked up now, so that a test's replacement is seen.
        images = empty(shape, dtype=self.dtype, device=self.device)
        return images if self.planar else images.movedim(-1, 1)
