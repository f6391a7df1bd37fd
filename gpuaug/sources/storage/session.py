"""One thread with an event loop, on which requests run and can be cancelled at any moment."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from gpuaug.core.errors import Error
from gpuaug.sources.storage.driver import Driver

T = TypeVar("T")


class Session:
    def __init__(self) -> None:
        self.drivers: dict[str, Driver] = {}
        self._reason: str | None = None  # Why it has ended.
        self._loop = asyncio.new_event_loop()
        self._ended: asyncio.Future[None] = self._loop.create_future()
        self._lock = threading.Lock()  # No call is handed to a loop that has stopped.
        self.thread = threading.Thread(target=self._run, name="gpuaug-network", daemon=True)
        self.thread.start()

    def call(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        with self._lock:
            self.check()
            future = asyncio.run_coroutine_threadsafe(work(), self._loop)
        try:
            return future.result()
        except CancelledError:
            raise Error(self._reason or "The request was cancelled.") from None
        finally:
            future.cancel()  # After Ctrl-C.

    def check(self) -> None:
        if self._reason is not None:
            raise Error(self._reason)

    def end(self, reason: str = "The Dataset was closed.") -> None:
        """All calls, now and later, raise. This takes no lock, so a finalizer may call it."""
        self._reason = self._reason or reason
        with contextlib.suppress(RuntimeError):  # The loop is closed already.
            self._loop.call_soon_threadsafe(self._ended.cancel)

    def _run(self) -> None:
        with contextlib.closing(self._loop):
            self._loop.run_until_complete(self._serve())

    async def _serve(self) -> None:
        await asyncio.wait([self._ended])
        with self._lock:  # Whoever held it has handed its call over, and all others see the end.
            pass
        await asyncio.sleep(0)
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=0.1)
        await asyncio.gather(*(d.close() for d in self.drivers.values()), return_exceptions=True)
        await self._loop.shutdown_asyncgens()
