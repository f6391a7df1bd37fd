"""Where shards are looked for, how remote ones are reached, and how much of them is kept."""

import os
from dataclasses import dataclass, field

from gpuaug import checks
from gpuaug.errors import SettingsError
from gpuaug.sources.remote import urls
from gpuaug.sources.remote.network import Network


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

    @property
    def size(self) -> int | None:
        return None if self.cache_size is None else checks.byte_count("cache_size", self.cache_size)
