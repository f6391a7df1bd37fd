"""One batch in the making: its rows, and what becomes of those that fail."""

import threading
from functools import partial
from queue import SimpleQueue

from gpuaug.backends.base import Backend
from gpuaug.core.errors import Error, Fault
from gpuaug.core.members import NO_LABEL
from gpuaug.order.schedule import Step
from gpuaug.pipeline.rows import RowLoader, Rows, candidates
from gpuaug.transforms.plan import Draw


class Job:
    """Runs of rows are loaded in any order. With `fill`, other samples stand in for bad ones."""

    def __init__(
        self,
        step: Step,
        numbers: list[int],
        loader: RowLoader,
        backend: Backend,
        seed: int,
        fill: bool,
    ) -> None:
        self.step, self.numbers, self._loader, self._fill = step, numbers, loader, fill
        self._draw = Draw(seed, step.order.epoch, step.share.span.start)
        self.rows = Rows(step.share.rows, len(loader.sizes), loader.clip)
        self._failures: dict[int, BaseException] = {}  # By the first row of their run.
        self._pending = step.share.rows
        self._lock = threading.Lock()
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._sent = False
        colours = loader.plan.colours(self._draw, step.share.rows)
        self.canvas = backend.canvas(step.share.rows, colours, partial(self._wakeups.put, None))

    def load(self, first: int, end: int) -> None:
        """A decode thread's task."""
        try:
            self._load_run(first, min(end, len(self.numbers)))
            if end > len(self.numbers):  # The last row is a filler.
                self._stand_in(end - 1, self.step.at.position)
        except BaseException as error:  # The consumer raises it.
            self._failures[first] = error
        with self._lock:
            self._pending -= end - first
            if not self._pending:
                self._wakeups.put(None)

    def _load_run(self, first: int, end: int) -> None:
        while first < end and not self.canvas.cancelled:
            count, faults = self._load(first, self.numbers[first:end])
            try:
                for place in sorted(faults):
                    self._fail(first + place, faults[place])
            finally:
                faults.clear()  # Their tracebacks hold this dict.
            first += count

    def _load(self, first: int, numbers: list[int]) -> tuple[int, dict[int, Fault]]:
        return self._loader.load(self.canvas, self.rows, self._draw, first, numbers)

    def _fail(self, row: int, fault: Fault) -> None:
        if not self._fill:
            raise self._loader.blame(fault, self.numbers[row]) from fault.__cause__
        self.rows.errors[row] = self._loader.blame(fault, self.numbers[row])
        self._stand_in(row, self.step.share.positions[row])

    def _stand_in(self, row: int, position: int) -> None:
        """Fill a row from the first good sample at or after `position`."""
        order, problems = self.step.order, []
        for number in order.samples(list(candidates(position, order.size))):
            _, faults = self._load(row, [number])
            if not faults:
                self.rows.labels[row], self.rows.valid[row] = NO_LABEL, False
                return
            problems.append(self._loader.blame(faults.pop(0), number).problem)
        tried = f"None of {len(problems)} samples tried can be read"
        raise Error(f"{tried}, so none can stand in. {problems[0]}")

    def wait(self) -> None:
        """Until all rows are in. Of several failures, the first row's is raised."""
        while self._pending:
            self._wakeups.get()
            self.canvas.make_room()
        if self._failures:
            raise self._failures[min(self._failures)]
        self.send_if_ready()

    def discard(self) -> None:
        """Errors' tracebacks hold this job, so keeping them would make a cycle."""
        self._failures.clear()
        self.rows.errors.clear()

    def send_if_ready(self) -> None:
        if not (self._sent or self._pending or self._failures):
            self.canvas.send(self.rows.labels)
            self._sent = True
