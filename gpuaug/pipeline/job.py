"""One batch in the making, and what becomes of its bad samples.

With on_error="raise", a bad sample's error ends its thread's task, and `wait` raises it again in
the training loop. Otherwise its row gets a substitute, and the pipeline later puts the error to
`on_error`, which may still refuse to skip it.

The device only says which JPEGs are doubtful. Their rows are loaded again for the host to decode,
so that a bad sample and its error are the same wherever JPEGs are decoded.
"""

import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

from gpuaug.core.errors import DataError, Error, Fault
from gpuaug.feeds.base import Assignment
from gpuaug.pipeline.rows import Rows, RowStage

FILLERS = "ignore", "repeat"  # Whether a filler or a substitute gets NO_LABEL, or keeps its own.


class Job:
    """Threads call `load` for runs of rows, in any order. The training loop calls the rest."""

    def __init__(
        self, assignment: Assignment, stage: RowStage[Any], *, skips: bool, filler: str
    ) -> None:
        """If it `skips`, a bad sample's row gets a substitute, and its error is kept for later."""
        self._filler = filler
        self.assignment = assignment
        self._stage = stage
        self._skips = skips
        self._skipped: dict[int, DataError] = {}  # Why a row's own sample is not in it.
        # What ended tasks: by the bad sample's row, or else by the task's first.
        self._task_exceptions: dict[int, BaseException] = {}
        self._pending = assignment.global_batch.share.rows
        self._lock = threading.Lock()
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._sent = False
        wake = partial(self._wakeups.put, None)
        self.rows: Rows = stage.begin(self._pending, assignment.key, wake)

    def load(self, first: int, end: int) -> None:
        """A thread's task: fill these rows."""
        samples = len(self.assignment.numbers)
        try:
            self._load_samples(first, min(end, samples))
            if end > samples:  # The last row is a filler.
                self._substitute(end - 1)
        except BaseException as error:  # `wait` raises it in the training loop.
            self._task_exceptions[first] = error
        with self._lock:
            self._pending -= end - first
            if not self._pending:
                self._wakeups.put(None)

    def wait(self, submit: Callable[[Callable[[], None]], None]) -> None:
        """Until all rows are in. Of several failures, the first row's is raised.

        `submit` takes the tasks of rows that are loaded again.
        """
        self._wait_for_rows()
        self.send_if_ready()
        if again := self._rows_for_the_host():
            self._sent = False
            self._pending = len(again)
            for row in again:
                self.rows.keep_on_host(row)
                submit(partial(self.load, row, row + 1))
            self._wait_for_rows()
        if self._task_exceptions:
            raise self._task_exceptions[min(self._task_exceptions)]
        self.send_if_ready()

    def send_if_ready(self) -> None:
        if not (self._sent or self._pending or self._task_exceptions):
            self.rows.send()
            self._sent = True

    def take_skipped(self) -> list[DataError]:
        """Of the samples that have a substitute, in the order of their rows."""
        errors = [self._skipped[row] for row in sorted(self._skipped)]
        self.forget_exceptions()
        return errors

    def forget_exceptions(self) -> None:
        """An error's traceback holds this job, so keeping it here would make a reference cycle,
        and the batch's memory would wait for the garbage collector.
        """
        self._skipped.clear()
        self._task_exceptions.clear()

    def _wait_for_rows(self) -> None:
        while self._pending:
            self._wakeups.get()
            self.rows.make_room()

    def _rows_for_the_host(self) -> list[int]:
        """Those that the device doubts, or all of its rows before a bad sample that is raised."""
        if not self._task_exceptions:
            return self.rows.doubtful()
        failed = min(self._task_exceptions)
        if not isinstance(self._task_exceptions[failed], DataError):
            return []
        return [row for row in self.rows.withdraw_from_device() if row < failed]

    def _load_samples(self, first: int, end: int) -> None:
        while first < end and not self.rows.cancelled:
            loaded = self._stage.load(self.rows, first, self.assignment.numbers[first:end])
            try:
                for place in sorted(loaded.faults):
                    if not self._skip(first + place, loaded.faults[place]):
                        return
            finally:
                loaded.faults.clear()  # A fault's traceback holds this dict, which is a cycle.
            first += loaded.length

    def _skip(self, row: int, fault: Fault) -> bool:
        """Give a bad sample's row a substitute, or else keep its error for `wait` and say False."""
        error = self._stage.blame(fault, self.assignment.numbers[row])
        if not self._skips:
            error.__cause__ = fault.__cause__
            self._task_exceptions[row] = error
            return False
        self._skipped[row] = error
        self._substitute(row)
        return True

    def _substitute(self, row: int) -> None:
        """Fill a row from the first good sample that may stand in, and mark it as invalid."""
        problems = []
        self.rows.keep_on_host(row)
        for number in self.assignment.substitutes(row):
            faults = self._stage.load(self.rows, row, [number]).faults
            if not faults:
                if self._filler == "ignore":
                    self.rows.ignore(row)
                self.rows.valid[row] = False
                return
            problems.append(self._stage.blame(faults.pop(0), number).problem)
        tried = f"None of {len(problems)} samples tried can be read"
        raise Error(f"{tried}, so none can stand in. {problems[0]}")
