"""A tree of image or video files, with a folder for each class, as a source."""

import copy
import hashlib
import logging
import os
import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import numpy as np

from gpuaug.core import checks
from gpuaug.core.errors import Error, SettingsError
from gpuaug.core.native.decorators import Integers
from gpuaug.core.values.record import VIDEO_EXTENSIONS, kind
from gpuaug.samples.labels import NO_LABEL
from gpuaug.sources.base import Contents
from gpuaug.sources.classes import class_names
from gpuaug.sources.folders import tree_checks
from gpuaug.sources.folders.base import FileList, FileRecord, member_name
from gpuaug.sources.folders.listing import (
    PICTURES,
    Listing,
    class_folders,
    list_tree,
    visible_folders,
)
from gpuaug.sources.folders.record import FolderRecord
from gpuaug.sources.folders.same_stem import SameStem, yolo_classes
from gpuaug.sources.folders.seeks import path_for
from gpuaug.sources.folders.tables import Tables, label_in, may_have_labels
from gpuaug.sources.storage.settings import local_path

_FOUND_AGAIN = ("_listing", "_same_stem", "_tables")  # After unpickling, if they are needed.
_FINDING = threading.Lock()  # Or each decode thread would read the tables.

log = logging.getLogger("gpuaug")


class ImageFolder(FileList):
    """A tree of image files with a folder for each class, as the source of a `Dataset`.

        train = gpuaug.ImageFolder("imagenet/train")
        val = gpuaug.ImageFolder("imagenet/val", classes=train.classes)
        data = gpuaug.Dataset(train, 256)

    Classes and samples are numbered as by torchvision's ImageFolder. A sample's key is its file's
    path from `root`. The files are listed when they are first needed.

    A sample's other members are the files of its stem, as "txt" for 001.txt beside 001.jpg or in
    YOLO's labels folder, and the columns of Hugging Face's metadata.jsonl, .csv or .parquet.

    A tree of videos is read alike, with `clip=`. torch's `random_split` and `Subset` divide either.

    Args:
        root: A local folder. Without class folders, a table's column "label" gives the labels.
        classes: The class names in the order of their numbers. A class may lack its folder. The
            default is the folders' names, sorted. `[]` takes all images of the tree, unlabelled.
        members: Pictures that belong to a sample and are none themselves, as "seg.png" for
            001.seg.png. A Dataset that is given the folder itself adds its fields and targets.

    Attributes:
        classes: The class names, in the order of their labels.
        class_to_idx: Each class's label, by its name.
    """

    _videos_first = False  # Which it gives if it has both videos and images.
    _classes_given = False
    _members: tuple[str, ...] = ()
    # If the labels are a table's: the number of each, and the root's folders that are no classes.
    _numbers: dict[Any, int | None] | None = None
    _plain_folders: Sequence[str] = ()

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        classes: Iterable[str] | None = None,
        members: str | Sequence[str] = (),
    ) -> None:
        self._root = local_path("The folder of images", root)
        try:
            os.scandir(self._root).close()
        except OSError as error:
            raise SettingsError(f"{self._root}: {error.strerror}.") from None
        if not all(isinstance(name, str) for name in checks.items(members)):
            raise SettingsError(
                f'members must be names, as "seg.png", not {checks.shown(members)}.'
            )
        self._members = tuple(name.lower() for name in checks.items(members))
        self._classes_given = classes is not None
        self.classes = class_folders(self._root) if classes is None else class_names(classes)
        if self._take_table_labels():
            if classes is None:
                tree_checks.check_numbered_alike(self._root, self.classes, _table_classes)
        elif classes is None:
            tree_checks.check_found_classes(self._root, self.classes)
        else:
            tree_checks.check_given_classes(self._root, set(self.classes))
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}

    def _take_table_labels(self) -> bool:
        """Number the classes by a table's column "label", if there is one and no class folders."""
        folders = self.classes
        if self._classes_given:
            if not self.classes or not set(self.classes).isdisjoint(visible_folders(self._root)):
                return False
            folders = class_folders(self._root)
        elif len(folders) > 1:
            return False
        if not may_have_labels(self._root, folders):
            return False
        tree_checks.check_given_classes(self._root, [])
        listing = list_tree(self._root, folders, videos_first=False)
        tables = Tables(self._root, listing.folders)
        try:
            tables.check()
            found = tables.classes(self.classes if self._classes_given else None)
        except SettingsError as error:
            raise SettingsError(f"{error} For no labels, pass classes=[].") from None
        if found is None:
            return False
        self._numbers, self.classes = found
        self._plain_folders = folders
        vars(self).update(_listing=listing, _tables=tables)
        return True

    @property
    def box_classes(self) -> list[str]:
        """The names in YOLO's classes.txt, in the order of their numbers. Empty without one."""
        return yolo_classes(self._root)

    def __getstate__(self) -> dict[str, Any]:
        """Only plain values and arrays, so that a pickle outlives the internals."""
        return {name: value for name, value in vars(self).items() if name not in _FOUND_AGAIN}

    def __str__(self) -> str:
        return str(self._root)

    def __repr__(self) -> str:
        given = f", classes={checks.shown(self.classes)}" if self._classes_given else ""
        return f"{type(self).__name__}({str(self._root)!r}{given})"

    def __len__(self) -> int:
        keys, _ = self._files
        return len(keys)

    def scan(self) -> Contents:
        digest = hashlib.sha256(ascii(self._files).encode()).hexdigest()[:16]
        return Contents([len(self)], digest, [])

    def member_names(self) -> Iterator[str]:
        same_stem, tables = self._annotations
        names = same_stem.names | tables.names
        if self._is_labelled:
            names.add("cls")
        elif self._classes_given:
            names = {name for name in names if kind(name) != "cls"}
        return chain(super().member_names(), names)

    def _record(self, number: int, limit: int) -> FileRecord:
        keys, ends = self._files
        key = keys[number]
        same_stem, tables = self._annotations
        values, files = tables.of(key)
        files += same_stem.of(key)
        label = None
        if self._numbers is not None:
            label = self._numbers.get(label_in(values))
        elif self.classes:
            label = bisect_right(ends, number)
        if files and (self._is_labelled or self._classes_given):
            files = [(name, path) for name, path in files if name != "cls"]
        return FolderRecord(str(self), self._root, key, label, limit, values, files, tables)

    def _keys_of(self, numbers: list[int]) -> list[str]:
        keys, _ = self._files
        return [keys[number] for number in numbers]

    def _labels_of(self, numbers: Integers) -> Integers | None:
        if self._numbers is not None:
            return self._table_labels[numbers]
        return self._class_ends.searchsorted(numbers, "right") if self.classes else None

    @property
    def _is_labelled(self) -> bool:
        return bool(self.classes) or self._numbers is not None

    @cached_property
    def _has_plain_labels(self) -> bool:
        if self._numbers is not None:
            return NO_LABEL not in self._table_labels
        return self._is_labelled or "cls" not in map(kind, self._annotations[0].names)

    def _seek_path(self, cache_dir: Path, digest: str) -> Path:
        return path_for(cache_dir, str(self), digest)

    def _check_only_videos(self) -> None:
        """Refuse to read a torch Subset with `clip=` if its indices count images."""
        keys, _ = self._files
        if keys and member_name(keys[0]) not in VIDEO_EXTENSIONS:
            raise SettingsError(
                f"{self}: it was split by its images, such as {keys[0]!r}, and clip= needs videos. "
                "Move the images out of the folder, and split it again."
            )

    def _preferring_videos(self) -> "ImageFolder":
        """The same tree, giving its videos if it has any. It is a copy unless it does already."""
        keys, _ = vars(self).get("_files", ([], []))
        if keys and member_name(keys[0]) in VIDEO_EXTENSIONS:
            return self
        return self._copy(_videos_first=True)

    def _taking(self, members: Sequence[str]) -> "ImageFolder":
        added = [name.lower() for name in members if name.lower() not in self._members]
        if not added or not (
            any(kind(name) in PICTURES for name in added) or self._tables.pictures
        ):
            return self
        return self._copy(
            _members=(*self._members, *added), _listing=self._listing, _tables=self._tables
        )

    def _copy(self, **changes: Any) -> "ImageFolder":
        """A copy that finds its samples anew."""
        other = copy.copy(self)
        for name in "_files", "_class_ends", "_table_labels", "_has_plain_labels":
            vars(other).pop(name, None)
        vars(other).update(changes)
        return other

    @property
    def _class_folders(self) -> Sequence[str]:
        return self.classes if self._numbers is None else self._plain_folders

    @cached_property
    def _listing(self) -> Listing:
        return list_tree(self._root, self._class_folders, self._videos_first)

    @cached_property
    def _files(self) -> tuple[list[str], list[int]]:
        """The keys in torchvision's order, and where each class ends among them."""
        listing = self._listing
        if self._members:
            listing = listing.without(self._same_stem.pictures | self._tables.pictures)
        by_folders = bool(self.classes) and self._numbers is None
        tree_checks.check_listing(
            self._root, listing, labelled=by_folders, classes_given=self._classes_given
        )
        keys = [key for folder in listing.folders for key in folder.files]
        counts = [sum(len(folder.files) for folder in tree) for tree in listing.trees]
        return keys, list(accumulate(counts)) if self._class_folders else []

    @cached_property
    def _class_ends(self) -> Integers:
        _, ends = self._files
        return np.array(ends)

    @cached_property
    def _table_labels(self) -> Integers:
        assert self._numbers is not None
        keys, _ = self._files
        labels = (self._numbers.get(label_in(self._tables.of(key)[0])) for key in keys)
        return np.array([NO_LABEL if label is None else label for label in labels], np.int64)

    @cached_property
    def _same_stem(self) -> SameStem:
        return SameStem(self._root, self._listing.folders, self._members)

    @cached_property
    def _tables(self) -> Tables:
        tables = Tables(self._root, self._listing.folders)
        if tables.problem:
            log.warning("A table is left out: %s", tables.problem)
        return tables

    @property
    def _annotations(self) -> tuple[SameStem, Tables]:
        with _FINDING:
            return self._same_stem, self._tables


def _table_classes(root: Path) -> list[str]:
    """The classes of a training set that the user has not named, which may be unreadable."""
    try:
        return ImageFolder(root).classes
    except Error:
        return []
