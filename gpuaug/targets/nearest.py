"""Takes a map through one pass by the nearest neighbour of each pixel's centre."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.values import spans
from gpuaug.core.values.spans import Move
from gpuaug.core.values.step import TAPS, Floats


def moved(values: NDArray[Any], move: Move, fill: float) -> tuple[NDArray[Any], bool]:
    """A copy of [..., height, width] as the pass leaves it, and whether any of that is `fill`."""
    rows, columns = spans.nearest_sources(move.spans)
    values = values.take(rows, axis=-2).take(columns, axis=-1)
    values[..., rows == spans.FILLED, :] = fill
    values[..., columns == spans.FILLED] = fill
    is_filled = min(rows.min(), columns.min()) == spans.FILLED
    for warp in move.real_warps():
        values, outside = _warped(values, warp)
        values[..., outside] = fill
        is_filled |= outside.any()
    return values, bool(is_filled)


def _warped(values: NDArray[Any], warp: Floats) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The warped map, and where it shows nothing.

    It is in float32 and in the order of the backends' sums, so that both take the same pixels.
    """
    *planes, height, width = values.shape
    a, b, c, d, e, f = warp[:TAPS]
    x = np.arange(width, dtype=np.float32)
    y = np.arange(height, dtype=np.float32)[:, None]
    across = a * x + (b * y + c)
    down = d * x + (e * y + f)
    outside = (across < 0) | (across >= width) | (down < 0) | (down >= height)
    sources = down.astype(int) * width + across.astype(int)
    return values.reshape(*planes, height * width).take(sources, axis=-1, mode="clip"), outside
