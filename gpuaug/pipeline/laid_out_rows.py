"""The rows of a batch with a layout, which hold their images until all their sizes are known."""

import threading
from collections.abc import Callable, Iterable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch

from gpuaug.core.errors import Fault
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.geometry import ROW
from gpuaug.core.values.layouts import MAX_IMAGES
from gpuaug.feeds.base import Assignment
from gpuaug.pipeline.image_rows import Drawn, GeometryNotes, ImageRows
from gpuaug.pipeline.reading import Run
from gpuaug.pipeline.rows import Seconds
from gpuaug.samples.labels import NO_LABEL

# The most that one batch holds between its phases. What does not fit is loaded a second time.
HELD_BYTES = 256 << 20
_POSITIONS = 1 << 48  # A view's number goes above these.


class HeldRun(NamedTuple):
    """A run whose views are drawn, and which is not decoded yet."""

    first: int  # Its first row, or with several images for each sample, its first of those.
    run: Run
    groups: list[Drawn]

    def places(self) -> list[int]:
        return [place for drawn in self.groups for place in drawn.images.places.tolist()]


class Held(NamedTuple):
    """Some rows that need not be loaded again."""

    rows: list[int]
    runs: list[HeldRun]
    as_scans: bool


class LaidOutRows(ImageRows):
    """Rows that get a canvas only with `arrange`. Its images are those of all rows, in order."""

    has_canvas = False
    masks: list[dict[str, torch.Tensor]]  # By view, the layout's fields for the device.

    def __init__(
        self,
        assignment: Assignment,
        begin: Callable[["LaidOutRows"], None],
        *,
        several: bool,
        **settings: Any,
    ) -> None:
        """`begin` begins the canvas. With `several`, a row has any number of images."""
        super().__init__(assignment, **settings)
        self.several = several
        self.sample_notes: dict[int, GeometryNotes] = {}  # With `several`, by row.
        self.image_counts = np.ones(len(self.numbers), np.int64)
        self._begin = begin
        self._ends = self.image_counts  # With `several`, of each row's images on the canvas.
        self._held: dict[int, Held] = {}  # By any one of their rows.
        self._room = HELD_BYTES
        self._lock = threading.Lock()

    def key_of(self, row: int) -> RandomKey:
        """The key of a sample's several images, which draw as if each were a row."""
        key = self.random_key
        return key.at((key.first + row) * MAX_IMAGES % _POSITIONS)

    def keyed_notes(self) -> list[tuple[RandomKey, GeometryNotes]]:
        """The canvas's images, in stretches that each draw from one key."""
        if not self.several:
            return [(self.random_key, self.geometry)]
        return [(self.key_of(row), self.sample_notes[row]) for row in range(len(self.numbers))]

    def notes(self) -> GeometryNotes:
        if not self.several:
            return self.geometry
        return GeometryNotes.joined([notes for _, notes in self.keyed_notes()])

    def take_room(self, count: int) -> bool:
        """Whether so many more bytes may be held. They count from now on, if so."""
        with self._lock:
            if count > self._room:
                return False
            self._room -= count
            return True

    def hold(self, rows: list[int], runs: list[HeldRun], *, as_scans: bool) -> None:
        self._held[rows[0]] = Held(rows, runs, as_scans)

    def arrange(self) -> None:
        """Begin the canvas, once every row has its sizes."""
        if self.several:
            self.image_counts = np.array([len(notes) for _, notes in self.keyed_notes()], np.int64)
            self._ends = self.image_counts.cumsum()
        self._begin(self)
        self.has_canvas = True
        if self.cancelled:
            self.canvas.cancel()

    def drop_canvas(self) -> None:
        """Go back to the first phase. No thread may be at work on these rows."""
        self.has_canvas = False
        self._room = HELD_BYTES
        del self.canvas

    def put_held(self, first: int, end: int) -> tuple[set[int], dict[int, Fault]]:
        """Decode those of these rows that are held. Returns them, and the faults by row."""
        began = perf_counter()
        done: set[int] = set()
        faults: dict[int, Fault] = {}
        for row in range(first, end):
            if held := self._held.pop(row, None):
                done.update(held.rows)
                for start, run, groups in held.runs:
                    self.put_run(row, start, run, groups, as_scans=held.as_scans)
                    for place in sorted(run.faults):
                        faults.setdefault(row if self.several else start + place, run.faults[place])
                    run.faults.clear()  # A fault's traceback holds this dict, which is a cycle.
        self.seconds.append(Seconds(decode=perf_counter() - began))
        return done, faults

    def put_run(
        self, row: int, first: int, run: Run, groups: Iterable[Drawn], *, as_scans: bool
    ) -> None:
        """Put a run on the canvas, and close it. With `several`, it is of the sample in `row`."""
        offset = int(self._ends[row] - self.image_counts[row]) if self.several else 0
        for drawn in groups:
            if offset:
                drawn.geometry.crops[..., ROW] += offset
            self.put(offset + first, run, drawn, as_scans=as_scans)
        run.keep_seek_indexes()
        run.close()

    def cancel(self) -> None:
        self.cancelled = True
        if self.has_canvas:
            self.canvas.cancel()

    def make_room(self) -> None:
        if self.has_canvas:
            super().make_room()

    def send(self) -> None:
        for row in self.ignored:  # Loading it again has brought its label back.
            self.labels[row] = NO_LABEL
        super().send()

    def withdraw_from_device(self) -> list[int]:
        return self._rows_of(super().withdraw_from_device())

    def doubtful(self) -> list[int]:
        return self._rows_of(super().doubtful())

    def _rows_of(self, images: Sequence[int]) -> list[int]:
        if not self.several:
            return list(images)
        return sorted(set(self._ends.searchsorted(images, "right").tolist()))
