"""Gives a source that the caller made the settings of the Dataset that reads it."""

from gpuaug.sources.base import Source
from gpuaug.sources.folders.indexed import IndexedFolder
from gpuaug.sources.folders.source import ImageFolder
from gpuaug.sources.limit import limited
from gpuaug.sources.settings import Reading


def adopt(source: Source, reading: Reading) -> Source:
    """The source itself is not changed, since other Datasets may have it too."""
    # A subclass with its own `read` may give other samples than the files.
    if isinstance(source, ImageFolder) and type(source).read is ImageFolder.read:
        cache_dir = reading.cache_dir if reading.seek_index else None
        return IndexedFolder(source, cache_dir, reading.max_member_bytes)
    return limited(source, reading.max_member_bytes)
