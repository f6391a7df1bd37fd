"""Threads that run tasks in order of arrival, and that never hold up the interpreter's exit.

A ThreadPoolExecutor would finish its whole queue at exit, before anything could release a task
that waits for the consumer.
"""

import threading
from collections.abc import Callable
from queue import SimpleQueue

from gpuaug.core.errors import Error


class Workers:
    def __init__(self, count: int) -> None:
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._stopped = False
        self.threads = [
            threading.Thread(target=self._work, name=f"gpuaug-{i}", daemon=True)
            for i in range(count)
        ]

    def start(self) -> None:
        for thread in self.threads:
            try:
                thread.start()
            except RuntimeError as error:
                message = f"This process cannot start {len(self.threads):,} threads. Lower threads."
                raise Error(message) from error

    def submit(self, task: Callable[[], None]) -> None:
        """A task must not raise."""
        self._tasks.put(task)

    def stop(self) -> None:
        """Drop the tasks that have not begun."""
        self._stopped = True
        self._tasks.put(None)

    def join(self) -> None:
        for thread in self.threads:
            if thread.is_alive():
                thread.join()

    def _work(self) -> None:
        while task := self._tasks.get():
            if not self._stopped:
                task()
            del task  # An idle thread must not keep a batch alive.
        self._tasks.put(None)
