"""Holds and shows what a user gives as a source, without looking at the data."""

import os
from collections.abc import Iterator
from typing import Any

from gpuaug.sources.base import Source
from gpuaug.sources.storage import urls


def lasting(source: Any) -> Any:
    """An iterator, as from Path.glob, could serve only one Dataset and would not pickle."""
    return list(source) if isinstance(source, Iterator) else source


def shown(source: Any) -> str:
    """For a repr, so it reads no data and leaves out what a URL or a command may hold in secret."""
    if isinstance(source, str | os.PathLike):
        return repr(urls.shown(os.fsdecode(source)))
    kind: Any = type(source)
    is_ours = isinstance(source, Source) or kind.__module__.partition(".")[0] == "gpuaug"
    if is_ours and kind.__repr__ is not object.__repr__:
        return repr(source)
    if isinstance(source, list | tuple) and source:
        more = f", ... {len(source) - 1:,} more" if len(source) > 1 else ""
        return f"[{shown(source[0])}{more}]"
    return f"<{kind.__name__}>"
