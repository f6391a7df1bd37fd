"""Matches local globs. A folder is listed once, however many of them look into it."""

import glob
import os
import re
from bisect import bisect_left
from fnmatch import fnmatchcase
from pathlib import Path

MAGIC = re.compile(r"[*?[]")


class Globs:
    """Matches globs for one source. It lists a folder once, and misses later changes."""

    def __init__(self) -> None:
        self._listings: dict[str, list[str]] = {}

    def match(self, pattern: str) -> list[Path]:
        """As `glob.glob` with recursive=True, in any order."""
        folder, name = os.path.split(pattern)
        prefix = MAGIC.split(name)[0]
        if MAGIC.search(folder) or not prefix:
            return list(map(Path, glob.glob(pattern, recursive=True)))  # noqa: PTH207
        listing = self._listing(folder)
        found = []
        for place in range(bisect_left(listing, prefix), len(listing)):
            if not listing[place].startswith(prefix):
                break
            if fnmatchcase(listing[place], name):
                found.append(Path(folder, listing[place]))
        return found

    def _listing(self, folder: str) -> list[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = sorted(os.listdir(folder or "."))  # noqa: PTH208
            except (OSError, ValueError):  # To glob, too, such a folder has no matches.
                self._listings[folder] = []
        return self._listings[folder]
