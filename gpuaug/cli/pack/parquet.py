"""Parquet files with an image column as the input."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from gpuaug.cli.pack.base import Input, Packed
from gpuaug.cli.pack.finding import split_of
from gpuaug.cli.pack.labels import read_labels
from gpuaug.cli.pack.rows import RowPacker
from gpuaug.cli.pack.spool import Spool
from gpuaug.cli.pack.table import Table
from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.members import NO_LABEL
from gpuaug.core.native import Integers
from gpuaug.core.progress import progress
from gpuaug.core.skipping import Skipper
from gpuaug.order.base import Numbers

_USUAL_IMAGES = ("image", "img", "jpg")


class ParquetInput(Input):
    """Rows are numbered through all files."""

    def __init__(self, paths: Sequence[Path], image: str | None, label: str) -> None:
        self._tables = [Table(path) for path in paths]
        first = self._tables[0]
        for table in self._tables:
            _check_same_columns(first, table)
        image = _image_column(first, image)
        self._labels = read_labels(self._tables, label)
        self._packer = RowPacker(image, first.file_columns, self._labels.column)
        self.classes = self._labels.classes
        self.splits = _splits(self._tables)

    def __str__(self) -> str:
        more = len(self._tables) - 1
        return f"{self._tables[0].path}" + (f" and {more:,} more" if more else "")

    def __len__(self) -> int:
        return len(self._labels.numbers)

    def labels(self) -> Integers:
        return self._labels.numbers

    def shards(
        self, parts: Sequence[Numbers], scratch: Path, skipper: Skipper
    ) -> Iterator[Iterator[Packed]]:
        spool = Spool(scratch, parts)
        for sample in self._samples(skipper):
            spool.add(sample)
        return map(spool.take, range(len(parts)))

    def _samples(self, skipper: Skipper) -> Iterator[Packed]:
        rows = ((table, *row) for table in self._tables for row in enumerate(table.rows()))
        for number, (table, place, row) in enumerate(progress(rows, "Reading", "row", len(self))):
            label = self._labels.numbers.item(number)
            try:
                members = self._packer.members(row, None if label == NO_LABEL else label)
            except Fault as fault:
                skipper.judge([fault.at(str(table.path), f"row {place}")], 1)
                continue
            skipper.judge([], 1)
            yield Packed(number, members)


def _check_same_columns(first: Table, table: Table) -> None:
    if len(set(table.columns)) < len(table.columns):
        raise SettingsError(f"{table.path} has two columns of one name. Rename one.")
    differing = set(first.columns) ^ set(table.columns)
    differing |= set(first.file_columns) ^ set(table.file_columns)
    if differing:
        raise SettingsError(
            f"{first.path} and {table.path} differ in the column {min(differing)!r}. Pack them "
            "separately."
        )


def _image_column(table: Table, wanted: str | None) -> str:
    found = table.file_columns
    if not found:
        raise SettingsError(
            f"{table.path} has no column of images' bytes, only {', '.join(table.columns)}. For a "
            "column of paths, use gpuaug.Files(paths, labels)."
        )
    if wanted is None:
        likely = [name for name in found if name in _USUAL_IMAGES] or found
        wanted = likely[0] if len(likely) == 1 else None
    if wanted is None or wanted not in found:
        raise SettingsError(
            f"{table.path} has files in {', '.join(found)}. Choose one with --image COLUMN."
        )
    return wanted


def _splits(tables: Sequence[Table]) -> dict[str, Numbers]:
    """Empty unless the files' names tell of several."""
    tables = [table for table in tables if table.count]
    names = [split_of(table.path) for table in tables]
    if len(set(names)) < 2:
        return {}
    if "" in names:
        raise SettingsError(
            f"{tables[names.index('')].path} is not named for a split, as other files are for "
            f"{max(names)}. Rename it, or pack it separately."
        )
    distinct = list(dict.fromkeys(names))
    owners = np.repeat([distinct.index(name) for name in names], [table.count for table in tables])
    return {name: np.flatnonzero(owners == i) for i, name in enumerate(distinct)}
