"""A buffer of samples to be packed, which several threads cook."""

import threading

from gpuaug.cooking.kitchen import Kitchen
from gpuaug.cooking.sample import CookedSample
from gpuaug.core.errors import DataError, Error, Fault
from gpuaug.core.philox import RandomKey


class Window:
    """The samples at a fixed run of positions."""

    def __init__(self, kitchen: Kitchen, numbers: list[int], key: RandomKey) -> None:
        self.numbers = numbers
        self._kitchen = kitchen
        self._key = key
        self._results: list[CookedSample | DataError | None] = [None] * len(numbers)
        self._failures: dict[int, BaseException] = {}  # What tasks raised, by their first place.
        self._pending = len(numbers)
        self._lock = threading.Lock()
        self._done = threading.Event()
        self._cancelled = False

    def cook(self, places: range) -> None:
        """A thread's task."""
        numbers = self.numbers[places.start : places.stop]
        samples = self._kitchen.samples(numbers, self._key.from_row(places.start))
        try:
            for place, sample in enumerate(samples, places.start):
                if self._cancelled:
                    return
                if isinstance(sample, Fault):
                    self._results[place] = self._kitchen.blame(sample, self.numbers[place])
                else:
                    sample.raw = None  # A buffer must not hold its shards open.
                    self._results[place] = sample
        except BaseException as error:  # `wait` raises it.
            self._failures[places.start] = error
        with self._lock:
            self._pending -= len(places)
            if not self._pending:
                self._done.set()

    def cancel(self) -> None:
        self._cancelled = True
        self._done.set()

    def wait(self) -> tuple[list[CookedSample], list[DataError]]:
        """The good samples, and the errors of the others."""
        self._done.wait()
        if self._cancelled:
            raise Error("The iterator was closed.")
        if self._failures:
            raise self._failures[min(self._failures)]
        samples = [result for result in self._results if isinstance(result, CookedSample)]
        errors = [result for result in self._results if isinstance(result, DataError)]
        return samples, errors
