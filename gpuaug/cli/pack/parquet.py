"""Parquet files with an image column as the input."""

import json
import pickle
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpuaug.cli.pack.base import Input, OnBad, Packed
from gpuaug.cli.pack.finding import splits_of
from gpuaug.cli.pack.table import Table, coded_column, read_labels
from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.native.decorators import Integers
from gpuaug.core.progress import progress
from gpuaug.core.values.record import kind
from gpuaug.order.base import Numbers
from gpuaug.sources.folders.base import member_name
from gpuaug.sources.folders.metadata import as_text
from gpuaug.sources.folders.tree_checks import splits_among

_USUAL_IMAGES = ("image", "img", "jpg")
_SPLIT_COLUMN = re.compile(
    r"(.*[_. -])?(splits?|set|subset|partition|fold|usage|phase)", re.IGNORECASE
)
_FOLDER_NAME = re.compile(r"[A-Za-z][\w-]*", re.ASCII)

_ABSENT = -1

# By how files begin. A path may be missing or wrong: ImageNet has a PNG that is named .JPEG.
_SIGNATURES = {
    "jpg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG\r\n",
    "webp": rb"RIFF....WEBP",
    "gif": rb"GIF8[79]a",
    "bmp": rb"BM....\0\0\0\0",
    "tiff": rb"II\*\0|MM\0\*",
    "avif": rb"....ftypavi[fs]",
    "mp4": rb"....ftyp(?:iso|mp4)",
    "npy": rb"\x93NUMPY",
}
_FORMAT = re.compile(
    b"|".join(b"(?P<%s>%s)" % (name.encode(), start) for name, start in _SIGNATURES.items()),
    re.DOTALL,
)
_EXTENSION = re.compile(r"[a-z0-9]{1,8}")
_MAX_STEM_BYTES = 70  # With a key and an extension, within the 100 bytes of a name in a tar.


class ParquetInput(Input):
    """The rows of parquet files, numbered through all the files."""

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
        self, groups: Sequence[Numbers], scratch: Path, on_bad: OnBad
    ) -> Iterator[Iterator[Packed]]:
        spool = _Spool(scratch, groups)
        for sample in self._samples(on_bad):
            spool.add(sample)
        return map(spool.take, range(len(groups)))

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
    """The rows of each split, by the files' names. Empty unless those name several splits."""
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
    """The rows of each split, by a column such as "split". Empty unless one names several."""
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


class _Spool:
    """Shuffles samples that can only be read in order, through the disk.

    Each is appended to a file for its shard, which is deleted when that shard has been written. So
    the disk holds the data once, and memory holds one sample.
    """

    def __init__(self, folder: Path, groups: Sequence[Numbers]) -> None:
        """`groups` has each shard's samples, and each number from 0 on is in one of them."""
        self._folder = folder
        self._groups = groups
        self._group_of = np.empty(sum(map(len, groups)), np.int64)
        for group, numbers in enumerate(groups):
            self._group_of[numbers] = group
        self._offsets = np.full_like(self._group_of, _ABSENT)

    def add(self, sample: Packed) -> None:
        # There may be more shards than a process can have open files.
        with self._path(self._group_of.item(sample.number)).open("ab") as file:
            self._offsets[sample.number] = file.tell()
            pickle.dump(sample.members, file)

    def take(self, group: int) -> Iterator[Packed]:
        """The group's samples that were added, in the group's order."""
        numbers = self._groups[group]
        added = numbers[self._offsets[numbers] != _ABSENT]
        if not len(added):
            return
        with self._path(group).open("rb") as file:
            for number in added.tolist():
                file.seek(self._offsets.item(number))
                yield Packed(number, pickle.load(file))
        self._path(group).unlink()

    def _path(self, group: int) -> Path:
        return self._folder / str(group)


class RowPacker:
    """Makes a shard's members of a parquet file's row."""

    def __init__(self, image: str, file_columns: Sequence[str], label: str | None) -> None:
        """`file_columns` hold files' bytes, and `image` is one of them."""
        self._image = image
        self._label = label
        self._stems = {column: _stem(column) for column in file_columns if column != image}
        if len(set(self._stems.values())) < len(self._stems):
            raise SettingsError(
                f"The columns {', '.join(self._stems)} would not all have different names as "
                "members of a shard. Rename them."
            )

    def members(self, row: dict[str, Any], label: int | None) -> dict[str, bytes]:
        """The row's members, by extension. This changes `row`."""
        data, path = _file(row.pop(self._image))
        if not data and path:
            raise Fault(
                f"has only a path in the column {self._image!r}",
                "Read such files with gpuaug.Files(paths, labels)",
            )
        if not data:
            raise Fault(f"has no image in the column {self._image!r}")
        members = {member_name(_extension(data, path)): data}
        if label is not None:
            members["cls"] = b"%d" % label
        elif self._label:
            del row[self._label]  # Or a Dataset would advise taking its -1 as the label.
        if path:
            row[f"{self._image}.path" if "path" in row else "path"] = path

        for column, stem in self._stems.items():
            data, path = _file(row.pop(column))
            if data is not None:
                members[f"{stem}.{_extension(data, path)}"] = data
            if path:
                row[f"{column}.path"] = path
        members["json"] = json.dumps(row, default=as_text).encode()
        return members


def _file(cell: Any) -> tuple[bytes | None, str | None]:
    """The bytes and the path, from plain bytes or from Hugging Face's form."""
    return (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)


def _extension(data: bytes, path: str | None) -> str:
    if match := _FORMAT.match(data):
        return str(match.lastgroup)
    named = kind(path).lower() if path and "." in path else ""
    return named if _EXTENSION.fullmatch(named) else "bin"


def _stem(column: str) -> str:
    """A column as a member's name. Readers lower its case, and DALI ends it at a space."""
    plain = re.sub(r"[^\w-]", "_", column.lower())
    return plain.encode()[:_MAX_STEM_BYTES].decode(errors="ignore")
