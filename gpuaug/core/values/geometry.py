"""The values that say which pixels of a photo become which pixels of the output."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]  # [height, width, 3]
Size = tuple[int, int]  # (height, width)


def record_type(*names: str) -> np.dtype[Any]:
    """A structured type of int64 fields. Native code reads a record's fields as attributes."""
    return np.dtype([(name, np.int64) for name in names])


# A photo's upright size, whether its rows and its columns are stored last to first, and its EXIF
# orientation, whether or not that is applied.
SHAPE = record_type("height", "width", "rows_reversed", "columns_reversed", "orientation")
# The part of a photo that is decoded, measured at a reduction of 1, 2, 4 or 8.
REGION = record_type("top", "left", "height", "width", "reduction")
# The part of a photo that a view shows, and whether it is flipped horizontally.
SEEN = record_type("top", "left", "height", "width", "flipped")
# Arrays of those records, and single ones.
Shapes = NDArray[Any]
Regions = NDArray[Any]
Seen = NDArray[Any]
Shape = Any
Region = Any

# [..., CROP_FIELDS]: the descriptors that kernels/resize.py explains. They go to the kernel as
# plain floats, and numpy copies those faster than records, so constants name their columns.
Crops = NDArray[np.float64]
CROP_FIELDS = 9
ROW = 0  # Of the output.
OFFSET = 1  # The crop's first byte.
STRIDE = 2  # Bytes from one of its rows to the next.
DOWN = 3  # The first of three columns for the vertical axis,
ACROSS = 6  # and for the horizontal one. From there:
AXIS_SIZE = 0
AXIS_ORIGIN = 1
AXIS_STEP = 2


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def within(self, outer: "Box") -> "Box":
        """This box, measured from the corner of another."""
        return Box(self.top - outer.top, self.left - outer.left, self.height, self.width)

    def clip(self, height: int, width: int) -> "Box":
        """The part that lies inside an image of this size, which may be empty."""
        top = max(self.top, 0)
        left = max(self.left, 0)
        bottom = min(self.top + self.height, height)
        right = min(self.left + self.width, width)
        return Box(top, left, max(bottom - top, 0), max(right - left, 0))


NEAREST, BILINEAR, BICUBIC, LANCZOS = range(4)  # Each is also how many pixels it reaches.
BOX = 4  # It reaches half a pixel, as Pillow's does.


class Filter(NamedTuple):
    """How a view samples its crop, and what it shows beyond that."""

    lobes: int = BILINEAR
    antialias: bool = True
    # Whether a sample may draw BILINEAR in place of `lobes`, which is BICUBIC.
    random: bool = False
    padding_mode: int = 0  # A place in PADDING_MODES of core/values/spans.py.
    fill: tuple[int, ...] = (0, 0, 0)  # For constant padding.


class Geometry(NamedTuple):
    """What to decode of a few photos, and what to make of it. A photo's views share one region."""

    regions: Regions
    starts: NDArray[np.int64]  # [photos + 1]: the regions' first bytes, when packed end to end.
    crops: Crops  # [photos, views, 9], with offsets into the regions so packed.
    seen: Seen  # [photos, views]
    sizes: NDArray[np.int64]  # [photos, views, 2], of the output.
    spans: NDArray[Any]  # [photos, views, 2], which core/values/spans.py explains.
    frames: int = 1  # A clip has its region this many times, end to end.

    def of_clips(self, frames: int) -> "Geometry":
        """The same views of each of several frames. `crops` then describes the first of them."""
        crops = self.crops.copy()
        crops[..., ROW] *= frames
        crops[..., OFFSET] += (frames - 1) * self.starts[:-1, None]
        return self._replace(starts=frames * self.starts, crops=crops, frames=frames)

    def fitting(self, first: int, room: int) -> tuple[slice, int]:
        """The photos from `first` on that fit in `room`, but at least one, and their bytes."""
        return fitting(self.starts, first, room)

    def moved(self, part: slice, offset: int) -> tuple[NDArray[np.int64], Crops]:
        """The starts, and the crops as [views, frames, 9], of some photos packed from `offset`."""
        shift = offset - self.starts[part.start]
        crops = self.crops[part].swapaxes(0, 1).copy()
        crops[..., OFFSET] += shift
        if self.frames > 1:
            later = np.arange(self.frames)
            sizes = np.diff(self.starts)[part] // self.frames
            crops = crops.repeat(self.frames, axis=1)
            crops[..., ROW] += np.tile(later, len(sizes))
            crops[..., OFFSET] += np.outer(sizes, later).ravel()
        return self.starts[part] + shift, crops


def fitting(starts: NDArray[np.int64], first: int, room: int) -> tuple[slice, int]:
    """The items from `first` on that fit in `room` bytes, but at least one, and their bytes.

    The items lie end to end, and begin at `starts`.
    """
    last = max(int(starts.searchsorted(starts[first] + room, "right")) - 1, first + 1)
    return slice(first, last), int(starts[last] - starts[first])


def shapes_of(sizes: list[Size]) -> Shapes:
    """The SHAPE records of photos that are stored upright."""
    return np.array([(height, width, False, False, 1) for height, width in sizes], SHAPE)


def regions_of(boxes: Iterable[Box], reduction: int = 1) -> Regions:
    return np.array([(*box, reduction) for box in boxes], REGION)


def box_of(region: Region) -> Box:
    top, left, height, width, _ = region.item()  # Ten times as fast as asking for each field.
    return Box(top, left, height, width)


def cut(pixels: Pixels, box: Box) -> Pixels:
    """The pixels of `box`, black beyond the edges. No copy is made of a box that lies inside."""
    inside = box.clip(*pixels.shape[:2])
    if inside == box:
        return pixels[box.slices]
    padded = np.zeros((box.height, box.width, 3), np.uint8)
    padded[inside.within(box).slices] = pixels[inside.slices]
    return padded
