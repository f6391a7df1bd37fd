"""Any fsspec file system: the caller's own, or the one that a URL names."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.dirfs import DirFileSystem

from gpuaug.sources.storage.driver import Absent, Driver, Refused, Reply

_CHUNK = 4 << 20  # It comes whole or not at all, so the timeout is for this much.
# What file systems call the thing that changes with an object, the most telling first.
_VERSIONS = "ETag etag generation md5Hash sha mtime LastModified last_modified updated created"


class FileSystem(Driver):
    def __init__(self, given: Any, options: Mapping[str, Any], timeout: float) -> None:
        self._given = given
        self._options = options
        self._timeout = timeout
        self._seen: dict[str, tuple[int, str]] = {}  # Each file's size and version.

    @asynccontextmanager
    async def get(self, url: str, start: int, end: int | None) -> AsyncIterator[Reply]:
        """A file system's bytes come without a version, so that is asked for after each read."""
        fs, path = await self._open(url)
        if start == 0 or url not in self._seen:
            self._seen[url] = await self._about(fs, path)
        size, version = about = self._seen[url]
        stop = size if end is None else min(end, size)

        async def chunks() -> AsyncIterator[bytes]:
            for at in range(start, stop, _CHUNK):
                length = min(_CHUNK, stop - at)
                data = await self._read(fs, path, at, at + length)
                self._seen[url] = now = await self._about(fs, path)
                if len(data) != length or now != about:
                    raise ConnectionError("the bytes that came are not those that were asked for")
                yield data

        yield Reply(size, version, start, chunks())

    async def _read(self, fs: Any, path: str, start: int, end: int) -> Any:
        if options := _no_read_ahead(fs):
            with contextlib.suppress(TypeError):  # Not every file system's `open` takes them.
                return await self._call(fs, "cat_file", path, start=start, end=end, **options)
        return await self._call(fs, "cat_file", path, start=start, end=end)

    async def glob(self, pattern: str) -> list[str]:
        fs, path = await self._open(pattern)
        fs.invalidate_cache()
        found = await self._call(fs, "glob", path, detail=True)
        paths = [name for name, about in found.items() if about["type"] != "directory"]
        if pattern.endswith(path):  # This keeps a host and a user, which the paths lack.
            return [pattern.removesuffix(path) + name for name in paths]
        return [fs.unstrip_protocol(name) for name in paths]

    async def put(self, file: Path, url: str) -> None:
        fs, path = await self._open(url)
        await self._call(fs, "put_file", str(file), path)

    async def _open(self, url: str) -> tuple[Any, str]:
        if self._given is not None:
            return self._given, self._given._strip_protocol(url)
        if "::" in url:  # fsspec would take the rest for another URL, of any kind.
            raise Refused("a URL with :: is not supported. Rename the file")
        fs, path = await self._call(fsspec.core, "url_to_fs", url, **self._options)
        return fs, path

    async def _about(self, fs: Any, path: str) -> tuple[int, str]:
        fs.invalidate_cache(path)
        about = await self._call(fs, "info", path)
        if about["type"] == "directory" or about["size"] is None:
            raise Absent("it is not a file of known size")
        return about["size"], next((str(about[n]) for n in _VERSIONS.split() if about.get(n)), "")

    async def _call(self, fs: Any, method: str, *arguments: Any, **options: Any) -> Any:
        """Call a method with a timeout. A blocking one gets a thread that can be left behind."""
        future: Future[Any] = Future()

        def call() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(getattr(fs, method)(*arguments, **options))
                except Exception as error:
                    future.set_exception(error)

        # A wrapper such as DirFileSystem calls itself asynchronous whatever it wraps.
        if all(getattr(each, "async_impl", False) for each in (fs, getattr(fs, "fs", fs))):
            work = getattr(fs, f"_{method}")(*arguments, **options)
            future = asyncio.run_coroutine_threadsafe(work, fs.loop or asyncio.get_running_loop())
        else:
            threading.Thread(target=call, name="gpuaug-fsspec", daemon=True).start()
        try:
            return await asyncio.wait_for(asyncio.wrap_future(future), self._timeout)
        except (FileNotFoundError, NotADirectoryError):
            raise Absent("there is no such file. Check the name") from None
        except PermissionError:
            raise Absent("permission is denied. Check the name and the credentials") from None


def _no_read_ahead(fs: Any) -> dict[str, str]:
    """Options for `cat_file`. fsspec's default one opens a file, which reads 5 MiB further."""
    inner = fs.fs if isinstance(fs, DirFileSystem) else fs
    opens = getattr(inner.cat_file, "__func__", None) is fsspec.AbstractFileSystem.cat_file
    return {"cache_type": "none"} if opens else {}
