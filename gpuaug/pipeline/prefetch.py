"""Keeps a few batches in the making on the decode threads, and hands them over in order."""

import atexit
import weakref
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, islice, pairwise

from gpuaug.backends.base import Backend
from gpuaug.core.threads import Workers
from gpuaug.order.schedule import Step
from gpuaug.pipeline.job import Job
from gpuaug.pipeline.rows import RowLoader

# A task costs about 0.6 ms of Python whatever its rows, since decoding leaves the caches cold.
# A long one leaves other threads idle.
_MIN_TASK_ROWS, _MAX_TASK_ROWS = 16, 128
# With the device decoding, rows may take so little time that those would be mostly Python. A task
# then has this much work, or the lesser amount if a thread would otherwise have none.
_TASK_SECONDS, _MIN_TASK_SECONDS = 0.02, 0.008
_LOOK_AHEAD = 4096  # Positions. The shuffle takes little longer for these than for one batch.
_LAPS_AHEAD = 4  # It does take longer for each lap that they reach into.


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
        window: int,
    ) -> None:
        self._steps, self._loader, self._backend = numbered(steps), loader, backend
        self._window = max(window, _LOOK_AHEAD)
        self._seed, self._fill, self._prefetch = seed, fill, prefetch
        self._threads = threads
        self._batch_seconds: float | None = None  # Of all threads, for the last batch.
        self._jobs: deque[Job] = deque()
        self._workers = Workers(threads)
        _LIVE.add(self)

    def start(self) -> None:
        self._steps = self._loader.source.follow(self._steps, self._window)
        self._workers.start()
        self._refill()

    def take(self) -> Job:
        self._jobs[0].wait()
        job = self._jobs.popleft()
        if job.canvas.decodes_jpegs:
            self._batch_seconds = sum(job.rows.total_seconds())
        self._refill()
        if self._jobs:
            # The next batch's copy then runs beside the training step on this one.
            self._jobs[0].send_if_ready()
        return job

    def stop(self) -> bool:
        """Whether the threads are gone, so that another pipeline may use the backend."""
        self._workers.stop()
        for job in list(self._jobs):
            job.canvas.cancel()
        if not (self._loader.source.interrupt() and self._workers.join()):
            return False
        while self._jobs:
            self._jobs.pop().discard()
        self._loader.source.close()
        return True

    def _refill(self) -> None:
        for step, numbers in islice(self._steps, self._prefetch - len(self._jobs)):
            job = Job(step, numbers, self._loader, self._backend, self._seed, self._fill)
            self._jobs.append(job)
            rows = step.share.rows
            tasks = _tasks(rows, self._threads, self._prefetch)
            if self._batch_seconds is not None:
                tasks = min(tasks, _worth(self._batch_seconds, self._threads, self._prefetch))
            for i in range(tasks):
                self._workers.submit(partial(job.load, rows * i // tasks, rows * (i + 1) // tasks))


def _tasks(rows: int, threads: int, prefetch: int) -> int:
    """Per batch. In flight are twice as many as threads, or if those were short, just more."""
    least, plenty = threads // prefetch + 1, -(-2 * threads // prefetch)
    return min(max(least, min(plenty, rows // _MIN_TASK_ROWS), -(-rows // _MAX_TASK_ROWS)), rows)


def _worth(seconds: float, threads: int, prefetch: int) -> int:
    """The most tasks that a batch of so much work is worth."""
    one_each = min(-(-threads // prefetch), int(seconds / _MIN_TASK_SECONDS))
    return max(int(seconds / _TASK_SECONDS), one_each, 1)


def numbered(steps: Iterator[Step]) -> Iterator[tuple[Step, list[int]]]:
    """Each step with the numbers of its samples, which are looked up for many steps at a time."""
    for step in steps:
        stride = step.after.position - step.at.position
        ahead = _LAPS_AHEAD * step.order.size // stride if stride > 0 else 0
        run = [step, *islice(steps, min(ahead, _LOOK_AHEAD // step.share.rows))]
        shares = [step.share.positions for step in run]
        numbers = step.order.samples([position for share in shares for position in share])
        ends = pairwise(accumulate(map(len, shares), initial=0))
        yield from zip(run, (numbers[start:end] for start, end in ends), strict=True)


_LIVE: "weakref.WeakSet[Pipeline]" = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """A thread that is still inside torch when the interpreter ends aborts the process."""
    for pipeline in list(_LIVE):
        pipeline.stop()
