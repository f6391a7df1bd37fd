"""The shards of one leaf of a blend: as a file describes them, and opened."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

from gpuaug.core.errors import Error, SettingsError
from gpuaug.core.values.record import Record
from gpuaug.feeds.blends.mapped import FieldMap
from gpuaug.sources.base import Contents, Source, Stamp
from gpuaug.sources.classes import of_shards
from gpuaug.sources.shards import wildcards
from gpuaug.sources.shards.catalog import Catalog, Finder
from gpuaug.sources.shards.source import Shards
from gpuaug.sources.storage.servers import Servers
from gpuaug.sources.storage.trust import NameOrigin

_MAX_STRAYS = 4  # In a shard. More are likely to be samples of another kind.


@contextmanager
def blamed(where: object) -> Iterator[None]:
    """Put a place, unless it is "", before the message of any SettingsError raised inside."""
    try:
        yield
    except SettingsError as error:
        if where == "":
            raise
        raise SettingsError(f"{where}: {error}") from None


@dataclass(frozen=True, eq=False, repr=False)
class ShardSet:
    """Shards by name. They are opened later, with the Dataset's settings."""

    name: str
    names: Sequence[Any]  # As a Dataset takes them. With `counts`, each is one shard.
    _: KW_ONLY
    counts: Sequence[int] | None = None  # What the file says of each shard.
    excluded: Mapping[int, Collection[str]] = field(default_factory=dict)  # Keys, by shard.
    fields: FieldMap = field(default_factory=dict)
    loader: str = ""  # The file and the key that name Energon's sample loader, if there is one.
    origins: Sequence[NameOrigin] = ()  # Of each name, unless they are the user's.
    servers: Servers | None = None  # Those that were named on the way to the file.
    where: str = ""  # The file and the key that describe them, for errors.

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Older pickles do not say which file gave the names, so they count as a local file's."""
        vars(self).update(state)
        if "origins" not in state:
            remedy = "If you trust the file, open it again with allow_pipe=True"
            origin = NameOrigin("/", "" if vars(self).pop("pipes", False) else remedy)
            vars(self)["origins"] = [origin] * len(self.names)

    def __repr__(self) -> str:
        """The shards' own names are left out, since they may hold secrets."""
        return f"<shards of {self.name}>"

    @cached_property
    def count(self) -> int:
        """How many shards it has, as far as the names tell."""
        with blamed(self.where):
            return wildcards.count_all(self.names)

    def note_servers(self, finder: Finder) -> None:
        self._pass_servers_on(finder)
        with blamed(self.where):
            finder.note_servers(self.names, self.origins)

    def catalog(self, finder: Finder) -> Catalog:
        where = self.where or self.name
        self._pass_servers_on(finder)
        with blamed(self.where):
            found = finder.find(self.names, self.origins)
        if self.counts is not None and len(self.counts) != len(found.paths):
            raise SettingsError(f"{where}: a name in its split stands for several shards.")
        return found

    def _pass_servers_on(self, finder: Finder) -> None:
        if self.servers:
            finder.storage.servers.update(self.servers)


class ShardSection(Source):
    """One leaf's shards, read through the source that has those of all, after `attach_all`."""

    _whole: Shards
    _contents: Contents
    _own: range  # Its shards among all.
    first: int  # The number of its first sample among all.

    def __init__(self, shards: ShardSet, finder: Finder) -> None:
        self.shards = shards
        self.catalog = shards.catalog(finder)
        self.paths: list[str] = []  # As they may be shown.
        self.excluded: list[int] = []  # Samples' numbers.

    def __str__(self) -> str:
        return self.shards.name

    @cached_property
    def classes(self) -> list[str] | None:  # type: ignore[override]
        return of_shards(self.catalog.paths)

    @staticmethod
    def attach_all(sections: Sequence["ShardSection"], whole: Shards, contents: Contents) -> None:
        """`whole` has these sections' shards in this order, and its scan gave `contents`."""
        damaged = {fault.shard for fault in contents.faults}
        start = 0
        first = 0
        for section in sections:
            stop = start + len(section.catalog.paths)
            section._whole = whole
            section._own = range(start, stop)
            section.first = first
            section._contents = Contents(contents.counts[start:stop], contents.digest, [])
            section.paths = whole.paths[start:stop]
            section._check_counts(damaged)
            section._exclude(damaged)
            first += sum(section._contents.counts)
            start = stop

    def scan(self) -> Contents:
        return self._contents

    def sample_keys(self) -> Iterator[str]:
        return (key for shard in self._own for key in self._whole.index(shard).sample_keys())

    def member_names(self) -> Iterator[str]:
        return self._whole.pool.member_names(self._own)

    def read(self, number: int) -> Record:
        return self._whole.read(self.first + number)

    def data_stamp(self, numbers: Sequence[int]) -> Stamp | None:
        return self._whole.data_stamp(self._among_all(numbers))

    def listed_sizes(self, numbers: range) -> bytes | None:
        return self._whole.listed_sizes(self._among_all(numbers))

    def fetch_ahead(self, numbers: range) -> None:
        self._whole.fetch_ahead(self._among_all(numbers))

    def close_files(self) -> None:
        self._whole.close_files()

    def _among_all(self, numbers: Sequence[int]) -> range:
        return range(self.first + numbers[0], self.first + numbers[-1] + 1)

    def _check_counts(self, damaged: set[str | None]) -> None:
        """Compare the counts with Energon's, which may include a file such as README.txt."""
        for shard, count, expected in zip(
            self._own, self._contents.counts, self.shards.counts or (), strict=False
        ):
            if count == expected or (path := self._whole.paths[shard]) in damaged:
                continue
            found = self._whole.index(shard).summary
            if not 0 < expected - count <= min(found.ignored_count, _MAX_STRAYS):
                strays = f" Files such as {found.ignored[0]!r} are none." if found.ignored else ""
                raise Error(
                    f"{path}: the shard has {count:,} samples, but had {expected:,} when {self} "
                    f"was prepared.{strays} Prepare the folder again, or if the shard is right, "
                    "correct the count in .nv-meta."
                )

    def _exclude(self, damaged: set[str | None]) -> None:
        firsts = [0, *accumulate(self._contents.counts)]
        self.excluded = []
        for shard, keys in self.shards.excluded.items():
            index = self._whole.index(self._own[shard])
            stored = index.sample_keys()
            found = {n: key for n, key in enumerate(stored, firsts[shard]) if key in keys}
            self.excluded += found
            missing = set(keys) - set(found.values()) - index.summary.ignored_keys
            if missing and self.paths[shard] not in damaged:
                raise SettingsError(
                    f"{self.paths[shard]} has no sample {min(missing)!r} to exclude. Correct or "
                    f"remove that entry of exclude in {self}/.nv-meta."
                )
