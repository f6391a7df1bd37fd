"""The feed of a blend."""

from collections.abc import Iterator
from functools import cached_property
from operator import attrgetter

from gpuaug.core.lifetime import Lifetime
from gpuaug.feeds.base import Assignment
from gpuaug.feeds.blends.blended import Blended
from gpuaug.feeds.origins import SourceOrigin
from gpuaug.feeds.plain import PlainFeed
from gpuaug.order.base import Order
from gpuaug.order.mixture import Mixture
from gpuaug.order.schedule import GlobalBatch
from gpuaug.order.selected import Tickets
from gpuaug.sources.base import Contents


class BlendFeed(PlainFeed):
    source: Blended
    _runs_on = True

    @cached_property
    def origins(self) -> list[SourceOrigin]:
        return [leaf.origin for leaf in self.source.tree.leaves()]

    def recognises(self, digest: str) -> bool:
        return self.source.recognises(digest)

    @property
    def _has_shards(self) -> bool:
        return self.source.has_shards

    def _lap_size(self, contents: Contents) -> int:
        return self.source.epoch_size

    @cached_property
    def _tickets(self) -> list[Tickets]:
        return self.source.tickets(self.shuffling.kind)

    def _order(self, first: GlobalBatch) -> Order:
        return Mixture(
            self.source.strands(),
            size=self.source.epoch_size,
            in_turn=not self.source.tree.weighted,
            shuffling=self.shuffling,
            epoch=first.lap,
            layout=first.layout,
        )

    def _read_ahead(
        self, lifetime: Lifetime, assignments: Iterator[Assignment], window: int
    ) -> Iterator[Assignment]:
        return self.source.read_ahead(lifetime, assignments, attrgetter("numbers"), window)
