"""Hugging Face: its file system lists and writes, and the bytes come over HTTP.

The file system's own reads would spend one of the hub's rationed redirects on every range.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from huggingface_hub import hf_hub_url, utils

from gpuaug.sources.storage import driver
from gpuaug.sources.storage.driver import Reply
from gpuaug.sources.storage.filesystem import FileSystem
from gpuaug.sources.storage.http import Http


class Hub(FileSystem):
    def __init__(self, given: Any, options: Mapping[str, Any], timeout: float) -> None:
        super().__init__(given, options, timeout)
        self._http: Http | None = None
        self._addresses: dict[str, str] = {}
        self._asking = asyncio.Lock()  # Or each request would ask whether the repository exists.

    @asynccontextmanager
    async def get(self, url: str, start: int, end: int | None) -> AsyncIterator[Reply]:
        async with self._asking:
            if url not in self._addresses:
                fs, path = await self._open(url)
                self._given = fs  # Else each thread makes its own, which asks again.
                if self._http is None:
                    headers = await self._call(utils, "build_hf_headers", token=fs.token)
                    self._http = Http({"headers": headers}, self._timeout)
                self._addresses[url] = await self._address(fs, path)
        assert self._http
        async with self._http.get(self._addresses[url], start, end) as reply:
            yield reply

    async def close(self) -> None:
        if self._http:
            await self._http.close()

    async def _address(self, fs: Any, path: str) -> str:
        """A file's HTTP URL. For one in a repository, `fs.url` would list its whole folder."""
        file = await self._call(fs, "resolve_path", path)
        if not hasattr(file, "repo_id"):  # It is in a bucket.
            return str(await self._call(fs, "url", path))
        where = {"repo_type": file.repo_type, "revision": file.revision, "endpoint": fs.endpoint}
        return str(hf_hub_url(file.repo_id, file.path_in_repo, **where))

    async def _call(self, fs: Any, method: str, *arguments: Any, **options: Any) -> Any:
        try:
            return await super()._call(fs, method, *arguments, **options)
        except utils.HfHubHTTPError as error:
            raise driver.failure(error.response.status_code, error.response.headers) from None
