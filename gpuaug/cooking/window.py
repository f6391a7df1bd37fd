"""One packing buffer: a fixed run of positions, cooked on threads and then split into groups."""

import operator
import threading
from collections import Counter
from functools import partial

from gpuaug.cooking.cooks import Cooks
from gpuaug.cooking.dish import Dish
from gpuaug.cooking.settings import Packing
from gpuaug.errors import DataError, Error, Fault, SettingsError
from gpuaug.transforms import Draw
from gpuaug.workers import Workers

_TASK_SAMPLES = 64


class Window:
    def __init__(self, cooks: Cooks, numbers: list[int], draw: Draw) -> None:
        self.numbers, self._cooks, self._draw = numbers, cooks, draw
        self._results: dict[int, Dish | DataError] = {}
        self._failures: dict[int, BaseException] = {}  # By the first place of their run.
        self._pending, self._lock, self._done = len(numbers), threading.Lock(), threading.Event()
        self._cancelled = False

    def start(self, workers: Workers, threads: int) -> None:
        size = len(self.numbers)
        each = min(-(-size // threads), _TASK_SAMPLES)
        for first in range(0, size, each):
            workers.submit(partial(self._cook, range(first, min(first + each, size))))

    def cancel(self) -> None:
        self._cancelled = True
        self._done.set()

    def wait(self) -> tuple[list[Dish], list[DataError]]:
        """The good samples, and the errors of the others."""
        self._done.wait()
        if self._cancelled:
            raise Error("The iterator was closed.")
        if self._failures:
            raise self._failures[min(self._failures)]
        results = [self._results[place] for place in range(len(self.numbers))]
        dishes = [result for result in results if isinstance(result, Dish)]
        return dishes, [result for result in results if isinstance(result, DataError)]

    def _cook(self, places: range) -> None:
        seed, epoch, first = self._draw
        try:
            for place in places:
                if self._cancelled:
                    return
                try:
                    dish = self._cooks.serve(self.numbers[place], Draw(seed, epoch, first + place))
                    dish.raw = None  # A buffer must not hold its shards open.
                    self._results[place] = dish
                except Fault as fault:
                    self._results[place] = fault.at(*self._cooks.locate(self.numbers[place]))
        except BaseException as error:  # Whoever waits raises it.
            self._failures[places.start] = error
        with self._lock:
            self._pending -= len(places)
            if not self._pending:
                self._done.set()


def split(packing: Packing, dishes: list[Dish]) -> list[list[Dish]]:
    """What the user's function makes of the samples, checked."""
    first = dishes[0].trail
    where = f"the {len(dishes):,} samples from {first.key!r} of {first.shard} on"
    try:
        found = packing.group([dish.value for dish in dishes])
        given = [*found] if hasattr(found, "__iter__") else found  # A generator runs only now.
    except Exception as error:
        raise Error(f"Packing's group raised {error!r} for {where}.") from error
    try:
        groups = [[operator.index(place) for place in group] for group in given]
    except TypeError:
        raise SettingsError(
            "Packing's group must return lists of places in the list that it is given, as "
            f"[[0, 2], [1]], not {given!r:.80}."
        ) from None
    counts = Counter(place for group in groups for place in group)
    problems = [f"has place {place}" for place in counts if not 0 <= place < len(dishes)]
    problems += [f"has place {n} {counts[n]} times" for n in range(len(dishes)) if counts[n] != 1]
    if problems:
        raise SettingsError(
            f"Packing's group must put each sample in exactly one group. For {where}, its result "
            f"{problems[0]}."
        )
    return [[dishes[place] for place in group] for group in groups if group]
