"""Keeps a few batches in the making on the decode threads, and hands them over in order."""

import atexit
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice
from queue import SimpleQueue
from typing import cast

from gpuaug.backends import Backend
from gpuaug.errors import DataError
from gpuaug.rows import Row, RowLoader
from gpuaug.schedule import Step
from gpuaug.workers import Workers


class Job:
    """One batch. Its rows are loaded in any order, each into a place of its own."""

    def __init__(self, step: Step, backend: Backend) -> None:
        self.step = step
        self._results: list[Row | BaseException | None] = [None] * step.share.rows
        self._pending = step.share.rows
        self._lock = threading.Lock()
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._sent = False
        self.canvas = backend.canvas(step.share.rows, partial(self._wakeups.put, None))

    def load(
        self, loader: RowLoader, fill: bool, row: int, number: int | None, random: list[float]
    ) -> None:
        try:
            self._results[row] = self._load(loader, fill, row, number, random)
        except BaseException as error:  # The consumer raises it.
            self._results[row] = error
        with self._lock:
            self._pending -= 1
            if not self._pending:
                self._wakeups.put(None)

    def _load(
        self, loader: RowLoader, fill: bool, row: int, number: int | None, random: list[float]
    ) -> Row:
        step = self.step
        if number is None:
            return loader.stand_in(self.canvas, row, step.order, step.at.position, random)
        try:
            return loader.load(self.canvas, row, number, random)
        except DataError as error:
            if not fill:
                raise
            position = step.share.positions[row]
            filled = loader.stand_in(self.canvas, row, step.order, position, random)
            return filled._replace(error=error)

    def wait(self) -> list[Row]:
        """The rows, once all are in. Of several failures, the first row's is raised."""
        while self._pending:
            self._wakeups.get()
            self.canvas.make_room()
        for result in self._results:
            if isinstance(result, BaseException):
                raise result
        self.send_if_ready()
        # Rows hold errors, whose tracebacks hold this job: keeping them would make a cycle.
        rows, self._results = self._results, []
        return cast("list[Row]", rows)

    def discard(self) -> None:
        self._results = [None] * len(self._results)

    def send_if_ready(self) -> None:
        if self._sent or self._pending:
            return
        labels = [row.label for row in self._results if isinstance(row, Row)]
        if len(labels) == len(self._results):
            self.canvas.send(labels)
            self._sent = True


class Pipeline:
    """Tasks run first in, first out. So the oldest batch never waits for a thread that a later
    batch holds, and the consumer need only make room in the oldest.
    """

    def __init__(
        self,
        steps: Iterator[Step],
        loader: RowLoader,
        backend: Backend,
        *,
        seed: int,
        fill: bool,
        threads: int,
        prefetch: int,
    ) -> None:
        self._steps, self._loader, self._backend = steps, loader, backend
        self._seed, self._fill, self._prefetch = seed, fill, prefetch
        self._jobs: deque[Job] = deque()
        self._workers = Workers(threads)
        _LIVE.add(self)

    def start(self) -> None:
        self._workers.start()
        self._refill()

    def take(self) -> tuple[Job, list[Row]]:
        rows = self._jobs[0].wait()
        job = self._jobs.popleft()
        self._refill()
        if self._jobs:
            # The next batch's copy then runs beside the training step on this one.
            self._jobs[0].send_if_ready()
        return job, rows

    def stop(self) -> bool:
        """Whether the threads are gone, so that another pipeline may use the backend."""
        self._workers.stop()
        for job in list(self._jobs):
            job.canvas.cancel()
        if not self._workers.join():
            return False
        while self._jobs:
            self._jobs.pop().discard()
        self._loader.source.close()
        return True

    def _refill(self) -> None:
        for step in islice(self._steps, self._prefetch - len(self._jobs)):
            job = Job(step, self._backend)
            self._jobs.append(job)
            numbers = [*step.order.samples(step.share.positions), None]  # None is a filler.
            draws = self._loader.plan.draw(self._seed, step.order.epoch, step.share.span)
            for row, random in enumerate(draws):
                task = partial(job.load, self._loader, self._fill, row, numbers[row], random)
                self._workers.submit(task)


_LIVE: "weakref.WeakSet[Pipeline]" = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """A thread that is still inside torch when the interpreter ends aborts the process."""
    for pipeline in list(_LIVE):
        pipeline.stop()
