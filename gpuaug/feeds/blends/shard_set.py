"""Shards as a file describes them. They are opened later, with the Dataset's settings."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

from gpuaug.core.errors import SettingsError
from gpuaug.feeds.blends.mapped import FieldMap
from gpuaug.sources.shards import braces
from gpuaug.sources.shards.catalog import Catalog, Finder
from gpuaug.sources.storage.servers import Servers
from gpuaug.sources.storage.trust import Origin


@dataclass(frozen=True, eq=False, repr=False)
class ShardSet:
    name: str
    names: Sequence[Any]  # As a Dataset takes them. With `counts`, each is one shard.
    _: KW_ONLY
    counts: Sequence[int] | None = None  # What the file says of each shard.
    excluded: Mapping[int, Collection[str]] = field(default_factory=dict)  # Keys, by shard.
    fields: FieldMap = field(default_factory=dict)
    loader: str = ""  # The file and the key that name Energon's sample loader, if there is one.
    origins: Sequence[Origin] = ()  # Of each name, unless they are the user's.
    servers: Servers | None = None  # Those that were named on the way to the file.
    where: str = ""  # The file and the key that describe them, for errors.

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Older pickles do not say which file gave the names, so they count as a local file's."""
        vars(self).update(state)
        if "origins" not in state:
            remedy = "If you trust the file, open it again with allow_pipe=True"
            origin = Origin("/", "" if vars(self).pop("pipes", False) else remedy)
            vars(self)["origins"] = [origin] * len(self.names)

    def __repr__(self) -> str:
        """Without the names, which may hold secrets."""
        return f"<shards of {self.name}>"

    @cached_property
    def count(self) -> int:
        """Of its shards, as far as the names tell."""
        with self._blamed():
            return braces.count_all(self.names)

    def note_servers(self, finder: Finder) -> None:
        self._pass_servers_on(finder)
        with self._blamed():
            finder.note_servers(self.names, self.origins)

    def catalog(self, finder: Finder) -> Catalog:
        where = self.where or self.name
        self._pass_servers_on(finder)
        with self._blamed():
            found = finder.find(self.names, self.origins)
        if self.counts is not None and len(self.counts) != len(found.paths):
            raise SettingsError(f"{where}: a name in its split stands for several shards.")
        return found

    def _pass_servers_on(self, finder: Finder) -> None:
        if self.servers:
            finder.storage.network.servers.update(self.servers)

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except SettingsError as error:
            if self.where:
                raise SettingsError(f"{self.where}: {error}") from None
            raise
