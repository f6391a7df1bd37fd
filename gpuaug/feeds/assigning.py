"""Looks up the samples of global batches in an order, and those that may replace a bad one."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice

from gpuaug.core.errors import SettingsError
from gpuaug.core.philox import RandomKey
from gpuaug.feeds.base import Assignment
from gpuaug.order.base import Order
from gpuaug.order.schedule import GlobalBatch

LOOK_AHEAD = 4096  # Positions that are looked up at once, which takes hardly longer than one batch.
_LAPS_AHEAD = 4  # The laps that those may reach into, since each lap does take longer.
# A substitute is sought in the next batches, which are cheap to read, then all over the lap.
NEAR_CANDIDATES = 16
_FAR_CANDIDATES = 48


def assign(
    batches: Iterator[GlobalBatch],
    make_order: Callable[[GlobalBatch], Order],
    seed: int,
    contrasted: int = 1,
) -> Iterator[Assignment]:
    """Look up the samples of a pass's batches, in an order that is made for the first of them.

    A loss compares the rows of so many `contrasted` batches, counted from the epoch's start.
    """
    order = None
    for first in batches:
        order = order or make_order(first)
        group = [first, *islice(batches, _batches_ahead(first, order))]
        numbers = order.samples([position for batch in group for position in batch.share.positions])
        start = 0
        for batch in group:
            end = start + len(batch.share.positions)
            key = RandomKey(seed, batch.lap, batch.share.row_positions.start)
            yield Assignment(batch, numbers[start:end], key, _Substitutes(order, batch, contrasted))
            start = end


def candidates(first: int, lap_size: int) -> list[int]:
    """Positions from `first` on at which to look for a good sample, all within its lap."""
    far = [lap_size * i // _FAR_CANDIDATES for i in range(_FAR_CANDIDATES)]
    lap_start = first - first % lap_size
    found = (lap_start + (first + offset) % lap_size for offset in [*range(NEAR_CANDIDATES), *far])
    return list(dict.fromkeys(found))


class WholeBatches(Order):
    """A stream whose laps drop what does not fill `rows`, since two laps could share a sample."""

    def __init__(self, inner: Order, rows: int) -> None:
        if inner.size < rows:
            raise SettingsError(
                f"There are {inner.size:,} samples, and a step compares {rows:,}, so it would have "
                "some twice. Lower batch_size."
            )
        self.size = inner.size - inner.size % rows
        self._inner = inner

    def samples(self, positions: Sequence[int]) -> list[int]:
        dropped = self._inner.size - self.size
        return self._inner.samples([at + at // self.size * dropped for at in positions])


class _Substitutes:
    """Lists the samples to try in turn for a row whose own is bad, or for a filler.

    A substitute should not be in the batch already, where a contrastive loss would take its twin
    for a negative. So it comes from the same slot of a later global batch, which differs by row.
    The batch's own samples serve as fillers, and as substitutes if the data has no others.
    Batches that are `contrasted` with each other count as one.
    """

    def __init__(self, order: Order, batch: GlobalBatch, contrasted: int) -> None:
        self._order = order
        rows = len(batch.positions)
        start = batch.positions.start - batch.at.step % contrasted * rows
        self._whole = range(start, start + contrasted * rows)
        self._share = batch.share.positions

    def __call__(self, row: int) -> list[int]:
        order = self._order
        if row >= len(self._share):
            return order.samples(candidates(self._whole.start, order.size))
        position = self._share[row]
        outside = order.samples(self._outside(position))
        fresh = [number for number in outside if number not in self._taken]
        return list(dict.fromkeys(fresh + order.samples(candidates(position, order.size))))

    def _outside(self, position: int) -> list[int]:
        """Positions in the same lap, counted on from the batch's end."""
        lap = self._order.size
        whole = self._whole
        room = lap - len(whole)
        if room <= 0:
            return []
        near = [len(whole) * i for i in range(NEAR_CANDIDATES)]
        far = [room * i // _FAR_CANDIDATES + i for i in range(1, _FAR_CANDIDATES)]
        offsets = ((position - whole.start + offset) % room for offset in near + far)
        return [position - position % lap + (whole.stop + offset) % lap for offset in offsets]

    @cached_property
    def _taken(self) -> set[int]:
        """The samples of the global batch. In a Weighted they may stand at later positions too."""
        return set(self._order.samples(self._whole))


def _batches_ahead(batch: GlobalBatch, order: Order) -> int:
    """How many later batches are looked up together with this one."""
    stride = batch.after.position - batch.at.position
    if stride <= 0:  # It is the last of its epoch.
        return 0
    return min(_LAPS_AHEAD * order.size // stride, LOOK_AHEAD // batch.share.rows)
