"""Makes a source of an object that the caller gave, under the settings of the Dataset."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch.utils.data import Subset

from gpuaug.core.errors import SettingsError
from gpuaug.sources.base import Source
from gpuaug.sources.folders.base import FileList
from gpuaug.sources.folders.indexed import IndexedFolder
from gpuaug.sources.folders.source import ImageFolder
from gpuaug.sources.limit import Limited
from gpuaug.sources.lmdb.source import Lmdb
from gpuaug.sources.map_style import MapStyle, is_map_style
from gpuaug.sources.memory import InMemory
from gpuaug.sources.picked import Picked
from gpuaug.sources.settings import Reading

_OWN_INDEXING = FileList.__getitem__, InMemory.__getitem__, Lmdb.__getitem__


def adopt(given: Any, reading: Reading) -> Source | None:
    """None for anything else, such as the names of shards.

    What was given is not changed, since other Datasets may have it too.
    """
    if isinstance(given, ImageFolder) and reading.videos:
        given = given._preferring_videos()
    # A subclass with its own `read` may give other samples than the files.
    if isinstance(given, FileList) and type(given).read is FileList.read:
        return IndexedFolder(given, reading)
    if isinstance(given, Limited):
        return given.limited_to(reading.max_member_bytes)
    if isinstance(given, Source):
        return given
    if picked := _picked(given, reading):
        return picked
    return MapStyle(given, reading.max_member_bytes) if is_map_style(given) else None


def _picked(given: Any, reading: Reading) -> Picked | None:
    """For torch's Subset of one of gpuaug's sources, unless a subclass changes the items."""
    if type(given) is not Subset:
        return None
    if reading.videos and isinstance(given.dataset, ImageFolder):
        given.dataset._check_only_videos()
    # The indices count what `len` counted.
    reading = replace(reading, videos=False)
    own = getattr(type(given.dataset), "__getitem__", None) in _OWN_INDEXING
    whole = adopt(given.dataset, reading) if own else _picked(given.dataset, reading)
    if whole is None:
        return None
    numbers = np.asarray(given.indices)
    if numbers.dtype.kind in "SUO" and isinstance(given.dataset, Lmdb):  # They are its keys.
        return None
    if numbers.ndim != 1 or (len(numbers) and numbers.dtype.kind not in "iu"):
        raise SettingsError(
            f"A Subset's indices must be a list of whole numbers, not {numbers.dtype} of shape "
            f"{list(numbers.shape)}. For a mask, give np.flatnonzero(mask)."
        )
    return Picked(whole, numbers.astype(np.int64))
