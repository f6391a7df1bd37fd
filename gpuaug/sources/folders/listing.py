"""Finds the files of a tree of class folders, in torchvision's order."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import accumulate, chain
from pathlib import Path
from typing import NamedTuple

from gpuaug.core.errors import Error
from gpuaug.core.progress import progress
from gpuaug.core.values.record import IMAGE_EXTENSIONS, VIDEO_EXTENSIONS, kind
from gpuaug.sources.shards.grouping import is_litter

EXTENSIONS = {"images": IMAGE_EXTENSIONS, "videos": VIDEO_EXTENSIONS}
PICTURES = IMAGE_EXTENSIONS | VIDEO_EXTENSIONS

_VOLUME_FOLDERS = {"lost+found", "$RECYCLE.BIN", "System Volume Information"}


class Folder(NamedTuple):
    """What one folder holds, as paths from the root."""

    path: str
    folders: list[str]
    files: list[str]  # With a wanted extension, sorted. A broken link stays, to be reported later.
    others: list[str]


class Listing(NamedTuple):
    """The files of a whole tree."""

    noun: str  # What its samples are: a key of EXTENSIONS.
    top: Folder  # The root.
    trees: list[list[Folder]]  # The folders of each class, or without classes of each in the root.

    @property
    def folders(self) -> list[Folder]:
        return [self.top, *chain(*self.trees)]

    def samples(self) -> tuple[list[str], list[int]]:
        """The keys in torchvision's order, and where each of the `trees` ends among them."""
        keys = [key for folder in self.folders for key in folder.files]
        counts = [sum(len(folder.files) for folder in tree) for tree in self.trees]
        return keys, list(accumulate(counts))

    def changed(self, change: Callable[[Folder], Folder]) -> "Listing":
        trees = [list(map(change, tree)) for tree in self.trees]
        return Listing(self.noun, change(self.top), trees)


def list_tree(root: Path, classes: Sequence[str], videos_first: bool) -> Listing:
    """List the images, or the videos if there are only those. `videos_first` swaps the two."""
    noun, other = ("videos", "images") if videos_first else ("images", "videos")
    listing = _list(root, classes, noun)
    if any(folder.files for folder in listing.folders):
        return listing
    left_out = (kind(key).lower() for folder in listing.folders for key in folder.others)
    return listing if EXTENSIONS[other].isdisjoint(left_out) else _list(root, classes, other)


def _list(root: Path, classes: Sequence[str], noun: str) -> Listing:
    extensions = EXTENSIONS[noun]
    top = list_folder(root, "", extensions)
    present = set(top.folders)
    names = progress(classes or sorted(filter(is_visible, top.folders)), "Listing", "class")
    trees = [sorted(walk(root, name, extensions)) if name in present else [] for name in names]
    return Listing(noun, top, trees)


def list_folder(root: Path, path: str, extensions: Collection[str]) -> Folder:
    """`path` starts from the root, and is empty for the root itself."""
    found = Folder(path, [], [], [])
    prefix = path and f"{path}/"
    with _entries(root / path) as entries:
        for entry in entries:
            key = prefix + entry.name
            if entry.is_dir():
                if not is_litter(f"{entry.name}/"):
                    found.folders.append(key)
            elif not is_litter(entry.name):
                named = "." in entry.name and kind(entry.name).lower() in extensions
                regular = entry.is_file() or entry.is_symlink()
                (found.files if named and regular else found.others).append(key)
    found.files.sort()
    return found


def walk(
    root: Path, path: str, extensions: Collection[str], above: Sequence[Path] = ()
) -> Iterator[Folder]:
    """Each folder from this one down. Links are followed, unless they lead to a folder above."""
    real = (root / path).resolve()
    above = above or [root.resolve()]
    if real in above:
        return
    folder = list_folder(root, path, extensions)
    yield folder
    for below in folder.folders:
        yield from walk(root, below, extensions, [*above, real])


def visible_folders(root: Path) -> list[str]:
    """The sorted names of a folder's visible folders."""
    with _entries(root) as entries:
        names = [entry.name for entry in entries if entry.is_dir()]
    return sorted(filter(is_visible, names))


def is_visible(folder_name: str) -> bool:
    """Whether a folder is neither hidden nor the system's."""
    hidden = folder_name.startswith(".") or folder_name in _VOLUME_FOLDERS
    return not (hidden or is_litter(f"{folder_name}/"))


def holds_pictures(root: Path, path: str) -> bool:
    """Whether there is an image or a video in this folder, or below it."""
    return any(folder.files for folder in walk(root, path, PICTURES))


def class_folders(root: Path) -> list[str]:
    """The root's visible folders, or none if all pictures lie beside them, as by "annotations"."""
    names = visible_folders(root)
    is_flat = (
        names
        and list_folder(root, "", PICTURES).files
        and not any(holds_pictures(root, name) for name in names)
    )
    return [] if is_flat or _are_yolos(root, names) else names


def _are_yolos(root: Path, names: list[str]) -> bool:
    """Whether the folders are "images" and "labels", and the latter has files but no pictures."""
    if [name.lower() for name in names] != ["images", "labels"]:
        return False
    labels = list(walk(root, names[1], PICTURES))
    return any(folder.others for folder in labels) and not any(folder.files for folder in labels)


@contextlib.contextmanager
def _entries(folder: Path) -> Iterator[Iterator[os.DirEntry[str]]]:
    try:
        with os.scandir(folder) as entries:
            yield entries
    except OSError as error:
        raise Error(f"{error.filename}: cannot be listed ({error.strerror}).") from error
