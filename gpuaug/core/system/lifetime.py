"""Owns the threads, connections and files of a piece of work, and ends them in one safe order."""

import atexit
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from queue import SimpleQueue
from typing import TypeVar

from gpuaug.core.errors import Error

T = TypeVar("T")
L = TypeVar("L", bound="Lifetime")


class Workers:
    """Threads that run tasks in order of arrival, and that never hold up the interpreter's exit.

    A ThreadPoolExecutor would finish its whole queue at exit, before anything could release a task
    that waits for the consumer.
    """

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
        """Queue a task, which must not raise."""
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


class Lifetime:
    """Whoever starts something registers it here, and has no shutdown code of its own.

    There is no lock, because the garbage collector may call `close` on any thread at any point.
    So each method registers first, and then checks whether the end has come meanwhile.
    """

    def __init__(self) -> None:
        self.ended = False
        self._process = os.getpid()
        self._workers: list[Workers] = []
        self._threads: list[threading.Thread] = []
        self._interrupts: list[Callable[[], object]] = []
        self._cleanup = ExitStack()
        _LIVE.add(self)

    def __enter__(self: L) -> L:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def forked(self) -> bool:
        """Whether this is a forked child's copy, which has none of the threads."""
        return self._process != os.getpid()

    def start_workers(self, count: int) -> Workers:
        workers = Workers(count)
        self._workers.append(workers)
        self._threads += workers.threads
        self.on_interrupt(workers.stop)
        workers.start()
        return workers

    def note_thread(self, thread: threading.Thread) -> None:
        """Register a thread that the cleanup waits for, and that therefore cannot run it."""
        self._threads.append(thread)

    def on_interrupt(self, wake: Callable[[], object]) -> None:
        """`wake` releases threads that wait. It must not block, and may be called repeatedly."""
        self._interrupts.append(wake)
        if self.ended:
            wake()

    def on_close(self, cleanup: Callable[[], object]) -> None:
        """`cleanup` runs once the workers are gone. The last to be registered runs first."""
        self._cleanup.callback(cleanup)

    def enter(self, context: AbstractContextManager[T]) -> T:
        """Enter a context, which is left once the workers are gone."""
        return self._cleanup.enter_context(context)

    def close(self) -> bool:
        """Interrupt all waits, join the workers, and clean up.

        Returns False if it could only interrupt, because it runs on one of its own threads. The
        garbage collector does that, with any lock held. A later call then does the rest.
        """
        self.ended = True
        if not self.forked:  # Waking could wait for a lock that one of the parent's threads held.
            for wake in self._interrupts:
                wake()
            if threading.current_thread() in self._threads:
                return False
            for workers in self._workers:
                workers.join()
        self._interrupts.clear()  # They refer back to this object, which would be a cycle.
        self._cleanup.close()
        return True


_LIVE: "weakref.WeakSet[Lifetime]" = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """End all work at exit, since a thread that is still inside torch would abort the process."""
    for lifetime in list(_LIVE):
        lifetime.close()
