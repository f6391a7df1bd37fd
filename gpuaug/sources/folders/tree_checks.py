"""Refuses a tree that ImageFolder would misread.

That is one in which it would leave out samples, read several splits as one, or number the classes
otherwise than the training set beside it does.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from gpuaug.core.errors import SettingsError
from gpuaug.core.values.record import kind
from gpuaug.sources.folders.listing import (
    PICTURES,
    Folder,
    Listing,
    holds_pictures,
    visible_folders,
)
from gpuaug.sources.folders.split_folders import (
    clash_with_training,
    folders_if_any,
    split_folders,
    splits_among,
)
from gpuaug.sources.numbering import check_no_twins

_AS_LIST = "list the files that you want in gpuaug.Files(paths, labels)"

_PHOTO = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a|RIFF....WEBP|BM....\0{4}|II\*\0|MM\0\*"
    rb"|....ftyp(avif|heic)|v/1\x01|#\?RADIANCE|.{128}DICM",
    re.DOTALL,
)
_PHOTO_BYTES = 132  # DICOM's mark ends there.
_OPENED = 32  # Files of each extension, since every image may have a note beside it.
_SHOWN = 5


def check_found_classes(root: Path, classes: list[str]) -> None:
    """Check the classes that the root's folders stand for, before any file is listed."""
    _check_not_splits(root)
    check_no_twins(classes, str(root))
    if found := clash_with_training(root, classes, folders_if_any):
        path, difference = found
        raise SettingsError(
            f"{path} and {root} have different class folders, so {difference}. Give both "
            "the same classes=, such as that of the first, or pass classes=[] for no labels."
        )


def check_given_classes(root: Path, classes: Collection[str]) -> None:
    """Check that the user's classes cover all folders with pictures. Without classes, any do."""
    if not classes:
        _check_not_splits(root)
        return
    for name in visible_folders(root):
        if name not in classes and holds_pictures(root, name):
            _check_not_splits(root)  # That would be the better explanation.
            raise SettingsError(
                f"{root} has the folder {name!r}, which is not among the classes. Add it to "
                f"classes=, for all splits alike, or {_AS_LIST}."
            )


def check_listing(root: Path, listing: Listing, *, labelled: bool, classes_given: bool) -> None:
    """Check the files that were found."""
    _check_one_split(root, listing.folders)
    _check_no_misnamed_images(root, listing.folders)
    if labelled:
        _check_none_outside(root, listing)
        if not classes_given:
            _check_not_above_classes(root, listing)
            _check_no_class_of_other_files(root, listing)


def _check_not_splits(root: Path) -> None:
    """Refuse a root with the likes of train and val as its classes."""
    if splits := split_folders(root):
        example = next((name for name in splits if "train" in name.lower()), splits[0])
        raise SettingsError(
            f"The folders of {root} are splits, and not classes: {', '.join(splits[:_SHOWN])}. "
            f"Name one, such as {root / example}. If they are classes, list them in classes=."
        )


def _check_none_outside(root: Path, listing: Listing) -> None:
    """Refuse samples that lie beside the class folders, and so would have no class."""
    noun, top, _ = listing
    if top.files:
        raise SettingsError(
            f"{root} has {noun} outside the class folders, such as {top.files[0]!r} "
            f"({len(top.files):,} in all). Move them, pass classes=[] to read all {noun} of the "
            f"tree without labels, or {_AS_LIST}."
        )


def _check_one_split(root: Path, folders: Iterable[Folder]) -> None:
    """Refuse splits further down the tree, as in ant/train and ant/test."""
    below: dict[str, set[str]] = defaultdict(set)  # Of each folder, those that lead to samples.
    for path in (folder.path for folder in folders if folder.files):
        while "/" in path:
            path, _, name = path.rpartition("/")
            below[path].add(name)
    for path, names in below.items():
        if len(names) > 1 and (splits := splits_among(names)):
            raise SettingsError(
                f"{root / path} holds the splits {', '.join(splits)}, which would be read as one. "
                f"Name the folder of one split, or {_AS_LIST}."
            )


def _check_no_misnamed_images(root: Path, folders: Iterable[Folder]) -> None:
    """Refuse an image that its name would leave out, as "photo.jpg?size=large" or a bare "photo".

    A second format beside a sample, as 1.dng beside 1.jpg, is left out with good reason.
    """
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
                    f"its format's extension, convert it to PNG, remove it, or {_AS_LIST}."
                )


def _check_not_above_classes(root: Path, listing: Listing) -> None:
    """Refuse a root whose one folder with samples holds the classes, as food-101's "images"."""
    noun, _, trees = listing
    filled = [tree for tree in trees if any(folder.files for folder in tree)]
    if len(filled) != 1 or filled[0][0].files:
        return
    only = filled[0][0].path
    if len({folder.path.split("/")[1] for folder in filled[0] if folder.files}) > 1:
        raise SettingsError(
            f"{root} has all its {noun} in folders within {only!r}, which would be one class. If "
            f"those are the classes, name {root / only}. For no labels, pass classes=[]."
        )


def _check_no_class_of_other_files(root: Path, listing: Listing) -> None:
    """Refuse a class that has files but no samples, such as an archive. An empty one may count."""
    noun, _, trees = listing
    for tree in trees:
        if not any(folder.files for folder in tree) and (key := min(_left_out(tree), default="")):
            raise SettingsError(
                f"{root}: the folder {tree[0].path!r} has no {noun}, only files such as {key!r}. "
                "Unpack or convert them. If it is no class, list those that are in classes=."
            )


def _left_out(folders: Iterable[Folder]) -> Iterable[str]:
    """The files that are no samples, but for hidden ones and a README."""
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
