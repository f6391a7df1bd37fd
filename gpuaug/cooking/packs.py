"""One rank's endless stream of packs as a source, in which a pack's number is its place."""

import math
import threading
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from gpuaug.cooking.cooks import Cooks
from gpuaug.cooking.dish import Dish
from gpuaug.cooking.marks import Mark
from gpuaug.cooking.pack import Pack
from gpuaug.cooking.settings import Packing
from gpuaug.cooking.window import Window, split
from gpuaug.errors import DataError, Error, SettingsError
from gpuaug.order import Order
from gpuaug.pipeline import numbered
from gpuaug.record import Record
from gpuaug.schedule import Cursor, Schedule, Step
from gpuaug.sources import Contents, Source
from gpuaug.transforms import Draw
from gpuaug.workers import Workers

T = TypeVar("T")

_AHEAD = 256  # Samples that are cooked beyond the window in use, and at least one window.
_FAR = 2**48
_BROKEN = 1000  # Bad samples in a row, after which no good one is waited for.


class Packs(Source):
    """Its threads cook the coming windows. The pipeline's threads group and merge."""

    def __init__(self, cooks: Cooks, packing: Packing, strict: bool) -> None:
        """If `strict`, a window with a bad sample is not grouped."""
        self.packing, self._cooks, self._strict = packing, cooks, strict
        self._pass: _Pass | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pass": None}

    def steps(self, schedule: Schedule, cursor: Cursor, mark: Mark, threads: int) -> Iterator[Step]:
        """Prepare a pass, and give its batches. Their positions count packs."""
        size, world = self.packing.buffer_size, schedule.world_size
        windows = replace(schedule, batch_size=size, steps_per_epoch=math.inf)
        start = Cursor(position=mark.window * size * world)
        seed, first = schedule.shuffling.seed, cursor.position // world
        self._pass = _Pass(self._cooks, self.packing, self._strict, mark, first, seed, threads)
        self._pass.windows = numbered(windows.steps(start))
        order = _PackOrder(schedule.batch_size, world)
        return (step._replace(order=order) for step in schedule.steps(cursor))

    def follow(
        self, batches: Iterator[tuple[T, list[int]]], window: int
    ) -> Iterator[tuple[T, list[int]]]:
        self._live.start(window)
        return batches

    def serve(self, number: int, draw: Draw) -> Dish:
        return self._live.pack(number).serve(self.packing.merge)

    def take(self, numbers: list[int]) -> list[Pack]:
        """Packs that are due. No later batch needs them."""
        return [self._live.packs.pop(number) for number in numbers]

    def scan(self) -> Contents:
        return self._cooks.scan()

    def read(self, number: int) -> Record:
        return self.serve(number, Draw(0, 0, 0)).record(imageless=False)

    def locate(self, number: int) -> tuple[str, str]:
        trail = self._live.pack(number).trail
        return trail.shard, trail.key

    def interrupt(self) -> bool:
        return all([not self._pass or self._pass.interrupt(), self._cooks.interrupt()])

    def close(self) -> None:
        if self._pass:
            self._pass.workers.join()
            self._pass = None
        self._cooks.close()

    @property
    def _live(self) -> "_Pass":
        assert self._pass
        return self._pass


class _Pass:
    windows: Iterator[tuple[Step, list[int]]]

    def __init__(
        self,
        cooks: Cooks,
        packing: Packing,
        strict: bool,
        mark: Mark,
        first: int,
        seed: int,
        threads: int,
    ) -> None:
        """`first` is the number of the pack at `mark`."""
        self._cooks, self._packing, self._strict = cooks, packing, strict
        self._mark, self._end, self._seed, self._threads = mark, first, seed, threads
        self.workers = Workers(threads)
        self.packs: dict[int, Pack] = {}
        self._coming: deque[Window] = deque()
        self._lock, self._stopped = threading.Lock(), False
        self._failure: BaseException | None = None

    def start(self, shuffle_window: int) -> None:
        self.windows = self._cooks.follow(self.windows, shuffle_window)
        self.workers.start()
        for _ in range(-(-_AHEAD // self._packing.buffer_size)):
            self._order_window()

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

    def _order_window(self) -> None:
        step, numbers = next(self.windows)
        draw = Draw(self._seed, step.order.epoch, step.share.span.start)
        self._coming.append(window := Window(self._cooks, numbers, draw))
        window.start(self.workers, self._threads)
        if self._stopped:
            window.cancel()

    def _advance(self) -> None:
        """Add the packs of the next window that has a good sample."""
        (index, delivered, expected), dishes = self._mark, list[Dish]()
        errors: list[DataError] = []
        numbers: list[int] = []
        while not dishes:
            dishes, found = self._coming[0].wait()
            numbers += self._coming.popleft().numbers
            errors += found
            if errors and self._strict:
                raise errors[0]
            if not dishes and len(errors) >= _BROKEN:
                problem = f"{len(errors):,} samples in a row cannot be read, too many to skip"
                raise Error(f"{problem}. The latest: {errors[-1].problem}") from errors[-1]
            self._order_window()
            index += 1
        packs: list[Pack] = []
        checksum = 0
        for group in split(self._packing, dishes):
            checksum = zlib.crc32(ascii([dish.trail.key for dish in group]).encode(), checksum)
            packs.append(Pack(group, Mark(index - 1, len(packs) + 1, checksum)))
        if delivered and (
            delivered >= len(packs) or packs[delivered - 1].after.checksum != expected
        ):
            raise SettingsError(
                "The state's buffer now gives other packs, so samples would be repeated or lost. "
                "Resume with the same cookers and group function, and draw only from context.rng."
            )
        packs[0].errors, packs[delivered].numbers = errors, numbers
        packs[-1].after, self._mark = Mark(index), Mark(index)
        self.packs.update(enumerate(packs[delivered:], self._end))
        self._end += len(packs) - delivered


class _PackOrder(Order):
    """From positions to the numbers of one rank's packs."""

    def __init__(self, batch_size: int, world_size: int) -> None:
        self.epoch, self.size = 0, 2**62  # There are no laps.
        self._rows, self._stride = batch_size, batch_size * world_size

    def samples(self, positions: Sequence[int]) -> list[int]:
        """The packs from the first position on, for this rank's next rows or to stand in.

        Far positions get none, since all packs before them would have to be made.
        """
        first = positions[0] // self._stride * self._rows + positions[0] % self._rows
        near = sum(position - positions[0] < _FAR for position in positions)
        return list(range(first, first + near))
