"""The feed of a Subset or a Weighted of one source."""

from functools import cached_property

from gpuaug.core.skipping import OnError
from gpuaug.feeds.plain import Ordering, PlainFeed
from gpuaug.feeds.wrappers import Selector, total_weights
from gpuaug.order.base import Order
from gpuaug.order.laps import Laps
from gpuaug.order.schedule import Batching, GlobalBatch
from gpuaug.order.selected import Tickets
from gpuaug.order.selection import Selection
from gpuaug.order.shuffling import Shuffling
from gpuaug.sources.base import Contents, Source


class SelectedFeed(PlainFeed):
    """Its source is the whole one, so samples are read and fetched as without a selection."""

    def __init__(
        self,
        selector: Selector,
        source: Source,
        ordering: Ordering,
        batching: Batching,
        on_error: OnError,
    ) -> None:
        super().__init__(source, ordering, batching, on_error)
        self._selector = selector

    @cached_property
    def _selection(self) -> Selection:
        selection = _select(self._selector, sum(self._contents.counts))
        total_weights([selection], self._selector)
        return selection

    def _tickets_for(self, shuffling: Shuffling) -> list[Tickets]:
        return [Tickets(self._selection, self._contents.counts, shuffling.kind)]

    def _lap_size(self, contents: Contents) -> int:
        return self._selection.size

    def _order(self, first: GlobalBatch) -> Order:
        (tickets,) = self._tickets
        return Laps(
            tickets.counts,
            self.shuffling.thinned(tickets.density),
            first.lap,
            first.first_batch_size,
        )


def _select(given: object, samples: int) -> Selection:
    """`samples` are those of the source that is inside all wrappers."""
    if not isinstance(given, Selector):
        return Selection(samples)
    (selection,) = given.select([_select(given.source, samples)])
    return selection
