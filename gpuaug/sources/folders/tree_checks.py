"""Refuses a tree that ImageFolder would misread.

That is one in which it would leave out samples, read several splits as one, or number the classes
otherwise than the training set beside it does.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from gpuaug.core.errors import Error, SettingsError
from gpuaug.core.values.record import kind
from gpuaug.sources.classes import check_no_twins, clash
from gpuaug.sources.folders.listing import (
    PICTURES,
    Folder,
    Listing,
    holds_pictures,
    visible_folders,
)
from gpuaug.sources.split_names import is_split, split_in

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
    if found := clash_with_training(root, classes, _folders_if_any):
        path, difference = found
        raise SettingsError(
            f"{path} and {root} have different class folders, so {difference}. Give both "
            "the same classes=, such as that of the first, or pass classes=[] for no labels."
        )


def check_numbered_alike(
    root: Path, classes: list[str], classes_of: Callable[[Path], list[str]]
) -> None:
    """Check the classes that a table's labels stand for against those of the training set."""
    if found := clash_with_training(root, classes, classes_of):
        path, difference = found
        raise SettingsError(
            f"{path} and {root} have different labels, so {difference}. Give both the same "
            "classes=, such as that of the first, or pass classes=[] for no labels."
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


def splits_among(names: Collection[str]) -> list[str]:
    """The names that stand for splits, if there are several splits. One "train" may be a class."""
    named = [name for name in names if split_in(name)]
    if 2 * len(named) < len(names):  # Among many, "bullet_train" and "test_tube" are classes too.
        named = [name for name in named if is_split(name)]
    return sorted(named) if len(set(map(split_in, named))) > 1 else []


def split_folders(root: Path) -> list[str]:
    """The root's folders with pictures, if they are splits. Empty if they are classes."""
    names = visible_folders(root)
    if not any(map(split_in, names)):
        return []
    names = [name for name in names if holds_pictures(root, name)]
    if splits_among(names):
        return names
    return names if any(is_split(n) and _holds_classes(root, n, names) for n in names) else []


def _holds_classes(root: Path, name: str, names: Collection[str]) -> bool:
    """Whether a folder has several folders, which one of its siblings has too if it has any."""
    inner = set(visible_folders(root / name))
    siblings = [other for other in names if other != name]
    if not siblings:
        return len(inner) > 1
    return any(len(inner.intersection(visible_folders(root / other))) > 1 for other in siblings)


def clash_with_training(
    root: Path, classes: list[str], classes_of: Callable[[Path], list[str]]
) -> tuple[Path, str] | None:
    """A training set beside `root` that numbers the classes otherwise, and where they differ.

    None if there is no training set of the same data, or if one of several agrees.
    """
    is_named = split_in(root.name) or split_in(root.parent.name)
    differences = {}
    for path, named_alike in _training_folders(root):
        theirs = classes_of(path)
        shared = set(classes) & set(theirs)
        # A folder that is not named for a split, as "holdout", must have no class of its own.
        overlaps = bool(shared) if is_named else shared == set(classes)
        if theirs and (named_alike or overlaps):
            differences[path] = clash(theirs, classes)
    return min(differences.items()) if differences and all(differences.values()) else None


def _training_folders(root: Path) -> Iterator[tuple[Path, bool]]:
    """Where the training set of `root` may lie, and whether the names differ only in the split.

    For val or holdout that is train, for val/images it is train/images, and for val/val it is
    train/train.
    """
    is_doubled = root.name == root.parent.name
    is_inner = split_in(root.parent.name) and (is_doubled or not split_in(root.name))
    split = root.parent if is_inner else root
    word = split_in(split.name)
    if word.startswith("train"):
        return
    for name in _folders_if_any(split.parent):
        training_word = split_in(name)
        if not training_word.startswith("train"):
            continue
        named_alike = bool(word) and name.lower().replace(training_word, word) == split.name.lower()
        if named_alike or is_split(name):
            path = split.parent / name
            if is_inner:
                path /= name if is_doubled else root.name
            yield path, named_alike


def _folders_if_any(folder: Path) -> list[str]:
    """The folders in one that the user has not named, which may be absent or not theirs to list."""
    try:
        return visible_folders(folder)
    except Error:
        return []
