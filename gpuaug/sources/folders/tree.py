"""What a tree holds beside its samples' own files."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from gpuaug.core.errors import SettingsError
from gpuaug.core.values.record import kind
from gpuaug.samples.label_reader import LIKELY_LABEL
from gpuaug.sources.folders.listing import PICTURES, Folder, Listing
from gpuaug.sources.folders.metadata import columns_of, file_columns
from gpuaug.sources.folders.same_stem import SameStem, without_members
from gpuaug.sources.folders.tables import Tables, further_files, tables_among


class Tree:
    """A listed tree. Its members are found when they are first needed, as most runs take none."""

    def __init__(
        self,
        root: Path,
        keys: list[str],
        ends: list[int],
        listing: Listing,
        members: Collection[str],
    ) -> None:
        self.root = root
        self.keys = keys
        self.ends = ends
        self._members = members
        others = _others(listing)
        self.table_paths = tables_among(root, others)
        self._others = "".join([f"{key}\0" for key in others])  # Far smaller than the list.

    @cached_property
    def same_stem(self) -> SameStem:
        return SameStem(self.root, self.keys, self._others.split("\0")[:-1], self._members)

    @cached_property
    def tables(self) -> Tables:
        return Tables(self.root, self.table_paths, self.keys)

    @cached_property
    def further_files(self) -> dict[str, str]:
        return further_files(self.root, self.table_paths)

    @cached_property
    def has_cls_files(self) -> bool:
        return ".cls\0" in self._others.lower() and "cls" in map(kind, self.same_stem.names)

    @cached_property
    def columns(self) -> set[str]:
        """Those of the tables that name files, by their first rows."""
        found: set[str] = set()
        for path in self.table_paths:
            with suppress(SettingsError):  # `tables` reports it.
                if file_columns(columns := columns_of(path)):
                    found.update(columns)
        return found

    @cached_property
    def may_hold_labels(self) -> bool:
        """Whether a member may be or hold a label, to judge by the names of files and columns."""
        names = {*re.findall(r"\.([^./\0]+)", self._others.lower()), *self.columns}
        return "json" in names or any(map(LIKELY_LABEL.fullmatch, names))


def only_samples(root: Path, listing: Listing, members: Collection[str]) -> Listing:
    """The listing without the pictures that `members` names, and the further files of rows."""
    further = further_files(root, tables_among(root, _others(listing)))
    pictures = [name for name in members if kind(name) in PICTURES]

    def kept(folder: Folder) -> Folder:
        files = [key for key in folder.files if key not in further]
        return without_members(folder._replace(files=files), pictures)

    return listing.changed(kept)


def _others(listing: Listing) -> list[str]:
    return [key for folder in listing.folders for key in folder.others]
