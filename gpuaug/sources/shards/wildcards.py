"""Expands the patterns that name shards: braces, once it is sure that they are not vast, and globs.

A brace pattern is as in "train-{000..999}.tar".
"""

import glob
import os
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from braceexpand import braceexpand

from gpuaug.core.errors import SettingsError
from gpuaug.sources.storage import urls

MAX_SHARDS = 10_000_000  # Of a source, or of all parts of a blend.
_MAX_NAMES = 3_000_000  # Of one pattern. braceexpand lists a range before it gives the first name.
_MAX_CHARACTERS = 1_000_000_000  # Of those names together.
_MAX_DEPTH = 32
_REMEDY = "Check its ranges for a digit too many, or split it into a list of patterns."

_RANGE = r"\{(?P<first>-?\d+|[A-Za-z])\.\.(?P<last>-?\d+|[A-Za-z])(?:\.\.-?(?P<step>\d+))?\n?\}"
_TOKEN = re.compile(rf"{_RANGE}|[{{}},]|\\.?|[^{{}},\\]+", re.DOTALL)

MAGIC = re.compile(r"[*?[]")


@dataclass
class _Group:
    """The size of what has been read since an opening brace."""

    names: int = 1  # Of the alternative that is being read.
    characters: int = 0
    earlier_names: int = 0  # Of the alternatives before the last comma.
    earlier_characters: int = 0

    def append(self, names: int, characters: int) -> None:
        self.characters = self.characters * names + characters * self.names
        self.names *= names

    def total(self) -> tuple[int, int]:
        return self.earlier_names + self.names, self.earlier_characters + self.characters


def expand(pattern: str) -> Iterator[str]:
    if "{" not in pattern and "}" not in pattern and "\\" not in pattern:
        return iter([pattern])
    count(pattern)
    try:
        return braceexpand(pattern)
    except ValueError:
        raise _refusal(pattern, "cannot be expanded (unbalanced braces).") from None


def count(pattern: str) -> int:
    """How many names a pattern stands for. Raises SettingsError if that is beyond a limit.

    braceexpand cannot count: it lists all of a nested group before it gives the first name.
    """
    groups = [_Group()]
    for token in _TOKEN.finditer(pattern) if "{" in pattern else ():
        if token[0] == "{":
            groups.append(_Group())
        elif token[0] == "}" and len(groups) > 1:
            closed = groups.pop()
            groups[-1].append(*closed.total())
        elif token[0] == "," and len(groups) > 1:
            groups[-1] = _Group(1, 0, *groups[-1].total())
        else:
            groups[-1].append(*_size_of(token))
        if len(groups) - 1 > _MAX_DEPTH:
            raise _refusal(pattern, f"nests over {_MAX_DEPTH} braces. Give a list of names.")
        names, characters = groups[-1].total()
        if names > _MAX_NAMES:
            raise _refusal(pattern, f"stands for more than {_MAX_NAMES:,} names. {_REMEDY}")
        if characters > _MAX_CHARACTERS:
            raise _refusal(pattern, f"stands for over {_MAX_CHARACTERS:,} characters. {_REMEDY}")
    return groups[0].names


def count_all(names: Iterable[Any]) -> int:
    """How many shards these names stand for. Whatever is not a pattern counts as one."""
    total = 0
    for name in names:
        has_braces = isinstance(name, str) and "{" in name
        total += sum(map(count, name.split("::"))) if has_braces else 1
    check_total(total)
    return total


def check_total(shards: int) -> None:
    if shards > MAX_SHARDS:
        raise SettingsError(
            f"These names stand for {shards:,} shards, and the limit is {MAX_SHARDS:,}. Check the "
            "patterns' ranges, and that no list or file is repeated by mistake."
        )


def _size_of(token: re.Match[str]) -> tuple[int, int]:
    """The names and the characters that a range or a piece of text stands for."""
    first, last = token["first"], token["last"]
    if first is None or first.isalpha() != last.isalpha():
        return 1, len(token[0])
    try:
        distance = ord(last) - ord(first) if first.isalpha() else int(last) - int(first)
        names = abs(distance) // (int(token["step"] or 1) or 1) + 1
    except ValueError:  # Python refuses to read a number of thousands of digits.
        names = _MAX_NAMES + 1
    return names, names * max(len(first), len(last))


def _refusal(pattern: str, problem: str) -> SettingsError:
    return SettingsError(f"{urls.shown(pattern):.200}: the pattern {problem}")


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
