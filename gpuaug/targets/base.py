"""What a kind of target provides, and how a batch's rows go to the device."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core.errors import Fault
from gpuaug.core.system import cuda
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.layouts import Arrangement
from gpuaug.core.values.spans import Moves


class Target(ABC):
    """A frozen dataclass of settings. `name` is its key in `targets`, for a Fault's message."""

    is_picture: ClassVar[bool] = False  # Whether a member's bytes are an image file, and not text.

    @abstractmethod
    def read(self, content: Any, name: str) -> Any:
        """Check what a sample holds. Raises its Fault."""

    @abstractmethod
    def collate(self, rows: Sequence[Any], device: torch.device) -> Any:
        """The batch's entry, from what `read` or `follow` gave for each row."""

    @abstractmethod
    def made_up(self, size: Size) -> Any:
        """A row for a stand-in's batch, whose images have this size."""


class SpatialTarget(Target):
    """A target that lies on the image, and must go where its pixels go."""

    @abstractmethod
    def size_fault(self, value: Any, size: Size, name: str) -> Fault | None:
        """The fault of a value that was not made for a photo of this size, or None."""

    @abstractmethod
    def follow(self, value: Any, size: Size, moves: Moves, name: str) -> Any:
        """The value as it lies in one view of a photo of this size. Raises the sample's Fault."""

    def check_padding(self, row: Any, name: str) -> None:
        """Raise the sample's Fault if a layout may not pad what `follow` gave."""

    def form_of(self, row: Any) -> str:
        """In words, what a row must have in common with the others of its batch."""
        return ""

    @abstractmethod
    def blank(self, row: Any) -> Any:
        """What takes the place of a row that a loss is to ignore."""

    @abstractmethod
    def collate(
        self, rows: Sequence[Any], device: torch.device, arrangement: Arrangement | None = None
    ) -> Any:
        """One view's entry, in the layout of its images. By default they have one size."""


def sent_together(arrays: Sequence[NDArray[Any]], device: torch.device) -> torch.Tensor:
    """The values of all arrays, end to end, in one copy to the device."""
    return cuda.send(torch.from_numpy(np.concatenate([own.ravel() for own in arrays])), device)


def cut_like(values: torch.Tensor, arrays: Sequence[NDArray[Any]]) -> list[torch.Tensor]:
    """A view of `values` for each of the arrays that were sent together."""
    pieces = values.unsafe_split_with_sizes([own.size for own in arrays])
    return [piece.view(own.shape) for piece, own in zip(pieces, arrays, strict=True)]


def collate_planes(
    rows: Sequence[NDArray[Any]],
    fill: Any,
    dtype: torch.dtype,
    device: torch.device,
    arrangement: Arrangement | None,
    *,
    scale: int = 1,
    ragged: bool = False,
) -> torch.Tensor | list[torch.Tensor]:
    """Each row's [..., H, W] in its image's layout, after one copy to the device.

    They are padded with `fill` as the images are, at `scale` times their size. They come as a list
    if the images have no common size, or if they are `ragged` in their first axis.
    """
    frame = arrangement.padded if arrangement else None
    shapes = [
        (*own.shape[:-2], scale * frame[0], scale * frame[1]) if frame else own.shape
        for own in rows
    ]
    counts = [math.prod(shape) for shape in shapes]
    kind = torch.from_numpy(np.empty(0, np.result_type(*{own.dtype for own in rows}))).dtype
    host = cuda.host_empty((sum(counts),), kind, device)
    for row, (own, piece) in enumerate(zip(rows, torch.split(host, counts), strict=True)):
        area = piece.numpy().reshape(shapes[row])
        if arrangement and area.shape != own.shape:
            area[...] = fill
            top, left = (scale * arrangement.corners[row]).tolist()
            area = area[..., top : top + own.shape[-2], left : left + own.shape[-1]]
        area[...] = own
    values = cuda.send(host, device).to(dtype)
    if not ragged and (frame or not arrangement):
        return values.view(len(rows), *shapes[0])
    pieces = values.unsafe_split_with_sizes(counts)
    return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]
