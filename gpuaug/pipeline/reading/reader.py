"""Reads the next run of a task's samples, in bulk where they are plain."""

from collections.abc import Container, Iterable

from gpuaug.core.errors import Fault
from gpuaug.core.native.buffers import Buffers
from gpuaug.core.values.entries import RUN_BYTES
from gpuaug.core.values.record import Record
from gpuaug.pipeline.reading.bulk_run import BulkRun
from gpuaug.pipeline.reading.record_run import RecordRun
from gpuaug.pipeline.reading.run import Run
from gpuaug.pipeline.rows import read_records
from gpuaug.samples.members import Members
from gpuaug.sources.base import FileSource, Source


class RunReader:
    """A run holds the first one or more of the samples asked for: about RUN_BYTES at most.

    The images at the places in `cached` are not read. Seek indexes are read only if the run is
    `indexed`, since the device has no use for them.
    """

    def __init__(self, source: Source, members: Members) -> None:
        self._source = source
        self._members = members
        self._buffers = Buffers(2 * RUN_BYTES)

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

    def _read_in_bulk(self, numbers: list[int], cached: list[int], indexed: bool) -> Run | None:
        """None unless the first sample is plain."""
        source = self._source
        if not (isinstance(source, FileSource) and self._members.plain):
            return None
        if cached and source.opens_each_image:  # Its entries would open the cached files too.
            return None
        entries = source.entries(numbers, self._members)
        if not entries:
            return None
        if cached:
            unread = [place for place in cached if place < len(entries.table)]
            entries.table["image_size"][unread] = 0

        def record(place: int) -> Record:
            return source.read(numbers[place])

        return BulkRun(entries, record, self._members, self._buffers, indexed)
