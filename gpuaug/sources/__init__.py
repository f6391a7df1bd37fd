"""Sources turn a sample's number into its record."""

from pathlib import Path
from typing import Any

from gpuaug.sources.adopt import adopt
from gpuaug.sources.base import Contents, Source
from gpuaug.sources.blend import Blend, Part
from gpuaug.sources.blended import Blended
from gpuaug.sources.folder import ImageFolder
from gpuaug.sources.limit import MAX_MEMBER_BYTES
from gpuaug.sources.lmdb import Lmdb
from gpuaug.sources.map_style import MapStyle, is_map_style
from gpuaug.sources.memory import InMemory
from gpuaug.sources.paths import as_names
from gpuaug.sources.resampled import Resampled
from gpuaug.sources.shards import Shards
from gpuaug.sources.storage import Storage
from gpuaug.sources.synthetic import synthetic_shards

__all__ = [
    "MAX_MEMBER_BYTES",
    "Blend",
    "Blended",
    "Contents",
    "ImageFolder",
    "InMemory",
    "Lmdb",
    "Part",
    "Resampled",
    "Shards",
    "Source",
    "Storage",
    "as_source",
    "synthetic_shards",
]


def as_source(
    given: Any, cache_dir: Path, max_member_bytes: int, seek_index: bool, storage: Storage
) -> Source:
    if isinstance(given, Source):
        return adopt(given, cache_dir, max_member_bytes, seek_index)
    if isinstance(given, Blend | Part):
        return Blended(given, cache_dir, max_member_bytes, seek_index, storage)
    if is_map_style(given):
        return MapStyle(given)
    return Shards(as_names(given), cache_dir, max_member_bytes, seek_index, storage)
