"""A tree of image or video files, with a folder for each class, as a source."""

import copy
import hashlib
import os
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import numpy as np

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import Integers
from gpuaug.core.values.record import VIDEO_EXTENSIONS
from gpuaug.sources.base import Contents
from gpuaug.sources.classes import class_names
from gpuaug.sources.folders import tree_checks
from gpuaug.sources.folders.base import FileList, FileRecord, member_name
from gpuaug.sources.folders.listing import (
    class_folders,
    list_tree,
)
from gpuaug.sources.folders.seeks import path_for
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
            tree_checks.check_found_classes(self._root, self.classes)
        else:
            tree_checks.check_given_classes(self._root, self.class_to_idx)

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
        other = copy.copy(self)
        other._videos_first = True
        vars(other).pop("_files", None)
        vars(other).pop("_class_ends", None)
        return other

    @cached_property
    def _files(self) -> tuple[list[str], list[int]]:
        """The keys in torchvision's order, and where each class ends among them."""
        listing = list_tree(self._root, self.classes, self._videos_first)
        tree_checks.check_listing(
            self._root, listing, labelled=bool(self.classes), classes_given=self._classes_given
        )
        keys = [key for folder in listing.folders for key in folder.files]
        counts = [sum(len(folder.files) for folder in tree) for tree in listing.trees]
        return keys, list(accumulate(counts)) if self.classes else []

    @cached_property
    def _class_ends(self) -> Integers:
        _, ends = self._files
        return np.array(ends)
