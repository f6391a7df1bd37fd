"""Sources turn a sample's number into its record."""

from pathlib import Path
from typing import Any

from gpuaug.feeds.blends.blend import Blend, Part
from gpuaug.feeds.blends.blended import Blended
from gpuaug.feeds.resampled import Resampled
from gpuaug.sources.adopt import adopt
from gpuaug.sources.base import Contents, Source
from gpuaug.sources.folders.folder import ImageFolder
from gpuaug.sources.limit import MAX_MEMBER_BYTES
from gpuaug.sources.lmdb.source import Lmdb
from gpuaug.sources.map_style import MapStyle, is_map_style
from gpuaug.sources.memory import InMemory
from gpuaug.sources.shards.paths import as_names
from gpuaug.sources.shards.source import Shards
from gpuaug.sources.shards.synthetic import synthetic_shards
from gpuaug.sources.storage.settings import Storage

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
