"""A folder of images as the input: with a folder for each class, or for each split."""

import contextlib
import json
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate, chain
from pathlib import Path

import numpy as np

import gpuaug
from gpuaug.cli.pack.base import Input, OnBad, Packed
from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.native.decorators import Integers
from gpuaug.core.values.record import Record
from gpuaug.order.base import Numbers
from gpuaug.samples.labels import NO_LABEL
from gpuaug.samples.member_decoder import MemberDecoder, find
from gpuaug.sources.folders.labels import CLS_FILES, USUAL_COLUMN, has_column
from gpuaug.sources.folders.listing import (
    EXTENSIONS,
    PICTURES,
    class_folders,
    list_folder,
    visible_folders,
    walk,
)
from gpuaug.sources.folders.tree_checks import split_folders
from gpuaug.sources.shards.columns import stored_name
from gpuaug.sources.split_names import split_in

_MAX_NAME_BYTES = 88  # With a key, within the 100 bytes of a name in a tar.


class FolderInput(Input):
    """The files of a folder, numbered through all its splits."""

    def __init__(
        self,
        root: Path,
        classes: list[str] | None,
        labels: str | None,
        members: Sequence[str],
        only: str | None,
    ) -> None:
        """`only` is "images" or "videos", for a tree that has both. The rest is ImageFolder's."""
        self._root = root
        names = split_folders(root)
        if classes and set(names) <= set(classes):
            names = []
        if names:
            trees = _split_trees(root, names, classes, labels)
        else:
            trees = [gpuaug.ImageFolder(root, classes=classes, labels=labels)]
        self._trees = [_with_members(_of_one_kind(tree, only), members) for tree in trees]
        found = {name for tree in self._trees for name in tree.member_names()}
        if absent := [name for name in members if name.lower() not in found]:
            raise SettingsError(f"{root}: no image has a .{absent[0]} beside it. Correct --member.")
        self._has_json = "json" in found
        self._has_path = "path" in found
        self._starts = [0, *accumulate(map(len, self._trees))]
        self.classes = max((tree.classes for tree in trees), key=len)
        self.splits = {
            name: np.arange(self._starts[i], self._starts[i + 1]) for i, name in enumerate(names)
        }

    def __str__(self) -> str:
        return str(self._root)

    def __len__(self) -> int:
        return self._starts[-1]

    def labels(self) -> Integers:
        groups = []
        for tree in self._trees:
            labels = tree._labels_of(np.arange(len(tree)))
            if labels is None and not tree._has_plain_labels:
                labels = np.array([_label_in_file(tree.read(n)) for n in range(len(tree))])
            groups.append(np.full(len(tree), NO_LABEL) if labels is None else labels)
        return np.concatenate(groups)

    def shards(
        self, groups: Sequence[Numbers], scratch: Path, on_bad: OnBad
    ) -> Iterator[Iterator[Packed]]:
        return (self._samples(group, on_bad) for group in groups)

    def _samples(self, numbers: Numbers, on_bad: OnBad) -> Iterator[Packed]:
        for number in numbers.tolist():
            tree = bisect_right(self._starts, number) - 1
            record = self._trees[tree].read(number - self._starts[tree])
            try:
                members = self._members(record)
                if not members[record.names[0]]:
                    raise Fault("is an empty file")
            except Fault as fault:
                on_bad(fault.at(record.shard, record.key))
                continue
            yield Packed(number, members)

    def _members(self, record: Record) -> dict[str, bytes]:
        """The record's members as a shard holds them, and the image's path."""
        contents = dict(record)
        if not self._has_json:
            contents["json"] = json.dumps({"path": record.key}).encode()
        elif not self._has_path:
            contents["path"] = record.key
        members = {}
        for name, content in contents.items():
            if not isinstance(content, bytes):
                name, content = stored_name(name), json.dumps(content).encode()
            if len(name.encode()) > _MAX_NAME_BYTES:
                raise SettingsError(f"{self}: {name!r} is too long for a shard. Rename the column.")
            members[name] = content
        return members


def _label_in_file(record: Record) -> int:
    """The label in a .cls file. A bad one is packed as it is."""
    with contextlib.suppress(Fault):
        if name := find(record, "cls"):
            return MemberDecoder().label(name, record[name])
    return NO_LABEL


def _with_members(tree: gpuaug.ImageFolder, members: Sequence[str]) -> gpuaug.ImageFolder:
    """The tree as a Dataset reads it that asks for these members, and for all columns."""
    tables = tree._tree.tables
    if tables.fault:
        raise SettingsError(f"{tables.fault} To pack without the table, rename it.")
    return tree._taking([*members, *tables.names])


def _split_trees(
    root: Path, names: list[str], classes: list[str] | None, labels: str | None
) -> list[gpuaug.ImageFolder]:
    """A tree for each split, with the training split's classes if it has labels."""
    strays = [name for name in names if not split_in(name)] + list_folder(root, "", PICTURES).files
    if strays:
        raise SettingsError(
            f"{root} has splits, but {strays[0]!r} is not named for one. Rename or move it, or "
            "pack each folder by itself."
        )
    if classes == []:
        return [gpuaug.ImageFolder(root / name, classes=[]) for name in names]
    first = next((name for name in names if split_in(name).startswith("train")), names[0])
    trees = {}
    if classes is None:
        trees[first] = gpuaug.ImageFolder(root / first, labels=labels)
        classes = trees[first].classes
    for name in sorted(names - trees.keys()):
        trees[name] = _other_split(root / name, classes, labels)
        if trees[name].classes and not classes:
            raise SettingsError(
                f"{root / first} has no class folders, but another split has. Pass --label none, "
                "or pack each folder by itself."
            )
    return [trees[name] for name in names]


def _other_split(path: Path, classes: list[str], labels: str | None) -> gpuaug.ImageFolder:
    """Without class folders or the labels' column, a split has its .cls files or no labels."""
    if class_folders(path) or has_column(path, [], labels or USUAL_COLUMN):
        return gpuaug.ImageFolder(path, classes=classes or None, labels=labels)
    return gpuaug.ImageFolder(path, classes=None if labels in (None, CLS_FILES) else [])


def _of_one_kind(tree: gpuaug.ImageFolder, only: str | None) -> gpuaug.ImageFolder:
    """The tree's images or its videos. With both, the images may be mere thumbnails, so ask."""
    root = tree._root
    kinds = [noun for noun, extensions in EXTENSIONS.items() if _holds(root, extensions)]
    if only is None and len(kinds) > 1:
        raise SettingsError(f"{root} has images and videos. Pass --only images or --only videos.")
    if only and only not in kinds:
        raise SettingsError(f"{root} has no {only}. Leave out --only.")
    return tree._preferring_videos() if only == "videos" else tree


def _holds(root: Path, extensions: Collection[str]) -> bool:
    below = (folder for name in visible_folders(root) for folder in walk(root, name, extensions))
    return any(folder.files for folder in chain([list_folder(root, "", extensions)], below))
