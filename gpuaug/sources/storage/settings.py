"""Where shards are looked for, how remote ones are reached, and how much of them is kept."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.network import Network


@dataclass(frozen=True)
class Storage:
    root: str | os.PathLike[str] | None = None
    cache_size: int | str | None = None
    network: Network = field(default_factory=Network)

    def __post_init__(self) -> None:
        if not isinstance(self.root, str | os.PathLike | None):
            raise SettingsError(f"root must be a folder or a URL, not {type(self.root)}.")
        if isinstance(self.root, str) and urls.is_stream(self.root):
            raise SettingsError("root must be a folder or a URL, not a command or standard input.")
        checks.byte_count("cache_size", self.cache_size)
        self.network.servers.add_named(os.fspath(self.root or ""))

    @property
    def size(self) -> int | None:
        return None if self.cache_size is None else checks.byte_count("cache_size", self.cache_size)


def local_path(what: str, path: Any) -> Path:
    """An absolute path. A URL is refused, since as a path it would name a folder such as "s3:"."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise SettingsError(f"{what} is named by a path, not by {path!r}.")
    if urls.scheme(name := os.fspath(path)):
        raise SettingsError(f"{what} must be a local path, not the URL {urls.shown(name)}.")
    return Path(name).expanduser().absolute()
