"""The shards of one leaf of a blend, which are read through a source that has those of all."""

from collections.abc import Iterator, Sequence

from gpuaug.record import Record
from gpuaug.sources.base import Contents, Source
from gpuaug.sources.catalog import Catalog
from gpuaug.sources.shards import Shards


class Section(Source):
    sharded = True

    _whole: Shards
    _contents: Contents
    _shards: range

    def __init__(self, name: str, catalog: Catalog) -> None:
        self._name, self.catalog, self._first = name, catalog, 0

    def __str__(self) -> str:
        return self._name

    @staticmethod
    def share_out(sections: Sequence["Section"], whole: Shards, contents: Contents) -> None:
        """`whole` has these sections' shards in this order, and was scanned."""
        shard = first = 0
        for section in sections:
            counts = contents.counts[shard : shard + len(section.catalog.paths)]
            section._whole, section._first = whole, first
            section._contents = Contents(counts, contents.digest, [])
            section._shards = range(shard, shard + len(counts))
            shard, first = shard + len(counts), first + sum(counts)

    def scan(self) -> Contents:
        return self._contents

    def sample_keys(self) -> Iterator[str]:
        return self._whole.sample_keys(self._shards)

    def in_whole(self, number: int) -> int:
        return self._first + number

    def read(self, number: int) -> Record:
        return self._whole.read(self.in_whole(number))
