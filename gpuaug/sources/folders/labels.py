"""Turns the labels of Files into class numbers, and names the position of a wrong one."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from operator import eq
from typing import Any

import numpy as np

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import Integers
from gpuaug.samples.labels import UNLABELLED, single
from gpuaug.samples.members import NO_LABEL
from gpuaug.sources.folders.columns import Column, is_missing
from gpuaug.sources.numbering import NotAClass, numbering

_MARK_MISSING = f", or in a column of numbers give them {NO_LABEL}, which means no label"


def numbered(labels: Column, classes: list[str] | None) -> tuple[Integers, list[str]]:
    """The class numbers, and the classes' names. Numbers have none unless `classes` gives them."""
    found = _counted(labels)
    if classes is None and all(isinstance(label, str) for label in found):
        names = labels.categories or sorted(found)
        if names == [str(number) for number in range(len(names))]:  # As numbers or names alike.
            classes = names
    try:
        numbers, classes = numbering(found, classes, where="labels", order=labels.categories)
    except NotAClass as error:
        raise _refusal(error.label, _position(labels, partial(eq, error.label))) from None

    if set(numbers.values()) == {None}:
        return np.full(len(labels), NO_LABEL), classes
    if None in numbers.values():
        position = _position(labels, lambda label: numbers[label] is None)
        raise SettingsError(
            f"labels has {UNLABELLED} at position {position:,}, which is no class. Leave out such "
            f"rows{_MARK_MISSING}."
        )
    result = np.empty(len(labels), np.int64)
    for start, chunk in _chunks(labels):
        result[start : start + len(chunk)] = np.fromiter(map(numbers.get, chunk), np.int64)
    return result, classes


def _chunks(labels: Column) -> Iterator[tuple[int, list[Any]]]:
    for start, chunk in labels.chunks():
        if not set(map(type, chunk)) <= {int, float, str}:
            chunk = [single(value) for value in chunk]
            for position, value in enumerate(chunk, start):
                if is_missing(value):
                    raise labels.missing(position, _MARK_MISSING)
                if isinstance(value, tuple) or not isinstance(value, Hashable):
                    raise _refusal(value, position)
        yield start, chunk


def _counted(labels: Column) -> Counter[Any]:
    found = Counter[Any]()
    for _, chunk in _chunks(labels):
        found.update(chunk)
    if any(map(is_missing, found)):
        raise labels.missing(_position(labels, is_missing), _MARK_MISSING)
    return found


def _position(labels: Column, wanted: Callable[[Any], bool]) -> int:
    rows = (row for start, chunk in _chunks(labels) for row in enumerate(chunk, start))
    return next(position for position, value in rows if wanted(value))


def _refusal(value: Any, position: int) -> SettingsError:
    advice = 'Pass other targets as columns={"target": values}, and ask for fields="target"'
    if isinstance(value, str) and value[:1].isalpha():
        advice = "Give names for all samples, or for none"
    return SettingsError(
        f"labels must hold one whole number or class name for each sample, but has "
        f"{checks.shown(value)} at position {position:,}. {advice}."
    )
