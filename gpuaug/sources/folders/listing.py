"""Finds the files of a tree of class folders, in torchvision's order."""

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from gpuaug.core.errors import Error
from gpuaug.core.progress import progress
from gpuaug.core.record import kind
from gpuaug.sources.shards.grouping import is_litter


class Listing:
    """The files with these extensions, and what was left out, as paths from the root."""

    def __init__(self, root: Path, classes: Sequence[str], extensions: Collection[str]) -> None:
        self._root = root
        self._extensions = extensions
        self.ignored: list[str] = []  # Files of other kinds.
        self.circles: list[str] = []  # Links to a folder above them.
        try:
            _, self.loose = self._list("")  # In the root itself.
            found = [
                [key for _, keys in sorted(self._walk(name, ())) for key in keys]
                for name in progress(classes, "Listing", "class")
            ]
        except OSError as error:
            raise Error(f"{error.filename}: cannot be listed ({error.strerror}).") from error
        self.counts = [len(keys) for keys in found]  # For each class.
        self.keys = [key for keys in found for key in keys] if classes else self.loose

    def _walk(self, folder: str, above: tuple[Path, ...]) -> Iterator[tuple[str, list[str]]]:
        """Each folder from this one down, with its files. Links are followed."""
        real = (self._root / folder).resolve()
        if real in above or real == self._root.resolve():
            self.circles.append(folder)
            return
        folders, files = self._list(f"{folder}/")
        yield folder, files
        for below in folders:
            yield from self._walk(below, (*above, real))

    def _list(self, prefix: str) -> tuple[list[str], list[str]]:
        """One folder's folders and files. A broken link stays, to be reported when it is read."""
        folders: list[str] = []
        files: list[str] = []
        with os.scandir(self._root / prefix) as entries:
            for entry in entries:
                key = prefix + entry.name
                if entry.is_dir():
                    if not is_litter(f"{entry.name}/"):
                        folders.append(key)
                elif not is_litter(entry.name):
                    named = "." in entry.name and kind(entry.name).lower() in self._extensions
                    regular = entry.is_file() or entry.is_symlink()
                    (files if named and regular else self.ignored).append(key)
        return folders, sorted(files)
