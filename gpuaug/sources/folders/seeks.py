"""The cache file that holds the seek indexes of a folder's JPEGs.

Laying it out in advance would take the size of every file. So it begins with a table of an offset
and a size for each sample, both int64, and an index is appended when its JPEG is first read. Those
carry their own checksums, so a race between ranks or a damaged table costs speed only.
"""

import contextlib
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.native.decorators import Integers
from gpuaug.core.native.transfer import TRANSFER, transfer
from gpuaug.core.system.cache import name_for
from gpuaug.core.system.locks import holding
from gpuaug.core.values.record import SEEK_INDEX_RATIO, Extent
from gpuaug.sources.seek_file import SeekFile

VERSION = 1

_ROW = np.dtype([("offset", np.int64), ("size", np.int64)])
_ROW_BYTES = _ROW.itemsize
NO_OFFSET = -1


def path_for(cache_dir: Path, root: str, digest: str) -> Path:
    """`digest` is that of the listing, which numbers the samples."""
    return cache_dir / "seek" / f"{name_for(root)}-{digest}.folder{VERSION}"


class FolderSeeks(SeekFile):
    def __init__(self, path: Path, samples: int) -> None:
        super().__init__(path)
        self._table_end = _ROW_BYTES * samples
        if self.writable and not os.fstat(self.descriptor).st_size:
            os.pwrite(self.descriptor, b"\0", self._table_end)  # Indexes then come after the table.
            self._remove_older()

    def offsets(self, numbers: Integers, sizes: Integers) -> Integers:
        """Where these samples' indexes lie. NO_OFFSET where the size is 0, or there is no room."""
        rows = np.empty(len(numbers), _ROW)
        self._transfer(numbers, rows, write=False)
        offsets: Integers = rows["offset"].copy()
        end = os.fstat(self.descriptor).st_size
        known = (rows["size"] == sizes) & (offsets > self._table_end) & (offsets <= end - sizes)
        offsets[~known] = NO_OFFSET
        new = ~known & (sizes > 0)
        if self.writable and new.any():
            try:
                offsets[new] = self._append(numbers[new], sizes[new])
            except OSError:
                self.writable = False
        return offsets

    def index_of(self, number: int, jpeg_bytes: int) -> tuple[Extent, bool] | None:
        """Where one sample's index lies, and whether it may be written."""
        size = jpeg_bytes // SEEK_INDEX_RATIO
        offset = self.offsets(np.array([number]), np.array([size])).item()
        return None if offset == NO_OFFSET else ((self.descriptor, offset, size), self.writable)

    def _append(self, numbers: Integers, sizes: Integers) -> Integers:
        total = int(sizes.sum())
        # A descriptor of its own, whose position no other thread or process moves. Appending
        # is not atomic on NFS, and indexes that overlap would be made again in every epoch.
        with (
            os.fdopen(os.open(self.path, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as file,
            holding(file),
        ):
            if not self.has_room() or file.write(bytes(total)) != total:
                raise OSError("The disk is full.")
            offsets: Integers = file.tell() - total + sizes.cumsum() - sizes
        rows = np.empty(len(numbers), _ROW)
        rows["offset"] = offsets
        rows["size"] = sizes
        self._transfer(numbers, rows, write=True)
        return offsets

    def _transfer(self, numbers: Integers, rows: NDArray[Any], write: bool) -> None:
        table = np.zeros(len(numbers), TRANSFER)
        table["file"] = self.descriptor
        table["offset"] = _ROW_BYTES * numbers
        table["size"] = _ROW_BYTES
        table["start"] = _ROW_BYTES * np.arange(len(numbers))
        transfer(table, rows.view(np.uint8), write)

    def _remove_older(self) -> None:
        """Delete this folder's seek files from before images were added or taken out."""
        for other in self.path.parent.glob(f"{self.path.name.partition('-')[0]}-*"):
            if other != self.path:
                with contextlib.suppress(OSError):
                    other.unlink()
