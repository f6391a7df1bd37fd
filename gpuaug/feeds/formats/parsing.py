"""Turns the bytes of a YAML or JSON file into values, unless they are too deep or multiply."""

import json
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from gpuaug.core.errors import SettingsError
from gpuaug.feeds.formats.entry import FLOAT, INTEGER, Entry
from gpuaug.sources.storage import urls

_MAX_DEPTH = 64  # libyaml's parser recurses in C, where running out of stack ends the process.
_MAX_REPEATED = 20_000_000  # Characters that all aliases of a file stand for.

# As Energon reads them. PyYAML's own rules make "on" true, 010 eight and 1e-3 a text.
_SCALARS = {
    "null": "~|null|",
    "bool": "true|false|yes|no",
    "int": INTEGER,
    "float": FLOAT,
    "merge": "<<",
}
_TAG = "tag:yaml.org,2002:"


@dataclass
class _Extent:
    """Of a value, with its aliases written out."""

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
        _check_extent(data)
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


def _check_extent(data: bytes) -> None:
    """Goes through the parser's events, which takes no recursion and builds no values."""
    import yaml

    anchored: dict[str, _Extent] = {}
    around = [_Extent()]  # The file, and then the lists and mappings that are open.
    repeated = 0
    for event in yaml.parse(data, _loader()):
        if isinstance(event, yaml.ScalarEvent):
            ended = _Extent(event.anchor, 1 + len(event.value))
        elif isinstance(event, yaml.CollectionStartEvent):
            around.append(_Extent(event.anchor, depth=1))
            ended = _Extent(characters=0)
        elif isinstance(event, yaml.CollectionEndEvent):
            ended = around.pop()
        elif isinstance(event, yaml.AliasEvent):
            ended = anchored.get(event.anchor or "", _Extent())  # The loader refuses other names.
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
