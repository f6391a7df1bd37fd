"""Looks up the samples of global batches in an order, and those that may replace a bad one."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from gpuaug.core.philox import RandomKey
from gpuaug.feeds.base import Assignment
from gpuaug.order.base import Order
from gpuaug.order.schedule import GlobalBatch

# An order takes hardly longer for this many positions than for one batch's,
LOOK_AHEAD = 4096
_LAPS_AHEAD = 4  # but it does take longer for each lap that they reach into.
# A substitute is sought among the next positions, which are cheap to read, then all over the lap.
NEAR_CANDIDATES = 16
_FAR_CANDIDATES = 48


def assign(
    batches: Iterator[GlobalBatch], make_order: Callable[[GlobalBatch], Order], seed: int
) -> Iterator[Assignment]:
    """The batches of one pass share an order, which is made for the first."""
    order = None
    for first in batches:
        order = order or make_order(first)
        substitutes = partial(_substitutes, order)
        group = [first, *islice(batches, _batches_ahead(first, order))]
        numbers = order.samples([position for batch in group for position in batch.share.positions])
        start = 0
        for batch in group:
            end = start + len(batch.share.positions)
            key = RandomKey(seed, batch.lap, batch.share.span.start)
            yield Assignment(batch, numbers[start:end], key, substitutes)
            start = end


def candidates(first: int, lap_size: int) -> list[int]:
    """Positions from `first` on at which to look for a good sample, all within its lap."""
    far = [lap_size * i // _FAR_CANDIDATES for i in range(_FAR_CANDIDATES)]
    lap_start = first - first % lap_size
    found = (lap_start + (first + offset) % lap_size for offset in [*range(NEAR_CANDIDATES), *far])
    return list(dict.fromkeys(found))


def _substitutes(order: Order, position: int) -> list[int]:
    return order.samples(candidates(position, order.size))


def _batches_ahead(batch: GlobalBatch, order: Order) -> int:
    """How many later batches are looked up together with this one."""
    stride = batch.after.position - batch.at.position
    if stride <= 0:  # It is the last of its epoch.
        return 0
    return min(_LAPS_AHEAD * order.size // stride, LOOK_AHEAD // batch.share.rows)
