"""Subset, Weighted and Repeated, which choose among a source's samples. They read no data."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.checks import MAX_POSITION
from gpuaug.core.errors import SettingsError
from gpuaug.order.selection import Compact, Selection, Weights, count_below, is_rising
from gpuaug.sources.base import Source
from gpuaug.sources.classes import of_dataset
from gpuaug.sources.storage import urls

_MAX_REPEATS = 1024
_CHUNK = 1 << 20  # Booleans of a mask at a time, since numpy gives their places in 64 bits each.
_MAX_RANGE = 2**32  # A longer range would fill the memory as an array.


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
        """The class names of the source that it holds. Only a Dataset knows those of shards."""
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
        """Narrow or weigh what is selected of its source. A blend has a selection for each part."""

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
        values = _flat_array("A Subset's keep", keep)
        is_mask = values.dtype == bool
        self._mask_length = len(values) if is_mask else None
        self._numbers = _from_mask(values) if is_mask else _from_numbers(values)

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
        self._weights = _as_weights(_flat_array("weights", weights))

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
    """The sum of each selection's weights. Raises if a later Subset has kept only zeros."""
    totals = [part.cumulative.total for part in parts if part.cumulative]
    if totals and not any(totals):
        raise SettingsError(f"{name}: all samples that are kept have a weight of 0.")
    return totals


def lasting(source: Any) -> Any:
    """Make a list of an iterator, as from Path.glob, which would be used up and not pickle."""
    return list(source) if isinstance(source, Iterator) else source


def shown(source: Any) -> str:
    """A source's repr, which reads no data and hides the secrets in a URL or a command."""
    if isinstance(source, str | os.PathLike):
        return repr(urls.shown(os.fsdecode(source)))
    kind: Any = type(source)
    is_ours = isinstance(source, Source) or kind.__module__.partition(".")[0] == "gpuaug"
    if is_ours and kind.__repr__ is not object.__repr__:
        return repr(source)
    if isinstance(source, list | tuple) and source:
        more = f", ... {len(source) - 1:,} more" if len(source) > 1 else ""
        return f"[{shown(source[0])}{more}]"
    return f"<{kind.__name__}>"


def _flat_array(name: str, given: Any) -> NDArray[Any]:
    """Check a mask, sample numbers or weights. The result may share the user's memory."""
    if callable(given):
        raise SettingsError(
            f"{name} must be an array. Make one of a function with gpuaug.survey(source, function)."
        )
    if isinstance(given, torch.Tensor):
        given = (given.float() if given.dtype == torch.bfloat16 else given).numpy(force=True)
    elif isinstance(given, range):
        if given[_MAX_RANGE:]:
            raise SettingsError(f"{name} is {given}, and the limit is {_MAX_RANGE:,} numbers.")
        given = np.arange(given.start, given.stop, given.step)
    try:
        values = np.asarray(given)
    except ValueError:  # Lists of different lengths.
        values = np.array(None)
    if values.ndim != 1:
        found = f"of shape {list(values.shape)}" if values.ndim else checks.shown(given)
        raise SettingsError(f"{name} must be a flat list or array, not {found}.")
    if not len(values):
        raise SettingsError(f"{name} is empty, so there would be no samples.")
    if values.dtype.kind not in "biuf" or np.ma.is_masked(given):
        raise SettingsError(
            f"{name} must hold only numbers or booleans, with none missing, not "
            f"{checks.shown(given[:3])} and so on."
        )
    return values


def _from_mask(mask: NDArray[np.bool_]) -> Compact:
    count = np.count_nonzero(mask)
    if not count:
        raise SettingsError(f"A Subset would be empty: all its {len(mask):,} booleans are false.")
    highest = len(mask) - 1 - int(mask[::-1].argmax())
    numbers = np.empty(count, _type_for(highest))
    done = 0
    for start in range(0, len(mask), _CHUNK):
        found = np.flatnonzero(mask[start : start + _CHUNK])
        numbers[done : done + len(found)] = found + start
        done += len(found)
    return numbers


def _from_numbers(values: NDArray[Any]) -> Compact:
    if values.dtype.kind == "f":
        raise SettingsError(
            f"A Subset takes booleans or whole sample numbers, not {values.dtype}. Compare scores "
            "with a threshold, as in scores > 0.3, or draw by them with gpuaug.Weighted."
        )
    checks.integer("A Subset's sample number", int(values.min()), 0, MAX_POSITION)
    highest = checks.integer("A Subset's sample number", int(values.max()), 0, MAX_POSITION)
    numbers = values.astype(_type_for(highest))
    if not is_rising(numbers):
        ordered = np.sort(numbers)
        if len(twice := ordered[1:][ordered[1:] == ordered[:-1]]):
            raise SettingsError(
                f"A Subset has the sample number {twice[0]:,} more than once. Give a mask as "
                "booleans, with astype(bool). To see some samples more often, use gpuaug.Weighted."
            )
    return numbers


def _as_weights(values: NDArray[Any]) -> Weights:
    """Check weights, and divide them by the highest so that 32 bits hold any."""
    highest = values.max()
    if not (values.min() >= 0 and np.isfinite(highest)):
        place = int(np.argmin(np.isfinite(values) & (values >= 0)))
        raise SettingsError(
            f"weights must be finite and at least 0, but weights[{place}] is {values[place]}. "
            "A weight of 0 leaves a sample out."
        )
    if not highest:
        raise SettingsError(f"All {len(values):,} weights are 0, so no sample could be drawn.")
    weights = np.empty(len(values), np.float32)
    np.divide(values, highest, out=weights, dtype=np.float64, casting="same_kind")
    return weights


def _type_for(highest: int) -> np.dtype[Any]:
    return np.min_scalar_type(highest + 1)
