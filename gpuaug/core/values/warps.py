"""How a table holds one affine warp of an image."""

import numpy as np
from numpy.typing import NDArray

# The first six columns are (a, b, c, d, e, f). The output's pixel in column x and row y shows the
# point (a x + b y + c, d x + e y + f) of the source, whose pixel edges are at integers.
TAPS = 6  # Along each axis: 1 for nearest, 2 for bilinear, 4 for bicubic.
FILL = 7  # Three levels, for points outside the source.
WARP_COLUMNS = 10

NO_WARP = np.array([1, 0, 0.5, 0, 1, 0.5, 1, 0, 0, 0], np.float32)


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
