"""Refuses a tree in which ImageFolder would leave out samples, or read several splits as one."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpuaug.core.errors import SettingsError
from gpuaug.core.values.record import kind
from gpuaug.sources.folders.listing import PICTURES, Folder
from gpuaug.sources.folders.split_folders import splits_among

AS_LIST = "list the files that you want in gpuaug.Files(paths, labels)"

_PHOTO = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a|RIFF....WEBP|BM....\0{4}|II\*\0|MM\0\*"
    rb"|....ftyp(avif|heic)|v/1\x01|#\?RADIANCE|.{128}DICM",
    re.DOTALL,
)
_PHOTO_BYTES = 132  # DICOM's mark ends there.
_OPENED = 32  # Files of each extension, since every image may have a note beside it.


def check_none_outside(root: Path, top: Folder, noun: str) -> None:
    """`top` is the root of a tree with classes."""
    if top.files:
        raise SettingsError(
            f"{root} has {noun} outside the class folders, such as {top.files[0]!r} "
            f"({len(top.files):,} in all). Move them, pass classes=[] to read all {noun} of the "
            f"tree without labels, or {AS_LIST}."
        )


def check_one_split(root: Path, folders: Iterable[Folder]) -> None:
    """As in ant/train and ant/test."""
    below: dict[str, set[str]] = defaultdict(set)  # Of each folder, those that lead to samples.
    for path in (folder.path for folder in folders if folder.files):
        while "/" in path:
            path, _, name = path.rpartition("/")
            below[path].add(name)
    for path, names in below.items():
        if len(names) > 1 and (splits := splits_among(names)):
            raise SettingsError(
                f"{root / path} holds the splits {', '.join(splits)}, which would be read as one. "
                f"Name the folder of one split, or {AS_LIST}."
            )


def check_no_misnamed_images(root: Path, folders: Iterable[Folder]) -> None:
    """As "photo.jpg?size=large", or a JPEG without an extension, but not 1.dng beside 1.jpg."""
    by_extension: dict[str, list[str]] = defaultdict(list)
    for folder in folders:
        stems = set(map(_stem, folder.files)) if folder.others else set()
        for key in _left_out([folder]):
            if "." not in _name(key):
                by_extension[""].append(key)
            elif _stem(key) not in stems:
                by_extension[kind(key).lower()].append(key)
    for extension in sorted(by_extension.keys() - PICTURES):
        keys = by_extension[extension]
        for key in sorted(keys)[:: len(keys) // _OPENED + 1]:
            if _is_photo(root / key):
                raise SettingsError(
                    f"{root}: {key!r} is an image, but would be left out for its name. Give it "
                    f"its format's extension, convert it to PNG, remove it, or {AS_LIST}."
                )


def check_not_above_classes(root: Path, trees: Sequence[Sequence[Folder]], noun: str) -> None:
    """As food-101 is, whose one folder with images holds those of the classes."""
    filled = [tree for tree in trees if any(folder.files for folder in tree)]
    if len(filled) != 1 or filled[0][0].files:
        return
    only = filled[0][0].path
    if len({folder.path.split("/")[1] for folder in filled[0] if folder.files}) > 1:
        raise SettingsError(
            f"{root} has all its {noun} in folders within {only!r}, which would be one class. If "
            f"those are the classes, name {root / only}. For no labels, pass classes=[]."
        )


def check_not_other_files(root: Path, folders: Sequence[Folder], noun: str) -> None:
    """`folders` are those of a class without samples. It must be empty to count as a class."""
    if key := min(_left_out(folders), default=None):
        raise SettingsError(
            f"{root}: the folder {folders[0].path!r} has no {noun}, only files such as {key!r}. "
            "Unpack or convert them. If it is no class, list those that are in classes=."
        )


def _left_out(folders: Iterable[Folder]) -> Iterable[str]:
    """The files of other kinds, but for hidden ones and a README."""
    keys = (key for folder in folders for key in folder.others)
    return (key for key in keys if not _name(key).lower().startswith((".", "readme")))


def _name(key: str) -> str:
    return key.rpartition("/")[2]


def _stem(key: str) -> str:
    return key.rpartition(".")[0]


def _is_photo(path: Path) -> bool:
    with contextlib.suppress(OSError):
        if path.is_file():  # Opening a pipe would wait.
            with path.open("rb") as file:
                return _PHOTO.match(file.read(_PHOTO_BYTES)) is not None
    return False
