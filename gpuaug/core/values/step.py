"""What the steps of a transform hand to the backends, which know no step by name."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.values.warps import WARP_COLUMNS

f32 = np.float32
Floats = NDArray[np.float32]
Planes = NDArray[np.float32]  # [3, height, width], contiguous, in levels from 0 to 255.
Radii = tuple[int, int]  # (down, across)


class Phase(IntEnum):
    """When a step acts. A fused pass goes through these in order."""

    DECODE = -1  # As a whole image is decoded: it makes 8-bit RGB.
    GEOMETRY = 0  # Before decoding: it chooses the pixels.
    PIXEL = 1  # On the resized image, in levels from 0 to 255.
    NORMALIZED = 2  # As the values are stored.
    BATCH = 3  # On the finished batch, as a `BatchStep`.


class Operation(NamedTuple):
    """One thing that a pixel step can do to an image, by an amount drawn for each sample."""

    # A `@native` function of (planes, amount, radii), which changes the planes in place.
    on_cpu: Callable[[Planes, Any, Radii], None]
    # Imports the Triton code, and returns it as one of the kinds in kernels/colour.py.
    load_kernel: Callable[[], Any]
    radii: Radii = (0, 0)  # How far from a pixel it reads.
    rounds: bool = False  # Whether it works in whole levels, as Pillow does.
    warps: bool = False  # If so, its amount is a whole warp, as core/values/warps.py lays one out.


class PixelProgram(NamedTuple):
    """All the pixel steps of one view, as a row of substeps.

    In each substep a sample undergoes at most one operation. Its row of the view's float32 table
    holds a pair for each: that operation's code, or 0 for none, and the amount. After the pairs
    comes a warp for each substep that may hold one. Such a pair's amount is that warp's column.
    """

    operations: tuple[Operation, ...] = ()  # The first has code 1.
    substeps: tuple[tuple[int, ...], ...] = ()  # The codes that each may hold.

    @property
    def warping(self) -> list[int]:
        """The substeps that may hold a warp."""
        warps = {code for code, each in enumerate(self.operations, 1) if each.warps}
        return [index for index, codes in enumerate(self.substeps) if warps.intersection(codes)]

    @property
    def width(self) -> int:
        """Of the table."""
        return 2 * len(self.substeps) + WARP_COLUMNS * len(self.warping)
