"""Which of a source's samples a Subset has kept, and the weights that a Weighted gave them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from gpuaug.order.base import Numbers

Weights = NDArray[np.float32]
# Sample numbers in the smallest unsigned type that also holds one more than the highest.
Compact = NDArray[Any]

# Running totals are kept for blocks of so many places. Those of all would triple the memory.
_BLOCK = 64


class CumulativeWeights:
    """Draws places by weight. The weights lie end to end on a line, and a draw is a point on it."""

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


def is_rising(numbers: Compact) -> bool:
    return bool(np.all(numbers[1:] > numbers[:-1]))


def count_below(rising: Compact, bounds: Sequence[int] | NDArray[Any]) -> NDArray[np.intp]:
    """How many of the numbers lie below each bound."""
    # Bounds of a wider type would make numpy copy all the numbers.
    clipped = np.minimum(np.asarray(bounds, np.uint64), np.iinfo(rising.dtype).max)
    return rising.searchsorted(clipped.astype(rising.dtype))


@dataclass(frozen=True, eq=False)
class Selection:
    """`size` different samples. A *place* is an index among them."""

    size: int
    numbers: Compact | None = None  # By place. None stands for the first `size` samples.
    weights: Weights | None = None  # By place.

    @property
    def is_whole(self) -> bool:
        return self.numbers is None and self.weights is None

    def take(self, places: Compact) -> "Selection":
        numbers = places if self.numbers is None else self.numbers[places]
        weights = None if self.weights is None else self.weights[places]
        return Selection(len(places), numbers, weights)

    def cut(self, places: range) -> "Selection":
        if len(places) == self.size:
            return self
        return self.take(np.arange(places.start, places.stop, dtype=np.min_scalar_type(self.size)))

    def weigh(self, weights: Weights) -> "Selection":
        product = weights if self.weights is None else self.weights * weights
        return Selection(self.size, self.numbers, product)

    def numbers_at(self, places: Numbers) -> Numbers:
        return places if self.numbers is None else self.numbers[places].astype(np.int64)

    def counts(self, whole: Sequence[int]) -> Sequence[int]:
        """How many samples it keeps of each shard. `whole` has the shards' full counts."""
        if self.numbers is None:
            return whole
        assert self.in_stored_order.numbers is not None
        ends = count_below(self.in_stored_order.numbers, np.cumsum(whole))
        return cast("list[int]", np.diff(ends, prepend=0).tolist())

    def density(self, whole: Sequence[int]) -> float:
        """The share that it reads of the shards that it touches. Uneven weights lower that."""
        if self.is_whole or not self.size:
            return 1.0
        kept = self.size / sum(compress(whole, self.counts(whole)))
        return kept * self.cumulative.evenness if self.cumulative else kept

    @property
    def in_stored_order(self) -> "Selection":
        return self._sorted or self

    @cached_property
    def cumulative(self) -> CumulativeWeights | None:
        return None if self.weights is None else CumulativeWeights(self.weights)

    @cached_property
    def _sorted(self) -> "Selection | None":
        if self.numbers is None or is_rising(self.numbers):
            return None
        if self.weights is None:  # Sorting is many times as fast as finding the order.
            return Selection(self.size, np.sort(self.numbers))
        return self.take(self.numbers.argsort())


def digest(selections: Sequence[Selection]) -> str:
    """Tells these selections from others, so that states can be checked."""
    hashed = hashlib.sha256()
    for selection in selections:
        for array in selection.numbers, selection.weights:
            hashed.update(f"{selection.size} {'' if array is None else array.dtype};".encode())
            if array is not None:
                hashed.update(array.data)
    return hashed.hexdigest()[:16]
