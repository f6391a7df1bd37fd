"""How images of different sizes make one batch, and where each image then lies in its memory."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.values.geometry import Size

Sizes = NDArray[np.int64]  # [images, 2]: heights and widths.

MAX_IMAGES = 1024  # Of one sample.
_MAX_SIDE = 1 << 16  # Of a padded image.
_MAX_PATCH = 1024
_MAX_LENGTH = 1 << 24
_MAX_REPEATS = 64  # Of `merge` and `frames`.


@dataclass(frozen=True)
class Padded:
    """A `layout` that pads all images to one size. `batch.pixel_mask` is true on the image.

        gpuaug.Padded(multiple=32)                   # To the batch's largest, as detectors want.
        gpuaug.Padded(640, fill=114, center=True)    # A letterbox.

    Args:
        size: The side, or (height, width), and a larger image is a bad sample. By default, the
            largest of each in the batch.
        multiple: Both sides are rounded up to a multiple of this.
        fill: A level from 0 to 255, or (r, g, b). By default, padding is 0 after Normalize.
        center: Whether an image lies in the middle, with an odd pixel of padding at the right or
            the bottom. Otherwise it lies at the top left.
    """

    size: int | Sequence[int] | None = None
    _: KW_ONLY
    multiple: int = 1
    fill: int | Sequence[int] | None = None
    center: bool = False

    def __post_init__(self) -> None:
        size = None if self.size is None else checks.size("size", self.size)
        for side in size or ():
            checks.integer("size", side, 1, _MAX_SIDE)
        checks.settle(
            self,
            size=size,
            multiple=checks.integer("multiple", self.multiple, 1, _MAX_PATCH),
            fill=None if self.fill is None else checks.colour("fill", self.fill),
            center=checks.flag("center", self.center),
        )


@dataclass(frozen=True)
class Patches:
    """A `layout` that cuts each image into square patches, each of which is one row of values.

        gpuaug.Patches(16, length=256)           # [images, 256, 768], as SigLIP2 and NaFlex take.
        gpuaug.Patches(14, merge=2, frames=2)    # [all patches, 1176], as Qwen-VL takes.

    A sample may then have several images or none, which the Dataset's `image` names.

    Args:
        size: A patch's side. An image's sides must be multiples of it, times `merge`.
        length: Patches for each image, of which those beyond its own are 0. An image with more is
            a bad sample. By default, the patches of all images lie end to end.
        merge: Patches come row by row in blocks of this many a side, and so do the blocks.
        frames: How many times a patch holds its pixels, for models that take a photo as a clip.
        channels_first: Whether a patch's values are ordered by channel, frame, row and column, and
            not by frame, row, column and channel. By default they are with `merge` or `frames`.
    """

    size: int
    _: KW_ONLY
    length: int | None = None
    merge: int = 1
    frames: int = 1
    channels_first: bool | None = None

    def __post_init__(self) -> None:
        merge = checks.integer("merge", self.merge, 1, _MAX_REPEATS)
        frames = checks.integer("frames", self.frames, 1, _MAX_REPEATS)
        length = self.length
        if length is not None:
            length = checks.integer("length", length, merge**2, _MAX_LENGTH)
        first = merge > 1 or frames > 1 if self.channels_first is None else self.channels_first
        checks.settle(
            self,
            size=checks.integer("size", self.size, 1, _MAX_PATCH),
            length=length,
            merge=merge,
            frames=frames,
            channels_first=checks.flag("channels_first", first),
        )


_UNPADDED = Padded()

Layout = Literal["list"] | Padded | Patches | None  # With None, a batch's images have one size.


def check_layout(layout: object) -> None:
    is_list = isinstance(layout, str) and layout == "list"
    if not (layout is None or is_list or isinstance(layout, Padded | Patches)):
        raise SettingsError(
            'layout must be "list", or like gpuaug.Padded() or gpuaug.Patches(16), not '
            f"{checks.shown(layout)}."
        )


class Arrangement(NamedTuple):
    """Where one view's images lie in the one allocation of a batch.

    Each image has its own *area*: the values from its start to the next image's. What the image
    leaves of that is padding.
    """

    layout: Layout
    sizes: Sizes  # Of the images, without padding.
    padded: Size | None  # The size of every area, with Padded or without a layout.
    corners: NDArray[np.int64]  # [images, 2]: each image's top and left within that.
    starts: NDArray[np.int64]  # [images + 1], in values.
    shape: tuple[int, ...]  # Of the allocation. With "list", it is flat.


def arrange(layout: Layout, sizes: Sizes, channels: int = 3) -> Arrangement:
    """The sizes must suit the layout."""
    count = len(sizes)
    corners = np.zeros(sizes.shape, np.int64)
    padded = None
    shape: tuple[int, ...]
    if layout == "list":
        values = channels * sizes.prod(axis=1)
        shape = (int(values.sum()),)
    elif isinstance(layout, Patches):
        width = channels * layout.frames * layout.size**2
        if layout.length:
            values = np.full(count, layout.length * width)
            shape = count, layout.length, width
        else:
            patches = sizes[:, 0] * sizes[:, 1] // layout.size**2
            values = patches * width
            shape = int(patches.sum()), width
    else:
        padding = layout or _UNPADDED
        least = np.array(padding.size or sizes.max(axis=0))
        height, width = (-(-least // padding.multiple) * padding.multiple).tolist()
        padded = height, width
        if padding.center:
            corners = (np.array(padded) - sizes) // 2
        values = np.full(count, channels * math.prod(padded))
        shape = count, channels, height, width
    starts = np.zeros(count + 1, np.int64)
    values.cumsum(out=starts[1:])
    return Arrangement(layout, sizes, padded, corners, starts, shape)
