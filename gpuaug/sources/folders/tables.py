"""Finds a tree's metadata tables, and matches their rows with its samples."""

import contextlib
import json
import marshal
import os
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from gpuaug.core.errors import SettingsError, log
from gpuaug.sources.folders.metadata import (
    TABLE_NAMES,
    Row,
    columns_of,
    file_columns,
    lacks_file_names,
    read_rows,
)

TEXTS = frozenset(("txt", "text", "caption"))  # Members of these names are never numbers.

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,18})(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?")  # Not "007".
_NO_ROW = -1


def tables_among(root: Path, others: Iterable[str]) -> list[Path]:
    """The tables among these files of a tree, or if there are none, those just above it."""
    own = [key for key in others if key.rpartition("/")[2].lower() in TABLE_NAMES]
    root = Path(os.path.normpath(root))
    return [root / key for key in sorted(own)] or _tables_in(root.parent)


def tables_near(root: Path, folders: Iterable[str]) -> list[Path]:
    """As `tables_among`, without listing deeper than these folders."""
    own = (path for name in ("", *folders) for path in _tables_in(root / name))
    return tables_among(root, (path.relative_to(root).as_posix() for path in own))


def _tables_in(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return sorted(Path(entry) for entry in entries if entry.name.lower() in TABLE_NAMES)
    return []


def keyed_rows(root: Path, path: Path) -> Iterator[tuple[str, Row]]:
    """A table's rows with their images' keys, which are empty for images outside the root.

    The paths of the further files start from the root, too.
    """
    root = Path(os.path.normpath(root))
    folder = os.path.relpath(path.parent, root)
    start = "" if folder == "." else f"{folder}/"
    back_in = f"../{root.name}/"
    for row in read_rows(path):
        for member, name in row.files.items():
            name = (start + name).removeprefix(back_in)
            row.files[member] = str(root.parent / name[3:]) if name.startswith("../") else name
        key = (start + row.image).removeprefix(back_in)
        yield "" if key.startswith("../") else key, row


def numbered_rows(
    root: Path, paths: Sequence[Path], keys: Sequence[str]
) -> Iterator[tuple[Path, int | None, Row]]:
    """The tables' rows with their samples' numbers, which are None for images outside the root."""
    unseen = {key: number for number, key in enumerate(keys)} if paths else {}
    for path in paths:
        for key, row in keyed_rows(root, path):
            number = unseen.pop(key, None)
            if number is None and key:
                raise _unmatched(f"{path}, {row.place}", row.image, is_sample=key in keys)
            yield path, number, row


def _unmatched(where: str, name: str, *, is_sample: bool) -> SettingsError:
    if is_sample:
        return SettingsError(
            f"{where}: {name!r} has a row already, here or in another table. Keep one, or for a "
            "sample of each row, use gpuaug.Files(paths, columns=...)."
        )
    return SettingsError(
        f"{where} names {name!r}, which is no image of the tree. Give the path from the table's "
        "folder, with its extension and letter case, or delete the row."
    )


def further_files(root: Path, paths: Sequence[Path]) -> dict[str, str]:
    """The keys of the files that rows name beside their own images, each with its member."""
    images: set[str] = set()
    further: dict[str, str] = {}
    with contextlib.suppress(SettingsError):  # `Tables` reports it.
        for path in paths:
            if len(file_columns(columns_of(path))) > 1:
                for key, row in keyed_rows(root, path):
                    images.add(key)
                    further |= {name: member for member, name in row.files.items()}
    return {key: member for key, member in further.items() if key not in images}


class Tables:
    """The samples' rows. Since the images can be read without them, a fault is only kept."""

    def __init__(self, root: Path, paths: Sequence[Path], keys: Sequence[str]) -> None:
        self.names: dict[str, Path] = {}  # Each member, with a table that has it.
        self.fault: SettingsError | None = None  # With one, no sample has a row.
        self.foreign: SettingsError | None = None  # Why a table of another kind is left out.
        # For each table, its columns, and whether they hold numbers that were stored as text.
        self._columns: list[dict[str, bool]] = []
        # All rows in one buffer, since an object for each would take several times the memory.
        self._rows = bytearray()
        self._starts = array("q", [_NO_ROW]) * len(keys)
        try:
            self._read(root, [path for path in paths if self._names_files(path)], keys)
        except SettingsError as error:
            self.fault = error
        if problem := self.fault or self.foreign:
            log.warning("A table is left out: %s", problem)

    def __contains__(self, number: int) -> bool:
        return self.fault is None and self._starts[number] != _NO_ROW

    def of(self, number: int) -> tuple[dict[str, Any], dict[str, str]]:
        """A sample's values, and the paths of its further files."""
        if number not in self:
            return {}, {}
        table, cells, files = marshal.loads(memoryview(self._rows)[self._starts[number] :])
        values = {
            name: json.loads(cells[name].strip() or "null") if is_number else cells.get(name)
            for name, is_number in self._columns[table].items()
        }
        return values, files

    def _names_files(self, path: Path) -> bool:
        columns = columns_of(path)
        if columns and not file_columns(columns):
            self.foreign = lacks_file_names(path, columns)
            return False
        return True

    def _read(self, root: Path, paths: list[Path], keys: Sequence[str]) -> None:
        for path, rows in groupby(numbered_rows(root, paths, keys), itemgetter(0)):
            columns = _Columns(path)
            for _, number, row in rows:
                columns.note(row)
                if number is not None:
                    self._starts[number] = len(self._rows)
                    self._rows += marshal.dumps((len(self._columns), row.values, row.files))
            self._columns.append({name: name in columns.numbers for name in columns.values})
            self.names |= dict.fromkeys((*columns.values, *columns.files), path)


class _Columns:
    """What the rows of one table show about its columns."""

    def __init__(self, path: Path) -> None:
        self.values: dict[str, Any] = {}  # Only the names count, in their order.
        self.files: dict[str, str] = {}
        self.numbers: set[str] = set()  # A CSV's that have numbers, and otherwise empty cells.
        self._texts = set(TEXTS)
        self._is_csv = path.suffix.lower() == ".csv"

    def note(self, row: Row) -> None:
        self.values |= row.values
        self.files |= row.files
        for name in row.values.keys() - self._texts if self._is_csv else ():
            cell = row.values[name].strip()
            if _NUMBER.fullmatch(cell):
                self.numbers.add(name)
            elif cell:
                self._texts.add(name)
                self.numbers.discard(name)
