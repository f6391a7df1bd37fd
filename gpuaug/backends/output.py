"""What a backend is to make of each view, and how the views' images lie in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise

import torch

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.values.geometry import Filter, Size
from gpuaug.core.values.layouts import Arrangement, Layout, Padded, Patches
from gpuaug.core.values.step import ERASURE_COLUMNS, Floats, PixelProgram

_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.uint8)
_MEMORY_FORMATS = (torch.contiguous_format, torch.channels_last)


# Each view's table for one batch. A row has the columns of the view's `PixelProgram`, the lobes of
# a random filter, and then the boxes to erase.
Colours = Sequence[Floats]
Empty = Callable[..., torch.Tensor]  # Takes the arguments of torch.empty.


def check_format(
    dtype: torch.dtype,
    memory_format: torch.memory_format,
    clips: bool = False,
    layout: Layout = None,
) -> None:
    checks.choice("dtype", dtype, _DTYPES)
    if not (clips and memory_format == torch.channels_last_3d):
        checks.choice("memory_format", memory_format, _MEMORY_FORMATS)
    if (layout == "list" or isinstance(layout, Patches)) and memory_format != _MEMORY_FORMATS[0]:
        raise SettingsError(
            f"layout={layout!r} gives no [B, C, H, W] for memory_format to order. "
            "Leave memory_format out."
        )


@dataclass(frozen=True)
class Output:
    """One view's images. A value is level * gain + bias, per channel."""

    size: Size | None  # None if it varies.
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
    layout: Layout = None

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
    def padding(self) -> tuple[float, ...]:
        """Each channel's value where the layout has no image."""
        if not isinstance(self.layout, Padded) or self.layout.fill is None:
            return 0.0, 0.0, 0.0
        channels = zip(checks.items(self.layout.fill), self.gain, self.bias, strict=True)
        return tuple(level * gain + bias for level, gain, bias in channels)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row of the batch, if the size is fixed."""
        assert self.size
        return self._row_shape(self.size)

    def allocate(self, rows: int, empty: Empty | None = None) -> torch.Tensor:
        """[rows, C, H, W] or [rows, C, T, H, W] in the memory format."""
        return self._allocate_images(rows, self.shape, empty)

    def allocate_for(self, arrangement: Arrangement, empty: Empty | None = None) -> torch.Tensor:
        """A tensor of the arrangement's shape. Clips have that many values for each frame.

        The memory format orders each image's values, also in a flat "list", but not a patch's.
        """
        rows, *rest = arrangement.shape
        if arrangement.padded:
            return self._allocate_images(rows, self._row_shape(arrangement.padded), empty)
        shape = rows * (self.frames or 1), *rest
        return (empty or torch.empty)(shape, dtype=self.dtype, device=self.device)

    def _row_shape(self, size: Size) -> tuple[int, ...]:
        return (self.channels, self.frames, *size) if self.frames else (self.channels, *size)

    def _allocate_images(
        self, rows: int, row_shape: tuple[int, ...], empty: Empty | None
    ) -> torch.Tensor:
        channels, *sides = row_shape
        shape = (rows, channels, *sides) if self.planar else (rows, *sides, channels)
        empty = empty or torch.empty  # Looked up now, so that a test's replacement is seen.
        images = empty(shape, dtype=self.dtype, device=self.device)
        return images if self.planar else images.movedim(-1, 1)


def equal_neighbours(values: Sequence[object]) -> list[slice]:
    """For a, a, b, a: the places 0:2, 2:3 and 3:4."""
    ends = accumulate((len(list(group)) for _, group in groupby(values)), initial=0)
    return [slice(start, stop) for start, stop in pairwise(ends)]


def stacked_views(outputs: Sequence[Output]) -> list[slice]:
    """The views of each stack: neighbours of one shape, which lie end to end in one tensor."""
    return equal_neighbours([output.shape for output in outputs])


def views_of(stacks: Sequence[torch.Tensor], rows: int) -> list[torch.Tensor]:
    """Each view's images, which to autograd are separate tensors.

    With `split`, changing one in place would fail the backward pass of a model that read another.
    """
    return [view for stack in stacks for view in stack.unsafe_split(rows)]


def joined(views: Sequence[torch.Tensor]) -> torch.Tensor:
    """`torch.cat`, with no copy if the views are still in their stack."""
    first = views[0]
    if all(_follows(later, earlier) for earlier, later in pairwise(views)):
        return first.as_strided((len(views) * len(first), *first.shape[1:]), first.stride())
    return torch.cat(list(views))


def _follows(later: torch.Tensor, earlier: torch.Tensor) -> bool:
    return bool(
        later.untyped_storage().data_ptr() == earlier.untyped_storage().data_ptr()
        and later.storage_offset() == earlier.storage_offset() + earlier.numel()
    )
