"""A folder of images as the input: with a folder for each class, or for each split."""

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
from gpuaug.order.base import Numbers
from gpuaug.samples.labels import NO_LABEL
from gpuaug.sources.folders.listing import (
    EXTENSIONS,
    PICTURES,
    class_folders,
    list_folder,
    visible_folders,
    walk,
)
from gpuaug.sources.folders.tree_checks import split_folders
from gpuaug.sources.split_names import split_in


class FolderInput(Input):
    """The files of a folder, numbered through all its splits."""

    def __init__(self, root: Path, classes: list[str] | None, only: str | None) -> None:
        """`only` is "images" or "videos", for a tree that has both."""
        self._root = root
        names = split_folders(root)
        if classes and set(names) <= set(classes):
            names = []
        if names:
            trees = _split_trees(root, names, classes)
        else:
            trees = [gpuaug.ImageFolder(root, classes=classes)]
        self._trees = [_of_one_kind(tree, only) for tree in trees]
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
                members = dict(record)
                if not members[record.names[0]]:
                    raise Fault("is an empty file")
            except Fault as fault:
                on_bad(fault.at(record.shard, record.key))
                continue
            members["json"] = json.dumps({"path": record.key}).encode()
            yield Packed(number, members)


def _split_trees(
    root: Path, names: list[str], classes: list[str] | None
) -> list[gpuaug.ImageFolder]:
    """A tree for each split, with the training split's classes if it has class folders."""
    strays = [name for name in names if not split_in(name)] + list_folder(root, "", PICTURES).files
    if strays:
        raise SettingsError(
            f"{root} has splits, but {strays[0]!r} is not named for one. Rename or move it, or "
            "pack each folder by itself."
        )
    if classes is None:
        first = next((name for name in names if split_in(name).startswith("train")), names[0])
        classes = gpuaug.ImageFolder(root / first).classes
        if not classes and any(class_folders(root / name) for name in names):
            raise SettingsError(
                f"{root / first} has no class folders, but another split has. Pass --label none, "
                "or pack each folder by itself."
            )
    paths = [root / name for name in names]
    return [gpuaug.ImageFolder(p, classes=classes if class_folders(p) else []) for p in paths]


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
