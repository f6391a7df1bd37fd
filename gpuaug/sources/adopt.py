"""Gives a source that the caller made the settings of the Dataset that reads it."""

from pathlib import Path

from gpuaug.sources.base import Source
from gpuaug.sources.folders.folder import ImageFolder
from gpuaug.sources.folders.indexed_folder import IndexedFolder
from gpuaug.sources.limit import limited


def adopt(source: Source, cache_dir: Path, max_member_bytes: int, seek_index: bool) -> Source:
    """The source itself is not changed, since other Datasets may have it too."""
    # A subclass with its own `read` may give other samples than the files.
    if isinstance(source, ImageFolder) and type(source).read is ImageFolder.read:
        return IndexedFolder(source, cache_dir if seek_index else None, max_member_bytes)
    return limited(source, max_member_bytes)
