"""Expands brace patterns such as "train-{000..999}.tar", once it is sure that they are not vast."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from braceexpand import braceexpand

from gpuaug.core.errors import SettingsError
from gpuaug.sources.storage import urls

MAX_SHARDS = 10_000_000  # Of a source, or of all parts of a blend.
_MAX_NAMES = 3_000_000  # Of one pattern. braceexpand lists a range before it gives the first name.
_MAX_CHARACTERS = 1_000_000_000  # Of those names together.
_MAX_DEPTH = 32
_MAX_GROUPS = 10_000

_RANGE = r"\{(?P<first>-?\d+|[A-Za-z])\.\.(?P<last>-?\d+|[A-Za-z])(?:\.\.-?(?P<step>\d+))?\n?\}"
_TOKEN = re.compile(rf"{_RANGE}|[{{}},]|\\.?|[^{{}},\\]+", re.DOTALL)
_MAX_RANGE_LENGTH = 200  # Python refuses to read a number of thousands of digits.


class _Size(NamedTuple):
    names: int
    characters: int


class _Group:
    """What has been read since an opening brace."""

    def __init__(self) -> None:
        self.earlier = _Size(0, 0)  # The alternatives before the last comma.
        self.current = _Size(1, 0)

    def append(self, size: _Size) -> None:
        names, characters = self.current
        self.current = _Size(names * size.names, characters * size.names + size.characters * names)

    def begin_alternative(self) -> None:
        self.earlier = self.total()
        self.current = _Size(1, 0)

    def total(self) -> _Size:
        names, characters = self.earlier
        return _Size(names + self.current.names, characters + self.current.characters)


def expand(pattern: str) -> Iterator[str]:
    if "{" not in pattern and "}" not in pattern and "\\" not in pattern:
        return iter([pattern])
    count(pattern)
    try:
        return braceexpand(pattern)
    except ValueError:
        raise _refusal(pattern, "cannot be expanded (unbalanced braces).") from None


def count(pattern: str) -> int:
    """How many names it stands for. Raises SettingsError if that is beyond a limit."""
    if "{" not in pattern:
        return 1
    if pattern.count("{") > _MAX_GROUPS:
        raise _refusal(pattern, f"has more than {_MAX_GROUPS:,} braces. Give a list of names.")
    groups = [_Group()]
    for token in _TOKEN.finditer(pattern):
        if token[0] == "{":
            groups.append(_Group())
        elif token[0] == "}" and len(groups) > 1:
            closed = groups.pop()
            groups[-1].append(closed.total())
        elif token[0] == "," and len(groups) > 1:
            groups[-1].begin_alternative()
        else:
            groups[-1].append(_size_of(token))
        if len(groups) - 1 > _MAX_DEPTH:
            raise _refusal(pattern, f"nests over {_MAX_DEPTH} braces. Give a list of names.")
        _check(pattern, groups[-1].total())
    return groups[0].total().names


def count_all(names: Iterable[Any]) -> int:
    """Whatever is not a pattern counts as one shard."""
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


def _size_of(token: re.Match[str]) -> _Size:
    first, last = token["first"], token["last"]
    if first is None or first.isalpha() != last.isalpha():
        return _Size(1, len(token[0]))
    if len(token[0]) > _MAX_RANGE_LENGTH:
        return _Size(_MAX_NAMES + 1, 0)
    span = ord(last) - ord(first) if first.isalpha() else int(last) - int(first)
    names = abs(span) // (int(token["step"] or 1) or 1) + 1
    return _Size(names, names * max(len(first), len(last)))


def _check(pattern: str, size: _Size) -> None:
    if size.names > _MAX_NAMES:
        problem = f"stands for more than {_MAX_NAMES:,} names"
    elif size.characters > _MAX_CHARACTERS:
        problem = f"stands for more than {_MAX_CHARACTERS:,} characters"
    else:
        return
    remedy = "Check its ranges for a digit too many, or split it into a list of patterns."
    raise _refusal(pattern, f"{problem}. {remedy}")


def _refusal(pattern: str, problem: str) -> SettingsError:
    return SettingsError(f"{urls.shown(pattern):.200}: the pattern {problem}")
