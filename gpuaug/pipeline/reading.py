"""Reads the bytes of a run of samples in one native call, and writes their seek indexes back.

`RunReader` makes a `Run` in one of two ways: from a table of plain samples (`BulkRun`), or record
by record (`RecordRun`).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.errors import Fault
from gpuaug.core.native.buffers import Buffers
from gpuaug.core.native.decorators import Bytes
from gpuaug.core.native.transfer import HEADER_BYTES, TRANSFER, UNCHECKED, transfer
from gpuaug.core.values.geometry import Pixels
from gpuaug.core.values.record import MemberExtent, Raster, Record
from gpuaug.core.values.runs import (
    BYTE_RANGE,
    CHANGED,
    READ_ONLY,
    RUN_BYTES,
    WRITABLE,
    ByteRanges,
    Encoded,
    Entries,
    padded,
)
from gpuaug.pipeline.bulk_reads import HOME, arrange, parse_labels
from gpuaug.pipeline.rows import read_records
from gpuaug.samples.members import Members
from gpuaug.sources.base import Source

# Labels and captions are read along unasked, since they mostly share the image's pages.
_SMALL_BYTES = 16 << 10
_MAX_MEMBERS = 16
_MOST_WASTE = 4  # A snug buffer has at most this many times its run's bytes.
_NO_RECORD = Record(shard="", key="", names=("image",), held={})  # Takes a bad sample's place.


class SnugBuffers(Buffers):
    """For runs of which many are held at once: none gets a buffer far larger than it needs.

    Otherwise each would in time have one that was made for the largest of all runs.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return SnugBuffers, (self.limit,)

    def borrow(self, size: int) -> Bytes:
        buffer = super().borrow(size)
        return buffer if len(buffer) <= _MOST_WASTE * size else np.empty(size, np.uint8)


class Run(ABC):
    """Consecutive samples whose images and seek indexes were read together into one buffer.

    A sample's place is its index in the run. The buffer is valid until `close`.
    """

    buffer: Bytes
    ranges: ByteRanges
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
        return len(self.ranges)

    def take_faults(self, faults: dict[int, Fault]) -> None:
        """Move faults into the run. Left in their dict, which their tracebacks hold, they leak."""
        self.faults.update(faults)
        faults.clear()

    def encoded(self, numbers: Sequence[int], cached: Sequence[int]) -> Encoded:
        """The images of the samples that are good so far. Those in `cached` were not read."""
        if cached and len(cached) == len(numbers) and not self.faults:
            return Encoded(self.buffer, self.ranges, (), range(self.count), numbers, {})
        sizes = self.ranges["size"].tolist()
        if not (self.faults or 0 in sizes):
            return Encoded(self.buffer, self.ranges, range(self.count), (), numbers, {})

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
            self.ranges,
            places=[place for place in good if place not in unread],
            cached=[place for place in good if place in unread],
            numbers=numbers,
            held=held,
        )

    def keep_seek_indexes(self) -> bool:
        """Store the seek indexes that a decoder has changed. False if some could not be."""
        states = self.ranges["seek_index_state"]
        if CHANGED not in states.tolist():
            return True
        changed = np.flatnonzero(states == CHANGED)
        writes = np.zeros(len(changed), TRANSFER)
        writes["file"] = self._homes["file"][changed]
        writes["offset"] = self._homes["offset"][changed]
        writes["size"] = self.ranges["seek_index_size"][changed]
        writes["start"] = self.ranges["seek_index_start"][changed]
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
        for place, (start, length) in enumerate(self.ranges[["start", "size"]].tolist()):
            if length and start in short:
                try:
                    data = self._read_alone(place)
                except Fault as fault:
                    self.faults[place] = fault
                else:
                    self._put(place, data)
        return short

    def _put(self, place: int, image: bytes) -> None:
        """Copy an image into the buffer. One that has grown gets no room: `encoded` rereads it."""
        start, room = self.ranges[["start", "size"]][place].tolist()
        if len(image) != room:
            self.ranges["seek_index_size"][place] = 0
        size = len(image) if len(image) <= room else 0
        self.buffer.data[start : start + size] = image[:size]
        self.ranges["size"][place] = size

    def _read_alone(self, place: int) -> Any:
        """The image through its record, which can mend a stale index or say what is wrong."""
        return self.record(place).read(self._image_member(place))


class RecordRun(Run):
    """A run whose records are added one by one, and then read together."""

    def __init__(self, buffers: Buffers, indexed: bool = True) -> None:
        """If it is `indexed`, the images come with their stored seek indexes."""
        super().__init__(buffers)
        self.size = 0  # Of the buffer, so far.
        self._indexed = indexed
        self._records: list[Record] = []
        self._image_members: list[int] = []
        # The fields of BYTE_RANGE, HOME and TRANSFER records end to end, which numpy reads fastest.
        self._range_fields: list[int] = []
        self._home_fields: list[int] = []
        self._read_fields: list[int] = []
        self._small: list[tuple[Record, int, slice]] = []  # Members, and their part of the buffer.
        self._in_memory: list[tuple[int, bytes]] = []  # Images, after their start in the buffer.

    def add(self, record: Record, image: int, wanted: bool = True, small: bool = True) -> None:
        """Add a sample whose image is the member at `image`, or else raise its Fault.

        The image takes room in the buffer only if it is `wanted` and still encoded. With `small`,
        the record's small members are read along.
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
        self._range_fields += start, size, index_start, index_size, state
        self._home_fields += index_file, index_offset
        self._records.append(record)
        self._image_members.append(image)
        self.size = index_start + padded(index_size)
        if small:
            self._add_small(record, extents, image)

    def add_small_members(self, record: Record) -> None:
        """Have `read` fetch a record's small members. The record gets no place in the run."""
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
        self.ranges = np.array(self._range_fields, np.int64).view(BYTE_RANGE)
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


class BulkRun(Run):
    """A run read from a table of entries. Only an unusual sample needs its record."""

    def __init__(
        self,
        entries: Entries,
        record: Callable[[int], Record],
        members: Members,
        buffers: Buffers,
        indexed: bool,
    ) -> None:
        """Reads about RUN_BYTES of the entries. `record` takes a sample's place."""
        super().__init__(buffers)
        self._owners = entries.owners  # They keep the files open.
        self._record = record
        self._members = members
        self.ranges, self._homes, reads, size = arrange(entries.table, indexed)
        self._read(reads, size)
        labels, unparsed = parse_labels(entries.table, self.ranges, self.buffer)
        self.keys = entries.keys[: self.count]
        self.labels = labels.tolist()
        self.undescribed = unparsed.tolist()

    def record(self, place: int) -> Record:
        return self._record(place)

    def _image_member(self, place: int) -> int:
        return self._members.image(self.record(place))


class RunReader:
    """Reads the first one or more of the samples asked for as a run, of about RUN_BYTES at most.

    The images at the places in `cached` are not read. Seek indexes are read only if the run is
    `indexed`, since the device has no use for them.
    """

    def __init__(self, source: Source, members: Members, *, snug: bool = False) -> None:
        self._source = source
        self._members = members
        self._buffers = (SnugBuffers if snug else Buffers)(2 * RUN_BYTES)

    def read(self, numbers: list[int], cached: list[int], *, indexed: bool) -> Run:
        run = self._read_in_bulk(numbers, cached, indexed)
        if run is None:
            records = read_records(self._source, numbers)
            run = self.read_records(records, set(cached), indexed=indexed)
        return run

    def read_records(
        self, records: Iterable[Record | Fault], cached: Container[int] = (), *, indexed: bool
    ) -> Run:
        run = RecordRun(self._buffers, indexed)
        for place, record in enumerate(records):
            if isinstance(record, Fault):
                run.add_fault(record)
                continue
            try:
                run.add(record, self._members.image(record), wanted=place not in cached)
            except Fault as fault:
                run.add_fault(fault)
            if run.size > RUN_BYTES:
                break
        run.read()
        return run

    def read_images(self, images: Iterable[tuple[Record, int]], *, indexed: bool) -> Run:
        """A run of one sample's images, each of which is a record's member."""
        run = RecordRun(self._buffers, indexed)
        for record, member in images:
            try:
                run.add(record, member, small=False)
            except Fault as fault:
                run.add_fault(fault)
            if run.size > RUN_BYTES:
                break
        run.read()
        return run

    def _read_in_bulk(self, numbers: list[int], cached: list[int], indexed: bool) -> Run | None:
        """The leading samples that are just an image and a class number, or None if none are."""
        source = self._source
        if not self._members.plain:
            return None
        if cached and source.opens_each_image:  # Its entries would open the cached files too.
            return None
        entries = source.bulk_entries(numbers, self._members)
        if not entries:
            return None
        if cached:
            unread = [place for place in cached if place < len(entries.table)]
            entries.table["image_size"][unread] = 0

        def record(place: int) -> Record:
            return source.read(numbers[place])

        return BulkRun(entries, record, self._members, self._buffers, indexed)
