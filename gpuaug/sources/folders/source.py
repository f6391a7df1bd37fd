"""A tree of image or video files, with a folder for each class, as a source."""

import copy
import hashlib
import os
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate, chain
from pathlib import Path

import numpy as np

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import Integers
from gpuaug.core.progress import progress
from gpuaug.core.values.record import VIDEO_EXTENSIONS, kind
from gpuaug.sources.base import Contents
from gpuaug.sources.folders import tree_checks
from gpuaug.sources.folders.base import FileList
from gpuaug.sources.folders.listing import (
    EXTENSIONS,
    Folder,
    class_folders,
    holds_pictures,
    list_folder,
    visible_folders,
    walk,
)
from gpuaug.sources.folders.record import FileRecord, member_name
from gpuaug.sources.folders.seeks import path_for
from gpuaug.sources.folders.split_folders import check_against_training, check_not_splits
from gpuaug.sources.numbering import check_no_twins, class_names
from gpuaug.sources.storage.settings import local_path


class ImageFolder(FileList):
    """A tree of image files with a folder for each class, as the source of a `Dataset`.

        train = gpuaug.ImageFolder("imagenet/train")
        val = gpuaug.ImageFolder("imagenet/val", classes=train.classes)
        data = gpuaug.Dataset(train, 256)

    Classes and samples are numbered as by torchvision's ImageFolder. A sample's key is its file's
    path from `root`. The files are listed when they are first needed.

    A tree of videos is read alike, with `clip=`. torch's `random_split` and `Subset` divide either.

    Args:
        root: A local folder. If none of its folders holds an image, its images have no labels.
        classes: The class names in the order of their numbers. A class may lack its folder. The
            default is the folders' names, sorted. `[]` takes all images of the tree, unlabelled.

    Attributes:
        classes: The class names, in the order of their labels.
        class_to_idx: Each class's label, by its name.
    """

    _videos_first = False  # Which it gives if it has both videos and images.
    _classes_given = False

    def __init__(
        self, root: str | os.PathLike[str], *, classes: Iterable[str] | None = None
    ) -> None:
        self._root = local_path("The folder of images", root)
        try:
            os.scandir(self._root).close()
        except OSError as error:
            raise SettingsError(f"{self._root}: {error.strerror}.") from None
        self._classes_given = classes is not None
        self.classes = class_folders(self._root) if classes is None else class_names(classes)
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}
        if classes is None:
            check_not_splits(self._root)
            check_no_twins(self.classes, str(self))
            check_against_training(self._root, self.classes)
        elif self.classes:
            self._check_all_named()
        else:
            check_not_splits(self._root)

    def _check_all_named(self) -> None:
        for name in visible_folders(self._root):
            if name not in self.class_to_idx and holds_pictures(self._root, name):
                check_not_splits(self._root)
                raise SettingsError(
                    f"{self} has the folder {name!r}, which is not among the classes. Add it to "
                    f"classes=, for all splits alike, or {tree_checks.AS_LIST}."
                )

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

    def _record(self, number: int, limit: int) -> FileRecord:
        keys, ends = self._files
        label = bisect_right(ends, number) if self.classes else None
        return FileRecord(str(self), self._root, keys[number], label, limit)

    def _keys_of(self, numbers: list[int]) -> list[str]:
        keys, _ = self._files
        return [keys[number] for number in numbers]

    def _labels_of(self, numbers: Integers) -> Integers | None:
        return self._class_ends.searchsorted(numbers, "right") if self.classes else None

    def _seek_path(self, cache_dir: Path, digest: str) -> Path:
        return path_for(cache_dir, str(self), digest)

    def _check_only_videos(self) -> None:
        """For a split that is read with `clip=`."""
        keys, _ = self._files
        if keys and member_name(keys[0]) not in VIDEO_EXTENSIONS:
            raise SettingsError(
                f"{self}: it was split by its images, such as {keys[0]!r}, and clip= needs videos. "
                "Move the images out of the folder, and split it again."
            )

    def _preferring_videos(self) -> "ImageFolder":
        """A copy, unless it has listed videos already."""
        keys, _ = vars(self).get("_files", ([], []))
        if keys and member_name(keys[0]) in VIDEO_EXTENSIONS:
            return self
        other = copy.copy(self)
        other._videos_first = True
        vars(other).pop("_files", None)
        vars(other).pop("_class_ends", None)
        return other

    @cached_property
    def _files(self) -> tuple[list[str], list[int]]:
        """The keys in torchvision's order, and where each class ends among them."""
        noun, other = ("videos", "images") if self._videos_first else ("images", "videos")
        top, trees = self._list(noun)
        folders = [top, *chain(*trees)]
        left_out = (kind(key).lower() for folder in folders for key in folder.others)
        if not any(one.files for one in folders) and not EXTENSIONS[other].isdisjoint(left_out):
            noun = other
            top, trees = self._list(noun)
            folders = [top, *chain(*trees)]

        tree_checks.check_one_split(self._root, folders)
        tree_checks.check_no_misnamed_images(self._root, folders)
        keys = [key for folder in folders for key in folder.files]
        if not self.classes:
            return keys, []
        tree_checks.check_none_outside(self._root, top, noun)
        counts = [sum(len(folder.files) for folder in tree) for tree in trees]
        if not self._classes_given:
            tree_checks.check_not_above_classes(self._root, trees, noun)
            for tree, count in zip(trees, counts, strict=True):
                if not count:
                    tree_checks.check_not_other_files(self._root, tree, noun)
        return keys, list(accumulate(counts))

    def _list(self, noun: str) -> tuple[Folder, list[list[Folder]]]:
        """The root, and all folders of each class, or without classes of each folder in it."""
        top = list_folder(self._root, "", EXTENSIONS[noun])
        present = set(top.folders)
        names = progress(self.classes or visible_folders(self._root), "Listing", "class")
        return top, [
            sorted(walk(self._root, name, EXTENSIONS[noun])) if name in present else []
            for name in names
        ]

    @cached_property
    def _class_ends(self) -> Integers:
        _, ends = self._files
        return np.array(ends)
