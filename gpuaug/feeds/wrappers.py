"""What a user wraps a source in to choose its samples. Nothing here looks at the data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.feeds.columns import as_weights, column, from_mask, from_numbers
from gpuaug.feeds.given import lasting, shown
from gpuaug.order.selection import Selection, count_below, is_rising
from gpuaug.sources.classes import of_dataset

_MAX_REPEATS = 1024


class Wrapper:
    def __init__(self, source: Any) -> None:
        if isinstance(source, Repeated):
            raise SettingsError(
                f"A {type(self).__name__} cannot hold a Repeated, which arranges whole batches. "
                "Use one Repeated, around all the rest."
            )
        self.source = lasting(source)

    @property
    def classes(self) -> list[str] | None:
        """Those of the object that it holds. Only a Dataset opens shards, and can tell theirs."""
        return of_dataset(self.source)


class Repeated(Wrapper):
    """DeiT's repeated augmentation, as the source of a `Dataset`.

        data = gpuaug.Dataset(gpuaug.Repeated(shards, 3), 256, transform=steps)

    An epoch has its usual length, so with 3 repeats it has a third of the samples. The copies of a
    sample share a global batch, on different ranks if there are enough, and each has its own draws.

    Args:
        source: Anything that a `Dataset` takes as its source.
        repeats: How often each sample comes.
    """

    def __init__(self, source: Any, repeats: float = 3) -> None:
        super().__init__(source)
        if isinstance(repeats, float) and repeats.is_integer():  # As timm's --aug-repeats is.
            repeats = int(repeats)
        self.repeats = checks.integer("repeats", repeats, 1, _MAX_REPEATS)

    def __repr__(self) -> str:
        return f"Repeated({shown(self.source)}, {self.repeats})"


class Selector(Wrapper, ABC):
    @abstractmethod
    def select(self, parts: Sequence[Selection]) -> list[Selection]:
        """What it makes of its source's samples. Only a blend has several `parts`."""

    def _check_length(self, what: str, length: int, total: int) -> None:
        if length != total:
            raise SettingsError(
                f"A {type(self).__name__} has {length:,} {what}, but {shown(self.source)} has "
                f"{total:,} samples. Give one for each, as gpuaug.survey of that source does."
            )


class Subset(Selector):
    """Some samples of a source, as the source of a `Dataset` or a part of a `Blend`.

        scores = gpuaug.survey(shards, lambda sample: sample["json"]["similarity"])
        data = gpuaug.Dataset(gpuaug.Subset(shards, scores > 0.3), 256)

    Args:
        source: Anything that a `Dataset` takes as its source, but for a Repeated.
        keep: A boolean for each sample, or different sample numbers in any order. The subset
            numbers its own samples in that order. It may be a list, an array, a tensor or a column.
    """

    def __init__(self, source: Any, keep: Any) -> None:
        super().__init__(source)
        values = column("A Subset's keep", keep)
        is_mask = values.dtype == bool
        self._mask_length = len(values) if is_mask else None
        self._numbers = from_mask(values) if is_mask else from_numbers(values)

    def __repr__(self) -> str:
        whole = "" if self._mask_length is None else f" of {self._mask_length:,}"
        return f"Subset({shown(self.source)}, <{len(self):,}{whole} samples>)"

    def __len__(self) -> int:
        return len(self._numbers)

    def select(self, parts: Sequence[Selection]) -> list[Selection]:
        firsts = [0, *accumulate(part.size for part in parts)]
        if self._mask_length is not None:
            self._check_length("booleans", self._mask_length, firsts[-1])
        elif (highest := int(self._numbers.max())) >= firsts[-1]:
            raise SettingsError(
                f"A Subset has the sample number {highest:,}, but {shown(self.source)} has "
                f"{firsts[-1]:,} samples, which count from 0."
            )
        if len(parts) == 1:
            return [parts[0].take(self._numbers)]
        if not is_rising(self._numbers):
            raise SettingsError(
                "A Subset of a blend keeps the order of its parts. Give np.sort(numbers)."
            )
        runs = pairwise(count_below(self._numbers, firsts).tolist())
        return [
            part.take(self._numbers[start:end] - np.min_scalar_type(first).type(first))
            for part, first, (start, end) in zip(parts, firsts, runs, strict=False)
        ]


class Weighted(Selector):
    """A source whose samples are drawn by weight, with replacement. An epoch has its usual length.

        labels = gpuaug.survey(shards, lambda sample: sample["cls"])
        data = gpuaug.Dataset(gpuaug.Weighted(shards, 1 / np.bincount(labels)[labels]), 256)

    Args:
        source: Anything that a `Dataset` takes as its source, but for a Repeated.
        weights: A number of at least 0 for each sample, in a list, an array, a tensor or a column.
            Only their ratios matter.
    """

    def __init__(self, source: Any, weights: Any) -> None:
        super().__init__(source)
        self._weights = as_weights(column("weights", weights))

    def __repr__(self) -> str:
        return f"Weighted({shown(self.source)}, <{len(self):,} weights>)"

    def __len__(self) -> int:
        return len(self._weights)

    def select(self, parts: Sequence[Selection]) -> list[Selection]:
        firsts = [0, *accumulate(part.size for part in parts)]
        self._check_length("weights", len(self), firsts[-1])
        runs = zip(parts, pairwise(firsts), strict=True)
        return [part.weigh(self._weights[start:end]) for part, (start, end) in runs]


def unwrapped(source: Any) -> Any:
    while isinstance(source, Wrapper):
        source = source.source
    return source


def total_weights(parts: Sequence[Selection], name: object) -> list[float]:
    """Of selections with weights, which a later Subset may have left with nothing to draw."""
    totals = [part.lottery.total for part in parts if part.lottery]
    if totals and not any(totals):
        raise SettingsError(f"{name}: all samples that are kept have a weight of 0.")
    return totals
