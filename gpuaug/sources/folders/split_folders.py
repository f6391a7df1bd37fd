"""Tells the folders of splits, such as train and val, from those of classes."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from gpuaug.core.errors import Error, SettingsError
from gpuaug.samples.splits import is_split, split_in
from gpuaug.sources.classes import clash
from gpuaug.sources.folders.listing import holds_pictures, visible_folders

_SHOWN = 5


def splits_among(names: Collection[str]) -> list[str]:
    """Those that are splits, if they are of several. One alone may be the class "train"."""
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
    if splits_among(names) or any(_holds_classes(root, name, names) for name in names):
        return names
    return []


def check_not_splits(root: Path) -> None:
    if splits := split_folders(root):
        example = next((name for name in splits if "train" in name.lower()), splits[0])
        raise SettingsError(
            f"The folders of {root} are splits, and not classes: {', '.join(splits[:_SHOWN])}. "
            f"Name one, such as {root / example}. If they are classes, list them in classes=."
        )


def _holds_classes(root: Path, name: str, names: Collection[str]) -> bool:
    """Whether it is a split with class folders, alone or beside a folder that has them too."""
    if not is_split(name):
        return False
    inner = visible_folders(root / name)
    others = [visible_folders(root / other) for other in names if other != name]
    return any(len(set(inner) & set(folders)) > 1 for folders in others or [inner])


def check_against_training(root: Path, classes: list[str]) -> None:
    """Refuse a split whose folders number the classes otherwise than those of train beside it."""
    if found := clash_with_training(root, classes, _folders_if_any):
        path, difference = found
        raise SettingsError(
            f"{path} and {root} have different class folders, so {difference}. Give both "
            "the same classes=, such as that of the first, or pass classes=[] for no labels."
        )


def clash_with_training(
    root: Path, classes: list[str], classes_of: Callable[[Path], list[str]]
) -> tuple[Path, str] | None:
    """A training set that belongs to `root`, and how it numbers otherwise, unless one agrees."""
    differences = {}
    for path, named_alike in _training_folders(root):
        theirs = classes_of(path)
        if theirs and (named_alike or _overlap(root, set(classes), set(theirs))):
            differences[path] = clash(theirs, classes)
    return min(differences.items()) if differences and all(differences.values()) else None


def _overlap(root: Path, own: set[str], training: set[str]) -> bool:
    """A folder that is not named for a split, as "holdout", must have no class of its own."""
    is_named = split_in(root.name) or split_in(root.parent.name)
    return bool(own & training) if is_named else own <= training


def _training_folders(root: Path) -> Iterator[tuple[Path, bool]]:
    """As train for val or holdout, train/images for val/images, and train/train for val/val.

    With each comes whether its name differs only in the split.
    """
    is_inner = split_in(root.parent.name) and (
        root.name == root.parent.name or not split_in(root.name)
    )
    split = root.parent if is_inner else root
    word = split_in(split.name)
    if word.startswith("train"):
        return
    for name in _folders_if_any(split.parent):
        if (other := split_in(name)).startswith("train"):
            named_alike = bool(word) and name.lower().replace(other, word) == split.name.lower()
            if named_alike or is_split(name):
                inner = name if root.name == split.name else root.name
                yield split.parent / name / (inner if is_inner else ""), named_alike


def _folders_if_any(folder: Path) -> list[str]:
    """The user has not asked for this folder, which may be absent or another's."""
    try:
        return visible_folders(folder)
    except Error:
        return []
