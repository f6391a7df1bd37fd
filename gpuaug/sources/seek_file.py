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
from pathlib import Path

from gpuaug.core.system import sharing
from gpuaug.core.values.record import SEEK_INDEX_RATIO, Extent

# The lesser of these is left free on the disk.
_RESERVE_SHARE = 0.1
_RESERVE_BYTES = 20 << 30


def size(shard_bytes: int) -> int:
    return shard_bytes // SEEK_INDEX_RATIO


class SeekFile:
    def __init__(self, path: Path, create: bool = True) -> None:
        """Raises OSError if the file can be neither made nor read.

        With `create`, its folder is one directly within the cache.
        """
        self.path = path
        try:
            if create:
                sharing.make_folder(path.parent, cache_dir=path.parent.parent)
            self.writable = self.has_room()
            self.descriptor = sharing.opener(path, os.O_RDWR | (os.O_CREAT if create else 0))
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
        disk = shutil.disk_usage(self.path.parent)
        return disk.free > min(_RESERVE_SHARE * disk.total, _RESERVE_BYTES)

    def part(self, offset: int, size: int) -> Extent:
        """Where the seek index of the shard's member at this offset lies."""
        return self.descriptor, offset // SEEK_INDEX_RATIO, size // SEEK_INDEX_RATIO
