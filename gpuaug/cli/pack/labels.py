"""Finds the column of parquet files that has the class, and numbers the classes."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuaug.cli.pack.table import Table
from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.members import NO_LABEL
from gpuaug.core.native import Integers
from gpuaug.sources.folders.columns import is_missing

_USUAL = ("label", "cls")
_UNLABELLED = -1  # In a ClassLabel, as in ImageNet's test split.

log = logging.getLogger("gpuaug")


class Labels(NamedTuple):
    column: str | None
    numbers: Integers  # For each row of all files. NO_LABEL where there is none.
    classes: list[str]


class _NoClasses(SettingsError):
    """A column holds something else, such as scores or masks."""


def read_labels(tables: Sequence[Table], wanted: str) -> Labels:
    """`wanted` is a column, "auto" or "none"."""
    first = tables[0]
    if wanted not in ("auto", "none"):
        if wanted not in first.columns:
            raise SettingsError(
                f"{first.path} has no column {wanted!r}, only {', '.join(first.columns)}."
            )
        return _read(tables, wanted)
    if wanted == "auto":
        try:
            return _read(tables, _likely_column(first))
        except _NoClasses as error:
            log.warning("The samples get no class. %s", error)
    return Labels(None, np.full(sum(table.count for table in tables), NO_LABEL), [])


def _likely_column(table: Table) -> str:
    found = [name for name in _USUAL if name in table.columns] or list(table.class_names())
    if len(found) != 1:
        raise _NoClasses(
            f"{table.path} has the columns {', '.join(table.columns)}. Choose one with --label "
            "COLUMN, or pass --label none."
        )
    return found[0]


def _read(tables: Sequence[Table], column: str) -> Labels:
    classes = tables[0].class_names().get(column, [])
    # Each distinct value gets a code, so that only one file's rows are Python objects at a time.
    codes: dict[Any, int] = {}
    coded = []
    for table in tables:
        if not table.is_scalar(column):
            raise _no_classes(table, column, "lists or files")
        if table.class_names().get(column, []) != classes:
            raise SettingsError(
                f"{tables[0].path} and {table.path} name the classes of {column!r} differently. "
                "Pack them separately."
            )
        values = [None if is_missing(value) else value for value in table.column(column)]
        coded.append(np.array([codes.setdefault(value, len(codes)) for value in values], np.int64))
    present = [value for value in codes if value is not None]

    if all(isinstance(value, str) for value in present) and not all(map(_is_whole, present)):
        classes = sorted(present)
        numbers = {name: number for number, name in enumerate(classes)}
    elif all(map(_is_whole, present)):
        numbers = {value: int(value) for value in present if not classes or value != _UNLABELLED}
    else:
        other = next(value for value in present if not _is_whole(value))
        raise _no_classes(tables[0], column, f"values such as {checks.shown(other)}")
    labels = np.array([numbers.get(value, NO_LABEL) for value in codes])[np.concatenate(coded)]
    if unlabelled := np.count_nonzero(labels == NO_LABEL):
        log.warning("%s rows have no class in the column %r.", f"{unlabelled:,}", column)
    return Labels(column, labels, classes)


def _is_whole(value: Any) -> bool:
    if isinstance(value, str):
        return value.removeprefix("-").isdecimal() and len(value) < 19
    return checks.is_finite(value) and value == int(value) and abs(value) < 2**63


def _no_classes(table: Table, column: str, content: str) -> _NoClasses:
    return _NoClasses(
        f"{table.path}: the column {column!r} holds {content}, and not a class for each row. It is "
        "kept as any other column with --label none."
    )
