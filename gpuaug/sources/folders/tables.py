"""Matches the rows of a tree's metadata tables with its images, and numbers their labels."""

import contextlib
import os
import posixpath
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gpuaug.core.errors import SettingsError
from gpuaug.samples.labels import single
from gpuaug.sources.classes import NotAClass, number_classes
from gpuaug.sources.folders.columns import is_missing
from gpuaug.sources.folders.listing import Folder
from gpuaug.sources.folders.metadata import TABLE_NAMES, Metadata, NoFileNames, has_labels


class Tables:
    """The tables in a tree, or if it has none, in the folder above it.

    A folder's images can be read without them, so what is wrong with one is kept in `problem`.
    """

    def __init__(self, root: Path, folders: Sequence[Folder]) -> None:
        self._root = Path(os.path.normpath(root))
        others = (key for folder in folders for key in folder.others)
        own = [key for key in others if key.rpartition("/")[2].lower() in TABLE_NAMES]
        self.paths = [self._root / key for key in sorted(own)] or _tables_in(self._root.parent)
        self.problem: SettingsError | None = None
        # Whether the table with the problem is surely Hugging Face's, and describes this tree.
        self._is_meant = bool(own)
        self.names: set[str] = set()  # Of all members.
        self.pictures: set[str] = set()  # The listed files that are members, and so no samples.
        self._tables: list[Metadata] = []
        self._rows: dict[str, tuple[Metadata, str]] = {}  # By the image's key.
        try:
            self._tables = [Metadata(path) for path in self.paths]
            if self._tables:
                self._is_meant = True
                self._match({key for folder in folders for key in folder.files})
        except SettingsError as error:
            self.problem = error
            self._is_meant &= not isinstance(error, NoFileNames)
            self._tables, self._rows, self.names, self.pictures = [], {}, set(), set()

    def check(self) -> None:
        """Raise the problem, unless its table may be there for another purpose."""
        if self.problem and self._is_meant:
            raise self.problem

    def __contains__(self, key: str) -> bool:
        return key in self._rows

    def of(self, key: str) -> tuple[dict[str, Any], list[tuple[str, str]]]:
        """An image's values, and its members in other files, each with its path."""
        if key not in self._rows:
            return {}, []
        table, name = self._rows[key]
        values, files = table.row(name)
        return values, [(member, f"{table.path.parent}/{path}") for member, path in files.items()]

    def classes(self, given: list[str] | None) -> tuple[dict[Any, int | None], list[str]] | None:
        """As `number_classes`, for the column "label". None if it holds scores, lists or nothing.

        All rows count, so that the splits below one table agree.
        """
        rows = (table.row(name)[0] for table in self._tables for name in table)
        labels = [label for label in map(label_in, rows) if label is not None]
        if not (self._rows and labels) or any(isinstance(label, list | dict) for label in labels):
            return None
        try:
            return number_classes(Counter(labels), given, where=f"{self.paths[0]}: label")
        except NotAClass:
            return None

    def _match(self, keys: set[str]) -> None:
        for table in self._tables:
            folder = os.path.relpath(table.path.parent, self._root)
            lost = []
            for name in table:
                key = self._key(folder, name)
                if key in self._rows:
                    raise SettingsError(
                        f"{self._rows[key][0].path} and {table.path} both have a row for {key!r}. "
                        "Keep one."
                    )
                if key in keys:
                    self._rows[key] = table, name
                    self.names.update(table.values, table.files)
                    if table.files:
                        files = table.row(name)[1].values()
                        self.pictures.update(self._key(folder, path) for path in files)
                elif key:
                    lost.append(name)
            if lost:
                raise SettingsError(
                    f"{table.path} names {lost[0]!r}, which is no image in {self._root} "
                    f"({len(lost):,} in all). Give the path from the table's folder, with its "
                    "extension and letter case, or delete the row."
                )
        self.pictures = (self.pictures & keys) - self._rows.keys()

    def _key(self, folder: str, name: str) -> str:
        """The key of a file that a table in `folder` names, or "" if it is outside the root."""
        if folder == "..":
            first, _, rest = name.partition("/")
            return rest if first == self._root.name else ""
        return name if folder == "." else posixpath.join(folder, name)


def label_in(values: dict[str, Any]) -> Any:
    """A row's label, or None."""
    label = single(values.get("label"))
    return None if is_missing(label) else label


def may_have_labels(root: Path, folders: Iterable[str]) -> bool:
    """Whether a table with a column "label" lies in the root or these folders, or else above."""
    own = [path for name in ("", *folders) for path in _tables_in(root / name)]
    return any(map(has_labels, own or _tables_in(Path(os.path.normpath(root)).parent)))


def _tables_in(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return sorted(Path(entry) for entry in entries if entry.name.lower() in TABLE_NAMES)
    return []
