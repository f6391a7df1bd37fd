"""What a kind of remote storage must do, how it fails, and the event loop on which it runs."""

import asyncio
import contextlib
import re
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from concurrent.futures import CancelledError
from contextlib import AbstractAsyncContextManager
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from gpuaug.core.errors import Error

T = TypeVar("T")


class Refused(Error):
    """Asking again would not help. Any other exception from a driver is worth a retry."""


class Absent(Refused):
    """There is no such object, or none for this user: S3 says 403 for both."""


class Denied(Absent):
    """Other credentials might help."""


class Postponed(ConnectionError):
    """The server has said when to come back."""

    def __init__(self, said: str, seconds: float) -> None:
        super().__init__(said)
        self.seconds = seconds


class Reply(NamedTuple):
    size: int | None  # Of the whole object.
    version: str  # Changes when the object does. Empty if the server does not tell.
    start: int | None  # Of the bytes that follow. None if the range was ignored.
    chunks: AsyncIterator[bytes]


class Driver(ABC):
    """Lives on one event loop, and makes one attempt at each thing."""

    @abstractmethod
    def get(self, url: str, start: int, end: int | None) -> AbstractAsyncContextManager[Reply]:
        """Request a range of bytes. `end` is excluded, and may lie beyond the object's."""

    async def glob(self, pattern: str) -> list[str]:
        raise Refused("an HTTP server cannot list files. Use a brace pattern or a manifest")

    async def put(self, file: Path, url: str) -> None:
        raise Refused("cannot write to an HTTP server. Pass a local --output")

    async def close(self) -> None:  # noqa: B027
        pass


class Session:
    """One thread with an event loop, on which requests run and can be cancelled at any moment."""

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
        """Make all calls raise, now and later. This takes no lock, so a finalizer may call it."""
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


def failure(status: int, headers: Mapping[str, str], detail: str = "") -> Exception:
    """The exception for an HTTP status that is not a success."""
    phrase = next((known.phrase for known in HTTPStatus if known == status), "")
    said = f"the server answered {status} {detail or phrase}".strip()
    if status in (401, 403):
        return Denied(f"{said}. Check the name and the credentials")
    if status in (404, 410):
        return Absent(f"{said}. Check the name")
    temporary = status in (408, 429) or (status >= 500 and status != 501)
    if not temporary:
        return Refused(said)
    seconds = _retry_after(headers)
    if seconds is None and status == 429:  # Other replies carry the quota too.
        seconds = _quota_reset(headers)
    return ConnectionError(said) if seconds is None else Postponed(said, seconds)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds to wait. The header holds those, or a date by the server's clock."""
    value = headers.get("retry-after", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", value):
        return float(value)
    then = _timestamp(value)
    now = _timestamp(headers.get("date", "")) or time.time()
    return None if then is None else then - now


def _timestamp(date: str) -> float | None:
    parts = parsedate_tz(date)
    return mktime_tz(parts) if parts else None


def _quota_reset(headers: Mapping[str, str]) -> float | None:
    """The seconds until spent quotas renew. `"api";r=0;t=55` has 0 requests left for 55 s."""
    quotas = [
        {name: float(value) for name, value in re.findall(r";\s*([rt])=(\d+)", quota)}
        for quota in headers.get("ratelimit", "").split(",")
    ]
    spent = [quota["t"] for quota in quotas if "t" in quota and not quota.get("r")]
    return max(spent, default=None)


def byte_range(start: int, end: int | None) -> str:
    return f"bytes={start}-{'' if end is None else end - 1}"


def reply(status: int, headers: Mapping[str, str], chunks: AsyncIterator[bytes]) -> Reply:
    """From an HTTP response whose header names are in lower case, or of any case."""
    version = headers.get("etag") or headers.get("last-modified") or ""
    if status != 206:
        length = headers.get("content-length")
        return Reply(None if length is None else int(length), version, None, chunks)
    span, _, size = headers.get("content-range", "").removeprefix("bytes ").partition("/")
    return Reply(None if size == "*" else int(size), version, int(span.partition("-")[0]), chunks)


async def nothing() -> AsyncIterator[bytes]:
    """The body of an empty object, of which no range can be had."""
    yield b""
