"""Which source, and which of its samples, stands at each position of a blend.

All sources are handled together in arrays, so that a hundred cost no more Python than two.
"""

import heapq
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from gpuaug.core import philox
from gpuaug.core.errors import SettingsError
from gpuaug.order.base import Numbers, Order
from gpuaug.order.permutation import permute
from gpuaug.order.shuffling import LANES, Shuffling

# Shards in a run. Runs begin anywhere, so one in five shards is shared by two of them.
_RUN_SHARDS = 4
_RANK_ROWS = 256  # The order may not depend on the world size, so it is guessed from this.
_FAR = 2**40  # Draws with replacement come from a permutation of this many numbers.

# Keeps the permutations of one blend apart.
_ROTATION, _WINDOW, _RUN, _TURN = (philox.stream(n, philox.Purpose.BLEND) for n in range(4))


class Strand(NamedTuple):
    """One source of a blend. Its samples have the numbers from `first` on."""

    first: int
    size: int
    quota: int  # Of each sum(quotas) positions, it gets this many.
    multiplier: int | None
    shard: int  # The mean samples of a shard, or 0 if reading at random costs nothing.


class Mixture(Order):
    """Each source is an endless stream of its own laps, which runs on from epoch to epoch.

    With `in_turn` and no shuffle, an epoch has one source after the other.
    """

    def __init__(
        self,
        strands: Sequence[Strand],
        size: int,
        in_turn: bool,
        shuffling: Shuffling,
        epoch: int,
        layout: int,
    ) -> None:
        if callable(shuffling.kind):
            raise SettingsError("A blend takes no function as shuffle. Leave shuffle out.")
        self.epoch, self.size = epoch, size
        self._shuffling, self._layout = shuffling, layout
        self._quotas = np.array([strand.quota for strand in strands])
        self._dealer = None if in_turn and not shuffling.kind else _Dealer(self._quotas.tolist())
        self._laps = _Laps(strands, shuffling, layout)

    def samples(self, positions: Sequence[int]) -> list[int]:
        epoch, position = np.divmod(np.asarray(positions, np.int64), self.size)
        epoch += self.epoch
        if self._dealer:
            strand, drawn = self._deal(self._dealer, epoch, position)
        else:
            ends = self._quotas.cumsum()
            strand = ends.searchsorted(position, "right")
            drawn = (epoch + 1) * self._quotas[strand] + position - ends[strand]
        return cast("list[int]", self._laps.samples(strand, drawn).tolist())

    def _deal(
        self, dealer: "_Dealer", epoch: Numbers, position: Numbers
    ) -> tuple[Numbers, Numbers]:
        """Each position's source, and its place in that source's stream.

        Dealing has a period, which could match the ranks'. So each global batch is rotated.
        """
        slot = position % self._layout
        start = position - slot
        length = np.minimum(self.size - start, self._layout)
        name = start + epoch * self.size * self._shuffling.reshuffle
        turn = permute(self._shuffling.seed, _ROTATION, 0 * slot, _FAR, name) % length
        marks = np.stack([(slot + turn) % length, turn, 0 * slot, length])
        strand, (own, turned, first, end) = dealer.deal(marks + start + epoch * self.size)
        return strand, self._laps.by_lane(
            strand, first + (own - turned) % (end - first), first, end
        )


class _Dealer:
    """Deals positions down a Huffman tree of the quotas, each fork as evenly as can be.

    A fork is never off by more than a half, and a source in all by less than 2.
    """

    def __init__(self, quotas: list[int]) -> None:
        self._leaves = len(quotas)
        heap = sorted((quota, node) for node, quota in enumerate(quotas))
        forks = [(0, 0, 0, 0)] * self._leaves
        while len(heap) > 1:
            (less, left), (more, right) = heapq.heappop(heap), heapq.heappop(heap)
            heapq.heappush(heap, (less + more, len(forks)))
            forks.append((left, right, less, less + more))
        self._forks = np.array(forks, np.int64)

    def deal(self, marks: Numbers) -> tuple[Numbers, Numbers]:
        """The source at each position in row 0, and how many it got before each row's position."""
        nodes = np.full(marks.shape[1], len(self._forks) - 1)
        while len(moving := np.flatnonzero(nodes >= self._leaves)):
            left, right, quota, total = self._forks[nodes[moving]].T
            before = marks[:, moving]
            lefts = _scale(before, quota, total)
            goes_left = _scale(before[0] + 1, quota, total) > lefts[0]
            nodes[moving] = np.where(goes_left, left, right)
            marks[:, moving] = np.where(goes_left, lefts, before - lefts)
        return nodes, marks


def _scale(count: Numbers, quota: Numbers, total: Numbers) -> Numbers:
    """count * quota / total, rounded. The products wrap around, but their difference is exact."""
    guess = (count * (quota / total)).astype(np.int64)
    return guess + (count * quota - guess * total + total // 2) // total


class _Laps:
    """The sources' own streams.

    A lap cuts the samples into runs from a random start, and permutes the runs. Lanes share out
    the result, take turns, and are each shuffled window by window. With runs and windows of one
    sample, that is a true permutation.
    """

    def __init__(self, strands: Sequence[Strand], shuffling: Shuffling, layout: int) -> None:
        self._seed, self._reshuffle = shuffling.seed, shuffling.reshuffle
        total, rows = sum(strand.quota for strand in strands), []
        for first, size, quota, multiplier, shard in strands:
            # The sources share the lanes, and so the open files, but each rank should have one.
            lanes = max(min(LANES, layout) * quota // total, layout // _RANK_ROWS, 1)
            lanes, window = min(lanes, LANES), -(-shuffling.buffer // LANES)
            run = shard if multiplier == -1 else shard * _RUN_SHARDS
            mode = multiplier if shuffling.kind and multiplier else 0
            if not (mode and shard and shuffling.kind == "window" and size > lanes * window):
                lanes = window = run = 1
            rows.append((size * max(mode, 1), lanes, window, run, mode, first, size))
        self._table = np.array(rows, np.int64)

    def by_lane(self, strand: Numbers, drawn: Numbers, first: Numbers, end: Numbers) -> Numbers:
        """Sort a global batch's draws from one lap by lane, so that a rank keeps to its shards."""
        span, lanes = self._table[strand, :2].T
        lap = drawn - drawn % span
        first, end = np.maximum(first - lap, 0), np.minimum(end - lap, span)
        place = drawn - lap - first
        (rounds, begun), (all_rounds, ended) = np.divmod(first, lanes), np.divmod(end, lanes)

        def before(lane: Numbers) -> Numbers:
            odd: Numbers = np.minimum(ended, lane) - np.minimum(begun, lane)
            return cast("Numbers", (all_rounds - rounds) * lane + odd)

        lane = np.zeros_like(drawn)
        for bit in reversed(range(int(lanes.max(initial=1) - 1).bit_length())):
            higher = lane + (1 << bit)
            lane = np.where((higher < lanes) & (before(higher) <= place), higher, lane)
        later = (lane - first) % lanes + (place - before(lane)) * lanes
        return cast("Numbers", lap + first + later)

    def samples(self, strand: Numbers, drawn: Numbers) -> Numbers:
        span, lanes, window, run, mode, first, size = self._table[strand].T
        lap, stored = np.divmod(drawn, span)
        name = lap * self._reshuffle * len(self._table) + strand
        key = permute(self._seed, _TURN, 0 * name, _FAR, name)

        offset, lane = np.divmod(stored, lanes)
        each, extra = np.divmod(span, lanes)
        within = offset % window
        start = lane * each + np.minimum(lane, extra) + offset - within
        length = np.minimum(each + (lane < extra) - offset + within, window)
        place = start + permute(self._seed, _WINDOW, within, length, (key << 23) + start)

        which, within = np.divmod(place, run)
        runs = np.where(which < span // run, span // run, 0)  # A short last run stays last.
        moved = permute(self._seed, _RUN, which, np.where(mode < 0, _FAR, runs), key)
        shuffled = key + np.where(mode < 0, moved, moved * run) + within
        return cast("Numbers", first + np.where(mode, shuffled, stored) % size)
