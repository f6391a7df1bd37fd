"""The cache file that holds the seek indexes of one shard's JPEGs.

It is the shard in miniature: the member at bytes a:b of the shard owns bytes a/24:b/24 here. So it
needs no table and no lock, and any rank may fill any part. Each part carries its own checksum,
and so counts whole or not at all. The file is not mapped: a mapped file that is cut short, or that
another node deletes, kills the process.
"""

import ctypes
import os
import shutil
import weakref
from functools import partial
from pathlib import Path

from gpuaug.core.system import cache, sharing
from gpuaug.core.values.record import SEEK_INDEX_RATIO, Extent

# The lesser of these is left free on the disk.
_RESERVE_SHARE = 0.1
_RESERVE_BYTES = 20 << 30


def size(shard_bytes: int) -> int:
    return shard_bytes // SEEK_INDEX_RATIO


class SeekFile:
    def __init__(self, path: Path, create: bool = True) -> None:
        """Open the file, or raise OSError if it can be neither made nor read.

        With `create`, the file's folder must lie directly within the cache.
        """
        self.path = path
        try:
            if create:
                creating = partial(sharing.opener, path, os.O_RDWR | os.O_CREAT)
                self.descriptor = cache.in_folder(path.parent, path.parent.parent, creating)
            else:
                self.descriptor = os.open(path, os.O_RDWR)
            self.writable = self.has_room()
        except OSError:
            self.descriptor = os.open(path, os.O_RDONLY)
            self.writable = False
        self._close = weakref.finalize(self, os.close, self.descriptor)
        self._close.atexit = False

    def let_go(self) -> None:
        """Close the file before its first use. Native code then opens it for each transfer."""
        self._close()
        self._c_path = ctypes.create_string_buffer(os.fsencode(self.path))
        self.descriptor = -ctypes.addressof(self._c_path)

    def has_room(self) -> bool:
        try:
            disk = shutil.disk_usage(self.path.parent)
        except OSError:  # The cache has been deleted.
            return False
        return disk.free > min(_RESERVE_SHARE * disk.total, _RESERVE_BYTES)

    def part(self, offset: int, size: int) -> Extent:
        """Where the seek index of the shard's member at this offset lies."""
        return self.descriptor, offset // SEEK_INDEX_RATIO, size // SEEK_INDEX_RATIO
