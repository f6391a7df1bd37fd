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
from typing import TypeVar

from gpuaug.core.threads import Workers

T = TypeVar("T")

THREADS = 32  # Requests in flight. At 30 ms each, that is 1,000 a second.
ELSEWHERE = -1  # In place of a number: a sample of another source, which only takes up its turn.


class _Run:
    def __init__(self, numbers: range) -> None:
        self.numbers, self.lock, self.done = numbers, threading.Lock(), False


class Ahead:
    def __init__(
        self,
        workers: Workers,
        fetch: Callable[[range], None],
        shard_of: Callable[[int], range],
        horizon: int,
        longest: int,
    ) -> None:
        """`horizon` is how many samples are known ahead, and `longest` how many a run may have."""
        self._fetch, self._shard_of = fetch, shard_of
        self._horizon, self._longest = horizon, longest
        self._coming: set[int] = set()  # Known, and in no run yet.
        self._runs: dict[int, _Run] = {}  # By sample, until they are fetched.
        self._workers = workers

    def follow(self, batches: Iterator[tuple[T, list[int]]]) -> Iterator[tuple[T, list[int]]]:
        """The same batches, each of which has been asked for well before it is given."""
        known: deque[tuple[T, list[int]]] = deque()
        asked: deque[tuple[T, list[int]]] = deque()
        far = near = 0  # The samples in `known` and `asked` together, and in `asked`.
        while True:
            while far < self._horizon and (batch := next(batches, None)):
                known.append(batch)
                self._coming.update(batch[1])
                self._coming.discard(ELSEWHERE)
                far += len(batch[1])
            while known and 2 * near < self._horizon:
                asked.append(known.popleft())
                near += len(asked[-1][1])
                for number in asked[-1][1]:
                    if number in self._coming:
                        self._ask(number)
            if not asked:
                return
            far, near = far - len(asked[0][1]), near - len(asked[0][1])
            yield asked.popleft()

    def wait(self, number: int) -> None:
        """Until the sample's run is in. If no thread has begun on it, this one does."""
        if run := self._runs.get(number):
            self._finish(run)

    def _ask(self, number: int) -> None:
        # Runs keep to a grid, so that none leaves a scrap beside it.
        first, end, shard = number, number + 1, self._shard_of(number)
        cell = number - (number - shard.start) % self._longest
        while first > cell and first - 1 in self._coming:
            first -= 1
        while end < min(cell + self._longest, shard.stop) and end in self._coming:
            end += 1
        run = _Run(range(first, end))
        self._coming.difference_update(run.numbers)
        self._runs.update(dict.fromkeys(run.numbers, run))
        self._workers.submit(partial(self._attempt, run))

    def _attempt(self, run: _Run) -> None:
        # The thread that needs a sample meets the error again, when its batch is due.
        with contextlib.suppress(Exception):
            self._finish(run)

    def _finish(self, run: _Run) -> None:
        with run.lock:
            if not run.done:
                try:
                    self._fetch(run.numbers)
                finally:
                    run.done = True
                    for number in run.numbers:
                        if self._runs.get(number) is run:
                            self._runs.pop(number, None)
