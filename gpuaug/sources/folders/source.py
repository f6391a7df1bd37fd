"""A tree of image or video files, with a folder for each class, as a source."""

import copy
import hashlib
import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain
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
from gpuaug.sources.folders.labels import (
    CLS_FILES,
    FOLDERS,
    NOWHERE,
    USUAL_COLUMN,
    check_cls_files,
    check_folders_agree,
    has_column,
    read_column,
)
from gpuaug.sources.folders.listing import PICTURES, class_folders, list_tree, visible_folders
from gpuaug.sources.folders.record import FolderRecord, is_delivered
from gpuaug.sources.folders.seeks import path_for
from gpuaug.sources.folders.tree import Tree, only_samples
from gpuaug.sources.storage.settings import local_path

_PICKLE_VERSION = 1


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
        root: A local folder.
        classes: The class names in the order of their numbers. A class may lack its folder. The
            default is the names, sorted. `[]` takes all images of the tree, unlabelled.
        labels: Where the labels are: "folders", "cls" for .cls files, or a table's column. By
            default they are found, a column by the name "label", and refused if two kinds differ.
        members: Pictures that belong to a sample and are none themselves, as "seg.png" for
            001.seg.png. A Dataset that is given the folder itself adds its fields and targets.

    Attributes:
        classes: The class names, in the order of their labels.
        class_to_idx: Each class's label, by its name.
    """

    _videos_first = False  # Which it gives if it has both videos and images.
    _classes_given = False
    _members: tuple[str, ...] = ()
    _labels_given = True  # As in a pickle of an earlier release, which keeps its labels.
    _column_labels: Integers | None = None  # Of all samples, if a table has them.

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        classes: Iterable[str] | None = None,
        labels: str | None = None,
        members: str | Sequence[str] = (),
    ) -> None:
        self._root = local_path("The folder of images", root)
        try:
            os.scandir(self._root).close()
        except OSError as error:
            raise SettingsError(f"{self._root}: {error.strerror}.") from None
        self._members = _member_names(members)
        self._classes_given = classes is not None
        self._labels_given = labels is not None
        names = None if classes is None else class_names(classes)
        # The folders that are listed, and for which `_files` has ends. Empty means all.
        self._folders = class_folders(self._root) if names is None else names
        # Where the labels are: FOLDERS, CLS_FILES, NOWHERE or a column.
        self._labels = self._find_labels() if labels is None else self._checked_labels(labels)
        if self._labels in (FOLDERS, NOWHERE):
            self._take_classes_from_folders()
        else:
            self._take_classes_from_members(names)
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}

    def _find_labels(self) -> str:
        if not self._classes_given:
            present = self._folders
            are_classes = len(present) > 1
        elif self._folders:
            present = visible_folders(self._root)
            are_classes = not set(present).isdisjoint(self._folders)
        else:
            return NOWHERE
        if not are_classes and has_column(self._root, present, USUAL_COLUMN):
            return USUAL_COLUMN
        return FOLDERS if self._folders else CLS_FILES

    def _checked_labels(self, labels: object) -> str:
        if not isinstance(labels, str) or not labels.strip():
            raise SettingsError(
                f'labels must be "folders", "cls" or a column\'s name, not {checks.shown(labels)}. '
                "For a list of labels, use gpuaug.Files(paths, labels)."
            )
        if self._classes_given and not self._folders:
            raise SettingsError("classes=[] means no labels. Leave out either that or labels=.")
        if labels.lower() == FOLDERS and not self._folders:
            raise SettingsError(f'{self._root} has no class folders. Leave out labels="folders".')
        return labels.strip().lower()

    def _take_classes_from_folders(self) -> None:
        self.classes = self._folders
        if self._classes_given:
            tree_checks.check_given_classes(self._root, set(self.classes))
        else:
            tree_checks.check_found_classes(self._root, self.classes)

    def _take_classes_from_members(self, given: list[str] | None) -> None:
        tree_checks.check_given_classes(self._root, [])
        if given:  # They name no folders.
            self._folders = class_folders(self._root)
        self.classes = given or []
        self._take_column()
        if self.classes and not given:
            classes_of = partial(_training_classes, column=self._labels)
            tree_checks.check_numbered_alike(self._root, self.classes, classes_of)

    def _take_column(self) -> None:
        """Read the labels and the classes' names, if a table has them."""
        if self._labels not in (FOLDERS, CLS_FILES, NOWHERE):
            found = read_column(self._tree, self._labels, self.classes or None)
            self._column_labels, self.classes = found

    def __getstate__(self) -> dict[str, Any]:
        """Only plain values and arrays, so that a pickle outlives the internals."""
        state = {name: value for name, value in vars(self).items() if name != "_tree"}
        return state | {"version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Earlier releases knew only the folders' labels."""
        self._labels = FOLDERS if state["classes"] else NOWHERE
        self._folders = state["classes"]
        vars(self).update(state)
        if (version := vars(self).pop("version", 0)) > _PICKLE_VERSION:
            raise Error(f"This ImageFolder was pickled in format {version}. Update gpuaug.")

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
        """Those of all samples."""
        names = [*self._tree.same_stem.names, *self._tree.tables.names]
        own = (name for name in names if is_delivered(name, self._labels))
        return chain(super().member_names(), own)

    def _find_members(self, *, plain: bool) -> None:
        if len(self):
            (self._plain_record if plain else self._record)(0, self._limit)

    def _record(self, number: int, limit: int) -> FileRecord:
        # Class folders that nobody named as the labels agree with the usual column.
        agree = self._labels == FOLDERS and not self._labels_given
        column = USUAL_COLUMN if agree else self._labels
        return FolderRecord(self._tree, number, self._label_of(number), self._labels, column, limit)

    def _plain_record(self, number: int, limit: int) -> FileRecord:
        if self._labels == CLS_FILES and self._tree.may_hold_labels:
            return self._record(number, limit)
        keys, _ = self._files
        return FileRecord(str(self), self._root, keys[number], self._label_of(number), limit)

    def _keys_of(self, numbers: list[int]) -> list[str]:
        keys, _ = self._files
        return [keys[number] for number in numbers]

    def _label_of(self, number: int) -> int | None:
        if self._labels == FOLDERS:
            _, ends = self._files
            return bisect_right(ends, number)
        label = NO_LABEL if self._column_labels is None else self._column_labels.item(number)
        return None if label == NO_LABEL else label

    def _labels_of(self, numbers: Integers) -> Integers | None:
        if self._labels == FOLDERS:
            return self._class_ends.searchsorted(numbers, "right")
        return None if self._column_labels is None else self._column_labels[numbers]

    @property
    def _has_plain_labels(self) -> bool:
        if self._labels == CLS_FILES:
            return not self._tree.has_cls_files
        return self._column_labels is None or NO_LABEL not in self._column_labels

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
        return self._with_other_samples(videos_first=True, members=self._members)

    def _taking(self, members: Sequence[str]) -> "ImageFolder":
        asked = (choice.strip(". ").lower() for name in members for choice in name.split(";"))
        added = [name for name in asked if name not in self._members]
        has_pictures = any(kind(name) in PICTURES for name in added)
        if has_pictures or (added and not self._members and self._tree.further_files):
            return self._with_other_samples(self._videos_first, (*self._members, *added))
        return self

    def _with_other_samples(self, videos_first: bool, members: tuple[str, ...]) -> "ImageFolder":
        """A copy that lists the tree anew."""
        other = copy.copy(self)
        other._videos_first = videos_first
        other._members = members
        vars(other).pop("_files", None)
        vars(other).pop("_class_ends", None)
        other._take_column()
        return other

    @cached_property
    def _tree(self) -> Tree:
        listing = list_tree(self._root, self._folders, self._videos_first)
        if self._members:
            listing = only_samples(self._root, listing, self._members)
        tree_checks.check_listing(
            self._root, listing, labelled=self._labels == FOLDERS, classes_given=self._classes_given
        )
        # A pickle keeps its samples, whatever the tree has gained since.
        keys, ends = vars(self).get("_files") or listing.samples()
        tree = Tree(self._root, keys, ends if self._folders else [], listing, self._members)
        if self._labels == FOLDERS and not self._labels_given:
            check_folders_agree(tree, self.classes)
        if self._labels == CLS_FILES:
            check_cls_files(tree, required=self._labels_given)
        return tree

    @cached_property
    def _files(self) -> tuple[list[str], list[int]]:
        """The keys in torchvision's order, and where each class ends among them. It is pickled."""
        return self._tree.keys, self._tree.ends

    @cached_property
    def _class_ends(self) -> Integers:
        _, ends = self._files
        return np.array(ends)


def _member_names(members: object) -> tuple[str, ...]:
    names = checks.items(members)
    if not all(isinstance(name, str) for name in names):
        raise SettingsError(f'members must be names, as "seg.png", not {checks.shown(members)}.')
    return tuple(name.strip(". ").lower() for name in names)


def _training_classes(root: Path, column: str) -> list[str]:
    """The classes of a training set that the user has not named, which may be unreadable."""
    try:
        labels = column if has_column(root, visible_folders(root), column) else None
        return ImageFolder(root, labels=labels).classes
    except Error:
        return []
