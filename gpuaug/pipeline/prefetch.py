"""Keeps a few batches in the making on the decode threads, and hands them over in order.

With on_error="raise", a bad sample's error ends its thread's task, and `Job.wait` raises it again
in the training loop. Otherwise its row gets a substitute, and `Pipeline.take` puts the error to
`on_error`, which may still refuse to skip it.

The device only says which JPEGs are doubtful. Their rows are loaded again for the host to decode,
so that a bad sample and its error are the same wherever JPEGs are decoded.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from queue import SimpleQueue
from typing import Any, NamedTuple

from gpuaug.core.errors import DataError, Error, Fault, OnError, Skipper
from gpuaug.core.system.lifetime import Workers
from gpuaug.feeds.base import Assignment, Pass
from gpuaug.pipeline.rows import Rows, RowStage

FILLERS = "ignore", "repeat"  # Whether a filler or a substitute gets NO_LABEL, or keeps its own.

# A task costs about 0.6 ms of Python whatever its rows, since decoding leaves the caches cold.
# A long one leaves other threads idle.
_MIN_TASK_ROWS = 16
_MAX_TASK_ROWS = 128
# With the device decoding, rows may take so little time that tasks of that size would be mostly
# Python. A task then has this much work, or the lesser amount if a thread would otherwise idle.
_TASK_SECONDS = 0.02
_MIN_TASK_SECONDS = 0.008


class Ready(NamedTuple):
    """A batch whose rows are all filled."""

    assignment: Assignment
    rows: Rows
    skipped: int  # The bad samples that `on_error` let pass.


class Pipeline:
    """Makes the batches of one pass, on threads that the pass owns.

    Tasks run first in, first out. So the oldest batch never waits for a thread that a later batch
    holds, and the training loop need only make room in the oldest.
    """

    _workers: Workers  # From `start` on.
    _assignments: Iterator[Assignment]

    def __init__(
        self,
        epoch_pass: Pass,
        stage: RowStage[Any],
        *,
        on_error: OnError,
        filler: str,
        threads: int,
        prefetch: int,
    ) -> None:
        self._pass = epoch_pass
        self._stage = stage
        self._skips = on_error != "raise"
        self._skipper = Skipper(on_error, "samples")
        self._filler = filler
        self._threads = threads
        self._prefetch = prefetch
        self._batch_seconds: float | None = None  # Of all threads, if the last batch was quick.
        self._jobs: deque[Job] = deque()
        self._spare_workers: Workers | None = None

    def start(self) -> None:
        self._stage.start(self._pass)
        self._assignments = self._pass.start()
        self._workers = self._pass.start_workers(self._threads)
        self._pass.on_interrupt(self._cancel_jobs)
        self._pass.on_close(self._drop_jobs)
        self._refill()

    def take(self) -> Ready:
        """Wait for the next batch, and put its bad samples to `on_error`."""
        if self._pass.forked:
            raise Error(
                "This process was forked in the middle of an epoch, and the Dataset's threads "
                "stayed in the parent. Make a new Dataset here, and load this one's state_dict()."
            )
        self._jobs[0].wait(self._submit_again)
        job = self._jobs.popleft()
        skipped = job.take_skipped()
        self._batch_seconds = sum(job.rows.total_seconds()) if job.rows.quick else None
        self._refill()
        if self._jobs:
            # The next batch's copy then runs beside the training step on this one.
            self._jobs[0].send_if_ready()
        delivery = self._pass.deliver(job.assignment)
        errors = delivery.errors + skipped
        self._skipper.judge(errors, delivery.samples)
        return Ready(job.assignment, job.rows, len(errors))

    def close(self) -> bool:
        """End the pass. Returns whether its threads are gone, so that the stage is free again."""
        return self._pass.close()

    def _submit_again(self, task: Callable[[], None]) -> None:
        """Run a task of the oldest batch on spare threads: later batches may hold all others."""
        self._spare_workers = self._spare_workers or self._pass.start_workers(self._threads)
        self._spare_workers.submit(task)

    def _refill(self) -> None:
        for assignment in islice(self._assignments, self._prefetch - len(self._jobs)):
            job = Job(assignment, self._stage, skips=self._skips, filler=self._filler)
            self._jobs.append(job)
            rows = assignment.global_batch.share.rows
            tasks = self._tasks(rows)
            for i in range(tasks):
                self._workers.submit(partial(job.load, rows * i // tasks, rows * (i + 1) // tasks))

    def _tasks(self, rows: int) -> int:
        """How many tasks a batch is cut into: enough to keep two for each thread in flight, unless
        they would be too short to pay. Then there are just more in flight than threads.
        """
        two_each = math.ceil(2 * self._threads / self._prefetch)
        just_more = self._threads // self._prefetch + 1
        tasks = max(just_more, min(two_each, rows // _MIN_TASK_ROWS))
        tasks = max(tasks, math.ceil(rows / _MAX_TASK_ROWS))
        if self._batch_seconds is not None:
            tasks = min(tasks, self._tasks_worth(self._batch_seconds))
        return min(tasks, rows)

    def _tasks_worth(self, seconds: float) -> int:
        """The most tasks that a batch of so much work pays for."""
        one_each = math.ceil(self._threads / self._prefetch)
        shortest = min(one_each, int(seconds / _MIN_TASK_SECONDS))
        return max(int(seconds / _TASK_SECONDS), shortest, 1)

    def _cancel_jobs(self) -> None:
        for job in list(self._jobs):
            job.rows.cancel()

    def _drop_jobs(self) -> None:
        while self._jobs:
            self._jobs.pop().forget_exceptions()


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

    def take_skipped(self) -> list[DataError]:
        """The errors of the samples that have a substitute, in the order of their rows."""
        errors = [self._skipped[row] for row in sorted(self._skipped)]
        self.forget_exceptions()
        return errors

    def forget_exceptions(self) -> None:
        """Drop the errors. Their tracebacks hold this job, and the cycle would keep its memory."""
        self._skipped.clear()
        self._task_exceptions.clear()

    def _wait_for_rows(self) -> None:
        while self._pending:
            self._wakeups.get()
            self.rows.make_room()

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
            faults = self._stage.load(self.rows, row, [number]).faults
            if not faults:
                if self._filler == "ignore":
                    self.rows.ignore(row)
                self.rows.valid[row] = False
                return
            problems.append(self._stage.blame(faults.pop(0), number).problem)
        tried = f"None of {len(problems)} samples tried can be read"
        raise Error(f"{tried}, so none can stand in. {problems[0]}")
