"""Finds the column of parquet files that has the class, and numbers the classes."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.cli.pack.table import Table, coded_column
from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import Integers
from gpuaug.samples.label_reader import LIKELY_LABEL
from gpuaug.samples.labels import NO_LABEL
from gpuaug.sources.numbering import NotAClass, numbering

_USUAL = ("label", "cls")


class Labels(NamedTuple):
    column: str | None
    numbers: Integers  # For each row of all files. NO_LABEL where there is none.
    present: NDArray[np.bool_]  # Whether a row has a label, which may be NO_LABEL itself.
    classes: list[str]


def read_labels(tables: Sequence[Table], wanted: str, classes: list[str] | None) -> Labels:
    """`wanted` is a column, "auto" or "none"."""
    first = tables[0]
    column = _likely_column(first) if wanted == "auto" else None if wanted == "none" else wanted
    if column is None:
        count = sum(table.count for table in tables)
        return Labels(None, np.full(count, NO_LABEL), np.zeros(count, np.bool_), classes or [])
    if column not in first.columns:
        raise SettingsError(
            f"{first.path} has no column {column!r}, only {', '.join(first.columns)}."
        )
    where = f"{first.path}: the column {column!r}"
    try:
        return _read(tables, column, classes, where)
    except NotAClass as error:
        raise SettingsError(
            f"{where} holds values such as {checks.shown(error.label)}, and not a class for each "
            "row. Pass --label none to keep it as any other column, or choose with --label COLUMN."
        ) from None


def _likely_column(table: Table) -> str | None:
    """None if none looks like the class. A column of files, such as masks, never does."""
    columns = [name for name in table.columns if name not in table.file_columns]
    found = [name for name in _USUAL if name in columns] or list(table.class_names())
    if len(found) == 1:
        return found[0]
    if likely := found or list(filter(LIKELY_LABEL.fullmatch, columns)):
        raise SettingsError(
            f"{table.path} may have its class in {' or '.join(likely)}. Pass --label {likely[0]} "
            "or another column, or --label none."
        )
    return None


def _read(tables: Sequence[Table], column: str, classes: list[str] | None, where: str) -> Labels:
    stored = _stored_classes(tables, column)
    values, codes = coded_column(tables, column)
    counts = zip(values, np.bincount(codes).tolist(), strict=True)
    present = {value: count for value, count in counts if value is not None}
    numbers: dict[Any, int | None]
    numbers, names = numbering(present, stored or classes, where=where)
    if stored and classes:  # The names keep their meaning, and get other numbers.
        by_name, names = numbering(Counter(stored), classes, where=where)
        renumbered = {number: by_name[name] for number, name in enumerate(stored)}
        numbers = {value: renumbered.get(n, n) for value, n in numbers.items() if n is not None}
    found = [numbers.get(value) for value in values]
    labels = np.array([NO_LABEL if number is None else number for number in found], np.int64)
    labelled = np.array([number is not None for number in found], np.bool_)
    return Labels(column, labels[codes], labelled[codes], names)


def _stored_classes(tables: Sequence[Table], column: str) -> list[str]:
    classes = tables[0].class_names().get(column, [])
    for table in tables:
        if table.class_names().get(column, []) != classes:
            raise SettingsError(
                f"{tables[0].path} and {table.path} name the classes of {column!r} differently. "
                "Pack them separately, with the same --classes."
            )
    return classes
