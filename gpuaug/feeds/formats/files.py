"""Finds and reads the files that describe datasets, on this machine or at URLs."""

import posixpath
from collections.abc import Iterable
from pathlib import Path

from gpuaug.core.errors import SettingsError
from gpuaug.feeds.blends.shard_set import NO_PIPES
from gpuaug.feeds.formats.entry import Entry, parse
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.driver import Refused
from gpuaug.sources.storage.network import Network


class DescriptionFiles:
    """Reads and parses each file once."""

    def __init__(self, network: Network, allow_pipe: bool) -> None:
        self._network = network
        self.allow_pipe = allow_pipe
        self._found: dict[str, Entry | None] = {}
        # A sentence for errors: how a server refused the last file, which may exist but be private.
        self.refusal = ""

    def find(self, *names: str) -> Entry | None:
        """The content of the first of these files that exists."""
        for name in names:
            if name not in self._found:
                data = self._read(name)
                self._found[name] = None if data is None else parse(data, name)
            if (found := self._found[name]) is not None:
                return found
        return None

    def require(self, *names: str) -> Entry:
        if (found := self.find(*names)) is None:
            raise SettingsError(f"{urls.shown(names[0])}: no such file.{self.refusal}")
        return found

    def check_pipes(self, names: Iterable[str], entry: Entry) -> None:
        if not self.allow_pipe and any(map(urls.is_stream, names)):
            raise entry.error(NO_PIPES)

    def _read(self, name: str) -> bytes | None:
        self.refusal = ""
        if urls.scheme(name):
            self._network.check_scheme(name)
            try:
                with self._network.held():
                    return self._network.read(self._network.find(name))
            except Refused as error:  # Servers refuse a name that they do not know in many ways.
                self.refusal = f" The last request was for {error}"
                return None
        try:
            return Path(name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise SettingsError(f"{name}: {error.strerror}.") from None


def join(folder: str, name: str) -> str:
    """As in Energon, ".." takes away the name before it, even that of a link."""
    if urls.scheme(name):
        return name
    if not urls.scheme(folder) or name.startswith("/"):
        return posixpath.normpath(posixpath.join(folder, name))
    joined = urls.within(folder, name)
    scheme, _, rest = joined.partition("://")
    if not urls.is_http(joined):
        return f"{scheme}://{posixpath.normpath(rest)}"
    path, mark, query = rest.partition("?")  # The query may hold slashes and dots of its own.
    return f"{scheme}://{posixpath.normpath(path)}{mark}{query}"


def expand(entry: Entry, names: Iterable[str]) -> list[str]:
    """The names that patterns such as "shard-{00..99}.tar" stand for."""
    from braceexpand import braceexpand

    try:
        return [found for name in names for found in (braceexpand(name) if "{" in name else [name])]
    except ValueError:
        raise entry.error("a pattern has unbalanced braces.") from None
