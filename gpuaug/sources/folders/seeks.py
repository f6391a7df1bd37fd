"""The cache file that holds the seek indexes of a folder's JPEGs.

Laying it out in advance would take the size of every file. So it begins with a table of an offset
and a size for each sample, both int64, and a part is appended when its JPEG is first read. Parts
carry their own checksums, so a race between ranks or a damaged table costs speed only.
"""

import contextlib
import os
from pathlib import Path

import numpy as np

from gpuaug.core.cache import name_for
from gpuaug.core.locks import holding
from gpuaug.core.native import Integers
from gpuaug.core.transfer import transfer
from gpuaug.sources.seek_file import SeekFile

VERSION = 1

_ROW_BYTES = 16
NO_PART = -1


def path_for(cache_dir: Path, root: str, digest: str) -> Path:
    """`digest` is that of the listing, which numbers the samples."""
    return cache_dir / "seek" / f"{name_for(root)}-{digest}.folder{VERSION}"


class FolderSeeks(SeekFile):
    def __init__(self, path: Path, samples: int) -> None:
        super().__init__(path)
        self._table_end = _ROW_BYTES * samples
        if self.writable and not os.fstat(self.descriptor).st_size:
            os.pwrite(self.descriptor, b"\0", self._table_end)  # Parts then come after the table.
            self._remove_older()

    def parts(self, numbers: Integers, sizes: Integers) -> Integers:
        """The offsets of these samples' parts. NO_PART where the size is 0, or there is no room."""
        rows = np.empty((len(numbers), 2), np.int64)
        self._transfer(numbers, rows, write=False)
        offsets, end = rows[:, 0].copy(), os.fstat(self.descriptor).st_size
        known = (rows[:, 1] == sizes) & (offsets > self._table_end) & (offsets <= end - sizes)
        offsets[~known] = NO_PART
        new = ~known & (sizes > 0)
        if self.writable and new.any():
            try:
                offsets[new] = self._append(numbers[new], sizes[new])
            except OSError:
                self.writable = False
        return offsets

    def _append(self, numbers: Integers, sizes: Integers) -> Integers:
        total = int(sizes.sum())
        # A descriptor of its own, whose position no other thread or process moves. Appending
        # is not atomic on NFS, and parts that overlap would be made again in every epoch.
        with (
            os.fdopen(os.open(self.path, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as file,
            holding(file),
        ):
            if not self.has_room() or file.write(bytes(total)) != total:
                raise OSError("The disk is full.")
            offsets: Integers = file.tell() - total + sizes.cumsum() - sizes
        self._transfer(numbers, np.stack([offsets, sizes], axis=1), write=True)
        return offsets

    def _transfer(self, numbers: Integers, rows: Integers, write: bool) -> None:
        extents = np.full((len(numbers), 4), (self.descriptor, 0, _ROW_BYTES, 0), np.int64)
        extents[:, 1] = _ROW_BYTES * numbers
        extents[:, 3] = _ROW_BYTES * np.arange(len(numbers))
        transfer(extents, rows.view(np.uint8).reshape(-1), write)

    def _remove_older(self) -> None:
        """Those from before files were added to the folder, or taken out."""
        for other in self.path.parent.glob(f"{self.path.name.partition('-')[0]}-*"):
            if other != self.path:
                with contextlib.suppress(OSError):
                    other.unlink()
