"""Checks a user's masks, sample numbers and weights, and copies them into little memory."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.limits import MAX_POSITION
from gpuaug.order.lottery import Weights
from gpuaug.order.selection import Compact, is_rising

_CHUNK = 1 << 20  # Of a mask, whose numbers numpy first gives in 64 bits each.
_MAX_RANGE = 2**32


def column(name: str, given: Any) -> NDArray[Any]:
    """As an array with one dimension and some values, which may share the user's memory."""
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


def from_mask(mask: NDArray[np.bool_]) -> Compact:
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


def from_numbers(values: NDArray[Any]) -> Compact:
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


def as_weights(values: NDArray[Any]) -> Weights:
    """Relative to the highest, so that 32 bits hold any."""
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
