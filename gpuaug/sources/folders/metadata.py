"""Reads Hugging Face's metadata.jsonl, metadata.csv or metadata.parquet: a row for each image."""

import base64
import contextlib
import csv
import datetime
import json
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Generator, Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.values.record import PICTURE_EXTENSIONS, kind
from gpuaug.sources.folders.columns import is_missing
from gpuaug.sources.storage import urls

TABLE_NAMES = frozenset(("metadata.jsonl", "metadata.csv", "metadata.parquet"))

_FILE_NAME = "file_name"
_OUTSIDE = re.compile(r"/|\.\.(/|$)|[A-Za-z]:/")  # How a normalised path begins that leaves.
_FIRST_ROWS = 1000  # That show a table's columns, since a line of JSON may leave some out.

_HEADER = ""  # The place of a row that has only the columns' names.
_Cells = Generator[tuple[str, dict[str, Any]], None, None]  # Each row, with its place.


class Row(NamedTuple):
    """One row. Its columns' names are in lower case, as those of a shard's members are."""

    place: str  # As "line 3".
    image: str  # Its path from the table's folder.
    values: dict[str, Any]  # A CSV's are all text.
    files: dict[str, str]  # The paths of its further files: "mask" for the column mask_file_name.


def columns_of(path: Path) -> list[str]:
    """A table's columns, by its first rows. It raises only if not even one can be read."""
    with contextlib.closing(_cells(path)) as rows:
        _, columns = next(rows, ("", {}))
        if path.suffix.lower() == ".jsonl":
            with contextlib.suppress(SettingsError):
                for _, row in islice(rows, _FIRST_ROWS):
                    columns |= row
    return list(columns)


def file_columns(columns: Collection[str]) -> list[str]:
    """The columns that name files, the image's first. A table without one is of another kind."""
    found = [name for name in columns if name == _FILE_NAME or name.endswith("_file_name")]
    return sorted(found, key=lambda name: (name != _FILE_NAME, name != "image_file_name"))


def lacks_file_names(path: Path, columns: list[str]) -> SettingsError:
    if any(name.endswith("file_names") for name in columns):
        return SettingsError(
            f"{path} lists several images in a row, and a folder's sample is one. Use the Dataset "
            'of datasets.load_dataset("imagefolder") as the source, with image=["images"] and '
            "layout=gpuaug.Patches(...)."
        )
    return SettingsError(
        f"{path} has no column {_FILE_NAME}, only {checks.shown(columns)}. Give that name to the "
        "column with the image's path, and let the table begin with the names."
    )


def read_rows(path: Path) -> Iterator[Row]:
    columns = columns_of(path)
    if columns and not file_columns(columns):
        raise lacks_file_names(path, columns)
    image_column, *_ = file_columns(columns) or [_FILE_NAME]
    for place, cells in _cells(path):
        if place == _HEADER:
            continue
        image = _file_name(path, place, image_column, cells.pop(image_column, None))
        cells.pop("image", None)  # Hugging Face puts the image in its place.
        files = {}
        for column, member in _further_files(path, tuple(cells)):
            if not is_missing(name := cells.pop(column)):
                files[member] = _file_name(path, place, column, name)
        yield Row(place, image, cells, files)


def as_text(value: Any) -> str:
    """A value that JSON has no form for, as text."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return str(value)


@lru_cache(maxsize=64)
def _further_files(path: Path, columns: tuple[str, ...]) -> list[tuple[str, str]]:
    """The columns that name files, each with its member. It checks the names of all members."""
    members = {
        name: re.sub(r"[^\w-]", "_", name.removesuffix("_file_name"))
        for name in file_columns(columns)
    }
    for name in columns:
        if kind(members.get(name, name)) in ("cls", *PICTURE_EXTENSIONS):
            raise SettingsError(
                f"{path}: its column {name!r} would be taken for the image or the label. Rename it."
            )
    return list(members.items())


def _file_name(path: Path, place: str, column: str, value: Any) -> str:
    if not isinstance(value, str) or is_missing(value) or "\0" in value:
        raise SettingsError(
            f"{path}, {place}: {column} is {checks.shown(value)}. Name a file there."
        )
    name = posixpath.normpath(value.strip().replace("\\", "/"))
    if "://" in value or _OUTSIDE.match(name):
        raise SettingsError(
            f"{path}, {place}: {column} is {urls.shown(value)!r}, which is no path within the "
            "table's folder. Make it one, or use gpuaug.Files(paths, columns=...)."
        )
    return name


def _cells(path: Path) -> _Cells:
    read = {".csv": _csv_rows, ".jsonl": _json_rows, ".parquet": _parquet_rows}[path.suffix.lower()]
    try:
        if not path.is_file():  # Opening a pipe would wait.
            raise SettingsError(f"{path} is no regular file. Restore or remove it.")
        yield from read(path)
    except OSError as error:
        raise SettingsError(f"{path} cannot be read ({error.strerror or error}).") from error


def _lines(path: Path) -> Iterator[str]:
    """Each line is checked by itself, so that a header is read whatever follows it."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        for number, line in enumerate(file, 1):
            try:
                line.encode()
            except UnicodeError:
                raise SettingsError(
                    f"{path}, line {number} is not in UTF-8. Save the table as UTF-8."
                ) from None
            yield line


def _names(path: Path, columns: list[str]) -> list[str]:
    names = [name.strip().lower() for name in columns]
    for name, count in Counter(names).items():
        if name and count > 1:
            raise SettingsError(f"{path} has {count} columns named {name!r}. Rename one.")
    return names


def _csv_rows(path: Path) -> _Cells:
    header = next((line for line in _lines(path) if line.strip()), "")
    try:
        dialect = csv.Sniffer().sniff(header, ",;\t|")
    except csv.Error:  # It has one column.
        dialect = csv.excel
    reader = csv.reader(_lines(path), dialect, quotechar='"', doublequote=True, strict=True)
    try:
        rows = (cells for cells in reader if "".join(cells).strip())
        names = _names(path, next(rows, []))
        yield _HEADER, dict.fromkeys(filter(None, names))
        # A first column without a name is pandas' index. Any other must be empty.
        spare = [place for place, name in enumerate(names) if place and not name]
        for cells in rows:
            cells += [""] * (len(names) - len(cells))
            if any(cells[len(names) :]) or any(cells[place] for place in spare):
                raise csv.Error("it has a cell in a column without a name")
            row = dict(zip(names, cells, strict=False))
            row.pop("", None)
            yield f"line {reader.line_num}", row
    except csv.Error as error:
        raise SettingsError(
            f"{path}, line {reader.line_num}: {error}. Put text that has a {dialect.delimiter!r} "
            "or a quote within quotes, and double its own quotes, or save it as metadata.jsonl."
        ) from error


def _json_rows(path: Path) -> _Cells:
    keys: list[str] = []
    names: list[str] = []
    for number, line in enumerate(_lines(path), 1):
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
        if names != keys:
            row = dict(zip(names, row.values(), strict=True))
        yield f"line {number}", row


def _parquet_rows(path: Path) -> _Cells:
    try:
        import pyarrow.parquet
    except ModuleNotFoundError as error:
        raise SettingsError(f"{path} needs pyarrow. Run pip install pyarrow.") from error
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            names = _names(path, file.schema_arrow.names)
            yield _HEADER, dict.fromkeys(names)
            # Through JSON, so that the values are those that packed shards give.
            texts = (json.dumps(b.to_pylist(), default=as_text) for b in file.iter_batches(1024))
            for number, row in enumerate(chain.from_iterable(map(json.loads, texts))):
                yield f"row {number}", dict(zip(names, row.values(), strict=True))
    except pyarrow.ArrowException as error:
        raise SettingsError(
            f"{path} cannot be read as parquet ({error}). Fetch it again."
        ) from error
