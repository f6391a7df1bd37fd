"""How a shard holds a table's columns: the value of "text" is the JSON in KEY.text.column.json."""

import json
import re
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

from gpuaug.core.errors import Fault

SUFFIX = ".column.json"  # Another form would take another suffix.


def stored_name(column: str) -> str:
    """DALI's index ends a name at a space, and a slash would make a folder."""
    return re.sub(r"[\s/%\0]", lambda match: quote(match[0], safe=""), column) + SUFFIX


@lru_cache(maxsize=256)
def member_names(stored: tuple[str, ...]) -> tuple[str, ...]:
    """A sample's names as users know them."""
    return tuple(
        unquote(name.removesuffix(SUFFIX)) if name.endswith(SUFFIX) else name for name in stored
    )


def value(column: str, data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise Fault(f"has a column {column!r} that cannot be read ({error})") from error
