"""What the steps of a transform hand to the backends: operations, and a table of what was drawn.

A view has one float32 table for each batch, with a row for each sample. No backend knows a step by
its name.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

f32 = np.float32
Floats = NDArray[np.float32]
Planes = NDArray[np.float32]  # [3, height, width], contiguous, in levels from 0 to 255.
Radii = tuple[int, int]  # (down, across)

# An affine warp in a table. Its first six columns are (a, b, c, d, e, f): the output's pixel in
# column x and row y shows the point (a x + b y + c, d x + e y + f) of the source, whose pixel
# edges are at integers.
TAPS = 6  # Along each axis: 1 for nearest, 2 for bilinear, 4 for bicubic.
FILL = 7  # Three levels, for points outside the source.
WARP_COLUMNS = 10

NO_WARP = np.array([1, 0, 0.5, 0, 1, 0.5, 1, 0, 0, 0], np.float32)

# A box that is erased as an image is stored. These are the last columns of a table, and
# kernels/store.py reads the same. A value in a box is centre + spread * noise, where the noise is
# standard normal. A later box covers an earlier one.
ERASURE = np.dtype(
    [
        ("top", np.float32),
        ("left", np.float32),
        ("bottom", np.float32),  # No more than `top` if the sample has no such box.
        ("right", np.float32),
        ("centre", np.float32, 3),
        ("spread", np.float32, 3),
        ("key", np.float32),  # Of the noise. It is below 2**24, and so exact.
        ("unused", np.float32),  # Keeps the number of columns even.
    ]
)
ERASURE_COLUMNS = ERASURE.itemsize // 4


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
    warps: bool = False  # If so, its amount is a whole warp, of WARP_COLUMNS numbers.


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
        """The columns that the program takes in its view's table."""
        return 2 * len(self.substeps) + WARP_COLUMNS * len(self.warping)


def forward_matrices(warps: NDArray[np.float32]) -> NDArray[np.float64]:
    """[..., 3, 3]: from the source's (x, y, 1) to the output's, with pixel edges at integers."""
    a, b, c, d, e, f = np.moveaxis(warps[..., :TAPS], -1, 0).astype(np.float64)
    c = c - 0.5 * (a + b)
    f = f - 0.5 * (d + e)
    # The inverse, written out: numpy's takes a microsecond for each matrix.
    scale = a * e - b * d
    zero = np.zeros_like(scale)
    entries = [e, -b, b * f - c * e, -d, a, c * d - a * f, zero, zero, scale]
    forward: NDArray[np.float64] = np.moveaxis(np.array(entries) / scale, 0, -1)
    return forward.reshape(*warps.shape[:-1], 3, 3)
