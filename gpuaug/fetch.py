"""Reads the images of several records, their scratch and their small members in one native call."""

import os

import numpy as np

from gpuaug.buffers import Buffers
from gpuaug.errors import Fault
from gpuaug.native import Bytes, Integers, address, c_function, native
from gpuaug.record import Record

# The columns of `Fetch.spans`, which say where a record's image and its scratch lie in the buffer.
START, SIZE, SCRATCH_START, SCRATCH_SIZE, SCRATCH_STATE = range(5)
READ_ONLY, WRITABLE, CHANGED = range(3)

# Labels and captions are read along unasked, since they mostly share the image's pages.
_SMALL_BYTES, _MAX_MEMBERS = 16 << 10, 16

_pread, _pwrite = c_function("pread", 4), c_function("pwrite", 4)
_open, _close = c_function("open", 2), c_function("close", 1)
_READING = os.O_RDONLY | os.O_CLOEXEC


class Fetch:
    """Records are added, then read together. Their images stay valid until `close`."""

    buffer: Bytes
    spans: Integers

    def __init__(self, buffers: Buffers) -> None:
        self.records: list[Record] = []
        self.faults: dict[int, Fault] = {}  # What any stage finds wrong, by the record's place.
        self.size = 0  # Every part begins on a multiple of 8.
        self._buffers = buffers
        self._images: list[int] = []
        self._spans: list[int] = []  # Flat, which numpy reads fastest.
        self._reads: list[int] = []  # Also flat: an extent, and its start in the buffer.
        self._small: list[tuple[Record, int, int, int]] = []
        self._held: list[tuple[int, bytes]] = []

    def add(self, record: Record, image: int, wanted: bool = True) -> None:
        """`image` is a member's place. It takes no bytes unless it is `wanted`, and is encoded."""
        extents, reads, start = record.extents(), self._reads, self.size
        size = scratch_size = state = 0
        if wanted:
            if extent := extents[image]:
                size = extent[2]
                reads += *extent, start
            elif isinstance(data := record.read(image), bytes):
                size = len(data)
                self._held.append((start, data))
        at = scratch_start = start + (size + 7) // 8 * 8
        if size and (scratch := record.scratch(image)):
            reads += *scratch[0], at
            scratch_size, state = scratch[0][2], WRITABLE if scratch[1] else READ_ONLY
            at += (scratch_size + 7) // 8 * 8
        for member, extent in enumerate(extents[:_MAX_MEMBERS]):
            if member != image and extent and extent[2] <= _SMALL_BYTES:
                self._small.append((record, member, at, at + extent[2]))
                reads += *extent, at
                at += (extent[2] + 7) // 8 * 8
        self._spans += start, size, scratch_start, scratch_size, state
        self.records.append(record)
        self._images.append(image)
        self.size = at

    def read(self) -> None:
        self.buffer = self._buffers.borrow(self.size)
        self.spans = np.array(self._spans, np.int64).reshape(-1, 5)
        memory, short = self.buffer.data, set()
        if self._reads:
            reads = np.array(self._reads, np.int64).reshape(-1, 4)
            if _transfer(reads, self.buffer, False):
                short = set(reads[reads[:, 2] != 0, 3].tolist())
        for record, member, start, end in self._small:
            if start not in short:  # Else it is read again if it is asked for.
                record.held[member] = memory[start:end].tobytes()
        for i in range(len(self.records) if short else 0):
            if self.spans[i, SIZE] and (start := int(self.spans[i, START])) in short:
                try:  # The record's own reading says what is wrong.
                    self._held.append((start, self.records[i].read(self._images[i])))
                except Fault as fault:
                    self.faults[i] = fault
        for start, data in self._held:
            memory[start : start + len(data)] = data

    def image(self, i: int) -> bytes | Bytes:
        """The bytes of a wanted image, or its pixels if the source has it decoded."""
        start, size = self.spans[i, :2]
        if size:
            return self.buffer[start : start + size].tobytes()
        found: bytes | Bytes = self.records[i].read(self._images[i])
        return found

    def keep_scratch(self, which: Integers, spans: Integers) -> bool:
        """Write back what has changed in these records' spans. False if some was lost."""
        if CHANGED not in spans[:, SCRATCH_STATE].tolist():
            return True
        changed, writes = [], []
        for i, (_, _, start, size, state) in zip(which.tolist(), spans.tolist(), strict=True):
            record = self.records[i]
            if state == CHANGED and (scratch := record.scratch(self._images[i])):
                changed.append(record)
                writes.append((*scratch[0][:2], size, start))
        table = np.array(writes, np.int64).reshape(-1, 4)
        if not _transfer(table, self.buffer, True):
            return True
        for record, left in zip(changed, table[:, 2], strict=True):
            if left:
                record.lose_scratch()
        return False

    def close(self) -> None:
        self._buffers.give_back(self.buffer)


@native
def _transfer(table: Integers, buffer: Bytes, write: bool) -> bool:
    """Each row is a file, an offset, a size and a start in `buffer`. The size becomes the number of
    bytes left over, which a read gives as zeros. Returns whether there are any.
    """
    short = False
    for row in table:
        file, offset, left, start = row[0], row[1], row[2], row[3]
        if start < 0 or start + left > len(buffer):
            raise IndexError("A transfer reaches out of its buffer.")
        if row[0] < 0:  # If it cannot be opened, the read fails.
            file = np.int32(_open(-row[0], _READING))
        while left > 0:
            at = address(buffer) + start
            done = _pwrite(file, at, left, offset) if write else _pread(file, at, left, offset)
            if done <= 0:
                break
            offset, left, start = offset + done, left - done, start + done
        if row[0] < 0 <= file:
            _close(file)
        for i in range(0 if write else left):
            buffer[start + i] = 0
        row[2], short = left, short or left > 0
    return short
