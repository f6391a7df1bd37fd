"""Reads Hugging Face's metadata.jsonl, metadata.csv or metadata.parquet: a row for each image."""

import base64
import csv
import datetime
import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.values.record import PICTURE_EXTENSIONS, kind
from gpuaug.sources.folders.columns import is_missing
from gpuaug.sources.storage import urls

TABLE_NAMES = frozenset(("metadata.jsonl", "metadata.csv", "metadata.parquet"))

_UTF_8 = "utf-8-sig"  # With or without a byte order mark.
_FILE_NAME = "file_name"
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,18})(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?")  # Not "007".
_OUTSIDE = re.compile(r"/|\.\.(/|$)|[A-Za-z]:/")  # How a normalised path begins that leaves.
_TEXT_COLUMNS = ("txt", "text", "caption")  # As members of these names, they are never numbers.

_Rows = Iterator[tuple[str, dict[str, Any]]]  # Each with its place, as "line 3".


class NoFileNames(SettingsError):
    """A table is named like Hugging Face's, but is of another kind."""


class Metadata:
    """One table. Its columns' names are in lower case, as those of a shard's members are."""

    def __init__(self, path: Path) -> None:
        self.path = path
        rows = list(_rows(path))
        columns = list(dict.fromkeys(name for _, row in rows for name in row))
        if path.suffix.lower() == ".csv":
            _convert_numbers([row for _, row in rows], columns)
        image, *further = _file_columns(path, columns) if rows else [_FILE_NAME]
        # The members in other files, each with its column.
        self.files = {
            re.sub(r"[^\w-]", "_", name.removesuffix("_file_name")): name for name in further
        }
        # Hugging Face puts the image in the place of a column "image".
        self.values = [name for name in columns if name not in (image, "image", *further)]
        self._check_names()

        # By the image's path from the table's folder. As text, a row is small and cannot change.
        self._rows: dict[str, str] = {}
        for place, row in rows:
            name = self._file_name(place, image, row.get(image))
            if name in self._rows:
                raise SettingsError(
                    f"{path}, {place}: {name!r} has a row already. Keep one, or for a sample of "
                    "each row, use gpuaug.Files(paths, columns=...)."
                )
            files = {
                member: self._file_name(place, column, row[column])
                for member, column in self.files.items()
                if not is_missing(row.get(column))
            }
            self._rows[name] = _ENCODER.encode([list(map(row.get, self.values)), files])

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def row(self, name: str) -> tuple[dict[str, Any], dict[str, str]]:
        """An image's values, and the paths of its other files from the table's folder."""
        values, files = json.loads(self._rows[name])
        return dict(zip(self.values, values, strict=True)), files

    def _check_names(self) -> None:
        for name in *self.values, *self.files:
            if kind(name) == "cls" or kind(name) in PICTURE_EXTENSIONS:
                raise SettingsError(
                    f"{self.path}: its column {name!r} would be taken for the image or the label. "
                    "Rename it."
                )

    def _file_name(self, place: str, column: str, value: Any) -> str:
        if not isinstance(value, str) or is_missing(value) or "\0" in value:
            raise SettingsError(
                f"{self.path}, {place}: {column} is {checks.shown(value)}. Name a file there."
            )
        name = posixpath.normpath(value.strip().replace("\\", "/"))
        if "://" in value or _OUTSIDE.match(name):
            raise SettingsError(
                f"{self.path}, {place}: {column} is {urls.shown(value)!r}, which is no path within "
                "the table's folder. Make it one, or use gpuaug.Files(paths, columns=...)."
            )
        return name


def has_labels(path: Path) -> bool:
    """Whether a table's first row names a file and has a label. The rest is not read."""
    try:
        _, row = next(_rows(path), ("", {}))
        return "label" in row and bool(_file_columns(path, list(row)))
    except SettingsError:  # It is reported when a column is asked for.
        return False


def as_text(value: Any) -> str:
    """A value that JSON has no form for, as text."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return str(value)


_ENCODER = json.JSONEncoder(default=as_text, ensure_ascii=False, separators=(",", ":"))


def _file_columns(path: Path, columns: list[str]) -> list[str]:
    """The columns that name files, beginning with the image's."""
    found = [name for name in columns if name == _FILE_NAME or name.endswith("_file_name")]
    if not found:
        raise NoFileNames(
            f"{path} has no column {_FILE_NAME}, only {checks.shown(columns)}. Give that name to "
            "the column with one image's path, and let the table begin with the names."
        )
    return sorted(found, key=lambda name: (name != _FILE_NAME, name != "image_file_name"))


def _rows(path: Path) -> _Rows:
    read = {".csv": _csv_rows, ".jsonl": _json_rows, ".parquet": _parquet_rows}[path.suffix.lower()]
    try:
        if not path.is_file():  # Opening a pipe would wait.
            raise SettingsError(f"{path} is no regular file. Restore or remove it.")
        yield from read(path)
    except OSError as error:
        raise SettingsError(f"{path} cannot be read ({error.strerror}).") from error
    except UnicodeError as error:
        raise SettingsError(f"{path} is not in UTF-8 ({error}). Save it as UTF-8.") from error


def _names(path: Path, columns: list[str]) -> list[str]:
    names = [name.strip().lower() for name in columns]
    for name, count in Counter(names).items():
        if name and count > 1:
            raise SettingsError(f"{path} has {count} columns named {name!r}. Rename one.")
    return names


def _csv_rows(path: Path) -> _Rows:
    with path.open(encoding=_UTF_8, newline="") as file:
        header = next((line for line in file if line.strip()), "")
        try:
            dialect = csv.Sniffer().sniff(header, ",;\t|")
        except csv.Error:  # It has one column.
            dialect = csv.excel
        file.seek(0)
        reader = csv.reader(file, dialect, quotechar='"', doublequote=True, strict=True)
        try:
            rows = (cells for cells in reader if "".join(cells).strip())
            names = _names(path, next(rows, []))
            if names:
                _file_columns(path, names)
            # A first column without a name is pandas' index. Any other must be empty.
            spare = [place for place, name in enumerate(names) if place and not name]
            for cells in rows:
                cells += [""] * (len(names) - len(cells))
                if any(cells[len(names) :]) or any(cells[place] for place in spare):
                    raise csv.Error("it has a cell in a column without a name")
                row = {name: cell for name, cell in zip(names, cells, strict=False) if name}
                yield f"line {reader.line_num}", row
        except csv.Error as error:
            raise SettingsError(
                f"{path}, line {reader.line_num}: {error}. Put text that has a "
                f"{dialect.delimiter!r} or a quote within quotes, and double its own quotes."
            ) from error


def _convert_numbers(rows: list[dict[str, Any]], columns: list[str]) -> None:
    """Convert each column that has only numbers and empty cells, which become None."""
    for name in columns:
        cells = [row[name].strip() for row in rows]
        is_numbers = any(cells) and all(map(_NUMBER.fullmatch, filter(None, cells)))
        if is_numbers and name not in _TEXT_COLUMNS:
            for row, cell in zip(rows, cells, strict=True):
                row[name] = json.loads(cell) if cell else None


def _json_rows(path: Path) -> _Rows:
    keys: list[str] = []
    names: list[str] = []
    with path.open(encoding=_UTF_8) as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                row = json.loads(line)
                if not isinstance(row, dict):
                    raise ValueError(f"it is {checks.shown(row)}")
            except (ValueError, RecursionError) as error:
                raise SettingsError(
                    f"{path}, line {number} is no JSON object ({getattr(error, 'msg', error)}). "
                    'Give each image one line, as {"file_name": "1.jpg", "text": "a cat"}.'
                ) from error
            if list(row) != keys:
                keys = list(row)
                names = _names(path, keys)
            yield (
                f"line {number}",
                row if names == keys else dict(zip(names, row.values(), strict=True)),
            )


def _parquet_rows(path: Path) -> _Rows:
    try:
        import pyarrow.parquet
    except ModuleNotFoundError as error:
        raise SettingsError(f"{path} needs pyarrow. Run pip install pyarrow.") from error
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            names = _names(path, file.schema_arrow.names)
            rows = (row for batch in file.iter_batches(1024) for row in batch.to_pylist())
            for number, row in enumerate(rows):
                yield f"row {number}", dict(zip(names, row.values(), strict=True))
    except pyarrow.ArrowException as error:
        raise SettingsError(
            f"{path} cannot be read as parquet ({error}). Fetch it again."
        ) from error
