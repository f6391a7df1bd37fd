"""Reads the images of several records, their scratch and their small members in one native call."""

from abc import ABC, abstractmethod

import numpy as np

from gpuaug.core.buffers import Buffers
from gpuaug.core.errors import Fault
from gpuaug.core.native import Bytes, Integers, inlined
from gpuaug.core.record import SEEK_INDEX_RATIO, Record
from gpuaug.core.transfer import transfer

# The columns of `spans`, which say where a sample's image and its scratch lie in the buffer.
START, SIZE, SCRATCH_START, SCRATCH_SIZE, SCRATCH_STATE = range(5)
READ_ONLY, WRITABLE, CHANGED = range(3)

# Labels and captions are read along unasked, since they mostly share the image's pages.
_SMALL_BYTES, _MAX_MEMBERS = 16 << 10, 16


@inlined
def padded(size: int) -> int:
    """Every part of the buffer begins on a multiple of 8."""
    return (size + 7) // 8 * 8


class Fetched(ABC):
    """A run of samples whose images were read together. Those stay valid until `close`."""

    buffer: Bytes
    spans: Integers
    _scratches: Integers  # [samples, 2]: the file and the offset that each scratch is stored at.

    def __init__(self, buffers: Buffers) -> None:
        self.faults: dict[int, Fault] = {}  # What any stage finds wrong, by the sample's place.
        self._buffers = buffers
        self._borrowed: list[Bytes] = []

    @abstractmethod
    def record(self, i: int) -> Record: ...

    @abstractmethod
    def _image_member(self, i: int) -> int: ...

    @property
    def count(self) -> int:
        return len(self.spans)

    def image(self, i: int) -> bytes | Bytes:
        """The bytes of a wanted image, or its pixels if the source has it decoded."""
        start, size = self.spans[i, :2]
        if size:
            return self.buffer[start : start + size].tobytes()
        found: bytes | Bytes = self.record(i).read(self._image_member(i))
        return found

    def keep_seek_indexes(self, which: Integers, spans: Integers) -> bool:
        """Write back what has changed in these samples' spans. False if some was lost."""
        if CHANGED not in spans[:, SCRATCH_STATE].tolist():
            return True
        changed = spans[:, SCRATCH_STATE] == CHANGED
        which, spans = which[changed], spans[changed]
        columns = self._scratches[which], spans[:, SCRATCH_SIZE], spans[:, SCRATCH_START]
        writes = np.ascontiguousarray(np.column_stack(columns))
        if not transfer(writes, self.buffer, True):
            return True
        for i in which[writes[:, 2] != 0].tolist():
            self.record(i).lose_seek_index()
        return False

    def borrow(self, size: int) -> Bytes:
        """At least this much memory, until `close`."""
        self._borrowed.append(self._buffers.borrow(size))
        return self._borrowed[-1]

    def close(self) -> None:
        while self._borrowed:
            self._buffers.give_back(self._borrowed.pop())

    def _read(self, reads: Integers, size: int) -> set[int]:
        """Fill the buffer. Returns the starts of the parts that came out short."""
        self.buffer = self.borrow(size)
        if not (len(reads) and transfer(reads, self.buffer, False)):
            return set()
        short = set(reads[reads[:, 2] != 0, 3].tolist())
        for i, (start, length) in enumerate(self.spans[:, :2].tolist()):
            if length and start in short:
                try:  # The record's own reading says what is wrong.
                    data = self.record(i).read(self._image_member(i))[:length]
                except Fault as fault:
                    self.faults[i] = fault
                else:
                    self.buffer.data[start : start + len(data)] = data
                    self.spans[i, SIZE] = len(data)
        return short


class Fetch(Fetched):
    """Records are added, then read together."""

    def __init__(self, buffers: Buffers, always_index: bool = False) -> None:
        """With `always_index`, an image that has none in the cache gets some in memory."""
        super().__init__(buffers)
        self.size = 0
        self._always_scratch = always_index
        self._records: list[Record] = []
        self._images: list[int] = []
        self._spans: list[int] = []  # Flat, which numpy reads fastest.
        self._stored: list[int] = []  # Also flat: each scratch's file and offset.
        self._reads: list[int] = []  # Also flat: an extent, and its start in the buffer.
        self._small: list[tuple[Record, int, int, int]] = []
        self._held: list[tuple[int, bytes]] = []

    def add(self, record: Record, image: int, wanted: bool = True) -> None:
        """`image` is a member's place. It takes no bytes unless it is `wanted`, and is encoded."""
        extents, reads, start = record.extents(), self._reads, self.size
        size = seek_file = scratch_offset = scratch_size = 0
        state = READ_ONLY
        if wanted:
            if extent := extents[image]:
                size = extent[2]
                reads += *extent, start
            elif isinstance(data := record.read(image), bytes):
                size = len(data)
                self._held.append((start, data))
        scratch_start = start + padded(size)
        if size and (scratch := record.seek_index(image)):
            seek_file, scratch_offset, scratch_size = scratch[0]
            state = WRITABLE if scratch[1] else READ_ONLY
            reads += *scratch[0], scratch_start
        elif self._always_scratch:
            scratch_size = size // SEEK_INDEX_RATIO
        at = scratch_start + padded(scratch_size)
        for member, extent in enumerate(extents[:_MAX_MEMBERS]):
            if member != image and extent and extent[2] <= _SMALL_BYTES:
                self._small.append((record, member, at, at + extent[2]))
                reads += *extent, at
                at += padded(extent[2])
        self._spans += start, size, scratch_start, scratch_size, state
        self._stored += seek_file, scratch_offset
        self._records.append(record)
        self._images.append(image)
        self.size = at

    def add_fault(self, fault: Fault) -> None:
        """A bad sample keeps its place in the run, and takes no bytes."""
        self.faults[len(self._records)] = fault
        self.add(Record("", "", ("",), {}), 0, wanted=False)

    def read(self) -> None:
        self.spans = np.array(self._spans, np.int64).reshape(-1, 5)
        self._scratches = np.array(self._stored, np.int64).reshape(-1, 2)
        short = self._read(np.array(self._reads, np.int64).reshape(-1, 4), self.size)
        memory = self.buffer.data
        for record, member, start, end in self._small:
            if start not in short:  # Else it is read again if it is asked for.
                record.held[member] = memory[start:end].tobytes()
        for start, data in self._held:
            memory[start : start + len(data)] = data

    def record(self, i: int) -> Record:
        return self._records[i]

    def _image_member(self, i: int) -> int:
        return self._images[i]
