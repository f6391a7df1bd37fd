"""Reads parquet files: what their columns hold, their labels, and their rows in bounded memory."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import Error, SettingsError
from gpuaug.core.native.decorators import Integers
from gpuaug.samples.label_reader import LIKELY_LABEL
from gpuaug.samples.labels import NO_LABEL, single
from gpuaug.sources.classes import NotAClass, number_classes
from gpuaug.sources.folders.columns import is_missing

_BATCH_BYTES = 8 << 20
_MAX_BATCH_ROWS = 64  # A dictionary or compression can make rows far larger than they are stored.
_BUFFER_BYTES = 1 << 20  # Without a buffer, pyarrow reads a row group's whole column at once.

_USUAL = ("label", "cls")


class Table:
    """One parquet file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            self.count: int = file.metadata.num_rows
            self._schema = file.schema_arrow
        self.columns: list[str] = self._schema.names
        self.file_columns = [field.name for field in self._schema if _holds_files(field.type)]

    def class_names(self) -> dict[str, list[str]]:
        """The names of each column that Hugging Face's metadata calls a ClassLabel."""
        stored = (self._schema.metadata or {}).get(b"huggingface", b"{}")
        try:
            features = json.loads(stored).get("info", {}).get("features") or {}
            return {
                column: list(feature["names"])
                for column, feature in features.items()
                if column in self.columns and "names" in feature and "_type" in feature
            }
        except (ValueError, AttributeError, TypeError) as error:
            raise Error(f"{self.path}: its Hugging Face metadata is damaged ({error}).") from error

    def is_text(self, column: str) -> bool:
        kind = self._schema.field(column).type
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        return kind in (pa.string(), pa.large_string(), pa.string_view())

    def column(self, name: str) -> list[Any]:
        with self._opened() as file:
            values: list[Any] = file.read([name]).column(name).to_pylist()
        return values

    def rows(self) -> Iterator[dict[str, Any]]:
        with self._opened() as file:
            for number in range(file.num_row_groups):
                group = file.metadata.row_group(number)
                fitting = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
                size = min(max(fitting, 1), _MAX_BATCH_ROWS)
                for batch in file.iter_batches(size, [number], use_threads=False):
                    yield from batch.to_pylist()

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with pq.ParquetFile(
                self.path,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            ) as file:
                yield file
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            raise Error(
                f"{self.path} cannot be read as parquet ({str(error).strip().rstrip('.')}). If it "
                "was downloaded, fetch it again, in a clone with git lfs pull."
            ) from error


def coded_column(tables: Sequence[Table], name: str) -> tuple[list[Any], Integers]:
    """A column's distinct values, with None for a missing one, and each row's place among them.

    Only one file's rows are Python objects at a time. A list or a file raises NotAClass.
    """
    places: dict[Any, int] = {}
    codes = []
    for table in tables:
        if name in table.file_columns:
            raise NotAClass("a file's bytes")
        values = [None if is_missing(value) else value for value in map(single, table.column(name))]
        for value in values:
            if isinstance(value, list | dict):
                raise NotAClass(value)
        codes.append(np.array([places.setdefault(one, len(places)) for one in values], np.int64))
    return list(places), np.concatenate(codes)


def _holds_files(kind: Any) -> bool:
    """Whether a type is bytes, or Hugging Face's pair of bytes and a path."""
    if pa.types.is_struct(kind):
        fields = {field.name: field.type for field in kind}
        return fields.keys() - {"path"} == {"bytes"}
    if pa.types.is_dictionary(kind):
        return _holds_files(kind.value_type)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


class Labels(NamedTuple):
    column: str | None
    numbers: Integers  # For each row of all files. NO_LABEL where there is none.
    present: NDArray[np.bool_]  # Whether a row has a label, which may be NO_LABEL itself.
    classes: list[str]


def read_labels(tables: Sequence[Table], wanted: str, classes: list[str] | None) -> Labels:
    """The class number of each row. `wanted` is a column, "auto" or "none"."""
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
    """The column that looks like the class, if any. One of files, such as masks, never does."""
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
    numbers, names = number_classes(present, stored or classes, where=where)
    if stored and classes:  # The names keep their meaning, and get other numbers.
        by_name, names = number_classes(Counter(stored), classes, where=where)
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
