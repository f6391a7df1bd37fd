"""Which of a source's samples a Subset has kept, and the weights that a Weighted gave them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from gpuaug.order.lottery import Lottery, Weights

# Sample numbers in the smallest unsigned type that also holds one more than the highest.
Compact = NDArray[Any]


def is_rising(numbers: Compact) -> bool:
    return bool(np.all(numbers[1:] > numbers[:-1]))


def count_below(rising: Compact, bounds: Sequence[int] | NDArray[Any]) -> NDArray[np.intp]:
    """For each bound. Bounds of a wider type would make numpy copy all the numbers."""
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

    def numbers_at(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        return places if self.numbers is None else self.numbers[places].astype(np.int64)

    def counts(self, whole: Sequence[int]) -> Sequence[int]:
        """Its samples in each of the shards, which have `whole` samples."""
        if self.numbers is None:
            return whole
        assert self.in_stored_order.numbers is not None
        ends = count_below(self.in_stored_order.numbers, np.cumsum(whole))
        return cast("list[int]", np.diff(ends, prepend=0).tolist())

    def density(self, whole: Sequence[int]) -> float:
        """The share of the samples in its shards that it reads, or in effect if it has weights."""
        if self.is_whole or not self.size:
            return 1.0
        kept = self.size / sum(compress(whole, self.counts(whole)))
        return kept * self.lottery.evenness if self.lottery else kept

    @property
    def in_stored_order(self) -> "Selection":
        return self._sorted or self

    @cached_property
    def lottery(self) -> Lottery | None:
        return None if self.weights is None else Lottery(self.weights)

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
