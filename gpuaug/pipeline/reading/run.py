"""A run of samples whose images and seek indexes were read together into one buffer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.errors import Fault
from gpuaug.core.native.buffers import Buffers
from gpuaug.core.native.decorators import Bytes
from gpuaug.core.values.encoded import CHANGED, Encoded, Spans
from gpuaug.core.values.geometry import Pixels, record_type
from gpuaug.core.values.raster import Raster
from gpuaug.core.values.record import Record
from gpuaug.samples.transfer import TRANSFER, transfer

# Where a seek index is stored. The file is as in an `Extent`.
HOME = record_type("file", "offset")


class Run(ABC):
    """A sample's place is its index in the run. The buffer is valid until `close`."""

    buffer: Bytes
    spans: Spans
    _homes: NDArray[Any]
    # Keys and labels by place, if they came without records. The samples in `undescribed` need
    # theirs from their records.
    keys: Sequence[str] = ()
    labels: Sequence[int] = ()
    undescribed: Sequence[int]

    def __init__(self, buffers: Buffers) -> None:
        self.faults: dict[int, Fault] = {}  # Of the bad samples, by place.
        self._buffers = buffers

    @abstractmethod
    def record(self, place: int) -> Record: ...

    @abstractmethod
    def _image_member(self, place: int) -> int: ...

    @property
    def count(self) -> int:
        return len(self.spans)

    def take_faults(self, faults: dict[int, Fault]) -> None:
        """Move them here. A fault's traceback holds the dict that it came in, which is a cycle."""
        self.faults.update(faults)
        faults.clear()

    def encoded(self, numbers: Sequence[int], cached: Sequence[int]) -> Encoded:
        """The images of the samples that are good so far. Those in `cached` were not read."""
        if cached and len(cached) == len(numbers) and not self.faults:
            return Encoded(self.buffer, self.spans, (), range(self.count), numbers, {})
        sizes = self.spans["size"].tolist()
        if not (self.faults or 0 in sizes):
            return Encoded(self.buffer, self.spans, range(self.count), (), numbers, {})

        unread = set(cached)
        held: dict[int, bytes | Pixels | Raster] = {}
        for place, size in enumerate(sizes):
            if not (size or place in unread or place in self.faults):
                try:
                    held[place] = self._read_alone(place)
                except Fault as fault:
                    self.faults[place] = fault
        good = [place for place in range(self.count) if place not in self.faults]
        return Encoded(
            self.buffer,
            self.spans,
            places=[place for place in good if place not in unread],
            cached=[place for place in good if place in unread],
            numbers=numbers,
            held=held,
        )

    def keep_seek_indexes(self) -> bool:
        """Store the seek indexes that a decoder has changed. False if some could not be."""
        states = self.spans["seek_index_state"]
        if CHANGED not in states.tolist():
            return True
        changed = np.flatnonzero(states == CHANGED)
        writes = np.zeros(len(changed), TRANSFER)
        writes["file"] = self._homes["file"][changed]
        writes["offset"] = self._homes["offset"][changed]
        writes["size"] = self.spans["seek_index_size"][changed]
        writes["start"] = self.spans["seek_index_start"][changed]
        some_short = transfer(writes, self.buffer, write=True)
        if not some_short:
            return True
        for place in changed[writes["size"] != 0].tolist():
            self.record(place).lose_seek_index()
        return False

    def close(self) -> None:
        self._buffers.give_back(self.buffer)

    def _read(self, reads: NDArray[Any], size: int) -> set[int]:
        """Fill the buffer. Returns the starts of the TRANSFERs that came out short."""
        self.buffer = self._buffers.borrow(size)
        some_short = len(reads) and transfer(reads, self.buffer, write=False)
        if not some_short:
            return set()
        short = set(reads["start"][reads["size"] != 0].tolist())
        for place, (start, length) in enumerate(self.spans[["start", "size"]].tolist()):
            if length and start in short:
                try:
                    data = self._read_alone(place)
                except Fault as fault:
                    self.faults[place] = fault
                else:
                    self._put(place, data)
        return short

    def _put(self, place: int, image: bytes) -> None:
        """One that has outgrown its span gets none, so that `encoded` holds it."""
        start, room = self.spans[["start", "size"]][place].tolist()
        if len(image) != room:
            self.spans["seek_index_size"][place] = 0
        size = len(image) if len(image) <= room else 0
        self.buffer.data[start : start + size] = image[:size]
        self.spans["size"][place] = size

    def _read_alone(self, place: int) -> Any:
        """The image through its record, which can mend a stale index or say what is wrong."""
        return self.record(place).read(self._image_member(place))
