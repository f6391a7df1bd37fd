"""Makes a source of an object that the caller gave, under the settings of the Dataset."""

from typing import Any

from gpuaug.sources.base import Source
from gpuaug.sources.folders.indexed import IndexedFolder
from gpuaug.sources.folders.source import ImageFolder
from gpuaug.sources.limit import Limited
from gpuaug.sources.map_style import MapStyle, is_map_style
from gpuaug.sources.settings import Reading


def adopt(given: Any, reading: Reading) -> Source | None:
    """None for anything else, such as the names of shards.

    What was given is not changed, since other Datasets may have it too.
    """
    # A subclass with its own `read` may give other samples than the files.
    if isinstance(given, ImageFolder) and type(given).read is ImageFolder.read:
        return IndexedFolder(given, reading)
    if isinstance(given, Limited):
        return given.limited_to(reading.max_member_bytes)
    if isinstance(given, Source):
        return given
    return MapStyle(given) if is_map_style(given) else None
