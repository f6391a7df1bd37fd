"""Owns the threads, connections and files of a piece of work, and ends them in one safe order."""

import atexit
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import TypeVar

from gpuaug.core.system.threads import Workers

T = TypeVar("T")
L = TypeVar("L", bound="Lifetime")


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
        """A thread that the cleanup waits for, and that therefore cannot run the cleanup."""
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
        """It is left once the workers are gone."""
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
    """A thread that is still inside torch when the interpreter ends aborts the process."""
    for lifetime in list(_LIVE):
        lifetime.close()
