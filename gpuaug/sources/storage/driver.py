"""What a kind of remote storage must do, and the two ways in which it fails."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from gpuaug.core.errors import Error


class Refused(Error):
    """Asking again would not help. Any other exception from a driver is worth a retry."""


class Absent(Refused):
    """There is no such object, or none for this user: S3 says 403 for both."""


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


def failure(status: int, detail: str = "") -> Exception:
    """For an HTTP status that is not a success."""
    phrase = next((known.phrase for known in HTTPStatus if known == status), "")
    said = f"the server answered {status} {detail or phrase}".strip()
    if status in (401, 403):
        return Absent(f"{said}. Check the name and the credentials")
    if status in (404, 410):
        return Absent(f"{said}. Check the name")
    temporary = status in (408, 429) or (status >= 500 and status != 501)
    return ConnectionError(said) if temporary else Refused(said)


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
