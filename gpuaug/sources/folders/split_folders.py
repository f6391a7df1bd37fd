"""Tells the folders of splits, such as train and val, from those of classes."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from gpuaug.core.errors import Error
from gpuaug.samples.splits import is_split, split_in
from gpuaug.sources.classes import clash
from gpuaug.sources.folders.listing import holds_pictures, visible_folders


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
    for name in folders_if_any(split.parent):
        training_word = split_in(name)
        if not training_word.startswith("train"):
            continue
        named_alike = bool(word) and name.lower().replace(training_word, word) == split.name.lower()
        if named_alike or is_split(name):
            path = split.parent / name
            if is_inner:
                path /= name if is_doubled else root.name
            yield path, named_alike


def folders_if_any(folder: Path) -> list[str]:
    """The folders in one that the user has not named, which may be absent or not theirs to list."""
    try:
        return visible_folders(folder)
    except Error:
        return []
