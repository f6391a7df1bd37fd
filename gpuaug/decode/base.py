"""The interface of decoders, which work in two steps: sizes first, and then a region's payload.

Between the two the crop is drawn, so that no more than the crop need be decoded. A decoder raises
nothing for a bad image: it returns the fault beside the image's place in the run.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.errors import Fault
from gpuaug.core.native.decorators import Bytes, Integers
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.geometry import Regions, Shapes
from gpuaug.core.values.payloads import Scans
from gpuaug.core.values.runs import Encoded

Faults = dict[int, Fault]  # By place in the run.

MAX_PIXELS = 100_000_000  # The default of `max_pixels`.


class DecodePath(IntEnum):
    """How a row's pixels were made, which `stats()` counts."""

    REFUSED = 0  # libjpeg would not take it. It is then decoded whole, which finds any fault.
    ORDINARY = 1  # A baseline JPEG, without its seek index.
    CUT = 2  # A baseline JPEG, of which the seek index picked the crop's bits.
    CACHED = 3  # Copied from the decoded cache.
    DEVICE = 4  # A baseline JPEG that the device decoded, from seek points that it found.
    HOST_ONLY = 5  # What the device never takes: progressive JPEGs, other formats, clips.


class Outcome(NamedTuple):
    """The result of decoding a few images on the host."""

    paths: list[int]  # Each image's DecodePath.
    faults: Faults  # The regions of these images hold anything, and their rows must be replaced.


class Images(ABC):
    """Some images of a run that are decoded together. Their sizes are known."""

    reducible = False  # Whether a region may ask for a reduced size.
    has_scans = False  # Whether `scans` may give any.
    frame_indices: Integers | None = None  # [clips, frames], if each image is a clip.

    def __init__(self, places: Integers, shapes: Shapes) -> None:
        self.places = places
        self.shapes = shapes

    @abstractmethod
    def take(self, chosen: NDArray[np.bool_]) -> "Images":
        """The same group, with only the chosen images."""

    @abstractmethod
    def fill(self, part: slice, regions: Regions, out: Bytes, offsets: Integers) -> Outcome:
        """Decode a region of each image in `part` on the host, to its offset in `out`."""

    def scans(self, regions: Regions, excepted: Collection[int]) -> Scans | None:
        """Payloads of the regions that the device can decode, but for the `excepted` places."""
        return None


class Decoder(ABC):
    """Opens the images of a run. Many threads share one decoder."""

    frames: int | None = None  # In each image, if images are clips.

    def cached(self, numbers: Sequence[int]) -> list[int]:
        """The places of those samples whose images it has already, and that need not be read."""
        return []

    @abstractmethod
    def open(self, encoded: Encoded, key: RandomKey) -> Iterator[Images | Faults]:
        """Every image of the run, in a group of its kind or as a fault.

        `key` is the random key of the run's first sample.
        """


def check_size(height: int, width: int, max_pixels: int) -> None:
    """Apply `max_pixels` to the size in a header, before anything is decoded."""
    if height * width > max_pixels:
        raise too_large(height, width, max_pixels)


def too_large(height: int, width: int, max_pixels: int) -> Fault:
    problem = f"is {width:,}x{height:,} pixels, over the limit of {max_pixels:,}"
    return Fault(problem, "Raise max_pixels")
