"""Turns a column of whole numbers or of class names into class numbers."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.members import NO_LABEL
from gpuaug.core.native import Integers
from gpuaug.sources.folders.columns import Column, is_missing

_NUMERAL = re.compile(r"\s*[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?\s*")
_ALL_OR_NONE = "Give names for all samples, or for none"
_AS_COLUMN = 'Pass other targets as columns={"target": values}, and ask for fields="target"'

log = logging.getLogger("gpuaug")


def class_names(given: Any) -> list[str]:
    """The argument `classes`."""
    ordered = isinstance(given, list | tuple) or hasattr(given, "tolist")
    names = checks.items(given)
    if not ordered or not all(isinstance(name, str) for name in names):
        raise SettingsError(f"classes must be a list of names, not {checks.shown(given)}.")
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise SettingsError(f"classes has {name!r} more than once.")
    return [str(name) for name in names]


def numbered(labels: Column, classes: list[str] | None) -> tuple[Integers, list[str]]:
    """The class numbers, and the classes' names. Numbers have none unless `classes` gives them."""
    first = _single(labels.first_present())
    if not isinstance(first, str):
        return _numbers(labels, classes), classes or []
    found = _names(labels)
    if classes is None:
        classes = class_names(labels.categories or sorted(found))
        _check_not_numbers(classes)
        _warn_of_twins(classes)
    numbers = {name: number for number, name in enumerate(classes)}
    if unknown := found - numbers.keys():
        raise SettingsError(f"labels has {min(unknown)!r}, which is not among the classes.")
    chunks = [np.array([numbers[name] for name in chunk]) for _, chunk in _chunks(labels)]
    return np.concatenate(chunks), classes


def _chunks(labels: Column) -> Iterator[tuple[int, list[Any]]]:
    for start, chunk in labels.chunks():
        plain = set(map(type, chunk)) <= {int, float, str}
        yield start, chunk if plain else [_single(value) for value in chunk]


def _single(value: Any) -> Any:
    """A plain value, also from a row of labels of shape [N, 1]."""
    if isinstance(value, bytes):
        return value
    items = checks.items(value)
    if len(items) != 1:
        return value
    return items[0].tolist() if hasattr(items[0], "tolist") else items[0]


def _names(labels: Column) -> set[str]:
    found: set[str] = set()
    for start, chunk in _chunks(labels):
        if set(map(type, chunk)) != {str} or any(map(is_missing, set(chunk))):
            for position, value in enumerate(chunk, start):
                if is_missing(value):
                    raise labels.missing(position)
                if not isinstance(value, str):
                    raise _refusal(value, position, _ALL_OR_NONE)
        found.update(chunk)
    return found


def _check_not_numbers(classes: list[str]) -> None:
    """The csv module gives numbers as text, and so does pandas if one cell is not a number."""
    words = [name for name in classes if not _NUMERAL.fullmatch(name)]
    if 2 * len(words) >= len(classes):
        return
    beside = f", beside {words[0]!r}" if words else ""
    for number, name in enumerate(classes):
        if _NUMERAL.fullmatch(name) and name.strip() != str(number):
            raise SettingsError(
                f"labels has numbers as text{beside}, and as a name {name!r} would be class "
                f"{number}. Convert them to numbers, or pass classes=sorted(set(labels)) for names."
            )


def _warn_of_twins(classes: list[str]) -> None:
    seen: dict[str, str] = {}
    for name in classes:
        twin = seen.setdefault(
            "".join(unicodedata.normalize("NFKC", name).casefold().split()), name
        )
        if twin != name:
            log.warning(
                "The labels %r and %r differ only in case, spaces or encoding, and are two "
                "classes. If that is right, list the names in classes=.",
                twin,
                name,
            )
            return


def _numbers(labels: Column, classes: list[str] | None) -> Integers:
    numbers = np.empty(len(labels), np.int64)
    for start, chunk in _chunks(labels):
        if not _all_whole(chunk):
            chunk = [_whole(labels, value, start + i) for i, value in enumerate(chunk)]
        numbers[start : start + len(chunk)] = chunk
    if classes:
        outside = numbers[((numbers < 0) | (numbers >= len(classes))) & (numbers != NO_LABEL)]
        if len(outside):
            raise SettingsError(
                f"labels has {outside[0]}, but the classes are numbered 0 to {len(classes) - 1}."
            )
    return numbers


def _all_whole(chunk: list[Any]) -> bool:
    """A quick look at the usual cases. If it fails, each value is examined."""
    kinds = set(map(type, chunk))
    whole = kinds == {int} or (kinds == {float} and all(map(float.is_integer, chunk)))
    return whole and max(map(abs, chunk)) < 2**63


def _whole(labels: Column, value: Any, position: int) -> int:
    """Whole floats count, since one empty cell makes floats of a pandas column."""
    if is_missing(value):
        raise labels.missing(position, f", or give them {NO_LABEL}, which means no label")
    if isinstance(value, str):
        raise _refusal(value, position, _ALL_OR_NONE)
    if not checks.is_finite(value) or value != int(value) or abs(value) >= 2**63:
        raise _refusal(value, position, _AS_COLUMN)
    return int(value)


def _refusal(value: Any, position: int, advice: str) -> SettingsError:
    return SettingsError(
        f"labels must hold one whole number or class name for each sample, but has "
        f"{checks.shown(value)} at position {position:,}. {advice}."
    )
