"""A tree of image files, with a folder for each class, as a source."""

import hashlib
import logging
import os
import stat
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from gpuaug.core.errors import Error, Fault, SettingsError
from gpuaug.core.progress import progress
from gpuaug.core.record import IMAGE_EXTENSIONS, Record, kind
from gpuaug.sources.base import Contents
from gpuaug.sources.limit import Limited, check_size
from gpuaug.sources.shards.grouping import is_litter
from gpuaug.sources.storage.settings import local_path

_VOLUME_FOLDERS = {"lost+found", "$RECYCLE.BIN", "System Volume Information"}
_SHOWN = 3

log = logging.getLogger("gpuaug")


class _Files(NamedTuple):
    keys: list[str]  # In torchvision's order.
    class_ends: list[int]  # Among the keys.


class ImageFolder(Limited):
    """A tree of image files with a folder for each class, as the source of a `Dataset`.

        source = gpuaug.ImageFolder("imagenet/train")
        data = gpuaug.Dataset(source, 256)

    Classes and samples are numbered as by torchvision's ImageFolder. A sample's key is its file's
    path from `root`. The files are listed when they are first needed.

    Args:
        root: A local folder. If it holds no folders, its images have no labels.

    Attributes:
        classes: The class folders' names, in the order of their labels.
        class_to_idx: Each class's label, by its name.
    """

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
        return len(self._files.keys)

    def scan(self) -> Contents:
        digest = hashlib.sha256(ascii(tuple(self._files)).encode()).hexdigest()[:16]
        return Contents([len(self)], digest, [])

    def read(self, number: int) -> Record:
        key, label = self._sample(number)
        return FileRecord(str(self), key, label, self._limit)

    def _sample(self, number: int) -> tuple[str, int | None]:
        """A key and its label."""
        keys, ends = self._files
        return keys[number], bisect_right(ends, number) if self.classes else None

    @cached_property
    def _files(self) -> _Files:
        ignored: list[str] = []
        try:
            _, loose = self._list("", ignored)
            found = [
                [key for _, keys in sorted(self._walk(name, (), ignored)) for key in keys]
                for name in progress(self.classes, "Listing", "class")
            ]
        except OSError as error:
            raise Error(f"{error.filename}: cannot be listed ({error.strerror}).") from error
        if self.classes:
            self._warn("Images outside the class folders are left out", loose)
            empty = [name for name, keys in zip(self.classes, found, strict=True) if not keys]
            self._warn("Classes without images keep their numbers", empty)
        self._warn("Files that are not images are left out", sorted(ignored))
        keys = [key for keys in found for key in keys] if self.classes else loose
        return _Files(keys, list(accumulate(map(len, found))))

    def _walk(
        self, folder: str, above: tuple[Path, ...], ignored: list[str]
    ) -> Iterator[tuple[str, list[str]]]:
        """Each folder from this one down, with its images. Links are followed."""
        real = (self._root / folder).resolve()
        if real in above or real == self._root.resolve():
            self._warn("Links that lead in a circle are left out", [folder])
            return
        folders, images = self._list(f"{folder}/", ignored)
        yield folder, images
        for below in folders:
            yield from self._walk(below, (*above, real), ignored)

    def _list(self, prefix: str, ignored: list[str]) -> tuple[list[str], list[str]]:
        """One folder's folders and images. A broken link to an image stays, to be reported."""
        folders: list[str] = []
        images: list[str] = []
        with os.scandir(self._root / prefix) as entries:
            for entry in entries:
                key = prefix + entry.name
                if entry.is_dir():
                    if not is_litter(f"{entry.name}/"):
                        folders.append(key)
                elif not is_litter(entry.name):
                    named = "." in entry.name and kind(entry.name).lower() in IMAGE_EXTENSIONS
                    regular = entry.is_file() or entry.is_symlink()
                    (images if named and regular else ignored).append(key)
        return folders, sorted(images)

    def _warn(self, what: str, names: Sequence[str]) -> None:
        if names:
            more = f" and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN else ""
            log.warning("%s: %s: %s%s.", self, what, ", ".join(map(repr, names[:_SHOWN])), more)


class FileRecord(Record):
    def __init__(self, root: str, key: str, label: int | None, limit: int) -> None:
        self._limit = limit
        image = member_name(key)
        if label is None:
            super().__init__(root, key, (image,), {})
        else:
            super().__init__(root, key, (image, "cls"), {1: b"%d" % label})

    def read(self, member: int) -> bytes:
        if member not in self.held:
            path = Path(self.shard, self.key)
            try:
                status = path.stat()
                if not stat.S_ISREG(status.st_mode):  # Reading a pipe or a device may never end.
                    raise Fault("is not a regular file")
                check_size("a size", status.st_size, self._limit)
                self.held[member] = path.read_bytes()
            except OSError as error:
                raise Fault(f"cannot be read ({error.strerror})") from error
        data: bytes = self.held[member]
        return data


def member_name(key: str) -> str:
    extension = kind(key).lower()
    return "jpg" if extension == "jpeg" else extension


def _is_system_folder(name: str) -> bool:
    return name.startswith(".") or name in _VOLUME_FOLDERS or is_litter(f"{name}/")
