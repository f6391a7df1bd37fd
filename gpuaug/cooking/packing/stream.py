"""One rank's endless stream of packs, in which a pack's number is its turn."""

import math
import threading
from collections import deque
from collections.abc import Iterator
from functools import partial

from gpuaug.cooking.kitchen import Kitchen
from gpuaug.cooking.packing.packs import Pack, PackCursor, make_packs
from gpuaug.cooking.packing.window import Window
from gpuaug.cooking.sample import CookedSample
from gpuaug.cooking.settings import Packing
from gpuaug.core.errors import DataError, Error, SettingsError
from gpuaug.core.system.lifetime import Lifetime
from gpuaug.feeds.base import Assignment

_AHEAD = 256  # Samples that are cooked beyond the window in use, and at least one window.
_TASK_SAMPLES = 64
_BROKEN = 1000  # Bad samples in a row, after which no good one is waited for.


class PackStream:
    """Its own threads cook the coming windows. The pipeline's threads group and merge."""

    def __init__(
        self,
        lifetime: Lifetime,
        windows: Iterator[Assignment],
        *,
        kitchen: Kitchen,
        packing: Packing,
        place: PackCursor,
        first: int,
        threads: int,
        skips: bool,
    ) -> None:
        """`windows` begin at `place`, and `first` is the number of the pack there."""
        self._lifetime = lifetime
        self._windows = windows
        self._kitchen = kitchen
        self._packing = packing
        self._skips = skips
        self._place = place  # Both are after the last pack that was made.
        self._end = first
        self._task_samples = min(math.ceil(packing.buffer_size / threads), _TASK_SAMPLES)
        self._packs: dict[int, Pack] = {}
        self._coming: deque[Window] = deque()
        self._changed = threading.Condition()
        self._busy = False  # Whether a thread is packing the next window.
        self._failure: BaseException | None = None
        self._workers = lifetime.start_workers(threads)
        lifetime.on_interrupt(self._cancel_windows)
        for _ in range(math.ceil(_AHEAD / packing.buffer_size)):
            self._start_window()

    def pack(self, number: int) -> Pack:
        """Called from many threads. Whichever first needs a window's packs makes them."""
        while number >= self._end:
            if self._take_turn(number):
                try:
                    self._pack_next_window()
                except BaseException as error:  # Every later pack depends on this window.
                    self._failure = error
                with self._changed:
                    self._busy = False
                    self._changed.notify_all()
        return self._packs[number]

    def take(self, number: int) -> Pack:
        """A pack that is being delivered, and will not be asked for again."""
        return self._packs.pop(number)

    def _take_turn(self, number: int) -> bool:
        """Wait until the pack is made, or until this thread may pack the next window.

        With a plain lock, a thread whose pack is ready could be kept waiting for a later window.
        """
        with self._changed:
            self._changed.wait_for(lambda: number < self._end or not self._busy)
            if number < self._end:
                return False
            if self._failure:
                raise self._failure
            self._busy = True
            return True

    def _cancel_windows(self) -> None:
        for window in list(self._coming):
            window.cancel()

    def _start_window(self) -> None:
        assignment = next(self._windows)
        window = Window(self._kitchen, assignment.numbers, assignment.key)
        self._coming.append(window)
        places = range(len(assignment.numbers))
        for first in places[:: self._task_samples]:
            self._workers.submit(partial(window.cook, places[first : first + self._task_samples]))
        if self._lifetime.ended:
            window.cancel()

    def _pack_next_window(self) -> None:
        """Add the packs of the next window that has a good sample."""
        window = self._place.window
        errors: list[DataError] = []
        numbers: list[int] = []
        while True:
            samples, found = self._coming[0].wait()
            numbers += self._coming.popleft().numbers
            errors += found
            if errors and not self._skips:
                raise errors[0]
            self._start_window()
            if samples:
                break
            if len(errors) >= _BROKEN:
                problem = f"{len(errors):,} samples in a row cannot be read, too many to skip"
                raise Error(f"{problem}. The latest: {errors[-1].problem}") from errors[-1]
            window += 1
        self._add(samples, window, numbers, errors)

    def _add(
        self, samples: list[CookedSample], window: int, numbers: list[int], errors: list[DataError]
    ) -> None:
        """A pass may begin within a window, whose first packs were then delivered already."""
        packs = make_packs(self._packing, samples, window)
        delivered = self._place.packs
        if not delivered:
            packs[0].errors = errors
        elif self._place not in (pack.after for pack in packs):
            raise SettingsError(
                "The buffer in which the last epoch or the state ended now gives other packs, "
                "so samples would be repeated or lost. Keep the cookers and the group function "
                "the same, and draw random numbers only from context.rng."
            )
        packs[delivered].numbers = numbers
        self._place = packs[-1].after
        self._packs.update(enumerate(packs[delivered:], self._end))
        self._end += len(packs) - delivered
