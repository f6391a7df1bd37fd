"""HTTP and HTTPS, through aiohttp, which also follows redirects and finds the proxy for each."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any
from urllib.request import proxy_bypass

import aiohttp
from aiohttp import ClientHandlerType, ClientRequest, ClientResponse
from yarl import URL

from gpuaug.sources.storage import driver
from gpuaug.sources.storage.driver import Driver, Refused, Reply

_BUFFER_BYTES = 1 << 20
_MAX_TARGETS = 1 << 14  # A signed URL takes a kilobyte or two.
_CREDENTIALS = "auth", "cookies"  # Among aiohttp's options.
# The options that only say how to reach a server. Any other may hold a secret.
_TRANSPORT_OPTIONS = (
    "allow_redirects connector max_redirects proxy proxy_auth proxy_headers read_bufsize ssl "
    "timeout trust_env"
)


def without_credentials(options: Mapping[str, Any]) -> dict[str, Any]:
    kept = {name: options[name] for name in _TRANSPORT_OPTIONS.split() if name in options}
    headers = dict(options.get("headers") or {})
    kept["headers"] = {name: headers[name] for name in headers if name.lower() == "user-agent"}
    if "client_kwargs" in options:
        kept["client_kwargs"] = without_credentials(options["client_kwargs"])
    return kept


class Http(Driver):
    """Keeps where a URL redirects to for as long as that serves ranges, since hubs ration them."""

    def __init__(self, options: Mapping[str, Any], timeout: float, *, netrc: bool = True) -> None:
        """The options are fsspec's: `client_kwargs` for the session, the rest for each request."""
        self._netrc = netrc
        self._options = dict(options)
        client = dict(self._options.pop("client_kwargs", {}))
        # The session would send these to every host.
        self._headers = dict(client.pop("headers", None) or {})
        self._headers.update(self._options.pop("headers", {}))
        self._options = {n: client.pop(n) for n in _CREDENTIALS if n in client} | self._options
        self._middlewares = client.pop("middlewares", ())
        self._has_own_proxy = bool(self._options.get("proxy") or client.get("proxy"))
        self._targets: dict[str, URL] = {}
        settings: dict[str, Any] = {
            "timeout": aiohttp.ClientTimeout(sock_connect=timeout, sock_read=timeout),
            "auto_decompress": False,  # Offsets are into the bytes as they are stored.
            "requote_redirect_url": False,
            "read_bufsize": _BUFFER_BYTES,
            "trust_env": True,
        }
        self._session = aiohttp.ClientSession(**settings | client)

    @asynccontextmanager
    async def get(self, url: str, start: int, end: int | None) -> AsyncIterator[Reply]:
        span = driver.byte_range(start, end)
        response = await self._from_target(url, span) or await self._from_source(url, span)
        async with response:
            if response.status == 416:  # The object ends before the range begins.
                size = response.headers.get("content-range", "").partition("/")[2]
                yield Reply(int(size or 0), "", start, driver.nothing())
            elif response.status in (200, 206):
                chunks = (chunk async for chunk, _ in response.content.iter_chunks())
                yield driver.reply(response.status, response.headers, chunks)
            else:
                raise driver.failure(response.status, response.headers)

    async def _from_source(self, url: str, span: str) -> ClientResponse:
        source = _parsed(url)
        response = await self._request(source, source, span, self._options)
        if response.history and response.status == 206:
            self._targets[url] = response.url
            if len(self._targets) > _MAX_TARGETS:
                del self._targets[next(iter(self._targets))]
        return response

    async def _from_target(self, url: str, span: str) -> ClientResponse | None:
        """Ask where the URL last redirected to. None if that is unknown, or has expired."""
        target = self._targets.get(url)
        if target is None:
            return None
        source = _parsed(url)
        options = self._options | {"params": None, "allow_redirects": False}
        if _same_server(source, target):
            target = target.with_user(source.user).with_password(source.password)
        else:
            options |= dict.fromkeys(_CREDENTIALS)
        try:
            response = await self._request(source, target, span, options)
        except Exception as error:
            self._targets.pop(url, None)  # The source may now lead to a mirror that works.
            # Left to the next attempt, this could meet a target that another request has since
            # kept, and that has expired too. But an attempt may wait for only one timeout.
            hung_up = isinstance(error, aiohttp.ClientConnectionError)
            if hung_up and not isinstance(error, asyncio.TimeoutError):
                return None
            raise
        if response.status in (206, 429):
            return response
        response.release()
        self._targets.pop(url, None)
        return None

    async def _request(
        self, source: URL, target: URL, span: str, options: Mapping[str, Any]
    ) -> ClientResponse:
        async def add_headers(request: ClientRequest, send: ClientHandlerType) -> ClientResponse:
            """Runs for each hop. Any header may be a secret, and aiohttp knows only a few."""
            trusted = _same_server(source, request.url)
            if not (self._netrc or (trusted and source.user is not None)):
                request.headers.popall("Authorization", None)
            for name, value in self._headers.items():
                if trusted or name.lower() == "user-agent":
                    request.headers[name] = value
            return await send(request)

        headers = {"Accept-Encoding": "identity", "Range": span}
        options = {"middlewares": self._middlewares, **options}
        options["middlewares"] = (self._heed_no_proxy, add_headers, *options["middlewares"])
        try:
            return await self._session.get(target, headers=headers, **options)
        except aiohttp.ClientConnectorCertificateError as error:
            raise Refused(f"the server is not trusted ({error.certificate_error})") from None
        except aiohttp.TooManyRedirects:
            raise Refused("the server redirects in a circle") from None
        except ValueError:
            raise Refused("the URL, a header or a proxy's address is malformed") from None

    async def _heed_no_proxy(
        self, request: ClientRequest, send: ClientHandlerType
    ) -> ClientResponse:
        """Runs for each hop. aiohttp looks for the host in no_proxy, but not for host:port."""
        if request.proxy and not self._has_own_proxy:
            address = f"{request.url.host_subcomponent}:{request.url.port}"
            if await asyncio.to_thread(proxy_bypass, address):  # On macOS, it may look a name up.
                request.update_proxy(None, None, None)
        return await send(request)

    async def close(self) -> None:
        await self._session.close()


def _parsed(url: str) -> URL:
    try:
        # A signature covers the URL as it is spelled.
        return URL(url, encoded="?" in url and url.isascii() and " " not in url)
    except ValueError:
        raise Refused("the URL is malformed") from None


def _same_server(source: URL, target: URL) -> bool:
    """Whether what was meant for `source` may go to `target`, as from http to https."""
    ways = [(url.scheme, url.port) for url in (source, target)]
    secured = ways == [("http", 80), ("https", 443)]
    return source.host == target.host and (ways[0] == ways[1] or secured)
