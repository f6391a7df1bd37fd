"""HTTP and HTTPS, through aiohttp."""

import urllib.request
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from yarl import URL

from gpuaug.sources.storage import driver
from gpuaug.sources.storage.driver import Driver, Refused, Reply

_BUFFER_BYTES = 1 << 20


class Http(Driver):
    def __init__(self, options: Mapping[str, Any], timeout: float) -> None:
        """The options are fsspec's: `client_kwargs` for the session, the rest for each request."""
        self._options = dict(options)
        self._headers = {"Accept-Encoding": "identity", **self._options.pop("headers", {})}
        self._proxies: dict[tuple[str, str], str | None] = {}
        settings: dict[str, Any] = {
            "timeout": aiohttp.ClientTimeout(sock_connect=timeout, sock_read=timeout),
            "auto_decompress": False,  # Offsets are into the bytes as they are stored.
            "requote_redirect_url": False,
            "read_bufsize": _BUFFER_BYTES,
        }
        self._session = aiohttp.ClientSession(**settings | self._options.pop("client_kwargs", {}))

    @asynccontextmanager
    async def get(self, url: str, start: int, end: int | None) -> AsyncIterator[Reply]:
        headers = self._headers | {"Range": driver.byte_range(start, end)}
        try:
            # A signature covers the URL as it is spelled.
            target = URL(url, encoded="?" in url and url.isascii() and " " not in url)
            options = {"proxy": self._proxy(target), **self._options}
            response = await self._session.get(target, headers=headers, **options)
        except aiohttp.ClientConnectorCertificateError as error:
            raise Refused(f"the server is not trusted ({error.certificate_error})") from None
        except aiohttp.TooManyRedirects:
            raise Refused("the server redirects in a circle") from None
        except ValueError:
            raise Refused("the URL or a header is malformed") from None
        async with response:
            if response.status == 416:  # The object ends before the range begins.
                size = response.headers.get("content-range", "").partition("/")[2]
                yield Reply(int(size or 0), "", start, driver.nothing())
            elif response.status in (200, 206):
                chunks = (chunk async for chunk, _ in response.content.iter_chunks())
                yield driver.reply(response.status, response.headers, chunks)
            else:
                raise driver.failure(response.status)

    def _proxy(self, url: URL) -> str | None:
        """aiohttp's own `trust_env` looks this up for each request, on further threads."""
        host = url.host or ""
        key = (url.scheme, host)
        if key not in self._proxies:
            direct = urllib.request.proxy_bypass(host)
            self._proxies[key] = None if direct else urllib.request.getproxies().get(url.scheme)
        return self._proxies[key]

    async def close(self) -> None:
        await self._session.close()
