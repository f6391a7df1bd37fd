"""Reads a run record by record: images, seek indexes and small members, in one native call."""

from collections.abc import Sequence

import numpy as np

from gpuaug.core.errors import Fault
from gpuaug.core.native.buffers import Buffers
from gpuaug.core.values.encoded import READ_ONLY, SPAN, WRITABLE, padded
from gpuaug.core.values.record import MemberExtent, Record
from gpuaug.pipeline.reading.run import HOME, Run
from gpuaug.samples.headers import HEADER_BYTES, UNCHECKED
from gpuaug.samples.transfer import TRANSFER

# Labels and captions are read along unasked, since they mostly share the image's pages.
_SMALL_BYTES = 16 << 10
_MAX_MEMBERS = 16
_NO_RECORD = Record(shard="", key="", names=("image",), held={})  # Takes a bad sample's place.


class RecordRun(Run):
    """Records are added, then read together."""

    def __init__(self, buffers: Buffers, indexed: bool = True) -> None:
        """If it is `indexed`, the images come with their stored seek indexes."""
        super().__init__(buffers)
        self.size = 0  # Of the buffer, so far.
        self._indexed = indexed
        self._records: list[Record] = []
        self._image_members: list[int] = []
        # The fields of SPAN, HOME and TRANSFER records end to end, which numpy reads fastest.
        self._span_fields: list[int] = []
        self._home_fields: list[int] = []
        self._read_fields: list[int] = []
        self._small: list[tuple[Record, int, slice]] = []  # Members, and their part of the buffer.
        self._in_memory: list[tuple[int, bytes]] = []  # Images, after their start in the buffer.

    def add(self, record: Record, image: int, wanted: bool = True) -> None:
        """`image` is a member's place. It takes no bytes unless it is `wanted`, and is encoded.

        If this raises the sample's Fault, nothing was added.
        """
        extents = record.extents()
        extent = extents[image] if wanted else None
        data = record.read(image) if wanted and not extent else None
        size = extent[2] if extent else len(data) if isinstance(data, bytes) else 0
        seek_index = record.seek_index(image) if size and self._indexed else None

        start = self.size
        if extent:
            start += HEADER_BYTES
            self._read_fields += *extent, start
        elif isinstance(data, bytes):
            self._in_memory.append((start, data))

        index_start = start + padded(size)
        index_file = index_offset = index_size = 0
        state = READ_ONLY
        if seek_index:
            index_extent, writable = seek_index
            index_file, index_offset, index_size = index_extent
            state = WRITABLE if writable else READ_ONLY
            self._read_fields += index_file, index_offset, index_size, UNCHECKED, index_start
        self._span_fields += start, size, index_start, index_size, state
        self._home_fields += index_file, index_offset
        self._records.append(record)
        self._image_members.append(image)
        self.size = index_start + padded(index_size)
        self._add_small(record, extents, image)

    def add_small_members(self, record: Record) -> None:
        """Have the record hold them after `read`. It gets no place in the run."""
        self._add_small(record, record.extents(), None)

    def add_fault(self, fault: Fault) -> None:
        """A bad sample keeps its place in the run, and takes no bytes."""
        self.faults[len(self._records)] = fault
        self.add(_NO_RECORD, 0, wanted=False)

    def _add_small(
        self, record: Record, extents: Sequence[MemberExtent | None], image: int | None
    ) -> None:
        at = self.size
        for member, extent in enumerate(extents[:_MAX_MEMBERS]):
            if extent and member != image:
                file, offset, size, signature = extent
                if size <= _SMALL_BYTES:
                    at += HEADER_BYTES
                    self._small.append((record, member, slice(at, at + size)))
                    self._read_fields += file, offset, size, signature, at
                    at += padded(size)
        self.size = at

    def read(self) -> None:
        self.spans = np.array(self._span_fields, np.int64).view(SPAN)
        self._homes = np.array(self._home_fields, np.int64).view(HOME)
        self.undescribed = range(self.count)
        short = self._read(np.array(self._read_fields, np.int64).view(TRANSFER), self.size)
        memory = self.buffer.data
        for record, member, part in self._small:
            if part.start not in short:  # Else it is read again if it is asked for.
                record.held[member] = memory[part].tobytes()
        for start, data in self._in_memory:
            memory[start : start + len(data)] = data

    def take_faults(self, faults: dict[int, Fault]) -> None:
        for place, fault in faults.items():
            faults[place] = self._records[place].about(self._image_members[place], fault)
        super().take_faults(faults)

    def record(self, place: int) -> Record:
        return self._records[place]

    def _image_member(self, place: int) -> int:
        return self._image_members[place]
