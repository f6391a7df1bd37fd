"""Parquet files with an image column as the input."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from gpuaug.cli.pack.base import Input, OnBad, Packed
from gpuaug.cli.pack.file_splits import splits_of
from gpuaug.cli.pack.labels import read_labels
from gpuaug.cli.pack.rows import RowPacker
from gpuaug.cli.pack.spool import Spool
from gpuaug.cli.pack.table import Table, coded_column
from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.native.decorators import Integers
from gpuaug.core.progress import progress
from gpuaug.order.base import Numbers
from gpuaug.sources.folders.split_folders import splits_among

_USUAL_IMAGES = ("image", "img", "jpg")
_SPLIT_COLUMN = re.compile(
    r"(.*[_. -])?(splits?|set|subset|partition|fold|usage|phase)", re.IGNORECASE
)
_FOLDER_NAME = re.compile(r"[A-Za-z][\w-]*", re.ASCII)


class ParquetInput(Input):
    """Rows are numbered through all files."""

    def __init__(
        self, paths: Sequence[Path], image: str | None, label: str, classes: list[str] | None
    ) -> None:
        self._tables = [Table(path) for path in paths]
        first = self._tables[0]
        for table in self._tables:
            _check_same_columns(first, table)
        image = _image_column(first, image)
        self._labels = read_labels(self._tables, label, classes)
        self._packer = RowPacker(image, first.file_columns, self._labels.column)
        self.classes = self._labels.classes
        self.splits = _splits_of_files(self._tables) or _splits_of_rows(self._tables)

    def __str__(self) -> str:
        more = len(self._tables) - 1
        return f"{self._tables[0].path}" + (f" and {more:,} more" if more else "")

    def __len__(self) -> int:
        return len(self._labels.numbers)

    def labels(self) -> Integers:
        return self._labels.numbers

    def shards(
        self, parts: Sequence[Numbers], scratch: Path, on_bad: OnBad
    ) -> Iterator[Iterator[Packed]]:
        spool = Spool(scratch, parts)
        for sample in self._samples(on_bad):
            spool.add(sample)
        return map(spool.take, range(len(parts)))

    def _samples(self, on_bad: OnBad) -> Iterator[Packed]:
        rows = ((table, *row) for table in self._tables for row in enumerate(table.rows()))
        for number, (table, place, row) in enumerate(progress(rows, "Reading", "row", len(self))):
            label = self._labels.numbers.item(number) if self._labels.present[number] else None
            try:
                members = self._packer.members(row, label)
            except Fault as fault:
                on_bad(fault.at(str(table.path), f"row {place}"))
                continue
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


def _splits_of_files(tables: Sequence[Table]) -> dict[str, Numbers]:
    """Empty unless the files' names tell of several."""
    tables = [table for table in tables if table.count]
    names = splits_of([table.path for table in tables]) if tables else []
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


def _splits_of_rows(tables: Sequence[Table]) -> dict[str, Numbers]:
    """Empty unless a column such as "split" tells of several."""
    for column in filter(_SPLIT_COLUMN.fullmatch, tables[0].columns):
        if not all(table.is_text(column) for table in tables):
            continue
        names, codes = coded_column(tables, column)
        if not splits_among([name for name in names if name]):
            continue
        for name in names:
            if not (name and _FOLDER_NAME.fullmatch(name)):
                raise SettingsError(
                    f"{tables[0].path}: the column {column!r} has splits, and also {name!r}, which "
                    "cannot name one. Give every row a word there."
                )
        return {name: np.flatnonzero(codes == code) for code, name in enumerate(names)}
    return {}
