"""Parses a YAML or JSON file into entries, unless its values are too deep or multiply."""

import difflib
import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from typing import Any

from gpuaug.core.errors import SettingsError
from gpuaug.sources.storage import urls

_INTEGER = r"[-+]?\d+(_\d+)*"
_FLOAT = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"

_MAX_DEPTH = 64  # libyaml's parser recurses in C, where running out of stack ends the process.
_MAX_REPEATED = 20_000_000  # Characters that all aliases of a file stand for.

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
    """A value in a file, which knows its place there for the sake of errors.

    Its methods raise SettingsError, with the file and the key, for a value of the wrong type.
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
        """The names in a list, or a single name as a list."""
        return [item.text() for item in ([self] if isinstance(self.value, str) else self.items())]

    def number(self) -> float:
        """A number, which may be in quotes. A whole one is an int, also if it is written 2.0."""
        value = self.value
        if isinstance(value, str) and re.fullmatch(f"{_INTEGER}|{_FLOAT}", value.strip()):
            value = float(value)
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise self._expected("a number")
        return int(value) if isinstance(value, float) and value.is_integer() else value

    def _expected(self, what: str) -> SettingsError:
        found = urls.hide(f"{self.value!r:.60}") if self else "nothing"
        return self.error(f"expected {what}, but found {found}.")


@dataclass
class _YamlSize:
    """The size of a YAML value, with its aliases written out."""

    anchor: str | None = None
    characters: int = 1
    depth: int = 0


def parse(data: bytes, file: str) -> Entry:
    if not urls.split(file).name.endswith(".json"):
        return _parse_yaml(data, file)
    try:
        return Entry(json.loads(data), file)
    except UnicodeDecodeError as error:
        raise _not_text(error.object, error.start, file) from None
    except (ValueError, RecursionError) as error:
        raise Entry(None, file).error(f"cannot be read as JSON ({error}).") from None


def _not_text(data: bytes, position: int, file: str) -> SettingsError:
    line = data.count(b"\n", 0, position) + 1
    return Entry(None, file).error(f"line {line} is not UTF-8 text. Save the file as UTF-8.")


def _parse_yaml(data: bytes, file: str) -> Entry:
    import yaml

    try:
        _check_size(data)
        return Entry(yaml.load(data, _loader()), file)
    except yaml.reader.ReaderError as error:
        raise _not_text(data, error.position, file) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        line = f" in line {mark.line + 1}" if mark else ""
    except (LookupError, TypeError, AttributeError):  # PyYAML's answers to the like of !!bool 7.
        problem = "a value does not fit its tag"
        line = ""
    raise Entry(None, file).error(f"cannot be read as YAML{line} ({problem:.200}).")


def _check_size(data: bytes) -> None:
    """Refuse YAML that is too deep or multiplies. Reading its events takes no recursion."""
    import yaml

    anchored: dict[str, _YamlSize] = {}
    around = [_YamlSize()]  # The file, and then the lists and mappings that are open.
    repeated = 0
    for event in yaml.parse(data, _loader()):
        if isinstance(event, yaml.ScalarEvent):
            ended = _YamlSize(event.anchor, 1 + len(event.value))
        elif isinstance(event, yaml.CollectionStartEvent):
            around.append(_YamlSize(event.anchor, depth=1))
            ended = _YamlSize(characters=0)
        elif isinstance(event, yaml.CollectionEndEvent):
            ended = around.pop()
        elif isinstance(event, yaml.AliasEvent):
            ended = anchored.get(event.anchor or "", _YamlSize())  # The loader refuses other names.
            repeated += ended.characters
        else:
            continue
        if ended.anchor:
            anchored[ended.anchor] = ended
        around[-1].characters += ended.characters
        around[-1].depth = max(around[-1].depth, ended.depth + 1)
        if len(around) - 1 + ended.depth > _MAX_DEPTH:
            raise _marked(f"its values are nested more than {_MAX_DEPTH} deep", event)
        if repeated > _MAX_REPEATED:
            raise _marked(f"its aliases repeat more than {_MAX_REPEATED:,} characters", event)


def _marked(problem: str, place: Any) -> Any:
    import yaml

    return yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)


@cache
def _loader() -> Any:
    """A safe loader whose keys are texts, each of which may come only once."""
    import yaml

    def mapping(loader: Any, node: Any) -> dict[str, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _marked("a key is not a name", key)
            if key.value in seen:
                raise _marked(f"the key {key.value} comes twice", key)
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
