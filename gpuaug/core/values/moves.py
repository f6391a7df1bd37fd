"""Where the pixels of a photo go in one fused pass, and in several."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.values import spans
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.spans import Spans
from gpuaug.core.values.step import Floats
from gpuaug.core.values.warps import NO_WARP, TAPS, forward_matrices

Matrices = NDArray[np.float64]  # [..., 3, 3], which take (x, y, 1) with pixel edges at integers.


class Move(NamedTuple):
    """One pass over one photo, or with a first axis, over several."""

    spans: Spans  # [..., 2]: its crops, resize and flips.
    warps: Floats  # [..., warps, columns]: what follows those.

    @property
    def size(self) -> Size:
        """Of the output, for one photo."""
        height, width = self.spans["size"].tolist()
        return height, width

    def real_warps(self) -> list[Floats]:
        """For one photo, those that move anything."""
        return [warp for warp in self.warps if (warp[:TAPS] != NO_WARP[:TAPS]).any()]

    def framing(self) -> Matrices:
        """All but the warps."""
        found = np.zeros((*self.spans.shape[:-1], 3, 3))
        found[..., :2, :] = spans.matrices(self.spans)
        found[..., 2, 2] = 1
        return found

    def matrices(self) -> Matrices:
        found = self.framing()
        for number in range(self.warps.shape[-2]):
            found = forward_matrices(self.warps[..., number, :]) @ found
        return found


Trail = Sequence[Move]  # The passes that make one view of one photo, in their order.


def product(matrices: Sequence[Matrices]) -> Matrices:
    """The map that does these one after another."""
    found = np.eye(3)
    for matrix in matrices:
        found = matrix @ found
    return found
