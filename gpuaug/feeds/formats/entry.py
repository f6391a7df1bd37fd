"""A value in a YAML or JSON file, which knows its place there for the sake of errors."""

import difflib
import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from gpuaug.core.errors import SettingsError
from gpuaug.sources.storage import urls

_INTEGER = r"[-+]?\d+(_\d+)*"
_FLOAT = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
# As Energon reads them. PyYAML's own rules make "on" true, 010 eight and 1e-3 a text.
_SCALARS = {
    "null": "~|null|",
    "bool": "true|false|yes|no",
    "int": _INTEGER,
    "float": _FLOAT,
    "merge": "<<",
}
_TAG = "tag:yaml.org,2002:"


@dataclass(frozen=True)
class Entry:
    """Its methods raise SettingsError, with the file and the key, for a value of the wrong type.

    Indexing by a missing key gives an entry too. Its value is None, and it is false.
    """

    value: Any
    file: str
    key: str = ""  # As splits.train.blend[0].weight.

    def __str__(self) -> str:
        file = urls.shown(self.file)
        return f"{file}: {self.key}" if self.key else file

    def __bool__(self) -> bool:
        return self.value is not None

    def __contains__(self, key: str) -> bool:
        return key in self.mapping()

    def __getitem__(self, key: str) -> "Entry":
        whole_key = f"{self.key}.{key}" if self.key else key
        return Entry(self.mapping().get(key), self.file, whole_key)

    def error(self, problem: str) -> SettingsError:
        return SettingsError(f"{self}: {problem}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put this entry's place before the message of any SettingsError raised inside."""
        try:
            yield
        except SettingsError as error:
            raise self.error(str(error)) from None

    def mapping(self) -> dict[str, Any]:
        if not isinstance(self.value, dict):
            raise self._expected("keys with values")
        return self.value

    def named(self) -> dict[str, "Entry"]:
        """The entries below this one by key, or none if this one is missing."""
        return {key: self[key] for key in self.mapping()} if self else {}

    def allow(self, known: Collection[str]) -> None:
        """Refuse any other key."""
        for key in self.mapping():
            if key not in known:
                like = difflib.get_close_matches(key, known, 1)
                hint = f"Is it {like[0]}?" if like else f"The keys here are {', '.join(known)}."
                raise self[key].error(f"this key is not known. {hint}")

    def items(self) -> list["Entry"]:
        if not isinstance(self.value, list):
            raise self._expected("a list")
        return [Entry(item, self.file, f"{self.key}[{i}]") for i, item in enumerate(self.value)]

    def text(self) -> str:
        if not isinstance(self.value, str) or not self.value:
            raise self._expected("a name")
        return self.value

    def texts(self) -> list[str]:
        """From a list of names, or from a single one."""
        return [item.text() for item in ([self] if isinstance(self.value, str) else self.items())]

    def number(self) -> float:
        """It may be in quotes. A whole number is an int, also if it is written 2.0."""
        value = self.value
        if isinstance(value, str) and re.fullmatch(f"{_INTEGER}|{_FLOAT}", value.strip()):
            value = float(value)
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise self._expected("a number")
        return int(value) if isinstance(value, float) and value.is_integer() else value

    def _expected(self, what: str) -> SettingsError:
        found = urls.hide(f"{self.value!r:.60}") if self else "nothing"
        return self.error(f"expected {what}, but found {found}.")


def parse(data: bytes, file: str) -> Entry:
    import yaml

    if file.endswith(".json"):
        with suppress(ValueError):  # On failure the slower YAML parser says what is wrong.
            return Entry(json.loads(data), file)
    try:
        return Entry(yaml.load(data, _loader()), file)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        line = f" in line {mark.line + 1}" if mark else ""
        raise Entry(None, file).error(f"cannot be read as YAML{line} ({problem}).") from None


@cache
def _loader() -> Any:
    """A safe loader whose keys are texts, each of which may come only once."""
    import yaml

    def mapping(loader: Any, node: Any) -> dict[str, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                problem = "a key is not a name"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            if key.value in seen:
                problem = f"the key {key.value} comes twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        loader.flatten_mapping(node)
        return {key.value: loader.construct_object(value, deep=True) for key, value in node.value}

    safe: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    made: Any = type("Loader", (safe,), {"yaml_implicit_resolvers": {}})
    for kind, pattern in _SCALARS.items():
        made.add_implicit_resolver(_TAG + kind, re.compile(f"(?i:{pattern})$"), None)
    made.add_constructor(f"{_TAG}int", lambda _, node: int(node.value))
    made.add_constructor(f"{_TAG}map", mapping)
    return made
