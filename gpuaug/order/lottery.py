"""Turns uniform random numbers into places that are drawn by weight."""

import numpy as np
from numpy.typing import NDArray

from gpuaug.order.base import Numbers

Weights = NDArray[np.float32]

# Running totals are kept for blocks of so many places. Those of all would triple the memory.
_BLOCK = 64


class Lottery:
    """The weights lie end to end on a line, and a draw is a point on it."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        in_full_blocks = len(weights) // _BLOCK * _BLOCK
        full = weights[:in_full_blocks].reshape(-1, _BLOCK).sum(axis=1, dtype=np.float64)
        rest = weights[in_full_blocks:].sum(dtype=np.float64)
        self._edges = np.concatenate([[0], full, [rest]]).cumsum()
        self.total = float(self._edges[-1])
        squares = float(np.einsum("i,i->", weights, weights, dtype=np.float64))
        # The effective share of the places: 1 for equal weights, and 0.1 if a tenth has them all.
        self.evenness = self.total**2 / squares / len(weights) if squares else 1.0

    def draw(self, shares: NDArray[np.float64]) -> Numbers:
        """The places at these shares of the line. None has a weight of 0, however sums round."""
        points = np.minimum(shares * self.total, np.nextafter(self.total, 0))
        block = self._edges.searchsorted(points, "right") - 1
        places = block[:, None] * _BLOCK + np.arange(_BLOCK)
        weights = self._weights.take(places, mode="clip") * (places < len(self._weights))
        ends = weights.cumsum(axis=1, dtype=np.float64)
        in_block = np.minimum(points - self._edges[block], np.nextafter(ends[:, -1], 0))
        drawn: Numbers = block * _BLOCK + (ends <= in_block[:, None]).sum(axis=1)
        return drawn
