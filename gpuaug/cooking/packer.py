"""One rank's endless stream of packs, as a source in which a pack's number is its turn."""

import logging
import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from gpuaug.cooking.cooker import Cooked
from gpuaug.cooking.packing import Pack, Packing, Place, make_packs
from gpuaug.cooking.sample import Sample, SampleSource
from gpuaug.core import checks
from gpuaug.core.errors import DataError, Error, Fault, SettingsError
from gpuaug.core.threads import Workers
from gpuaug.order.laps import Order
from gpuaug.order.schedule import Cursor, Schedule, Step
from gpuaug.pipeline.job import Job
from gpuaug.pipeline.prefetch import numbered
from gpuaug.sources.base import Contents
from gpuaug.transforms.plan import Draw

T = TypeVar("T")

VERSION = 1  # Of what packing adds to a state. docs/cooking.md gives the format.

_AHEAD = 256  # Samples that are cooked beyond the window in use, and at least one window.
_TASK_SAMPLES = 64
_BROKEN = 1000  # Bad samples in a row, after which no good one is waited for.

log = logging.getLogger("gpuaug")


class Packer(SampleSource):
    """Its own threads cook the coming windows. The pipeline's threads group and merge.

    With packing, a cursor's position counts packs.
    """

    _stream: "_Stream"  # During a pass.

    def __init__(self, cooked: Cooked, packing: Packing, strict: bool) -> None:
        """If `strict`, a window with a bad sample is not grouped."""
        self.cooked, self.packing, self.strict = cooked, packing, strict
        # By the cursor's position, which moves only once a batch is delivered.
        self._places = {0: Place()}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_stream"}

    def steps(self, schedule: Schedule, cursor: Cursor, threads: int) -> Iterator[Step]:
        """Prepare a pass, and give its batches."""
        first = cursor.position // schedule.world_size
        self._stream = _Stream(self, schedule, self._places[cursor.position], first, threads)
        order = _PackOrder(schedule.batch_size, schedule.world_size)
        return (step._replace(order=order) for step in schedule.steps(cursor))

    def deliver(self, job: Job) -> tuple[list[int], list[DataError]]:
        """The samples that a due batch answers for, and the errors of those in no pack."""
        packs = [self._stream.packs.pop(number) for number in job.numbers]
        at, after = job.step.at.position, job.step.after.position
        self._places = {at: self._places[at], after: packs[-1].after}
        numbers = [number for pack in packs for number in pack.numbers]
        return numbers, [error for pack in packs for error in pack.errors]

    def rename(self, cursor: Cursor, epoch: int) -> Cursor:
        """Which pack begins another epoch is known only to whoever has made all before it."""
        log.warning(
            "With packing, set_epoch(%d) only renames the epoch: the packs go on from where they "
            "are. To resume, load a state.",
            epoch,
        )
        return cursor._replace(epoch=epoch, step=0)

    def dump(self, schedule: Schedule, cursor: Cursor) -> dict[str, Any]:
        place = self._places[cursor.position]
        return {"packing": {"version": VERSION, **place._asdict(), **self._shape(schedule)}}

    def load(self, state: Any, schedule: Schedule, load_rest: Callable[[Any], None]) -> None:
        """Nothing changes unless the whole state is accepted."""
        saved = state.get("packing") if isinstance(state, Mapping) else None
        if not isinstance(saved, Mapping):
            raise SettingsError("This is no state from a Dataset with packing.")
        if saved.get("version") != VERSION:
            raise SettingsError(
                f"The packing state has version {saved.get('version')!r}. Upgrade gpuaug to load "
                "it."
            )
        differences = [
            f"{name} was {saved.get(name)!r} and is now {value}"
            for name, value in self._shape(schedule).items()
            if saved.get(name) != value
        ]
        if differences:
            raise SettingsError(
                f"A packing state loads only where it was saved, but {'; '.join(differences)}. "
                "Save one state on each rank, and resume with the same world size and sizes."
            )
        place = [checks.integer(f"The state's {n}", saved.get(n), 0, 2**40) for n in Place._fields]
        load_rest(state)
        self._places = {state["position"]: Place(*place)}

    def _shape(self, schedule: Schedule) -> dict[str, int]:
        return {
            "world_size": schedule.world_size,
            "rank": schedule.rank,
            "batch_size": schedule.batch_size,
            "buffer_size": self.packing.buffer_size,
        }

    def samples(self, numbers: list[int], draw: Draw) -> Iterator[Sample | Fault]:
        return (self._stream.pack(number).merged(self.packing.merge) for number in numbers)

    def scan(self) -> Contents:
        return self.cooked.scan()

    def locate(self, number: int) -> tuple[str, str]:
        provenance = self._stream.pack(number).provenance
        return provenance.shard, provenance.key

    def follow(
        self, batches: Iterator[tuple[T, list[int]]], window: int
    ) -> Iterator[tuple[T, list[int]]]:
        self._stream.start(window)
        return batches

    def interrupt(self) -> bool:
        stream = vars(self).get("_stream")
        return all([not stream or stream.interrupt(), self.cooked.interrupt()])

    def close(self) -> None:
        if stream := vars(self).pop("_stream", None):
            stream.workers.join()
        self.cooked.close()


class _Stream:
    """The windows are the batches that this rank would get at a batch size of `buffer_size`."""

    def __init__(
        self, packer: Packer, schedule: Schedule, place: Place, first: int, threads: int
    ) -> None:
        """`first` is the number of the pack at `place`."""
        size = packer.packing.buffer_size
        windows = replace(schedule, batch_size=size, steps_per_epoch=math.inf)
        start = Cursor(position=place.window * size * schedule.world_size)
        self._steps, self._seed = numbered(windows.steps(start)), schedule.shuffling.seed
        self._packer, self._place, self._end = packer, place, first
        self._task_samples = min(-(-size // threads), _TASK_SAMPLES)
        self.workers = Workers(threads)
        self.packs: dict[int, Pack] = {}
        self._coming: deque[_Window] = deque()
        self._lock, self._stopped = threading.Lock(), False
        self._failure: BaseException | None = None

    def start(self, shuffle_window: int) -> None:
        self._steps = self._packer.cooked.follow(self._steps, shuffle_window)
        self.workers.start()
        for _ in range(-(-_AHEAD // self._packer.packing.buffer_size)):
            self._start_window()

    def pack(self, number: int) -> Pack:
        if number >= self._end:
            with self._lock:
                while number >= self._end:
                    if self._failure:
                        raise self._failure
                    try:
                        self._advance()
                    except BaseException as error:  # Every later pack depends on this one.
                        self._failure = error
        return self.packs[number]

    def interrupt(self) -> bool:
        self._stopped = True
        self.workers.stop()
        for window in list(self._coming):
            window.cancel()
        return not self.workers.here

    def _start_window(self) -> None:
        step, numbers = next(self._steps)
        draw = Draw(self._seed, step.order.epoch, step.share.span.start)
        self._coming.append(window := _Window(self._packer.cooked, numbers, draw))
        for first in range(0, len(numbers), self._task_samples):
            places = range(len(numbers))[first : first + self._task_samples]
            self.workers.submit(partial(window.cook, places))
        if self._stopped:
            window.cancel()

    def _advance(self) -> None:
        """Add the packs of the next window that has a good sample."""
        index, delivered, _ = self._place
        errors: list[DataError] = []
        numbers: list[int] = []
        while True:
            samples, found = self._coming[0].wait()
            numbers += self._coming.popleft().numbers
            errors += found
            if errors and self._packer.strict:
                raise errors[0]
            self._start_window()
            if samples:
                break
            if len(errors) >= _BROKEN:
                problem = f"{len(errors):,} samples in a row cannot be read, too many to skip"
                raise Error(f"{problem}. The latest: {errors[-1].problem}") from errors[-1]
            index += 1
        packs = make_packs(self._packer.packing, samples, index)
        if delivered:
            if self._place not in (pack.after for pack in packs):
                raise SettingsError(
                    "The buffer in which the last epoch or the state ended now gives other packs, "
                    "so samples would be repeated or lost. Keep the cookers and the group function "
                    "the same, and draw random numbers only from context.rng."
                )
        else:
            packs[0].errors = errors
        packs[delivered].numbers, self._place = numbers, packs[-1].after
        self.packs.update(enumerate(packs[delivered:], self._end))
        self._end += len(packs) - delivered


class _Window:
    """The samples at a fixed run of positions, which several threads cook."""

    def __init__(self, cooked: Cooked, numbers: list[int], draw: Draw) -> None:
        self.numbers, self._cooked, self._draw = numbers, cooked, draw
        self._results: list[Sample | DataError | None] = [None] * len(numbers)
        self._failures: dict[int, BaseException] = {}  # By the first place of their run.
        self._pending, self._lock, self._done = len(numbers), threading.Lock(), threading.Event()
        self._cancelled = False

    def cook(self, places: range) -> None:
        """A thread's task."""
        numbers = self.numbers[places.start : places.stop]
        draw = self._draw._replace(first=self._draw.first + places.start)
        try:
            for place, found in enumerate(self._cooked.samples(numbers, draw), places.start):
                if self._cancelled:
                    return
                if isinstance(found, Fault):
                    self._results[place] = found.at(*self._cooked.locate(self.numbers[place]))
                else:
                    found.raw = None  # A buffer must not hold its shards open.
                    self._results[place] = found
        except BaseException as error:  # Whoever waits raises it.
            self._failures[places.start] = error
        with self._lock:
            self._pending -= len(places)
            if not self._pending:
                self._done.set()

    def cancel(self) -> None:
        self._cancelled = True
        self._done.set()

    def wait(self) -> tuple[list[Sample], list[DataError]]:
        """The good samples, and the errors of the others."""
        self._done.wait()
        if self._cancelled:
            raise Error("The iterator was closed.")
        if self._failures:
            raise self._failures[min(self._failures)]
        samples = [result for result in self._results if isinstance(result, Sample)]
        return samples, [result for result in self._results if isinstance(result, DataError)]


class _PackOrder(Order):
    """From positions to the numbers of one rank's packs."""

    def __init__(self, batch_size: int, world_size: int) -> None:
        self.epoch, self.size = 0, 2**62  # There are no laps.
        self._rows, self._stride = batch_size, batch_size * world_size

    def samples(self, positions: Sequence[int]) -> list[int]:
        """The packs from the first position on, for this rank's next rows or to stand in.

        Positions all over the lap get none, since all packs before them would have to be made.
        """
        first = positions[0] // self._stride * self._rows + positions[0] % self._rows
        near = sum(position - positions[0] < 2**48 for position in positions)
        return list(range(first, first + near))
