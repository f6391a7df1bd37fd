"""Takes a tree's labels from its tables, and refuses a tree that has two kinds which disagree."""

import contextlib
import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from gpuaug.core import checks
from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.native.decorators import Integers
from gpuaug.samples.label_reader import LIKELY_LABEL
from gpuaug.samples.labels import NO_LABEL, single, whole_number
from gpuaug.samples.member_decoder import MemberDecoder
from gpuaug.sources.classes import NotAClass, number_classes
from gpuaug.sources.folders.columns import is_missing
from gpuaug.sources.folders.metadata import Row, columns_of, file_columns
from gpuaug.sources.folders.tables import keyed_rows, numbered_rows, tables_near
from gpuaug.sources.folders.tree import Tree
from gpuaug.sources.limit import MAX_MEMBER_BYTES, read_file

# Where the labels are, unless that is the name of a table's column.
FOLDERS = "folders"
CLS_FILES = "cls"
NOWHERE = ""

USUAL_COLUMN = "label"

_Found = tuple[str, str, str, Any]  # A value for labels=, the file, the image's key, and its label.

_OPENED = 64  # The .cls files that are compared with their folders.
_FOR_NONE = "For no labels, pass classes=[]."
_FOR_FOLDERS = 'For the folders\' labels, pass labels="folders", and for none, classes=[].'


def has_column(root: Path, folders: Sequence[str], column: str) -> bool:
    """Whether a table in or above the root, or in these folders, has this column for its images."""
    with _remedy(_FOR_NONE):
        paths = (path for path in tables_near(root, folders) if column in columns_of(path))
        return any(_is_about(root, path) for path in paths)


def _is_about(root: Path, path: Path) -> bool:
    """Whether a table is within the tree, or names one of its images, if only by the bare name."""
    if path.is_relative_to(os.path.normpath(root)):
        return True
    rows = keyed_rows(root, path) if file_columns(columns_of(path)) else ()
    return any(key or ("/" not in row.image and (root / row.image).exists()) for key, row in rows)


def read_column(tree: Tree, column: str, classes: list[str] | None) -> tuple[Integers, list[str]]:
    """The samples' labels, and the classes' names if they have any.

    All rows count for the classes, so that the splits below one table agree.
    """
    with _remedy(_FOR_NONE):
        paths = [path for path in tree.table_paths if column in columns_of(path)]
        if not paths or column == "image" or file_columns([column]):
            raise SettingsError(
                f"{tree.root} has no metadata.jsonl, .csv or .parquet with labels in a column "
                f'{column!r}. Name a column, "folders" or "cls".'
            )
        try:
            labels, counts = _stored_labels(tree, paths, column)
            numbers, classes = _numbered(counts, classes, f"{paths[0]}: {column}")
        except NotAClass as error:
            raise SettingsError(
                f"{paths[0]}: {column} has {checks.shown(error.label)}, which is no class. Scores "
                f'and lists can be taken by fields="{column}".'
            ) from None
    found = (NO_LABEL if number is None else number for number in map(numbers.get, labels))
    return np.fromiter(found, np.int64), classes


def _stored_labels(tree: Tree, paths: list[Path], column: str) -> tuple[list[Any], Counter[Any]]:
    """Each sample's label or None, and how many of all rows have each."""
    labels: list[Any] = [None] * len(tree.keys)
    counts: Counter[Any] = Counter()
    has_rows = False
    for _, number, row in numbered_rows(tree.root, paths, tree.keys):
        label = _label(row, column)
        if isinstance(label, list | dict):
            raise NotAClass(label)
        if label is not None:
            counts[label] += 1
        if number is not None:
            labels[number] = label
            has_rows = True
    if not has_rows:
        raise SettingsError(
            f"{paths[0]} has no row for an image in {tree.root}. Give the paths from the table's "
            "folder, or move the table to its images."
        )
    return labels, counts


def _numbered(
    counts: Counter[Any], classes: list[str] | None, where: str
) -> tuple[dict[Any, int | None], list[str]]:
    """As `number_classes`. A CSV has numbers as text, which are names only if `classes` says so."""
    wholes = {label: whole_number(label) for label in counts}
    if not classes or None in wholes.values() or counts.keys() <= set(classes):
        return number_classes(counts, classes, where=where)
    numbers, _ = number_classes(Counter(wholes.values()), classes, where=where)
    return {label: numbers[whole] for label, whole in wholes.items()}, classes


def check_cls_files(tree: Tree, *, required: bool) -> None:
    """Check a tree whose labels can only be .cls files. A Dataset refuses other likely ones."""
    if required and not tree.has_cls_files:
        raise SettingsError(f'{tree.root}: no image has a .cls file. Leave out labels="cls".')
    if not required and any(map(LIKELY_LABEL.fullmatch, tree.columns)) and tree.tables.fault:
        raise SettingsError(f"{tree.tables.fault} {_FOR_NONE}")


def check_folders_agree(tree: Tree, classes: list[str]) -> None:
    """Refuse class folders if a column "label" or .cls files put an image into another class."""
    numbers = {name: number for number, name in enumerate(classes)}
    with _remedy(_FOR_FOLDERS):
        found = chain(_labels_in_files(tree), _labels_in_tables(tree, numbers))
        for origin, where, key, label in found:
            folder = key.partition("/")[0]
            if (whole := whole_number(label)) is None:
                agrees = str(label).strip().casefold() == folder.casefold()
            else:
                agrees = whole == numbers[folder] or whole == whole_number(folder)
            if not agrees:
                raise SettingsError(
                    f"{where} gives {key!r} the label {checks.shown(label)}, which is neither its "
                    f'folder\'s name nor its number. For those labels, pass labels="{origin}".'
                )


def _labels_in_tables(tree: Tree, folders: Collection[str]) -> Iterator[_Found]:
    """The first of each label in each folder. Other faults of the rows do not matter here."""
    seen = set()
    by_name: dict[str, str] = {}  # The keys by their files' names, or "" for a name that recurs.
    for path in tree.table_paths:
        if USUAL_COLUMN not in (columns := columns_of(path)) or not file_columns(columns):
            continue
        for key, row in keyed_rows(tree.root, path):
            if "/" not in row.image and key.partition("/")[0] not in folders:
                by_name = by_name or _by_name(tree.keys)
                key = by_name.get(row.image, "")
            folder, label = key.partition("/")[0], _label(row, USUAL_COLUMN)
            if folder in folders and label is not None and (folder, str(label)) not in seen:
                seen.add((folder, str(label)))
                yield USUAL_COLUMN, f"{path}, {row.place}", key, label


def _by_name(keys: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for key in keys:
        name = key.rpartition("/")[2]
        found[name] = "" if name in found else key
    return found


def _labels_in_files(tree: Tree) -> Iterator[_Found]:
    """The labels of some .cls files, spread over the tree."""
    if not tree.has_cls_files:
        return
    for number in range(0, len(tree.keys), len(tree.keys) // _OPENED + 1):
        if name := dict(tree.same_stem.of(number)).get("cls"):
            with contextlib.suppress(Fault):  # It is no label.
                label = MemberDecoder().label("cls", read_file(tree.root / name, MAX_MEMBER_BYTES))
                yield CLS_FILES, str(tree.root / name), tree.keys[number], label


def _label(row: Row, column: str) -> Any:
    label = single(row.values.get(column))
    return None if is_missing(label) else label


@contextlib.contextmanager
def _remedy(advice: str) -> Iterator[None]:
    try:
        yield
    except SettingsError as error:
        raise SettingsError(f"{error} {advice}") from error.__cause__
