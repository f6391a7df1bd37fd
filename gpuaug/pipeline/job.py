"""One batch in the making: its threads' tasks, and what becomes of its bad samples.

With on_error="raise", a bad sample's error ends its thread's task, and `Job.wait` raises it again
in the training loop. Otherwise its row gets a substitute, and `Pipeline.take` puts the error to
`on_error`, which may still refuse to skip it.

The device only says which JPEGs are doubtful. Their rows are loaded again for the host to decode,
so that a bad sample and its error are the same wherever JPEGs are decoded.
"""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from queue import SimpleQueue
from typing import Any

from gpuaug.core.errors import DataError, Error, Fault
from gpuaug.feeds.base import Assignment
from gpuaug.pipeline.laid_out_rows import LaidOutRows
from gpuaug.pipeline.rows import Rows, RowStage

Task = Callable[[], None]
Submit = Callable[[Task], None]
RowRange = tuple[int, int]  # A task's first row, and the one after its last.


class Job:
    """One batch in the making. Threads call `load`, in any order, and the loop calls the rest."""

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
        # By row and sample, the problems of those that are not tried again.
        self._unfit: dict[tuple[int, int], str] = {}
        self._pending = assignment.global_batch.share.rows
        self._lock = threading.Lock()
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._sent = False
        wake = partial(self._wakeups.put, None)
        self.rows: Rows = stage.begin(assignment, wake)

    def start(self, parts: Sequence[RowRange], submit: Submit, in_turn: "Turns") -> None:
        for part in parts:
            submit(partial(self.load, *part))

    def load(self, first: int, end: int) -> None:
        """A thread's task: fill these rows."""
        self._attempt(first, self._fill, first, end)
        with self._lock:
            self._pending -= end - first
            if not self._pending:
                self._wakeups.put(None)

    def wait(self, submit: Submit) -> None:
        """Wait until all rows are in. Of several failures, the first row's is raised.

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

    def cancel(self) -> None:
        """Make the threads return soon, and `wait` too, if another thread is in it."""
        self.rows.cancel()
        self._wakeups.put(None)

    def take_skipped(self) -> list[DataError]:
        """The errors of the samples that have a substitute, in the order of their rows."""
        errors = [self._skipped[row] for row in sorted(self._skipped)]
        self.forget_exceptions()
        return errors

    def forget_exceptions(self) -> None:
        """Drop the errors. Their tracebacks hold this job, and the cycle would keep its memory."""
        self._skipped.clear()
        self._task_exceptions.clear()

    def _attempt(self, row: int, work: Callable[..., None], *arguments: int) -> None:
        try:
            work(*arguments)
        except BaseException as error:  # `wait` raises it in the training loop.
            self._task_exceptions[row] = error

    def _fill(self, first: int, end: int) -> None:
        samples = len(self.assignment.numbers)
        self._load_samples(first, min(end, samples))
        if end > samples:  # The last row is a filler.
            self._substitute(end - 1)

    def _wait_for_rows(self) -> None:
        while self._pending and not self.rows.cancelled:
            self._wakeups.get()
            self.rows.make_room()
        if self.rows.cancelled:  # Its tasks were dropped, or have left rows unfilled.
            raise Error("The Dataset was closed while this batch was awaited.")

    def _rows_for_the_host(self) -> list[int]:
        """The rows to load again: those that the device doubts.

        If a bad sample is to be raised, they are all the device's rows before it, since one of
        those may be bad too.
        """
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
            if problem := self._unfit.get((row, number)):
                problems.append(problem)
                continue
            self.rows.numbers[row] = number
            faults = self._stage.load(self.rows, row, [number]).faults
            if not faults:
                if self._filler == "ignore":
                    self.rows.ignore(row)
                self.rows.valid[row] = False
                return
            problems.append(self._stage.blame(faults.pop(0), number).problem)
        tried = f"None of {len(problems)} samples tried can be read"
        raise Error(f"{tried}, so none can stand in. {problems[0]}")


class LaidOutJob(Job):
    """A batch with a layout, whose canvas needs the sizes of all its images.

    In a first phase, threads load the rows as far as their sizes. The last of them begins the
    canvas, and hands on the tasks of the second phase, which decode.

    A sample that proves bad only then has *spoiled* the canvas, since its substitute may have
    another size. `wait` goes through both phases again, the first only for the spoiled rows.

    An error of the first phase leaves no canvas to decode into, so it is raised even if an earlier
    row has damaged pixels.
    """

    rows: LaidOutRows

    def start(self, parts: Sequence[RowRange], submit: Submit, in_turn: "Turns") -> None:
        self._parts = parts
        self._spoiled: dict[int, Fault] = {}
        measure = [(first, partial(Job._fill, self, first, end)) for first, end in parts]
        self._start_phases(measure, submit, in_turn.next_turn())

    def wait(self, submit: Submit) -> None:
        super().wait(submit)
        while self._spoiled:
            self._sent = False
            self._pending = len(self.rows.numbers)
            self.rows.drop_canvas()
            measure = [(row, partial(self._replace, row)) for row in self._spoiled]
            self._start_phases(measure, submit, Turns(submit).next_turn())
            super().wait(submit)

    def send_if_ready(self) -> None:
        if not (self._pending or self._spoiled):
            super().send_if_ready()

    def forget_exceptions(self) -> None:
        super().forget_exceptions()
        self._spoiled.clear()

    def _start_phases(
        self, measure: Sequence[tuple[int, Task]], submit: Submit, then: "HandOn"
    ) -> None:
        """`measure` has the first phase's tasks, each after its first row."""
        self._measuring = len(measure)
        for first, task in measure:
            submit(partial(self._measure, first, task, then))

    def _measure(self, first: int, task: Task, then: "HandOn") -> None:
        self._attempt(first, task)
        with self._lock:
            self._measuring -= 1
            if self._measuring:
                return
        if not (self._task_exceptions or self.rows.cancelled):
            self._attempt(0, self.rows.arrange)
        then([partial(self.load, *part) for part in self._parts])

    def _fill(self, first: int, end: int) -> None:
        """The second phase: decode what the first has held, and load the other rows again."""
        rows = self.rows
        if not rows.has_canvas:
            return
        done, faults = rows.put_held(first, end)
        self._spoil(0, faults)
        left = (row for row in range(first, end) if row not in done)
        for _, group in groupby(
            enumerate(left), lambda at: (at[1] - at[0], rows.takes_scans(at[1]))
        ):
            stretch = [row for _, row in group]
            row, stop = stretch[0], stretch[-1] + 1
            while row < stop and not rows.cancelled:
                loaded = self._stage.load(rows, row, rows.numbers[row:stop])
                self._spoil(row, loaded.faults)
                row += loaded.length

    def _spoil(self, first: int, faults: dict[int, Fault]) -> None:
        """Take the second phase's faults, by their place after the row `first`."""
        for place, fault in faults.items():
            row = first + place
            if self._skips or not self.rows.valid[row]:  # A filler's is never raised.
                self._spoiled[row] = fault
            else:
                self._skip(row, fault)
        faults.clear()  # A fault's traceback holds this dict, which is a cycle.

    def _replace(self, row: int) -> None:
        """Treat a spoiled row as if the first phase had found its sample bad."""
        number = self.rows.numbers[row]
        error = self._stage.blame(self._spoiled.pop(row), number)
        self._unfit[row, number] = error.problem
        if self.rows.valid[row]:
            self._skipped[row] = error
        self._substitute(row)

    def _rows_for_the_host(self) -> list[int]:
        if not self.rows.has_canvas or (self._spoiled and not self._task_exceptions):
            return []
        return super()._rows_for_the_host()


HandOn = Callable[[Sequence[Task]], None]


class Turns:
    """Submits groups of tasks in the order of their turns, whichever group is handed on first.

    A task that decodes may wait for the training loop to make room, which that does only for the
    oldest batch. So no batch's second phase may come before an older one's.
    """

    def __init__(self, submit: Submit) -> None:
        self._submit = submit
        self._lock = threading.Lock()
        self._given = 0
        self._due = 0
        self._early: dict[int, Sequence[Task]] = {}

    def next_turn(self) -> HandOn:
        self._given += 1
        return partial(self._hand_on, self._given - 1)

    def _hand_on(self, turn: int, tasks: Sequence[Task]) -> None:
        with self._lock:
            self._early[turn] = tasks
            while self._due in self._early:
                for task in self._early.pop(self._due):
                    self._submit(task)
                self._due += 1
