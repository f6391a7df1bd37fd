"""Finds the files that belong to an image by its name: those beside it, and YOLO's labels."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from gpuaug.core.values.record import kind
from gpuaug.sources.folders.listing import PICTURES, Folder, list_folder

# A name that a shard can hold, within tar's 100 bytes. A backup such as "1.txt~" has none.
_MEMBER_NAME = re.compile(r"(?=.{1,80}$)[\w-]+(\.[\w-]+)*", re.ASCII)
_YOLO_FOLDERS = {"images": "labels", "Images": "Labels"}


class _Ending(NamedTuple):
    """How the path of a member's file differs from its image's."""

    member: str
    suffix: str  # What follows the image's stem, as ".txt" or ".jpg.TXT".
    folder: str = ""  # If it is another than the image's.


class SameStem:
    """The members that the images of a tree have in other files.

    A file belongs to the image with the longest stem that fits: a.1.txt is the "txt" of a.1.jpg if
    that exists, and else the "1.txt" of a.jpg. a.jpg.txt is the "txt" of a.jpg.
    """

    def __init__(
        self, root: Path, keys: Sequence[str], others: Iterable[str], members: Collection[str]
    ) -> None:
        """`others` are the files that are no samples. A picture counts if `members` names it."""
        self._keys = keys
        self._endings: list[tuple[_Ending, ...]] = []  # For each sample.
        shared: dict[tuple[_Ending, ...], tuple[_Ending, ...]] = {}  # Millions have the same.
        beside = {folder: list(own) for folder, own in groupby(others, _folder)}
        for folder, own in groupby(keys, _folder):
            images = list(own)
            found = _beside(images, beside.get(folder, []), members)
            labels = _yolo_labels(root, folder)
            for key in images:
                stem = _stem(key)
                endings = found.get(stem, ()) + found.get(key, ()) + labels.get(stem, ())
                self._endings.append(shared.setdefault(endings, endings))
        self.names = {ending.member for endings in shared for ending in endings}

    def of(self, number: int) -> list[tuple[str, str]]:
        """A sample's members, each with its file's path."""
        stem = _stem(self._keys[number])
        return sorted(
            (member, f"{folder}/{stem.rpartition('/')[2]}{suffix}" if folder else stem + suffix)
            for member, suffix, folder in self._endings[number]
        )


def without_members(folder: Folder, members: Collection[str]) -> Folder:
    """Move the pictures that `members` names, as "seg.png", from the samples to the other files."""
    endings = tuple(f".{name}" for name in members)
    images = [key for key in folder.files if not key.lower().endswith(endings)]
    starts = {*images, *map(_stem, images)}

    def is_member(key: str) -> bool:
        return any(key.lower().endswith(end) and key[: -len(end)] in starts for end in endings)

    moved = set(filter(is_member, folder.files))
    files = [key for key in folder.files if key not in moved]
    return folder._replace(files=files, others=[*folder.others, *moved])


def _beside(
    images: list[str], others: list[str], members: Collection[str]
) -> dict[str, tuple[_Ending, ...]]:
    """The endings of one folder's files, by their image's path without or with its extension."""
    stems = {key: _stem(key) for key in images} if others else {}
    stems |= {stem: stem for stem in stems.values()}
    found: dict[str, tuple[_Ending, ...]] = {}
    for key in others:
        start = _stem(key)
        while start and start not in stems:
            start = _stem(start)
        ending = _ending(key[len(start) + 1 :], key[len(stems[start]) :]) if start else None
        # Another picture is, say, a video beside its thumbnail.
        if ending and (kind(ending.member) not in PICTURES or ending.member in members):
            found[start] = (*found.get(start, ()), ending)
    return found


@lru_cache(maxsize=256)
def _ending(name: str, suffix: str) -> _Ending | None:
    return _Ending(name.lower(), suffix) if _MEMBER_NAME.fullmatch(name) else None


def _yolo_labels(root: Path, folder: str) -> dict[str, tuple[_Ending, ...]]:
    """The label files by their images' stems. They lie where the last "images" is "labels"."""
    parts = list(Path(os.path.normpath(root / folder)).parts)
    places = [place for place, part in enumerate(parts) if part in _YOLO_FOLDERS]
    if not places:
        return {}
    parts[places[-1]] = _YOLO_FOLDERS[parts[places[-1]]]
    labels = Path(*parts)
    if not (os.access(labels, os.R_OK) and labels.is_dir()):
        return {}
    prefix = folder and f"{folder}/"
    names = list_folder(labels, "", {"txt"}).files
    endings = {end: (_Ending("txt", f".{end}", str(labels)),) for end in set(map(kind, names))}
    return {prefix + _stem(name): endings[kind(name)] for name in names}


def _folder(key: str) -> str:
    return key.rpartition("/")[0]


def _stem(key: str) -> str:
    """A path without its last extension, or "" if it has none."""
    stem, _, extension = key.rpartition(".")
    return "" if "/" in extension else stem
