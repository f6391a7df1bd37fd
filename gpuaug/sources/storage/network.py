"""Reads remote objects through faults: it retries from the byte reached, and checks what comes."""

import asyncio
import errno
import importlib.util
import io
import logging
import random
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from gpuaug.core.errors import Error, SettingsError
from gpuaug.core.system.lifetime import Lifetime
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.driver import Denied, Driver, Postponed, Refused, Reply, Session
from gpuaug.sources.storage.servers import Servers

TIMEOUT = 20.0
RETRIES = 10

_FIRST_PAUSE = 0.1  # Seconds. The pause doubles with each retry.
_LONGEST_PAUSE = 10.0
_LONGEST_WAIT = 600.0  # That a server may ask for. Hugging Face asks for up to 300 s.
_HEAD_BYTES = 512
_S3 = "s3", "s3a"
_JITTER = random.SystemRandom()  # Ranks that share a seed must not retry in step.
_NOT_NAMED = (
    "Only a file names this server, so it gets no credentials. If they are for it, give its URL "
    "to the Dataset as root=, or to open_source as the path"
)

T = TypeVar("T")

log = logging.getLogger("gpuaug")


class RemoteFile(NamedTuple):
    """An object as it was first seen. Every later read must find it the same."""

    url: str
    size: int | None
    version: str
    ranges: bool  # Whether the server gives parts of it.
    head: bytes  # Its first bytes.


class Network:
    """Makes the requests. Its thread and connections last for one call, or while they are held."""

    def __init__(
        self,
        options: dict[str, Any],
        filesystem: Any,
        timeout: float,
        retries: int,
        servers: Servers,
    ) -> None:
        """`Storage` makes it, and has checked the settings."""
        self._options = options
        self.filesystem = filesystem
        self.timeout = timeout
        self.retries = retries
        self.servers = servers
        self._session: Session | None = None
        self._holders = 0
        self._announced = 0.0  # When the wait that was last warned of ends.
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Network, (self._options, self.filesystem, self.timeout, self.retries, self.servers)

    @property
    def has_options(self) -> bool:
        """Whether the user gave anything that may hold credentials."""
        return bool(self._options) or self.filesystem is not None

    def check_scheme(self, url: str) -> None:
        scheme = urls.scheme(url)
        name = urls.shown(url)
        if self.filesystem is not None or scheme is None or urls.is_http(url):
            return
        if scheme in _S3:
            if urls.has_password(url):  # The client's complaint would quote it.
                advice = "Use the AWS configuration, or key and secret in storage_options"
                raise SettingsError(f"{name}: an S3 URL cannot hold credentials. {advice}.")
            if not importlib.util.find_spec("s3fs"):
                raise SettingsError(f"{name}: S3 needs s3fs. Run pip install s3fs.")
            return
        import fsspec

        try:
            fsspec.get_filesystem_class(scheme)
        except ValueError:
            raise SettingsError(f"{name}: {scheme}:// is not a known kind of URL.") from None
        except ImportError as error:
            raise SettingsError(f"{name}: {scheme}:// needs another package. {error}.") from None

    def hold_for(self, lifetime: Lifetime) -> None:
        """Keep the connections until `lifetime` ends, which also ends any request under way."""
        session = lifetime.enter(self.held())
        lifetime.note_thread(session.thread)
        lifetime.on_interrupt(session.end)

    @contextmanager
    def held(self) -> Iterator[Session]:
        with self._lock:
            session = self._session = self._session or Session()
            self._holders += 1
        try:
            yield session
        finally:
            with self._lock:
                self._holders -= 1
                if last := not self._holders:
                    self._session = None
            if last:
                session.end()
                if session.thread is not threading.current_thread():
                    session.thread.join()

    def check(self) -> None:
        """For long work that is not a request: raises once the session has ended."""
        if session := self._session:
            session.check()

    def find(self, url: str) -> RemoteFile:
        async def attempt(driver: Driver) -> RemoteFile:
            async with driver.get(url, 0, _HEAD_BYTES) as reply:
                head = b""
                async for chunk in reply.chunks:
                    if len(head := head + chunk) >= _HEAD_BYTES and reply.start is None:
                        break
            if len(head) < min(reply.size or 0, _HEAD_BYTES):
                raise ConnectionError("the reply was cut short")
            ranges = reply.start == 0 and reply.size is not None
            return RemoteFile(url, reply.size, reply.version, ranges, head[:_HEAD_BYTES])

        return self._run(url, attempt)

    def read(self, found: RemoteFile, start: int = 0, end: int | None = None) -> bytes:
        stop = found.size if end is None else end
        if stop is not None and 0 <= stop <= len(found.head):
            return found.head[start:end]
        out = io.BytesIO()
        self.copy(found, start, end, out.write)
        return out.getvalue()

    def copy(
        self, found: RemoteFile, start: int, end: int | None, write: Callable[[bytes], Any]
    ) -> None:
        """Pass a range to `write`, each byte once and in order, on the network's thread."""
        at = start
        stop = found.size if end is None else end

        async def attempt(driver: Driver) -> None:
            nonlocal at
            if at == stop:
                return
            async with driver.get(found.url, at, stop) as reply:
                _check_same(found, reply)
                if (skip := at - (reply.start or 0)) < 0:
                    raise ConnectionError("the server sent another range than was asked for")
                async for chunk in reply.chunks:
                    part = chunk[skip : None if stop is None else skip + stop - at]
                    skip = max(skip - len(chunk), 0)
                    try:
                        write(part)
                    except OSError as error:
                        raise _Local from error
                    at += len(part)
                    if at == stop and reply.start is None:
                        break
            if skip or (stop is not None and at < stop):
                raise ConnectionError("the reply was cut short")

        try:
            self._run(found.url, attempt, lambda: at)
        except _Local as error:
            raise error.__cause__ or OSError(errno.EIO) from None

    def glob(self, pattern: str) -> list[str]:
        return self._run(pattern, lambda driver: driver.glob(pattern))

    def put(self, file: Path, url: str) -> None:
        self._run(url, lambda driver: driver.put(file, url))

    def pause(self, name: str, failures: int, problem: str, asked: float = 0) -> float:
        """The seconds to wait after so many failures in a row. Raises if they are too many.

        `asked` is the wait that the server has asked for.
        """
        problem = urls.hide(problem).rstrip(".")
        name = urls.shown(name)
        if failures > self.retries:
            reason = (
                f"{name}: cannot be read after {failures:,} attempts ({problem}). Check the "
                "network and the server, or raise retries or timeout."
            )
            if session := self._session:  # Or each waiting thread would take as long to give up.
                session.end(reason)
            raise Error(reason) from None
        log.info("%s: %s. Trying again.", name, problem)
        longest = min(_FIRST_PAUSE * 2.0 ** min(failures - 1, 32), _LONGEST_PAUSE)
        asked = min(max(asked, 0), _LONGEST_WAIT)
        if asked > _LONGEST_PAUSE and time.monotonic() >= self._announced:
            self._announced = time.monotonic() + asked
            log.warning("%s: %s. Waiting %.0f s, as it asks.", name, problem, asked)
        return asked + longest * _JITTER.uniform(0.5, 1)

    def _run(
        self, url: str, attempt: Callable[[Driver], Awaitable[T]], reached: Callable[[], int] = int
    ) -> T:
        """Repeat `attempt` until it succeeds. Failures count anew whenever `reached` has grown.

        Libraries' exceptions may quote a signed URL, so none is chained to what is raised.
        """

        async def persist() -> T:
            failures = 0
            while True:
                before = reached()
                refusal: type[Refused] | None = None
                asked = 0.0
                try:
                    return await attempt(self._driver(session, url))
                except Refused as error:
                    refusal = type(error)
                    problem = str(error)
                    if isinstance(error, Denied) and self._is_stranger(url):
                        problem += f". {_NOT_NAMED}"
                except Error:
                    raise
                except Postponed as error:
                    problem = str(error)
                    asked = error.seconds
                except TypeError as error:
                    refusal = Refused
                    problem = f"storage_options do not fit ({error})"
                except (TimeoutError, asyncio.TimeoutError):
                    problem = f"no answer for {self.timeout:g} s"
                except Exception as error:  # Each library has its own kinds.
                    problem = str(error) or type(error).__name__
                if refusal:
                    raise refusal(f"{urls.shown(url)}: {urls.hide(problem)}.")
                failures = 1 if reached() > before else failures + 1
                await asyncio.sleep(self.pause(url, failures, problem, asked))

        with self.held() as session:
            return session.call(persist)

    def _is_stranger(self, url: str) -> bool:
        """Whether the URL's server must not get the credentials that the user may have."""
        if self.filesystem is not None and not urls.is_http(url):
            return False  # The URL is a path in it.
        if self.has_options:
            return not self.servers.gets_options(url)
        return urls.is_http(url) and not self.servers.gets_saved_login(url)

    def _driver(self, session: Session, url: str) -> Driver:
        scheme = "" if self.filesystem is not None else urls.scheme(url) or ""
        make: Callable[[], Driver]
        if not self._is_stranger(url):
            kind, make = scheme, partial(self._new_driver, scheme)
        elif urls.is_http(url):
            from gpuaug.sources.storage.http import Http, without_credentials

            netrc = self.servers.gets_saved_login(url)
            kind = "with netrc only" if netrc else "anonymous"
            make = partial(Http, without_credentials(self._options), self.timeout, netrc=netrc)
        else:  # Without its options, a client might turn to another endpoint or account.
            raise Denied("it cannot be read without storage_options")
        if kind not in session.drivers:
            session.drivers[kind] = make()
        return session.drivers[kind]

    def _new_driver(self, scheme: str) -> Driver:
        """A driver with the user's options. Its import takes a second, and s3fs may be missing."""
        if scheme in ("http", "https"):
            from gpuaug.sources.storage.http import Http

            return Http(self._options, self.timeout)
        if scheme in _S3:
            from gpuaug.sources.storage.s3 import S3

            return S3(self._options, self.timeout)
        if "hf" in (scheme, getattr(self.filesystem, "protocol", None)):
            from gpuaug.sources.storage.hub import Hub

            return Hub(self.filesystem, self._options, self.timeout)
        from gpuaug.sources.storage.filesystem import FileSystem

        return FileSystem(self.filesystem, self._options, self.timeout)


class _Local(Error):
    """Carries the disk's OSError past the retries, which are for the network's."""


def _check_same(found: RemoteFile, reply: Reply) -> None:
    other_size = bool(found.size) and reply.size is not None and reply.size != found.size
    if other_size or reply.version != found.version:
        raise Refused("it changed while it was in use. Make a new Dataset")
