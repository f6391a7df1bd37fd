"""A list of image or video files, with their labels and other columns, as a source."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gpuaug.core import checks
from gpuaug.core.errors import Error, SettingsError
from gpuaug.core.native.decorators import Integers
from gpuaug.core.values.record import IMAGE_EXTENSIONS, VIDEO_EXTENSIONS, kind
from gpuaug.sources.base import Contents
from gpuaug.sources.classes import class_names
from gpuaug.sources.folders.base import FileList, FileRecord
from gpuaug.sources.folders.columns import Column, Paths, Values, number_labels, value_at
from gpuaug.sources.folders.seeks import path_for
from gpuaug.sources.storage.settings import local_path

_PICKLE_VERSION = 1


class Files(FileList):
    """A list of image files, as from a CSV, as the source of a `Dataset`.

        table = pandas.read_csv("train.csv")
        source = gpuaug.Files(table["path"], table["species"], root="photos")
        data = gpuaug.Dataset(source, 256)

    Lists, arrays and pandas columns are paired by position. A sample's key is its path as given.
    A file that is missing is a bad sample when it is due. Videos are read alike, with `clip=`.

    Args:
        paths: Local paths, as strings or Path objects.
        labels: A whole number or a class name for each file, if they have labels.
        root: The folder that relative paths start from. The default is the current one.
        classes: The class names in the order of their numbers. The default is a categorical
            column's categories, or else the names in `labels`, sorted.
        columns: More values for each file, by the names under which `fields=` gives them. A name
            with an extension, such as "seg.png", takes paths and gives those files' contents.

    Attributes:
        classes: The class names, in the order of their labels. Empty if they have none.
        class_to_idx: Each class's label, by its name.
    """

    def __init__(
        self,
        paths: Iterable[str | os.PathLike[str]],
        labels: Iterable[Any] | None = None,
        *,
        root: str | os.PathLike[str] | None = None,
        classes: Iterable[str] | None = None,
        columns: Mapping[str, Any] | None = None,
    ) -> None:
        self._name = type(self).__name__
        self._root = Path.cwd()
        if root is not None:
            self._root = local_path("root", root)
            self._name = str(self._root)
        listed = Column("paths", paths)
        if not len(listed):
            raise SettingsError("paths is empty.")
        self._paths = self._found(listed)

        names = None if classes is None else class_names(classes)
        self._labels: Integers | None = None
        self.classes = names or []
        if labels is not None:
            column = Column("labels", labels)
            column.check_matches(listed)
            self._labels, self.classes = number_labels(column, names)
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}

        self._values: dict[str, Values] = {}
        self._further: dict[str, Paths] = {}
        for name, column in _named(columns).items():
            column.check_matches(listed)
            if "." in name and isinstance(column.first_present(), str | os.PathLike):
                advice = " If these are not paths, give the column a name without a dot."
                self._further[name] = self._found(column, advice)
            else:
                self._values[name] = column.values()

        self._paths_digest = hashlib.sha256(self._paths.joined).hexdigest()[:16]

    def _found(self, column: Column, more_advice: str = "") -> Paths:
        paths = Paths.of(column)
        if paths.seem_absent(self._root):
            raise SettingsError(
                f"The files of {column.name} are not found, such as "
                f"{checks.shown(str(self._root / paths[0]))}. Pass the folder that they start from "
                "as root=. A path needs its extension, / between folders, and no spaces around it."
                f"{more_advice}"
            )
        return paths

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        labels = "no labels" if self._labels is None else "with labels"
        columns = "".join(f", {name!r}" for name in (*self._values, *self._further))
        return f"<{type(self).__name__}: {len(self):,} files, {labels}{columns}>"

    def __len__(self) -> int:
        return len(self._paths)

    def __getstate__(self) -> dict[str, Any]:
        """Only plain values and arrays, so that a pickle outlives the internals."""
        further = {name: paths.joined for name, paths in self._further.items()}
        plain = {"_paths": self._paths.joined, "_further": further, "_root": str(self._root)}
        return vars(self) | plain | {"version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if (version := vars(self).pop("version")) > _PICKLE_VERSION:
            raise Error(f"This Files was pickled in format {version}. Update gpuaug.")
        self._root = Path(state["_root"])
        self._paths = Paths(state["_paths"])
        self._further = {name: Paths(joined) for name, joined in state["_further"].items()}

    def scan(self) -> Contents:
        """The digest leaves out the root, so that a state still loads after the files move."""
        digest = hashlib.sha256(self._paths_digest.encode())
        if self._labels is not None:
            digest.update(self._labels.astype("<i8", copy=False).data)
        return Contents([len(self)], digest.hexdigest()[:16], [])

    def _record(self, number: int, limit: int) -> FileRecord:
        label = None if self._labels is None else self._labels.item(number)
        values = {name: value_at(column, number) for name, column in self._values.items()}
        paths = {name: column[number] for name, column in self._further.items()}
        return FileRecord(self._name, self._root, self._paths[number], label, limit, values, paths)

    def _keys_of(self, numbers: list[int]) -> list[str]:
        return self._paths.take(numbers)

    def _labels_of(self, numbers: Integers) -> Integers | None:
        return None if self._labels is None else self._labels[numbers]

    def _seek_path(self, cache_dir: Path, digest: str) -> Path:
        """One file for each list of paths, so that training's does not replace validation's."""
        return path_for(cache_dir, str(self._root / self._paths_digest), self._paths_digest)


def _named(columns: Any) -> dict[str, Column]:
    """The argument `columns`, which is a mapping or a pandas table, as columns by name."""
    if columns is None:
        return {}
    if not (isinstance(columns, Mapping) or hasattr(columns, "iterrows")):
        raise SettingsError(
            f'columns must map names to values, as {{"age": ages}}, not {type(columns)}.'
        )
    for name in columns:
        if not isinstance(name, str) or not name:
            raise SettingsError(f"A column's name must be text, not {checks.shown(name)}.")
        if kind(name) == "cls" or name in IMAGE_EXTENSIONS | VIDEO_EXTENSIONS:
            raise SettingsError(
                f"A column named {name!r} would be taken for the image or the label. Give it "
                'another name, as "seg.png" for paths or "age" for values.'
            )
    return {name: Column(f"columns[{name!r}]", columns[name]) for name in columns}
