"""What a translation may hold beside steps: items that depend on the type of image they get."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gpuaug.transforms.step import ImageType, Reader, Step

FLOATS = ImageType.LEVELS, ImageType.FLOATS
TENSORS = ImageType.BYTES, *FLOATS


@dataclass(frozen=True)
class Twin:
    """A library's transform, whose steps can be read once the reader has come to it."""

    item: Any
    read: Callable[[Reader], Sequence[Step]]
    takes: ImageType | None = None  # Unless None, it tells what the steps before it are handed.
    may_be_called: bool = False  # For each image, if its settings cannot be fused.
    is_optional: bool = False  # It is also called if its steps would be refused where it stands.


@dataclass(frozen=True)
class Conversion:
    """A library's transform that changes only the type of the image."""

    item: Any
    gives: Callable[[ImageType], ImageType]
    takes: ImageType = ImageType.UNKNOWN


def optional(item: Any, read: Callable[[Reader], Sequence[Step]] = lambda _: ()) -> Twin:
    """A transform that is fused wherever it can be, and else called. By default it does nothing."""
    return Twin(item, read, is_optional=True)


def to_tensor(item: Any) -> Conversion:
    """Make a uint8 tensor of an image. A tensor stays as it is."""
    return Conversion(item, lambda given: given if given in TENSORS else ImageType.BYTES)


def to_floats(item: Any, *, scale: bool) -> Conversion:
    """Make floats of an 8-bit image, whose white is 1 if `scale`. Floats stay as they are."""
    floats = ImageType.FLOATS if scale else ImageType.LEVELS
    return Conversion(item, lambda given: given if given in FLOATS else floats)
