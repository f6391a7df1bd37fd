"""Where shards are looked for, how remote ones are reached, and how much of them is kept."""

import os
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.network import RETRIES, TIMEOUT, Network
from gpuaug.sources.storage.servers import Servers

_FILE_URL = re.compile(r"file:(//(localhost(?=/))?|(?=/))", re.IGNORECASE)


class Storage:
    """A Dataset's settings for where shards lie. Local shards never need its `network`."""

    def __init__(
        self,
        root: str | os.PathLike[str] | None = None,
        cache_size: int | str | None = None,
        network: Network | None = None,
        *,
        options: Mapping[str, Any] | None = None,
        filesystem: Any = None,
        timeout: float = TIMEOUT,
        retries: int = RETRIES,
    ) -> None:
        """Pass either another Storage's `network`, to share it, or the settings for a new one."""
        if not isinstance(options, Mapping | None):
            raise SettingsError(f"storage_options must be a dict, not {type(options)}.")
        if filesystem is not None and not hasattr(filesystem, "unstrip_protocol"):
            raise SettingsError(f"filesystem must be one of fsspec's, not {type(filesystem)}.")
        if filesystem is not None and options:
            raise SettingsError("A filesystem has its own options. Pass it or storage_options.")
        number = isinstance(timeout, int | float) and not isinstance(timeout, bool)
        if not (number and checks.is_finite(timeout) and timeout > 0):
            shown = checks.shown(timeout)
            raise SettingsError(f"timeout must be a number of seconds above 0, not {shown}.")
        if not isinstance(root, str | os.PathLike | None):
            raise SettingsError(f"root must be a folder or a URL, not {type(root)}.")
        if isinstance(root, str) and urls.is_stream(root):
            raise SettingsError("root must be a folder or a URL, not a command or standard input.")
        self.root = root
        self.size = None if cache_size is None else checks.byte_count("cache_size", cache_size)
        self._options = dict(options or {})
        self._timeout = float(timeout)
        self._retries = checks.integer("retries", retries, 0)
        self.filesystem = network.filesystem if network else filesystem
        self.servers = network.servers if network else Servers()
        if network:
            self.network = network
        if urls.scheme(name := os.fspath(root or "")):
            self.servers.add_named(name)

    @cached_property
    def network(self) -> Network:
        return Network(self._options, self.filesystem, self._timeout, self._retries, self.servers)


def local_path(what: str, path: Any) -> Path:
    """An absolute path. A URL is refused, since as a path it would name a folder such as "s3:"."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise SettingsError(f"{what} is named by a path, not by {path!r}.")
    if urls.scheme(name := os.fspath(path)):
        raise SettingsError(f"{what} must be a local path, not the URL {urls.shown(name)}.")
    return Path(name).expanduser().absolute()


def resolve(name: str, storage: Storage) -> str:
    """A name as a path or a URL, taken from the storage's root if there is one."""
    if urls.is_stream(name):
        return name
    name = unwrap(name)
    root = unwrap(os.fspath(storage.root or ""))
    if root and is_relative(name):
        name = urls.within(root, name) if urls.scheme(root) else os.path.join(root, name)  # noqa: PTH118
    filesystem = storage.filesystem
    if filesystem is not None and not urls.scheme(name):
        return str(filesystem.unstrip_protocol(name))
    return name


def unwrap(name: str) -> str:
    """A file: URL, or a name with ~, as a path."""
    if not (url := _FILE_URL.match(name)):
        return os.path.expanduser(name)  # noqa: PTH111
    path = name[url.end() :]
    return path if os.path.exists(path) else unquote(path)  # noqa: PTH110


def is_relative(name: str) -> bool:
    """Whether a name, which has been unwrapped, is a relative path."""
    return not (name.startswith("/") or urls.scheme(name) or urls.is_stream(name))
