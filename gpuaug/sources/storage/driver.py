"""What a kind of remote storage must do, and the two ways in which it fails."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from gpuaug.core.errors import Error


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
        """`end` is excluded, and may lie beyond the object's."""

    async def glob(self, pattern: str) -> list[str]:
        raise Refused("an HTTP server cannot list files. Use a brace pattern or a manifest")

    async def put(self, file: Path, url: str) -> None:
        raise Refused("cannot write to an HTTP server. Pass a local --output")

    async def close(self) -> None:  # noqa: B027
        pass


def failure(status: int, headers: Mapping[str, str], detail: str = "") -> Exception:
    """For an HTTP status that is not a success."""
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
    """The header holds seconds or a date, which is by the server's clock."""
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
    """Of quotas such as `"api";r=0;t=55`, with `r` requests left for the next `t` seconds."""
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
