"""A tree of image or video files, with a folder for each class, as a source."""

import copy
import hashlib
import logging
import os
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import numpy as np

from gpuaug.core.errors import SettingsError
from gpuaug.core.native import Integers
from gpuaug.core.record import IMAGE_EXTENSIONS, VIDEO_EXTENSIONS, kind
from gpuaug.sources.base import Contents
from gpuaug.sources.folders.base import FileList
from gpuaug.sources.folders.listing import Listing
from gpuaug.sources.folders.record import FileRecord, member_name
from gpuaug.sources.folders.seeks import path_for
from gpuaug.sources.shards.grouping import is_litter
from gpuaug.sources.storage.settings import local_path

_VOLUME_FOLDERS = {"lost+found", "$RECYCLE.BIN", "System Volume Information"}
_EXTENSIONS = {"images": IMAGE_EXTENSIONS, "videos": VIDEO_EXTENSIONS}
_SHOWN = 3

log = logging.getLogger("gpuaug")


class ImageFolder(FileList):
    """A tree of image files with a folder for each class, as the source of a `Dataset`.

        source = gpuaug.ImageFolder("imagenet/train")
        data = gpuaug.Dataset(source, 256)

    Classes and samples are numbered as by torchvision's ImageFolder. A sample's key is its file's
    path from `root`. The files are listed when they are first needed.

    A tree of videos is read alike, with `clip=`. torch's `random_split` and `Subset` divide either.

    Args:
        root: A local folder. If it holds no folders, its images have no labels.

    Attributes:
        classes: The class folders' names, in the order of their labels.
        class_to_idx: Each class's label, by its name.
    """

    _videos_first = False  # Which it gives if it has both videos and images.

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self._root = local_path("The folder of images", root)
        try:
            folders = sorted(path.name for path in self._root.iterdir() if path.is_dir())
        except OSError as error:
            raise SettingsError(f"{self._root}: {error.strerror}.") from None
        self.classes = [name for name in folders if not _is_system_folder(name)]
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}
        self._warn(
            "Hidden and system folders, which torchvision would number as classes, are left out",
            [name for name in folders if name not in self.class_to_idx],
        )

    def __str__(self) -> str:
        return str(self._root)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self._root)!r})"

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
        found = Listing(self._root, self.classes, _EXTENSIONS[noun])
        if not found.keys and any(kind(key).lower() in _EXTENSIONS[other] for key in found.ignored):
            noun = other
            found = Listing(self._root, self.classes, _EXTENSIONS[noun])
        self._warn("Links that lead in a circle are left out", found.circles)
        if self.classes:
            self._warn(f"{noun.title()} outside the class folders are left out", found.loose)
            empty = [name for name, n in zip(self.classes, found.counts, strict=True) if not n]
            self._warn(f"Classes without {noun} keep their numbers", empty)
        self._warn(f"Files that are not {noun} are left out", sorted(found.ignored))
        return found.keys, list(accumulate(found.counts))

    @cached_property
    def _class_ends(self) -> Integers:
        _, ends = self._files
        return np.array(ends)

    def _warn(self, what: str, names: Sequence[str]) -> None:
        if names:
            more = f" and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN else ""
            log.warning("%s: %s: %s%s.", self, what, ", ".join(map(repr, names[:_SHOWN])), more)


def _is_system_folder(name: str) -> bool:
    return name.startswith(".") or name in _VOLUME_FOLDERS or is_litter(f"{name}/")
