"""Finds a value within a member that is a dict, a list of dicts, or parsed JSON."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuaug.core.errors import Fault
from gpuaug.core.values.record import Record

_SHOWN = reprlib.Repr()
_SHOWN.maxlist = 12  # Keys, among which the user has to choose.


def is_entry(record: Record, wanted: str) -> bool:
    """Whether a name is "json:FIELD" or "MEMBER.KEY", and not that of a whole member."""
    if wanted.startswith("json:"):
        return True
    outer = wanted.partition(".")[0]
    return wanted not in record and outer in record and holds_entries(record.content(outer))


def holds_entries(content: Any) -> bool:
    return isinstance(content, Mapping) or is_dict_list(content)


def is_dict_list(value: Any) -> bool:
    """Whether it is a list of dicts, or an empty one. pandas gives such a list as an array."""
    is_array = isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype == object
    is_list = is_array or isinstance(value, list | tuple)
    return is_list and all(isinstance(each, Mapping) for each in value)


def json_field(
    document: Any, field: str, option: str, member: str = "json", *, optional: bool = False
) -> Any:
    """A document's value at `field`, which is a key, or a path of keys joined by dots.

    A list of dicts, such as COCO's annotations, gives a list with the value of each. A value that
    is missing raises Fault, or is None if it is `optional`.
    """

    def at(value: Any, keys: list[str]) -> Any:
        if not keys:
            return value
        if isinstance(value, Mapping) and keys[0] in value:
            return at(value[keys[0]], keys[1:])
        if is_dict_list(value):
            return [at(each, keys) for each in value]
        if optional:
            return None
        has = _SHOWN.repr(list(value) if isinstance(value, Mapping) else value)
        problem = f"has no field {field!r} in its .{member}, only {has}"
        raise Fault(problem, f"Check {option}=", skippable=False)

    is_key = isinstance(document, Mapping) and field in document
    return at(document, [field] if is_key else field.split("."))
