"""Keeps a few batches in the making on the decode threads, and hands them over in order."""

import math
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from gpuaug.core.errors import Error, OnError, Skipper
from gpuaug.core.system.lifetime import Workers
from gpuaug.feeds.base import Assignment, Pass
from gpuaug.pipeline.job import Job, LaidOutJob, Task, Turns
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
    _turns: Turns
    _assignments: Iterator[Assignment]

    def __init__(
        self,
        epoch_pass: Pass,
        stage: RowStage[Any],
        *,
        on_error: OnError,
        shards: int,
        filler: str,
        threads: int,
        prefetch: int,
    ) -> None:
        self._pass = epoch_pass
        self._stage = stage
        self._skips = on_error != "raise"
        self._skipper = Skipper(on_error, "samples", shards=shards)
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
        self._turns = Turns(self._workers.submit)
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

    def _submit_again(self, task: Task) -> None:
        """Run a task of the oldest batch on spare threads: later batches may hold all others."""
        self._spare_workers = self._spare_workers or self._pass.start_workers(self._threads)
        self._spare_workers.submit(task)

    def _refill(self) -> None:
        kind = LaidOutJob if self._stage.has_layout else Job
        for assignment in islice(self._assignments, self._prefetch - len(self._jobs)):
            job = kind(assignment, self._stage, skips=self._skips, filler=self._filler)
            self._jobs.append(job)
            rows = assignment.global_batch.share.rows
            tasks = self._tasks(rows)
            parts = [(rows * i // tasks, rows * (i + 1) // tasks) for i in range(tasks)]
            job.start(parts, self._workers.submit, self._turns)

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
            job.cancel()

    def _drop_jobs(self) -> None:
        while self._jobs:
            self._jobs.pop().forget_exceptions()
