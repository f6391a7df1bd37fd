"""Fetches the samples that this rank is about to read, neighbours in one request.

The window shuffle reads each window in random order, so a sample's neighbours may be due a whole
window later. Samples are therefore known twice as far ahead as they are fetched. Only samples that
are known to be coming are fetched, so ranks do not fetch each other's bytes.
"""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Protocol, TypeVar

from gpuaug.core.system.lifetime import Workers

T = TypeVar("T")

ELSEWHERE = -1  # In place of a number: a sample of another source, which only takes up its turn.


class Fetcher(Protocol):
    """A source that knows which of its samples lie together, and can fetch them at once."""

    def neighbours(self, number: int) -> range:
        """The numbers around this one whose samples follow each other in one shard."""

    def fetch_ahead(self, numbers: range) -> None:
        """Have the shard of these neighbours fetch them."""


class _Request:
    """Neighbours that are fetched together, by the first thread that gets to them."""

    def __init__(self, numbers: range) -> None:
        self.numbers = numbers
        self.lock = threading.Lock()
        self.done = False


class ReadAhead:
    def __init__(self, workers: Workers, fetcher: Fetcher, horizon: int, longest: int) -> None:
        """`horizon` is how many samples are known ahead, and `longest` how many go in a request."""
        self._workers = workers
        self._fetcher = fetcher
        self._horizon = horizon
        self._longest = longest
        self._coming: set[int] = set()  # Known, and in no request yet.
        self._requests: dict[int, _Request] = {}  # By sample, until they are fetched.

    def follow(self, batches: Iterator[T], numbers_of: Callable[[T], list[int]]) -> Iterator[T]:
        """The same batches, each of which has been asked for well before it is given."""
        numbered = ((batch, numbers_of(batch)) for batch in batches)
        known: deque[tuple[T, list[int]]] = deque()
        asked: deque[tuple[T, list[int]]] = deque()
        known_samples = 0  # In `known` and `asked` together.
        asked_samples = 0
        while True:
            while known_samples < self._horizon and (pair := next(numbered, None)):
                known.append(pair)
                _, numbers = pair
                self._coming.update(numbers)
                self._coming.discard(ELSEWHERE)
                known_samples += len(numbers)
            while known and 2 * asked_samples < self._horizon:
                batch, numbers = known.popleft()
                asked.append((batch, numbers))
                asked_samples += len(numbers)
                for number in numbers:
                    if number in self._coming:
                        self._ask(number)
            if not asked:
                return
            batch, numbers = asked.popleft()
            known_samples -= len(numbers)
            asked_samples -= len(numbers)
            yield batch

    def wait(self, number: int) -> None:
        """Wait until the sample has been fetched. If no thread has begun on it, this one does."""
        if request := self._requests.get(number):
            self._finish(request)

    def _ask(self, number: int) -> None:
        # Requests keep to a grid of the longest size, so that none leaves a few samples beside it
        # which would need a request of their own.
        neighbours = self._fetcher.neighbours(number)
        cell_start = number - (number - neighbours.start) % self._longest
        cell_end = min(cell_start + self._longest, neighbours.stop)
        first = number
        while first > cell_start and first - 1 in self._coming:
            first -= 1
        end = number + 1
        while end < cell_end and end in self._coming:
            end += 1
        request = _Request(range(first, end))
        self._coming.difference_update(request.numbers)
        self._requests.update(dict.fromkeys(request.numbers, request))
        self._workers.submit(partial(self._attempt, request))

    def _attempt(self, request: _Request) -> None:
        # The thread that needs a sample meets the error again, when its batch is due.
        with contextlib.suppress(Exception):
            self._finish(request)

    def _finish(self, request: _Request) -> None:
        with request.lock:
            if not request.done:
                try:
                    self._fetcher.fetch_ahead(request.numbers)
                finally:
                    request.done = True
                    for number in request.numbers:
                        if self._requests.get(number) is request:
                            self._requests.pop(number, None)
