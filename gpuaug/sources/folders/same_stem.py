"""Finds the files that belong to an image by its name: those beside it, and YOLO's labels."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from gpuaug.core.errors import SettingsError
from gpuaug.core.values.record import kind
from gpuaug.sources.folders.listing import PICTURES, Folder, list_folder

# A name that a shard can hold, within tar's 100 bytes. A backup such as "1.txt~" has none.
_MEMBER_NAME = re.compile(r"(?=.{1,80}$)[\w-]+(\.[\w-]+)*", re.ASCII)
_YOLO_FOLDERS = {"images": "labels", "Images": "Labels"}


class SameStem:
    """The members that the images of a tree have in other files.

    A file belongs to the image with the longest stem that fits: a.1.txt is the "txt" of a.1.jpg if
    that exists, and else the "1.txt" of a.jpg. a.jpg.txt is the "txt" of a.jpg.
    """

    def __init__(self, root: Path, folders: Iterable[Folder], members: Collection[str]) -> None:
        """A picture is a sample, unless `members` has its name, as "seg.png"."""
        self.names: set[str] = set()  # Of all members.
        self.pictures: set[str] = set()  # The listed files that are members, and so no samples.
        # By the path of an image without its extension or with it, the endings of its files.
        self._endings: dict[str, tuple[str, ...]] = {}
        self._shared: dict[tuple[str, ...], tuple[str, ...]] = {}  # Millions have the same endings.
        self._label_folders: dict[str, Path] = {}  # By the images' folder.
        self._label_endings: dict[str, str] = {}  # By stem: "txt", in any letter case.
        wanted = tuple(f".{name}" for name in members if kind(name) in PICTURES)
        for folder in folders:
            if folder.files and (folder.others or wanted):
                self._add_beside(folder, wanted)
            if folder.files and (labels := yolo_labels(root / folder.path)):
                self._add_labels(folder, labels)

    def of(self, key: str) -> list[tuple[str, str]]:
        """An image's members, each with its file's path."""
        stem = _stem(key)
        found = [
            (ending.lower(), f"{start}.{ending}")
            for start in (stem, key)
            for ending in self._endings.get(start, ())
        ]
        if ending := self._label_endings.get(stem):
            folder, _, name = stem.rpartition("/")
            found.append(("txt", f"{self._label_folders[folder]}/{name}.{ending}"))
        return sorted(found)

    def _add_beside(self, folder: Folder, wanted: tuple[str, ...]) -> None:
        named = {key for key in folder.files if key.lower().endswith(wanted)} if wanted else set()
        images = [key for key in folder.files if key not in named]
        starts = {*images, *map(_stem, images)}
        for key in named:
            ending = max((one for one in wanted if key.lower().endswith(one)), key=len)
            if (start := key[: -len(ending)]) in starts:
                self.pictures.add(key)
                self._add(start, key)
            else:
                starts.add(_stem(key))
        for key in folder.others:
            start = _stem(key)
            while start and start not in starts:
                start = _stem(start)
            if start and kind(key).lower() not in PICTURES:  # As a video beside its thumbnail.
                self._add(start, key)

    def _add(self, start: str, key: str) -> None:
        ending = key[len(start) + 1 :]
        if ending not in self.names:
            if not _MEMBER_NAME.fullmatch(ending):
                return
            self.names.add(ending.lower())
        endings = (*self._endings.get(start, ()), ending)
        self._endings[start] = self._shared.setdefault(endings, endings)

    def _add_labels(self, folder: Folder, labels: Path) -> None:
        stems = set(map(_stem, folder.files))
        prefix = folder.path and f"{folder.path}/"
        self._label_folders[folder.path] = labels
        for name in list_folder(labels, "", {"txt"}).files:
            if (stem := prefix + _stem(name)) in stems:
                self._label_endings[stem] = kind(name)
                self.names.add("txt")


def yolo_labels(folder: Path) -> Path | None:
    """Where YOLO has the labels of a folder's images: the path's last "images" becomes "labels"."""
    parts = list(Path(os.path.normpath(folder)).parts)
    for place in reversed(range(len(parts))):
        if parts[place] in _YOLO_FOLDERS:
            parts[place] = _YOLO_FOLDERS[parts[place]]
            labels = Path(*parts)
            return labels if os.access(labels, os.R_OK) and labels.is_dir() else None
    return None


def yolo_classes(root: Path) -> list[str]:
    """The lines of the classes.txt that is nearest to a folder's label files, if there is one."""
    folders = [root]
    if labels := yolo_labels(root) or yolo_labels(root / "images"):
        upwards = [labels, *labels.parents]
        top = next(i for i, folder in enumerate(upwards) if folder.name in _YOLO_FOLDERS.values())
        folders = [labels, root, *upwards[1 : top + 2]]
    for path in (folder / "classes.txt" for folder in folders):
        if path.is_file():
            try:
                lines = path.read_text(encoding="utf-8-sig").splitlines()
            except (OSError, UnicodeError) as error:
                raise SettingsError(f"{path} cannot be read as UTF-8 ({error}).") from error
            return [line.strip() for line in lines if line.strip()]
    return []


def _stem(key: str) -> str:
    """A path without its last extension, or "" if it has none."""
    stem, _, extension = key.rpartition(".")
    return "" if "/" in extension else stem
