"""Finds and reads the files that describe datasets, on this machine or at URLs."""

import os
import posixpath
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from gpuaug.core.errors import SettingsError
from gpuaug.feeds.blends.shard_set import blamed
from gpuaug.feeds.formats.entry import Entry, parse
from gpuaug.sources.shards import wildcards
from gpuaug.sources.shards.paths import is_description
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.driver import Refused
from gpuaug.sources.storage.network import Network
from gpuaug.sources.storage.settings import Storage
from gpuaug.sources.storage.trust import NameOrigin, admit, is_in_place

_MAX_BYTES = 128 << 20  # Energon's counts of a million shards take about 40 MB.
_CHUNK_BYTES = 1 << 16


class DescriptionFiles:
    """Reads and parses each file once."""

    def __init__(self, network: Network, named: str, *, allow_pipe: bool = False) -> None:
        """`named` is the file or folder that the user named, from which all others are reached."""
        self._network = network
        self._storage = Storage(network=network)
        self._first = named if is_description(named) else join(named, "file")
        self._allow_pipe = allow_pipe
        self.servers = network.servers
        self.servers.add_named(named)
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

    def origin(self, file: str) -> NameOrigin:
        """How far the names in a file are trusted. `allow_pipe` is for the place named first."""
        if not is_in_place(file, self._first):
            return NameOrigin(file, "If you trust the file, open it by itself with allow_pipe=True")
        remedy = "" if self._allow_pipe else "If you trust the file, pass allow_pipe=True"
        return NameOrigin(file, remedy)

    def admit(self, name: str, origin: NameOrigin, entry: Entry) -> str:
        with blamed(entry):
            return admit([name], origin, self._storage)[0]

    def _read(self, name: str) -> bytes | None:
        """A file's bytes, or None if it does not exist."""
        self.refusal = ""
        if urls.scheme(name):
            self._network.check_scheme(name)
            try:
                with self._network.held():
                    return self._download(name)
            except Refused as error:  # Servers refuse a name that they do not know in many ways.
                self.refusal = f" The last request was for {error}"
                return None
        if "\0" in name:
            raise SettingsError(f"{name!r}: no file can have this name.")
        data = bytearray()
        try:
            with Path(name).open("rb") as file:
                _check_size(name, os.fstat(file.fileno()).st_size)
                while chunk := file.read(_CHUNK_BYTES):  # A pipe tells no size, and may not end.
                    _append(name, data, chunk)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise SettingsError(f"{name}: {error.strerror}.") from None
        return bytes(data)

    def _download(self, url: str) -> bytes:
        found = self._network.find(url)
        if found.size is not None:
            _check_size(url, found.size)
            return self._network.read(found)
        data = bytearray()
        self._network.copy(found, 0, None, partial(_append, url, data))
        return bytes(data)


def _append(name: str, data: bytearray, chunk: bytes) -> None:
    _check_size(name, len(data) + len(chunk))
    data.extend(chunk)


def _check_size(name: str, size: int) -> None:
    if size > _MAX_BYTES:
        raise SettingsError(
            f"{urls.shown(name)}: the file has more than {_MAX_BYTES >> 20} MiB. Check that it is "
            "the description, or split it into several."
        )


def join(folder: str, name: str) -> str:
    """Join paths or URLs. As in Energon, ".." takes away the name before it, even a link's."""
    if urls.scheme(name):
        return name
    if not urls.scheme(folder) or name.startswith("/"):
        return posixpath.normpath(posixpath.join(folder, name))
    # What follows a "::" is a name of its own, which must not inherit the folder's query.
    name, separator, others = name.partition("::")
    return _join_url(folder, name) + separator + others


def _join_url(folder: str, name: str) -> str:
    joined = urls.within(folder, name)
    scheme, _, rest = joined.partition("://")
    if not urls.is_http(joined):
        return f"{scheme}://{posixpath.normpath(rest)}"
    path, mark, query = rest.partition("?")  # The query may hold slashes and dots of its own.
    host, _, path = path.partition("/")  # No ".." takes that away.
    return f"{scheme}://{host}{posixpath.normpath('/' + path).rstrip('/')}{mark}{query}"


def expand(entry: Entry, names: Iterable[str]) -> list[str]:
    """The names that patterns such as "shard-{00..99}.tar" stand for."""
    patterns = list(names)
    with blamed(entry):
        wildcards.count_all(patterns)
        return [
            found
            for name in patterns
            for found in (wildcards.expand(name) if "{" in name else [name])
        ]
