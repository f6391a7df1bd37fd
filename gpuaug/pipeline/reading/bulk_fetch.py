"""Reads a run of plain samples from their entries, and parses their labels, in native code."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.buffers import Buffers
from gpuaug.core.entries import NO_SEEK_INDEX, RUN_BYTES, Entries
from gpuaug.core.members import Members
from gpuaug.core.native import Bytes, Integers, brief, helper
from gpuaug.core.record import SEEK_INDEX_RATIO, Record
from gpuaug.pipeline.reading.fetch import READ_ONLY, START, WRITABLE, Fetched, padded

_MAX_DIGITS = 18  # Any such number fits in 64 bits.
_ZERO, _NINE, _NEWLINE, _RETURN = b"09\n\r"


class BulkFetch(Fetched):
    """`labels` are right but for the samples in `unparsed`, whose records must be asked."""

    def __init__(
        self,
        entries: Entries,
        record: Callable[[int], Record],
        members: Members,
        buffers: Buffers,
        always_index: bool,
    ) -> None:
        """Reads about RUN_BYTES of the entries. `record` takes a sample's place."""
        super().__init__(buffers)
        self._owners, self._record, self._members = entries.owners, record, members
        self.spans, self._scratches, reads, size = _arrange(entries.table, always_index)
        self._read(reads, size)
        labels, unparsed = _labels(entries.table, self.spans, self.buffer)
        self.keys = entries.keys[: self.count]
        self.labels: list[int] = labels.tolist()
        self.unparsed: list[int] = unparsed.tolist()

    def record(self, i: int) -> Record:
        return self._record(i)

    def _image_member(self, i: int) -> int:
        return self._members.image(self.record(i))


@brief
def _arrange(table: NDArray[Any], always_index: bool) -> tuple[Integers, Integers, Integers, int]:
    """The spans, the scratches' places, the reads and their bytes. A label precedes its image."""
    spans, scratches = np.empty((len(table), 5), np.int64), np.empty((len(table), 2), np.int64)
    reads = np.empty((3 * len(table), 4), np.int64)
    samples = planned = size = 0
    while samples < len(table) and size <= RUN_BYTES:
        entry = table[samples]
        stored = entry.seek_file != NO_SEEK_INDEX
        scratch_size = entry.image_size // SEEK_INDEX_RATIO if stored or always_index else 0
        start = size + padded(entry.label_size)
        scratch_start = start + padded(entry.image_size)
        for read in (
            (entry.file, entry.label_at, entry.label_size, size),
            (entry.file, entry.image_at, entry.image_size, start),
            (entry.seek_file, entry.seek_at, scratch_size if stored else 0, scratch_start),
        ):
            if read[2]:
                _fill(reads[planned], read)
                planned += 1
        state = WRITABLE if stored and entry.seek_writable else READ_ONLY
        _fill(spans[samples], (start, entry.image_size, scratch_start, scratch_size, state))
        _fill(scratches[samples], (entry.seek_file, entry.seek_at))
        samples, size = samples + 1, scratch_start + padded(scratch_size)
    return spans[:samples], scratches[:samples], reads[:planned], size


@helper
def _fill(row: Integers, values: tuple[int, ...]) -> None:
    for i in range(len(values)):
        row[i] = values[i]


@brief
def _labels(table: NDArray[Any], spans: Integers, buffer: Bytes) -> tuple[Integers, Integers]:
    """The labels, and the places of those that are not just digits."""
    labels, unparsed = np.empty(len(spans), np.int64), np.empty(len(spans), np.int64)
    count = 0
    for i in range(len(spans)):
        labels[i] = table[i].label
        size = table[i].label_size
        if size:
            labels[i] = _number(buffer[spans[i, START] - padded(size) :][:size])
            if labels[i] < 0:
                unparsed[count] = i
                count += 1
    return labels, unparsed[:count]


@helper
def _number(text: Bytes) -> int:
    """Digits and perhaps a line's end, or else -1. What was read short has zero bytes."""
    digits = len(text)
    while digits and text[digits - 1] in (_NEWLINE, _RETURN):
        digits -= 1
    if not 0 < digits <= _MAX_DIGITS:
        return -1
    number = 0
    for i in range(digits):
        if not _ZERO <= text[i] <= _NINE:
            return -1
        number = 10 * number + int(np.int64(text[i])) - _ZERO
    return number
