"""Remembers who named each server, which decides whether it gets the user's credentials."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from gpuaug.sources.storage import urls

_AZURE = "az", "abfs", "abfss"
# Their URLs begin with a bucket or a repository. The server is the one in the user's settings.
SERVICES = "s3", "s3a", "gs", "gcs", "hf", *_AZURE

_START = re.compile(r"[^/]*//[^/?#]*")


@dataclass
class Servers:
    """A server that only a remote file names is in neither set, and gets no credentials."""

    named: set[str] = field(default_factory=set)  # By the user.
    listed: set[str] = field(default_factory=set)  # By a local file.

    def add_named(self, name: str) -> None:
        if urls.scheme(name):
            self.named.add(server(name))

    def add_listed(self, url: str) -> None:
        self.listed.add(server(url))

    def update(self, other: "Servers") -> None:
        self.named |= other.named
        self.listed |= other.listed

    def gets_options(self, url: str) -> bool:
        """Whether the user named its server, or named none while local files name only that one."""
        meant = self.named or (self.listed if len(self.listed) == 1 else set())
        return _is_among(url, meant)

    def gets_saved_login(self, url: str) -> bool:
        return _is_among(url, self.named) or _is_among(url, self.listed)


def server(url: str) -> str:
    """The scheme, host and port, spelled the same for all URLs of a server."""
    start = _START.match(url)
    return _server(start[0]) if start else url


@lru_cache(1024)
def _server(start: str) -> str:
    scheme = urls.scheme(start)
    authority = start.partition("://")[2]
    if urls.is_http(start):
        from yarl import URL  # It must agree with aiohttp, also on odd spellings.

        try:
            parsed = URL(start)
            return f"{scheme}://{parsed.raw_host}:{parsed.port}"
        except ValueError:
            return start
    if scheme in _AZURE:  # Its URLs may begin with container@account.
        authority = authority.partition("@")[2]
    elif scheme in SERVICES:
        authority = ""
    return f"{scheme}://{authority}"


def _is_among(url: str, servers: set[str]) -> bool:
    """What is meant for a host over http may go to it over https."""
    found = server(url)
    return found in servers or re.sub(r"^https(.*):443$", r"http\1:80", found) in servers
