"""What a kind of target provides, and how numbers are read from what a sample holds."""

import json
import reprlib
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
    def read(self, content: Any, name: str) -> NDArray[Any]:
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
    def size_fault(self, value: NDArray[Any], size: Size, name: str) -> Fault | None:
        """The fault of a value that was not made for a photo of this size, or None."""

    @abstractmethod
    def follow(self, value: NDArray[Any], size: Size, moves: Moves, name: str) -> Any:
        """The value as it lies in one view of a photo of this size. Raises the sample's Fault."""

    @abstractmethod
    def blank(self, row: Any) -> Any:
        """What takes the place of a row that a loss is to ignore."""

    @abstractmethod
    def collate(
        self, rows: Sequence[Any], device: torch.device, arrangement: Arrangement | None = None
    ) -> Any:
        """One view's entry, in the layout of its images. By default they have one size."""


def is_listed(arrangement: Arrangement | None) -> bool:
    """Whether the images have no common size, so that what lies on them comes as a list."""
    return arrangement is not None and arrangement.padded is None


def sent_together(arrays: Sequence[NDArray[Any]], device: torch.device) -> torch.Tensor:
    """The values of all arrays, end to end, in one copy to the device."""
    return cuda.send(torch.from_numpy(np.concatenate([own.ravel() for own in arrays])), device)


def cut_like(values: torch.Tensor, arrays: Sequence[NDArray[Any]]) -> list[torch.Tensor]:
    """A view of `values` for each of the arrays that were sent together."""
    pieces = values.unsafe_split_with_sizes([own.size for own in arrays])
    return [piece.view(own.shape) for piece, own in zip(pieces, arrays, strict=True)]


def padded(values: NDArray[Any], arrangement: Arrangement | None, row: int, fill: Any) -> Any:
    """A row's [..., height, width], with the padding that its image has."""
    if arrangement is None or arrangement.padded in (None, values.shape[-2:]):
        return values
    top, left = arrangement.corners[row].tolist()
    height, width = values.shape[-2:]
    whole = np.full((*values.shape[:-2], *arrangement.shape[-2:]), fill, values.dtype)
    whole[..., top : top + height, left : left + width] = values
    return whole


def numbers_of(content: Any, name: str) -> NDArray[Any]:
    """Finite numbers, from an array, nested lists, or text: JSON, or rows with spaces between."""
    try:
        parsed = _parsed(content) if isinstance(content, str) else content
        if isinstance(parsed, torch.Tensor):
            widened = parsed.double() if parsed.is_floating_point() else parsed  # For bfloat16.
            parsed = widened.numpy(force=True)
        numbers = np.asarray(parsed)
    except (ValueError, RecursionError):
        numbers = np.asarray(None)
    if numbers.dtype.kind not in "biuf":
        problem = f"has {reprlib.repr(content)} as its {name!r}, which is no even array of numbers"
        raise Fault(problem, "Correct it")
    if not np.isfinite(numbers).all():
        raise Fault(f"has NaN or infinity in its {name!r}", "Store a number that your loss masks")
    return numbers


def _parsed(text: str) -> Any:
    if text.lstrip().startswith("["):
        return json.loads(text)
    rows = [[_number(word) for word in line.split()] for line in text.splitlines() if line.strip()]
    return np.squeeze(rows)


def _number(word: str) -> float:
    return int(word) if word.lstrip("+-").isdigit() else float(word)
