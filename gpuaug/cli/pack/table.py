"""One parquet file: what its columns hold, and its rows in bounded memory."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpuaug.core.errors import Error
from gpuaug.core.native.decorators import Integers
from gpuaug.samples.labels import single
from gpuaug.sources.folders.columns import is_missing
from gpuaug.sources.numbering import NotAClass

_BATCH_BYTES = 8 << 20
_MAX_BATCH_ROWS = 64  # A dictionary or compression can make rows far larger than they are stored.
_BUFFER_BYTES = 1 << 20  # Without a buffer, pyarrow reads a row group's whole column at once.


class Table:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            self.count: int = file.metadata.num_rows
            self._schema = file.schema_arrow
        self.columns: list[str] = self._schema.names
        self.file_columns = [field.name for field in self._schema if _holds_files(field.type)]

    def class_names(self) -> dict[str, list[str]]:
        """Of each column that Hugging Face's metadata calls a ClassLabel."""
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
    """Bytes, or Hugging Face's pair of bytes and a path."""
    if pa.types.is_struct(kind):
        fields = {field.name: field.type for field in kind}
        return fields.keys() - {"path"} == {"bytes"}
    if pa.types.is_dictionary(kind):
        return _holds_files(kind.value_type)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())
